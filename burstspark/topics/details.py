"""Store the members of each candidate burst and story, and aggregate them."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from burstspark.ingest.sql import quote_literals
from burstspark.spark.arrow import collect_table
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_table
from burstspark.storage.changes import replace_parts
from burstspark.storage.compaction import drop_intervals
from burstspark.storage.manifest import Manifest
from burstspark.storage.reader import ResultReader
from burstspark.text.stop_words import build_word_rules
from burstspark.topics.aggregation import CorpusCounts
from burstspark.topics.candidates import CandidateSet
from burstspark.topics.members import (
    POST_SUMMARY_SCHEMA,
    ROW_COUNTS_SCHEMA,
    TOP_ACCOUNTS_SCHEMA,
    MemberTableBuilder,
    count_row_posts,
    explode_members,
    find_top_accounts,
    match_signal_posts,
    summarize_row_posts,
    write_member_parts,
)
from burstspark.topics.mixture.assignment import SignalAssigner
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.topics.summarizer import PostSummarizer


class MemberAggregates(NamedTuple):
    """Aggregates by burst or story id, which is the `row` column of the frames."""

    interval_counts: pd.DataFrame  # see ROW_COUNTS_SCHEMA
    top_accounts: pa.Table  # see TOP_ACCOUNTS_SCHEMA
    summaries: dict[str, dict[str, Any]]  # see POST_SUMMARY_SCHEMA
    group_volume: pd.DataFrame  # all `posts` by `group` and `interval`
    single_burst_stories: dict[str, str]  # story id -> burst id, if the story has only that burst's posts


def rewrite_members(
    context: RunContext,
    result: ResultReader,
    counts: CorpusCounts,
    candidates: CandidateSet,
    state: PreviousTopicState,
) -> Manifest:
    """Rewrite `members` from the earliest interval that a new burst could change."""
    bursts = candidates.bursts.frame
    earliest = (
        bursts["first"][~bursts["id"].isin(state.ids)].to_numpy().min(initial=state.first_open_interval)
    )
    first_interval = int(max(state.window_start, earliest - state.max_story_gap))
    burst_ids, story_ids = (
        pa.array(rows.frame["id"], pa.string()) for rows in (candidates.bursts, candidates.stories)
    )
    builder = MemberTableBuilder(
        context.broadcast_value(candidates.assigner), burst_ids, story_ids, counts.broadcast_vocabulary
    )
    parts = write_member_parts(context.spark, result, context.writer, builder, first_interval)
    kept = drop_intervals(
        result, context.writer, "members", np.arange(len(result.timeline)) >= first_interval
    )
    return replace_parts(result.manifest, result.get_parts("members"), kept + parts)


def aggregate_row_members(
    context: RunContext,
    result: ResultReader,
    counts: CorpusCounts,
    candidates: CandidateSet,
    state: PreviousTopicState,
) -> MemberAggregates:
    settings, bursts, stories = counts.settings, candidates.bursts.frame, candidates.stories.frame
    stored_stories = state.tables["stories"].filter(pc.field("id").isin(pa.array(stories["id"], pa.string())))
    earliest = min(
        [state.first_open_interval, *stories["first"], *stored_stories["first_interval"].to_pylist()]
    )
    first_interval = int(max(result.manifest.first_kept, earliest))
    posts = _load_row_posts(context, result, counts, candidates, state, first_interval)
    curves = context.submit_async(
        lambda: collect_table(
            count_row_posts(posts, settings.account_cap or 0), ROW_COUNTS_SCHEMA
        ).to_pandas()
    )
    accounts = context.submit_async(lambda: collect_table(find_top_accounts(posts), TOP_ACCOUNTS_SCHEMA))

    sizes = curves.result().groupby("row")[["observed"]].sum()
    single_bursts = bursts.drop_duplicates("story", keep=False)
    single_burst_stories = {
        story: burst
        for story, burst in zip(stories["id"][single_bursts["story"]], single_bursts["id"], strict=True)
        if burst in sizes.index
        and sizes["observed"].get(story, sizes["observed"][burst]) == sizes["observed"][burst]
    }
    row_sizes = pa.Table.from_pandas(
        sizes.drop(list(single_burst_stories), errors="ignore").reset_index(), preserve_index=False
    )
    summarizer = PostSummarizer(
        counts.vocabulary,
        counts.document_frequencies,
        build_word_rules(msgspec.structs.replace(settings, stop_words=None)),
        settings.timezone,
        settings.account_cap or 0,
    )
    all_posts = read_table(context.spark, result, "assignments", min(first_interval, state.window_start))
    summaries = (
        collect_table(
            summarize_row_posts(posts, row_sizes, all_posts, context.broadcast_value(summarizer)),
            POST_SUMMARY_SCHEMA,
        ).to_pylist()
        if len(row_sizes)
        else []
    )
    by_group = (
        read_table(context.spark, result, "assignments", first_interval).groupBy("group", "interval").count()
    )
    group_volume = pd.DataFrame(
        by_group.collect() if settings.group_column else [], columns=["group", "interval", "posts"]
    )
    return MemberAggregates(
        curves.result(),
        accounts.result(),
        {row["row"]: row for row in summaries},
        group_volume,
        single_burst_stories,
    )


def _load_row_posts(
    context: RunContext,
    result: ResultReader,
    counts: CorpusCounts,
    candidates: CandidateSet,
    state: PreviousTopicState,
    first_interval: int,
) -> DataFrame:
    ids = candidates.bursts.frame["id"].tolist()
    if isinstance(candidates.assigner, SignalAssigner):
        posts = read_table(context.spark, result, "assignments", first_interval)
        return context.persist_frame(
            match_signal_posts(posts, candidates.assigner.signals, ids, counts.broadcast_vocabulary)
        )
    posts = explode_members(read_table(context.spark, result, "members", first_interval))
    all_ids = quote_literals([*ids, *candidates.stories.frame["id"], ""])
    return posts.where(f"row IN ({all_ids})") if state.ids else posts

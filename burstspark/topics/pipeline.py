"""The topics job. A first run, `redetect` and an update run the same steps, over all intervals or the new ones."""

from dataclasses import replace
from functools import partial
from typing import cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from burstspark.bursts.advice import build_tuning_advice
from burstspark.bursts.backfill import prepend_intervals
from burstspark.bursts.previous import mark_open_intervals, mark_retained_intervals
from burstspark.bursts.status import get_latest_interval
from burstspark.ingest.accounts import choose_account_cap, choose_min_accounts
from burstspark.ingest.sources import InputSource
from burstspark.settings import TopicSettings
from burstspark.spark.arrow import collect_table
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_table, rewrite_table
from burstspark.storage.changes import (
    JobOutput,
    add_notes,
    replace_parts,
    replace_tables,
    reset_auto_settings,
    set_auto_settings,
)
from burstspark.storage.compaction import find_first_retained_interval
from burstspark.storage.manifest import Manifest
from burstspark.storage.reader import ResultReader
from burstspark.storage.writer import ResultWriter
from burstspark.text.stop_words import build_word_rules
from burstspark.topics.aggregation import (
    CorpusCounts,
    count_corpus,
    detect_signals,
    recount_intervals,
    replace_count_parts,
)
from burstspark.topics.candidates import (
    CandidateSet,
    build_signal_candidates,
    create_empty_candidates,
)
from burstspark.topics.details import aggregate_row_members, rewrite_members
from burstspark.topics.events import build_event_candidates
from burstspark.topics.fitting import add_posts, create_topics_manifest, read_new_posts
from burstspark.topics.history import (
    build_intensity_series,
    compute_recurring_shares,
    list_changed_segments,
    replace_series,
)
from burstspark.topics.ids import assign_candidate_ids
from burstspark.topics.labelling import label_rows as label_rows
from burstspark.topics.mixture.background import Background
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.topics.profiles import load_post_assigner
from burstspark.topics.revision import add_revised_rows, assign_late_posts
from burstspark.topics.tables import RowDescriber, build_detection_tables
from burstspark.topics.vocabulary import find_rows_with_words, migrate_rare_words, refresh_vocabulary
from burstspark.utils.arrays import filter_rows, to_array, to_numpy

FITTED_TABLES: tuple[str, ...] = ("assignments", "topics", "vocabulary", "model", "rejected", "erased")
ERASED_POSTS_SCHEMA = pa.schema({"post_key": pa.int64(), "user_key": pa.int64(), "interval": pa.int32()})


def validate_settings(settings: TopicSettings) -> None:
    build_word_rules(msgspec.structs.replace(settings, stop_words=None))


def fit_model(
    context: RunContext, settings: TopicSettings, rows: InputSource, follows: InputSource | None
) -> Manifest:
    posts = read_new_posts(context, settings, rows)
    return add_posts(
        context, ResultReader(context.writer.directory, create_topics_manifest(settings, posts)), posts
    )


def detect_all_bursts(context: RunContext, result: ResultReader, previous: ResultReader | None) -> JobOutput:
    account_count = result.manifest.accounts
    manifest = set_auto_settings(
        result.manifest,
        account_cap=choose_account_cap(account_count),
        min_people=choose_min_accounts(account_count),
    )
    result = result.with_manifest(manifest)
    state = PreviousTopicState.create_empty(result, mark_retained_intervals(result))
    result, counts, candidates = _detect_and_assign_bursts(context, result, state, previous)
    return _write_result_tables(context, result, counts, candidates, state, previous), {}


def update_result(
    context: RunContext, result: ResultReader, rows: InputSource, follows: InputSource | None
) -> JobOutput:
    settings = cast(TopicSettings, result.settings)
    posts = read_new_posts(context, settings, rows, result)
    base_result = prepend_intervals(
        context.spark, context.writer, migrate_rare_words(context, result), posts.validation.timeline
    )
    manifest = reset_auto_settings(add_posts(context, base_result, posts), "min_evidence")
    result = base_result.with_manifest(manifest.replace_fields(revision=manifest.revision + 1))

    added_volume = np.array(manifest.volume)
    added_volume[: len(base_result.timeline)] -= base_result.manifest.volume
    latest = get_latest_interval(base_result.timeline, base_result.watermark)
    is_open = mark_open_intervals(base_result, added_volume)
    is_open[max(latest, int(is_open.argmax())) :] = True  # active bursts are refitted up to the last interval
    state = PreviousTopicState.from_result(result, is_open)
    with context.time_step("late", "adding late posts to stored bursts"):
        if (
            is_stale := (added_volume > 0) & (np.arange(len(added_volume)) < state.first_open_interval)
        ).any():
            _, result = recount_intervals(context, result, is_stale)
        new_parts = [
            part
            for part in result.get_parts("assignments")
            if part not in base_result.get_parts("assignments")
        ]
        result, state = assign_late_posts(context, result, state, new_parts, added_volume[: latest + 1] > 0)
    result, counts, candidates = _detect_and_assign_bursts(context, result, state, None)
    if (first_kept := find_first_retained_interval(result)) > result.manifest.first_kept:
        with context.time_step("expire", "removing the words of expired posts"):
            result = refresh_vocabulary(
                context, result.with_manifest(result.manifest.replace_fields(first_kept=first_kept))
            )
    first_changed = min(int((added_volume > 0).argmax()), state.first_open_interval)
    return _write_result_tables(context, result, counts, candidates, state, None, first_changed), {}


def erase_rows(context: RunContext, result: ResultReader, erased: DataFrame) -> JobOutput:
    base_result = result = migrate_rare_words(context, result)
    with context.time_step("erase", "removing the posts"):
        keys = collect_table(erased.select(*ERASED_POSTS_SCHEMA.names), ERASED_POSTS_SCHEMA)
        post_keys = context.broadcast_value(to_array(keys["post_key"]))
        is_stale = np.isin(np.arange(len(result.timeline)), to_numpy(keys["interval"]))

        def drop_erased(posts: pa.Table) -> pa.Table:
            return filter_rows(posts, ~to_numpy(pc.is_in(posts["post_key"], post_keys.value)))

        for table in ("assignments", "members"):
            parts = result.select_parts(table, is_stale)
            result = rewrite_table(context.spark, result, context.writer, table, drop_erased, parts)
        result = _drop_model_accounts(context.writer, result, keys)
    with context.time_step("count", "counting the remaining posts"):
        counts, result = recount_intervals(context, result, is_stale)
        result = refresh_vocabulary(context, result)
    state = PreviousTopicState.from_result(result, np.zeros(len(result.timeline), bool))
    members = read_table(context.spark, base_result, "members").join(erased, "post_key", "left_semi")
    revised_ids = {
        row_id for row in members.select("burst", "story").distinct().collect() for row_id in row if row_id
    }
    if not counts.settings.merge:  # a post counts in every signal that it is part of
        revised_ids = set(state.ids)
    assigner, _, _ = load_post_assigner(base_result, state)
    candidates = create_empty_candidates(counts, assigner)
    state = replace(state, revised_ids=frozenset(revised_ids))
    return _write_result_tables(context, result, counts, candidates, state, None), {}


def _drop_model_accounts(writer: ResultWriter, result: ResultReader, posts: pa.Table) -> ResultReader:
    """Remove the topic counts of the accounts that wrote `posts`."""
    is_erased = (pc.field("kind") == "account") & pc.field("key").isin(to_array(posts["user_key"]))
    return result.with_manifest(
        replace_tables(result.manifest, writer, {"model": result.read_table("model").filter(~is_erased)})
    )


def _detect_and_assign_bursts(
    context: RunContext, result: ResultReader, state: PreviousTopicState, previous: ResultReader | None
) -> tuple[ResultReader, CorpusCounts, CandidateSet]:
    """Count and detect from `state.window_start` on, and store `counts` and `members`."""
    intervals = np.arange(len(result.timeline))
    with context.time_step("count", "counting each word, topic and pair of words by interval"):
        counts, manifest = count_corpus(context, result, state, intervals >= state.window_start)
    with context.time_step("detect", "detecting signals in each series and in its permuted counts"):
        count_parts = context.submit_async(
            partial(
                replace_count_parts, context.writer, result, counts, intervals >= state.first_open_interval
            )
        )
        detected = detect_signals(context, counts, state.window_start)
        result = result.with_manifest(
            replace_parts(manifest, result.get_parts("counts"), count_parts.result())
        )
    with context.time_step("group", "assigning posts to bursts and stories"):
        if counts.settings.merge:
            candidates = build_event_candidates(
                context, counts, detected, state, Background.from_result(result)
            )
        else:
            candidates = build_signal_candidates(counts, detected, state)
        assign_candidate_ids(context, result, candidates, state, previous)
        return (
            result.with_manifest(rewrite_members(context, result, counts, candidates, state)),
            counts,
            candidates,
        )


def _write_result_tables(
    context: RunContext,
    result: ResultReader,
    counts: CorpusCounts,
    candidates: CandidateSet,
    state: PreviousTopicState,
    previous: ResultReader | None,
    first_changed: int = 0,
) -> Manifest:
    """Store `bursts`, `stories` and related tables, for `candidates` and the stored rows whose posts changed.

    The counts before the interval `first_changed` are those of the stored result.
    """
    with context.time_step("explain", "summarizing and naming each burst and story"):
        removed_words = set(
            counts.vocabulary.filter(result.read_table("vocabulary")["word"].is_null())
            .drop_null()
            .to_pylist()
        )
        state = replace(state, revised_ids=state.revised_ids | find_rows_with_words(state, removed_words))
        candidates = add_revised_rows(result, counts, candidates, state)
        segments = list_changed_segments(counts, 0 if removed_words else first_changed)
        series = context.submit_async(partial(build_intensity_series, result, counts, candidates, segments))
        shares = context.submit_async(partial(compute_recurring_shares, result, counts, candidates, state))
        aggregates = aggregate_row_members(context, result, counts, candidates, state)
        describer = RowDescriber(counts, aggregates, state, result.timeline, not counts.settings.merge)
        bursts = candidates.bursts.frame
        is_removed = bursts["kind"].eq("word") & bursts["key"].isin(removed_words)
        intensity_series, recurring_shares = series.result(), shares.result()
        bursts.loc[is_removed, "key"] = ""
        tables = build_detection_tables(result, describer, candidates, recurring_shares, previous)
        new_rows = pa.concat_tables([intensity_series, tables.pop("series")])
        manifest = replace_series(
            result, context.writer, state, new_rows, candidates.get_ids(), segments[0].core.start
        )
        manifest = set_auto_settings(
            replace_tables(manifest, context.writer, tables),
            min_evidence=round(candidates.evidence_threshold, 1),
        )
    manifest = manifest.replace_fields(bursts=len(tables["bursts"]), stories=len(tables["stories"]))
    notes = build_tuning_advice(
        manifest.bursts, manifest.volume, ResultReader(result.directory, manifest).settings
    )
    return add_notes(
        manifest, *candidates.notes, *notes, *_describe_removed_bursts(previous, tables["bursts"], manifest)
    )


def _describe_removed_bursts(
    previous: ResultReader | None, bursts: pa.Table, manifest: Manifest
) -> list[str]:
    if not previous:
        return []
    previous_bursts = previous.read_table("bursts", ["id", "headline", "last_interval"])
    ends = previous.timeline.boundaries[previous_bursts["last_interval"].to_numpy() + 1]
    removed = previous_bursts.filter(ends > manifest.borders[0]).filter(
        ~pc.field("id").isin(bursts["id"].combine_chunks())
    )
    if not len(removed):
        return []
    headline = removed["headline"][0]
    return [
        f"{len(removed):,} bursts of --previous are no longer listed on their own, the best being «{headline}»"
    ]

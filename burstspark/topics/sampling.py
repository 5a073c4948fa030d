"""Fit the mixture of events on Spark: Gibbs sweeps in each time block, with the counts synchronized in between."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from burstspark.detection.udf import choose_bucket_count, map_series
from burstspark.spark.arrow import collect_table
from burstspark.spark.context import RunContext
from burstspark.topics.aggregation import ASSIGNED_TO_ENDED, CorpusCounts
from burstspark.topics.bags import BagsOfWords, PostMatches
from burstspark.topics.mixture.background import Background
from burstspark.topics.mixture.counts import EventCounts
from burstspark.topics.mixture.merging import assign_leaders, compute_merge_gains
from burstspark.topics.mixture.model import EventMixture, build_post_tokens
from burstspark.topics.mixture.periods import (
    EVENT_TESTS_SCHEMA,
    EventTester,
    is_weak_precursor,
)
from burstspark.topics.series import SignalPeriods
from burstspark.utils.arrays import select_top_per_group, to_numpy

SAMPLING_ROUNDS, MERGES_PER_ROUND = 2, 4

# `user_key` is null in the rows that count `similar` posts.
_MEMBER_CELLS_SCHEMA = pa.schema(
    dict.fromkeys(("key", "interval", "user_key", "members", "texts", "ended", "similar"), pa.int64())
)


class SampledEvents(NamedTuple):
    """The active bursts of the previous run come first, and keep their indices."""

    counts: EventCounts
    # [events], the strongest of the signals that it was merged from; -1 if it is active
    seed_indices: np.ndarray
    volume: np.ndarray  # [intervals], the posts that were sampled


class _RoundInput(NamedTuple):
    mixture: EventMixture
    targets: np.ndarray  # [events of the previous round], their index in `mixture` or -1


def sample_events(
    context: RunContext,
    corpus: CorpusCounts,
    background: Broadcast[Background],
    seeds: SignalPeriods,
    seed_scores: pd.DataFrame,
    active_count: int,
) -> SampledEvents:
    """Start an event for each of `seeds`, whose `evidence` and `posts` are in `seed_scores`, and sample."""
    interval_count, evidence = len(corpus.scanned_volume), seed_scores["evidence"].to_numpy()
    seed_indices = np.append(np.full(active_count, -1), np.arange(len(evidence)))
    densities = evidence / seed_scores["posts"].to_numpy()
    update = partial(_initialize_block, context.broadcast_value((seeds, densities)), active_count)
    for round_index in range(SAMPLING_ROUNDS + 1):
        shape = (len(seed_indices), interval_count)
        rows = corpus.blocks.advance_state(partial(_update_block, update, background, shape), round_index)
        counts = EventCounts.from_table(rows, len(background.value.word_shares), interval_count)
        volume = counts.interval_counts.sum(axis=0)
        counts, targets = counts.aggregate(to_numpy(rows["event"]), shape[0]), np.arange(shape[0])
        for _ in range(MERGES_PER_ROUND if round_index else 1):
            merged = _merge_events(counts, background.value, active_count, should_merge=round_index > 0)
            if merged.max(initial=-1) + 1 == len(merged):
                break
            counts, targets = (
                counts.aggregate(merged, merged.max(initial=-1) + 1),
                np.append(merged, -1)[targets],
            )
        sources = np.flatnonzero(targets >= 0)
        strength = np.append(evidence, np.inf)[seed_indices[sources]]
        seed_indices = seed_indices[sources[select_top_per_group(targets[sources], 1, -strength)]]
        if round_index < SAMPLING_ROUNDS:
            mixture = EventMixture.from_counts(counts, background.value, volume)
            round_input = context.broadcast_value(_RoundInput(mixture, targets))
            update = partial(_resample_block, round_input, background, (corpus.settings.seed, round_index))
    return SampledEvents(counts, seed_indices, volume)


def _merge_events(
    counts: EventCounts, background: Background, active_count: int, should_merge: bool
) -> np.ndarray:
    """Return each event's new index, or -1 if it has under two posts."""
    sizes = counts.post_counts
    is_active, leaders = np.arange(len(sizes)) < active_count, np.arange(len(sizes))
    if should_merge and len(sizes):
        gains = compute_merge_gains(counts, background, is_active)
        peaks, (firsts, lasts) = counts.interval_counts.max(axis=1).toarray(), counts.find_spans()
        is_precursor = is_weak_precursor((lasts - firsts)[gains.col], peaks[gains.col], peaks[gains.row])
        gains.data *= ~(is_active[gains.col] & is_precursor)
        leaders = assign_leaders(gains, sizes, is_active)
    is_kept = (leaders == np.arange(len(sizes))) & (is_active | (sizes >= 2))
    return np.where(is_kept, np.cumsum(is_kept) - 1, -1)[leaders]


def _update_block(
    update: partial[np.ndarray],
    background: Broadcast[Background],
    shape: tuple[int, int],
    block: pa.Table,
    state: pa.Table | None,
) -> tuple[pa.Table, pa.Table]:
    """Return each post's new `event`, and the block's counts by `event`. Those of event -1 are the background's."""
    bags = BagsOfWords.from_block(block)
    is_sampled = bags.mark_representative_posts()
    events = update(block, bags, is_sampled, state)
    present, indices = np.unique(events[is_sampled], return_inverse=True)
    local_events = np.full(len(block), -1)
    local_events[is_sampled] = indices
    counts = EventCounts.from_assignments(
        bags, local_events, (len(present), shape[1]), background.value.word_shares
    )
    return pa.table({"event": events}), counts.to_table().append_column("event", pa.array(present))


def _initialize_block(
    seeds: Broadcast[tuple[SignalPeriods, np.ndarray]],
    active_count: int,
    block: pa.Table,
    bags: BagsOfWords,
    is_sampled: np.ndarray,
    state: None,
) -> np.ndarray:
    """A post starts in its active burst, or else in its signal with the most evidence per post.

    That is its most specific signal. The sampler merges events but cannot split them.
    """
    signals, densities = seeds.value
    posts, matched = signals.match_posts(block, bags)
    best, events = select_top_per_group(posts, 1, -densities[matched]), np.full(len(block), -1)
    events[posts[best]] = active_count + matched[best]
    stored = to_numpy(block["stored_burst"])
    return np.where(is_sampled, np.where(stored >= 0, stored, events), -1)


def _resample_block(
    round_input: Broadcast[_RoundInput],
    background: Broadcast[Background],
    seed: tuple[int, int],
    block: pa.Table,
    bags: BagsOfWords,
    is_sampled: np.ndarray,
    state: pa.Table,
) -> np.ndarray:
    mixture, targets = round_input.value
    rng = np.random.default_rng(
        [abs(value) for value in (*seed, int(bags.intervals[0]), block["user_key"][0].as_py())]
    )
    return mixture.resample_posts(
        build_post_tokens(block, bags, background.value),
        np.append(targets, -1)[to_numpy(state["event"])],
        np.flatnonzero(is_sampled & (to_numpy(block["stored_burst"]) < 0)),
        rng,
    )


def measure_events(
    context: RunContext,
    corpus: CorpusCounts,
    background: Broadcast[Background],
    mixture: EventMixture,
    tester: EventTester,
) -> tuple[pa.Table, pd.DataFrame]:
    """Return the EVENT_TESTS_SCHEMA rows of the active and the elevated events, and their `summarize_accounts`."""
    count_block = partial(
        _count_event_posts, context.broadcast_value(mixture), background, corpus.settings.account_cap or 0
    )
    cells = context.persist_frame(corpus.blocks.map(count_block, _MEMBER_CELLS_SCHEMA))
    # An active burst gets a series even if no post is left in it.
    active = context.spark.range(len(tester.active_rates), numPartitions=1).select(
        F.col("id").alias("key"), F.lit(0).alias("interval")
    )
    series = (
        cells.unionByName(active, allowMissingColumns=True)
        .groupBy("key", "interval")
        .agg(*(F.sum(name).alias(name) for name in ("members", "similar")))
        .fillna(0)
    )
    width = tester.detector.get_segment_width()
    bucket_count = choose_bucket_count(len(mixture.first_intervals) * width, context.core_count)
    tests = collect_table(
        map_series(series, bucket_count, tester.evaluate_events, EVENT_TESTS_SCHEMA),
        EVENT_TESTS_SCHEMA,
    ).sort_by("event")
    return tests, summarize_accounts(cells).reindex(to_numpy(tests["event"]), fill_value=0)


def count_signal_accounts(corpus: CorpusCounts, signals: SignalPeriods) -> pd.DataFrame:
    """Return `summarize_accounts` for `signals`, with each post a member of every signal that it matches."""
    account_cap = corpus.settings.account_cap or 0

    def count_block(block: pa.Table) -> pa.Table:
        bags = BagsOfWords.from_block(block)
        return _count_members(block, bags, signals.match_posts(block, bags), account_cap)

    accounts = summarize_accounts(corpus.blocks.map(count_block, _MEMBER_CELLS_SCHEMA))
    return accounts.reindex(range(len(signals.series_indices)), fill_value=0)


def summarize_accounts(cells: DataFrame) -> pd.DataFrame:
    """Return by `key` the sums of `members`, `texts` and `ended`, `accounts`, and `effective_accounts`.

    The last is the inverse Simpson index, which one dominant account lowers.
    """
    sums = [F.sum(name).alias(name) for name in ("members", "texts", "ended")]
    squares = F.greatest(F.sum(F.col("members") ** 2), F.lit(1))
    by_account = cells.where("user_key IS NOT NULL").repartition("key").groupBy("key", "user_key").agg(*sums)
    by_key = by_account.groupBy("key").agg(
        *sums,
        F.count_if(F.col("members") > 0).alias("accounts"),
        (F.sum("members") ** 2 / squares).alias("effective_accounts"),
    )
    return by_key.toArrow().to_pandas().set_index("key")


def _count_event_posts(
    mixture: Broadcast[EventMixture], background: Broadcast[Background], account_cap: int, block: pa.Table
) -> pa.Table:
    bags, stored = BagsOfWords.from_block(block), to_numpy(block["stored_burst"])
    posts = build_post_tokens(block, bags, background.value)
    events = np.where(stored >= 0, stored, mixture.value.assign_posts(posts))
    members = PostMatches(np.arange(len(block)), events).filter(events >= 0)
    member_cells = _count_members(block, bags, members, account_cap, stored == ASSIGNED_TO_ENDED)
    similar = bags.count_by_interval(mixture.value.match_ignoring_time(posts), account_cap)
    similar_cells = pa.table(
        [similar["series"], similar["interval"], similar["counted"]], ["key", "interval", "similar"]
    )
    return pa.concat_tables([member_cells, similar_cells], promote_options="permissive")


def _count_members(
    block: pa.Table,
    bags: BagsOfWords,
    matches: PostMatches,
    account_cap: int,
    is_ended: np.ndarray | None = None,
) -> pa.Table:
    """Return a row for each of `matches` within the cap. The posts of ended bursts count only as `ended`."""
    posts, keys = matches.filter(bags.mark_within_cap(matches, account_cap))
    is_member = np.ones(len(posts), bool) if is_ended is None else ~is_ended[posts]
    columns = [keys, bags.intervals[posts], to_numpy(block["user_key"])[posts]]
    columns += [is_member, is_member & ~bags.is_duplicate[posts], ~is_member]
    return pa.table([values.astype(np.int64) for values in columns], _MEMBER_CELLS_SCHEMA.names[:-1])

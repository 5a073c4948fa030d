"""Revise stored bursts and stories whose posts change: late posts are added, erased or expired ones removed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from scipy import sparse

from burstspark.detection.detector import BASELINE_WINDOWS
from burstspark.detection.grid import convert_cells_to_csr
from burstspark.detection.rises import MAX_BURST_WINDOWS
from burstspark.spark.context import RunContext
from burstspark.spark.tables import PART_SCHEMA, build_parts_table, map_parts
from burstspark.storage.changes import replace_parts
from burstspark.storage.manifest import Part
from burstspark.storage.reader import ResultReader
from burstspark.topics.aggregation import SERIES_CELLS_SCHEMA, CorpusCounts
from burstspark.topics.bags import BagsOfWords
from burstspark.topics.candidates import (
    CANDIDATE_BURST_COLUMNS,
    CandidateRows,
    CandidateSet,
    to_signal_periods,
)
from burstspark.topics.members import MemberTableBuilder
from burstspark.topics.mixture.assignment import MixtureAssigner, SignalAssigner
from burstspark.topics.mixture.counts import build_aggregation_matrix
from burstspark.topics.mixture.model import EventMixture, build_post_tokens
from burstspark.topics.mixture.periods import fit_periods, mark_weak_precursors
from burstspark.topics.posts import merge_rare_words
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.topics.profiles import load_post_assigner
from burstspark.utils.arrays import to_array, to_numpy
from burstspark.utils.windows import RowWindows


def assign_late_posts(
    context: RunContext,
    result: ResultReader,
    state: PreviousTopicState,
    new_parts: Sequence[Part],
    is_late: np.ndarray,
) -> tuple[ResultReader, PreviousTopicState]:
    """Add the posts of `new_parts` to the stored bursts and stories that they match.

    `is_late` is `[intervals]` up to the result's latest before this update, and marks those with new posts. A post
    that matches an active burst in an open interval is left to detection.
    """
    writer = context.writer  # executors get the writer, not the context
    parts = [part for part in new_parts if is_late[part.interval_slice].any()]
    if not parts or not len(state.tables["bursts"]):
        return result, state
    vocabulary = context.broadcast_value(to_array(result.read_table("vocabulary")["word"]))
    assigner, burst_ids, story_ids = load_post_assigner(result, state)
    active_ids = pa.array([*state.active_bursts["id"], *state.active_story_ids], pa.string())
    if isinstance(assigner, MixtureAssigner):
        ids = burst_ids.to_pylist()[: len(assigner.bursts.first_intervals)]
        mixture = _extend_stored_periods(context, result, state, assigner, ids, parts, is_late, vocabulary)
        assigner = assigner._replace(bursts=mixture)
        state = _set_burst_periods(state, ids, mixture, len(is_late) - 1)
    builder = MemberTableBuilder(context.broadcast_value(assigner), burst_ids, story_ids, vocabulary)
    is_open = pc.coalesce(pc.field("burst"), pc.field("story")).isin(active_ids) & (
        pc.field("interval") >= state.first_open_interval
    )

    def write_members(part: Part) -> pa.Table:
        members = builder.build_members(result.read_part(part)).filter(~is_open)
        return build_parts_table([writer.write_part("members", members)] if len(members) else [])

    written = [Part(*row) for row in map_parts(context.spark, parts, write_members, PART_SCHEMA).collect()]
    columns = (column for part in written for column in result.read_part(part, ["burst", "story"]).columns)
    revised = frozenset(row_id for column in columns for row_id in column.drop_null().unique().to_pylist())
    manifest = replace_parts(result.manifest, [], written)
    return result.with_manifest(manifest), replace(state, revised_ids=revised)


def _extend_stored_periods(
    context: RunContext,
    result: ResultReader,
    state: PreviousTopicState,
    assigner: MixtureAssigner,
    ids: list[str],
    late_parts: list[Part],
    is_late: np.ndarray,
    vocabulary: Broadcast[pa.Array],
) -> EventMixture:
    """Return the mixture of the bursts `ids`, each extended over the adjacent late posts that are a rise."""
    mixture, background, late = assigner.bursts, assigner.background, np.flatnonzero(is_late)
    firsts, lasts = mixture.first_intervals.copy(), mixture.last_intervals.copy()
    ends = np.where(
        np.isin(ids, state.active_bursts["id"]), np.maximum(firsts, state.first_open_interval), lasts + 2
    )
    rows = np.flatnonzero(np.searchsorted(late, firsts - 1) < np.searchsorted(late, ends))
    if not len(rows):
        return mixture
    volume, account_cap = np.array(result.manifest.volume, float), result.settings.account_cap or 0
    broadcast = context.broadcast_value((mixture.take(rows), background))

    def count_similar_posts(part: Part) -> pa.Table:
        posts = result.read_part(part, ["words", "rare_words", "interval", "user_key", "topic"])
        posts = merge_rare_words(posts.filter(pc.field("interval").isin(late)), vocabulary.value)
        bags = BagsOfWords.from_block(
            posts := posts.sort_by([("interval", "ascending"), ("user_key", "ascending")])
        )
        matches = broadcast.value[0].match_ignoring_time(build_post_tokens(posts, bags, broadcast.value[1]))
        return bags.count_by_interval(matches, account_cap)

    cells = map_parts(context.spark, late_parts, count_similar_posts, SERIES_CELLS_SCHEMA)
    series, intervals, late_counts = map(
        to_numpy, cells.groupBy("series", "interval").sum("counted").toArrow().columns
    )
    margin = MAX_BURST_WINDOWS * BASELINE_WINDOWS[result.settings.interval]
    windows = RowWindows.from_periods(firsts[rows], lasts[rows], len(volume), margin)
    late_curves = sparse.csr_array((late_counts, (series, intervals)), (len(rows), len(volume)))
    curves, starts = windows.to_dense(mixture.counts.interval_counts[rows] + late_curves), windows.starts
    peaks = np.clip(mixture.counts.take(rows).find_peaks() - starts, 0, windows.width - 1)
    rates = state.get_baseline_rates("burst", [ids[row] for row in rows], volume)
    fitted_firsts, fitted_lasts = fit_periods(curves, rates[:, None] * volume[windows.intervals], peaks)
    is_precursor = mark_weak_precursors(curves, firsts[rows] - starts, lasts[rows] - starts)
    lasts[rows] = np.maximum(lasts[rows], (starts + fitted_lasts) * ~is_precursor)
    firsts[rows] = np.minimum(firsts[rows], starts + fitted_firsts)

    curves *= windows.mark_periods(firsts[rows], lasts[rows])
    extended = build_aggregation_matrix(rows, len(ids)) @ windows.to_sparse(curves)
    counts = mixture.counts._replace(interval_counts=mixture.counts.interval_counts.maximum(extended))
    return EventMixture.from_counts(counts, background, volume, (firsts, lasts))


def _set_burst_periods(
    state: PreviousTopicState, ids: list[str], mixture: EventMixture, latest: int
) -> PreviousTopicState:
    """Return `state` with the periods of `mixture`. An ended burst that now reaches `latest` is `continuing`."""
    bursts = state.tables["bursts"]
    frame = bursts.select(["id", "first_interval", "last_interval", "status"]).to_pandas().set_index("id")
    stored_lasts = frame["last_interval"].copy()
    frame.loc[ids, ["first_interval", "last_interval"]] = np.column_stack(
        [mixture.first_intervals, mixture.last_intervals]
    ).astype(np.int32)
    frame.loc[frame["last_interval"] > np.maximum(stored_lasts, latest - 1), "status"] = "continuing"
    for name in frame:
        field = bursts.field(name)
        bursts = bursts.set_column(bursts.column_names.index(name), field, pa.array(frame[name], field.type))
    return replace(state, tables=state.tables | {"bursts": bursts})


def add_revised_rows(
    result: ResultReader, counts: CorpusCounts, candidates: CandidateSet, state: PreviousTopicState
) -> CandidateSet:
    """Append to `candidates` the stored rows that must be described again.

    These are `state.revised_ids`, rows that begin in an expired interval, and the stories of such bursts.
    """
    first_kept = result.manifest.first_kept
    bursts = state.bursts
    bursts = bursts[bursts["id"].isin(state.revised_ids) | (bursts["first"] < first_kept)]
    bursts = bursts[~bursts["id"].isin(candidates.bursts.frame["id"])]
    stories = state.tables["stories"].select(["id", "first_interval", "last_interval"])
    stories = stories.rename_columns(["id", "first", "last"]).to_pandas()
    stories = stories[
        stories["id"].isin({*state.revised_ids, *bursts["story"]}) | (stories["first"] < first_kept)
    ]
    stories = stories[~stories["id"].isin(candidates.stories.frame["id"])]

    def to_rows(kind: str, frame: pd.DataFrame) -> CandidateRows:
        curves = (state.read_curves(kind, frame["id"].tolist(), name) for name in ("observed", "expected"))
        return CandidateRows(frame.reset_index(drop=True), *curves)

    all_stories = candidates.stories.concat(to_rows("story", stories))
    story_indices = pd.Index(all_stories.frame["id"]).get_indexer(bursts["story"])
    revised = to_rows("burst", bursts[CANDIDATE_BURST_COLUMNS].assign(story=story_indices))
    assigner = candidates.assigner
    if isinstance(assigner, SignalAssigner):
        revised = revised._replace(curves=_read_signal_counts(result, revised.frame))
        revised.frame["series"] = counts.catalog.get_indices(bursts["kind"], bursts["key"], counts.vocabulary)
    all_bursts = candidates.bursts.concat(revised)
    for rows in (all_bursts, all_stories):
        rows.frame["first"] = np.minimum(np.maximum(rows.frame["first"], first_kept), rows.frame["last"])
    if isinstance(assigner, SignalAssigner):
        assigner = SignalAssigner(to_signal_periods(counts, all_bursts.frame))
    return candidates._replace(bursts=all_bursts, stories=all_stories, assigner=assigner)


def _read_signal_counts(result: ResultReader, bursts: pd.DataFrame) -> sparse.csr_array:
    """The current counts of each burst's word or topic, as `[bursts, intervals]`."""
    if not len(bursts):
        return sparse.csr_array((0, len(result.timeline)))
    is_key = pc.field("key").isin(pa.array(bursts["key"], pa.string()))
    cells = result.read_table("counts", ["kind", "key", "interval", "observed"], is_key).to_pandas()
    cells = cells.merge(bursts[["kind", "key"]].reset_index(), on=["kind", "key"])
    return convert_cells_to_csr(
        cells.assign(key=cells["index"]), bursts.index, "observed", len(result.timeline)
    )

"""Finalize the provisional `series` parts once the bursts are known, and merge them with an update's stored ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.spark.context import RunContext
from burstspark.spark.tables import rewrite_parts
from burstspark.storage.manifest import Part
from burstspark.storage.reader import MAX_INTERVAL_INDEX, ResultReader
from burstspark.tags.membership import TagMembership
from burstspark.tags.previous_state import PreviousTagState
from burstspark.utils.arrays import dictionary_encode, to_numpy


class SeriesCutoffs(NamedTuple):
    """The interval from which the new rows of each series replace the stored ones."""

    default_interval: int
    interval_by_key: pd.Series  # overrides `default_interval`

    def is_new(self, rows: pa.Table) -> np.ndarray:
        key, keys = dictionary_encode(rows["key"])
        cutoff = self.interval_by_key.reindex(keys.to_pylist()).to_numpy(np.float64)[key]
        default = np.where(
            to_numpy(pc.equal(rows["kind"], "story")), MAX_INTERVAL_INDEX, self.default_interval
        )
        return to_numpy(rows["interval"]) >= np.where(np.isnan(cutoff), default, cutoff)


def finalize_tag_series(
    context: RunContext,
    result: ResultReader,
    provisional_parts: Sequence[Part],
    membership: TagMembership,
    cutoffs: SeriesCutoffs,
) -> list[Part]:
    """Return all parts of the tags' series. In the fused signal, `bursty` marks only the listed bursts."""
    broadcast = context.broadcast_value((membership, cutoffs))
    new_names = {part.name for part in provisional_parts}

    def finalize_part(part: Part, rows: pa.Table) -> pa.Table:
        membership, cutoffs = broadcast.value
        if part.name not in new_names:
            is_replaced = cutoffs.is_new(rows)
            return rows.filter(~is_replaced) if is_replaced.any() else rows
        rows = rows.filter(cutoffs.is_new(rows))
        is_listed = membership.find_burst_indices(rows["key"], to_numpy(rows["interval"])) >= 0
        is_bursty = pc.if_else(pc.equal(rows["signal"], "fused"), is_listed, rows["bursty"])
        return rows.set_column(rows.column_names.index("bursty"), "bursty", is_bursty)

    affected = result.get_parts(
        "series", int(np.min(cutoffs.interval_by_key.to_numpy(), initial=cutoffs.default_interval))
    )
    unaffected = [part for part in result.get_parts("series") if part not in affected]
    return unaffected + rewrite_parts(
        context.spark, result, context.writer, [*affected, *provisional_parts], finalize_part
    )


def find_stale_stories(previous: pa.Table, stories: pa.Table) -> dict[str, int]:
    """Map the id of each multi-burst story in `previous` that has lost a burst to its first interval."""
    current = dict(zip(stories["id"].to_pylist(), stories["bursts"].to_pylist(), strict=True))
    return {
        row["id"]: row["first_interval"]
        for row in previous.select(["id", "bursts", "first_interval"]).to_pylist()
        if len(row["bursts"]) > 1 and not set(row["bursts"]) <= set(current.get(row["id"], ()))
    }


def compute_series_cutoffs(
    result: ResultReader,
    detected: pd.DataFrame,
    story_series: pa.Table,
    state: PreviousTagState,
    stale_stories: dict[str, int],
) -> SeriesCutoffs:
    """Replace a tag's series from its burst's start (the window's if none is stored), and a story's entirely."""
    tag_cutoffs = np.minimum(detected.groupby("tag")["first_interval"].min(), state.first_revised_interval)
    if result.has_table("series") and len(tag_cutoffs):
        is_detected = pc.field("key").isin(tag_cutoffs.index.tolist())
        interval_range = state.window_start, state.first_revised_interval
        stored_tags = result.read_table("series", ["key"], is_detected, interval_range)["key"].unique()
        tag_cutoffs = tag_cutoffs.where(tag_cutoffs.index.isin(stored_tags.to_pylist()), state.window_start)
    story_cutoffs = story_series.select(["key", "interval"]).to_pandas().groupby("key")["interval"].min()
    stale = {story: min(first, story_cutoffs.get(story, first)) for story, first in stale_stories.items()}
    return SeriesCutoffs(
        state.first_revised_interval,
        pd.Series(tag_cutoffs.to_dict() | story_cutoffs.to_dict() | stale, dtype=np.int64),
    )

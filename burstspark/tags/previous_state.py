"""The stored bursts of a tags result, and which of them an update may still change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.bursts.previous import (
    PreviousState,
    mark_open_intervals,
    mark_retained_intervals,
    read_previous_tables,
)
from burstspark.bursts.status import get_latest_interval
from burstspark.detection.detector import BASELINE_WINDOWS
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import TAG_BURSTS_SCHEMA
from burstspark.tags.bursts import PERIOD_COLUMNS, extract_burst_attributes, has_marked_interval
from burstspark.utils.windows import sum_over_periods

LOOKBACK_WINDOW_COUNT = 4  # baseline windows: up to three for a burst, and one before it for its baseline


@dataclass(frozen=True)
class PreviousTagState(PreviousState):
    """An update retains the rows of `tables`; those of `--previous` only supply ids."""

    is_changed: np.ndarray  # `[intervals]`: whether it has new rows
    retained_bursts: pd.DataFrame  # their attributes. A burst that `is_open` may still grow
    boundaries: np.ndarray | None = None  # the interval boundaries of `--previous`

    @property
    def first_revised_interval(self) -> int:
        """The first interval whose `series` rows are replaced. After an erase none is open, and all are replaced."""
        return int(self.is_open.argmax())

    @classmethod
    def from_previous(cls, result: ResultReader, previous: ResultReader | None) -> PreviousTagState:
        tables, is_retained = (
            read_previous_tables("tags", previous, ("bursts", "stories")),
            mark_retained_intervals(result),
        )
        no_bursts = extract_burst_attributes(TAG_BURSTS_SCHEMA.empty_table()).assign(is_open=False)
        boundaries = previous.timeline.boundaries if previous else None
        return cls(tables, result.manifest.first_kept, is_retained, is_retained, no_bursts, boundaries)

    @classmethod
    def from_erase(cls, previous: ResultReader, result: ResultReader) -> PreviousTagState:
        """No interval or burst is open, and every burst is recounted."""
        is_open = np.zeros(len(result.timeline), bool)
        tables, retained = _read_retained_bursts(previous, result, len(is_open), is_open)
        return cls(tables, result.manifest.first_kept, is_open, ~is_open, retained)

    @classmethod
    def from_update(
        cls, previous: ResultReader, result: ResultReader, added_counts: np.ndarray
    ) -> PreviousTagState:
        """Open the intervals from the latest one of `previous` on, and those with enough rows in `added_counts`."""
        window, latest = (
            BASELINE_WINDOWS[result.settings.interval],
            get_latest_interval(previous.timeline, previous.watermark),
        )
        is_open = (np.arange(len(added_counts)) >= latest) | mark_open_intervals(previous, added_counts)
        is_open &= mark_retained_intervals(result)
        start = min(latest - LOOKBACK_WINDOW_COUNT * window, int(is_open.argmax()) - window)
        start = max(result.manifest.first_kept, start)
        tables, retained = _read_retained_bursts(previous, result, start, added_counts > 0)
        return cls(tables, start, is_open, added_counts > 0, retained)


def _read_retained_bursts(
    previous: ResultReader, result: ResultReader, start: int, is_changed: np.ndarray
) -> tuple[dict[str, pa.Table], pd.DataFrame]:
    """Return the stored tables, and the bursts' attributes without their expired intervals.

    A burst is open if it is active, or if its tag's counts in or next to its period differ from `previous`. One that
    began before interval `start` has become the baseline, and is not extended.
    """
    first_kept = result.manifest.first_kept
    bursts = result.read_table("bursts", where=pc.field("last_interval") >= first_kept)
    retained = extract_burst_attributes(bursts)
    is_revised = _has_changed_counts(retained, previous, result, is_changed)
    retained["is_open"] = ((retained["status"] != "ended") | is_revised) & (
        retained["first_interval"] >= start
    )

    firsts, lasts = retained["first_interval"].to_numpy(), retained["last_interval"].to_numpy()
    volume, new_firsts = np.array(result.manifest.volume), np.maximum(firsts, first_kept)
    retained["first_interval"] = new_firsts
    remaining_share = sum_over_periods(volume, new_firsts, lasts) / np.maximum(
        sum_over_periods(volume, firsts, lasts), 1
    )
    retained["expected"] *= np.where(firsts < first_kept, remaining_share, 1)
    return {"bursts": bursts, "stories": result.read_table("stories")}, retained


def _has_changed_counts(
    bursts: pd.DataFrame, previous: ResultReader, result: ResultReader, is_changed: np.ndarray
) -> np.ndarray:
    """Return whether each burst's tag counts differ from `previous`, within one interval of its period."""
    periods = bursts[["tag"]].assign(
        first_interval=bursts["first_interval"] - 1, last_interval=bursts["last_interval"] + 1
    )
    shifted = periods.assign(**{name: periods[name] + 1 for name in PERIOD_COLUMNS})
    periods = periods[has_marked_interval(shifted, np.pad(is_changed, 1))]
    if not len(periods):
        return np.zeros(len(bursts), bool)
    intervals = np.flatnonzero(is_changed)
    where = pc.field("key").isin(pa.array(periods["tag"], pa.string())) & pc.field("interval").isin(intervals)
    counts = (
        reader.read_table(
            "counts", ["key", "interval", "observed"], where, (intervals[0], intervals[-1])
        ).to_pandas()
        for reader in (previous, result)
    )
    pairs = periods.reset_index().merge(
        pd.concat(counts).drop_duplicates(keep=False), left_on="tag", right_on="key"
    )
    return bursts.index.isin(
        pairs["index"][pairs["interval"].between(pairs["first_interval"], pairs["last_interval"])]
    )

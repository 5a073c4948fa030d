"""Sparse cells of many series as dense `[series, intervals]` arrays, and back to rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from burstspark.detection.segments import MAX_GRID_CELLS, Segment
from burstspark.detection.signal import Signal, estimate_uncapping_factor


@dataclass(frozen=True)
class SeriesGrid:
    """Series over the span of one segment."""

    keys: np.ndarray
    segment: Segment
    _cells: pd.DataFrame
    _row_indices: np.ndarray

    @classmethod
    def iter_from_cells(
        cls, cells: pd.DataFrame, segments: Sequence[Segment], min_count: float = 0
    ) -> Iterator[SeriesGrid]:
        """Yield grids of at most `MAX_GRID_CELLS`, or of one series, from rows with a `key` and an `interval`.

        If there are several `segments`, each omits the series whose `counted` values in it total under `min_count`.
        """
        cells = cells.sort_values("interval", kind="stable")
        intervals, min_count = cells["interval"].to_numpy(np.int64), min_count * (len(segments) > 1)
        for segment in segments:
            own = cells[slice(*np.searchsorted(intervals, [segment.span.start, segment.span.stop]))]
            if min_count and len(own):
                own = own[own.groupby("key")["counted"].transform("sum") >= min_count]
            rows, keys = pd.factorize(own["key"], sort=True)
            size = max(1, MAX_GRID_CELLS // max(1, segment.width))
            for first in range(0, len(keys), size):
                in_grid = (rows >= first) & (rows < first + size)
                yield cls(keys.to_numpy()[first : first + size], segment, own[in_grid], rows[in_grid] - first)

    def __getitem__(self, column: str) -> np.ndarray:
        values = np.zeros((len(self.keys), self.segment.width))
        columns = self._cells["interval"].to_numpy() - self.segment.span.start
        values[self._row_indices, columns] = self._cells[column].to_numpy()
        return values

    def take(self, mask: np.ndarray) -> SeriesGrid:
        """Return the grid of the series in `mask[series]`."""
        is_kept, rows = mask[self._row_indices], (np.cumsum(mask) - 1)[self._row_indices]
        return SeriesGrid(self.keys[mask], self.segment, self._cells[is_kept], rows[is_kept])

    def select_cells(self, mask: np.ndarray, **values: np.ndarray) -> pd.DataFrame:
        """Return the `key`, `interval` and `values` of the core's cells in `mask`. All are `[series, intervals]`."""
        rows, columns = np.nonzero(mask & self.segment.mark_core())
        cells = {"key": self.keys[rows], "interval": columns + self.segment.span.start}
        return pd.DataFrame(cells | {name: array[rows, columns] for name, array in values.items()})

    def to_series_table(self, kind: str, signal: Signal, boundaries: np.ndarray) -> pa.Table:
        """Rows of the `series` table for the core. Empty intervals outside bursts are omitted."""
        indices = np.nonzero(
            ((signal.observed > 0) | (signal.score > 0) | signal.is_bursty) & self.segment.mark_core()
        )
        intervals = indices[1] + self.segment.span.start
        expected = (signal.expected * estimate_uncapping_factor(signal))[indices]
        columns = {
            "kind": pa.repeat(kind, len(expected)),
            "key": pa.array(self.keys, pa.string()).take(indices[0]),
            "signal": pa.repeat(signal.name, len(expected)),
            "interval": intervals.astype(np.int32),
            "start": pa.array(boundaries[intervals], pa.timestamp("us", "UTC")),
            "observed": signal.observed[indices],
            "counted": signal.capped[indices],
            "expected": pa.array(expected, mask=np.isnan(expected)),
            "score": signal.score[indices],
            "bursty": signal.is_bursty[indices],
        }
        return pa.table(columns)


def convert_cells_to_csr(
    cells: pd.DataFrame, keys: pd.Index, column: str, interval_count: int
) -> sparse.csr_array:
    """Return a `column` of the `cells` whose `key` is among the distinct `keys`, as `[keys, intervals]`."""
    rows = keys.get_indexer(cells["key"])
    values, intervals = (cells[name].to_numpy()[rows >= 0] for name in (column, "interval"))
    return sparse.csr_array((values, (rows[rows >= 0], intervals)), (len(keys), interval_count), float)


def merge_cells_into_runs(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Merge each key's cells in consecutive intervals. `frames` are from `SeriesGrid.select_cells`, with a `score`.

    Return `key`, `first`, `last`, the `peak` of `score`, and the sums of the values.
    """
    cells = pd.concat(frames).sort_values(["key", "interval"], ignore_index=True)
    keys, intervals = cells.pop("key"), cells.pop("interval")
    is_start = (keys != keys.shift()) | (intervals.diff() != 1)
    by_run, firsts = cells.groupby(is_start.cumsum()), intervals[is_start].to_numpy()
    return (
        by_run.sum()
        .reset_index(drop=True)
        .assign(
            key=keys[is_start].to_numpy(),
            first=firsts,
            last=firsts + by_run.size().to_numpy() - 1,
            peak=intervals[by_run["score"].idxmax()].to_numpy(),
        )
    )

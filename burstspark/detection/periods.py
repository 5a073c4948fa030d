"""Look up the burst of a key that contains an interval."""

from typing import NamedTuple

import numpy as np


class BurstPeriodIndex(NamedTuple):
    """Bursts sorted by key and start. Where two of a key overlap, the earlier one is found."""

    has_bursts: np.ndarray  # [keys + 1]; the last element is False, for the key -1
    starts: np.ndarray  # [bursts], from `_pack_cells`
    ends: np.ndarray  # inclusive: the latest end up to each burst
    burst_indices: np.ndarray

    @classmethod
    def from_bursts(
        cls, keys: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, key_count: int
    ) -> BurstPeriodIndex:
        order = np.lexsort((firsts, keys)).astype(np.int32)
        has_bursts = np.bincount(keys[keys >= 0].astype(np.int64), minlength=key_count + 1) > 0
        ends = np.maximum.accumulate(_pack_cells(keys, lasts)[order])
        return cls(has_bursts, _pack_cells(keys, firsts)[order], ends, order)

    def find(self, keys: np.ndarray, intervals: np.ndarray) -> np.ndarray:
        """The index of the burst of each key at each interval, or -1. A key of -1 matches no burst."""
        rows, burst_indices = np.flatnonzero(self.has_bursts[keys]), np.full(len(keys), -1, np.int32)
        cells = _pack_cells(keys[rows], intervals[rows])
        indices = np.searchsorted(self.ends[:-1], cells)
        is_inside = (self.starts[indices] <= cells) & (cells <= self.ends[indices])
        burst_indices[rows[is_inside]] = self.burst_indices[indices[is_inside]]
        return burst_indices


def _pack_cells(keys: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """One integer for each pair, which sorts by key and then by interval."""
    return (keys.astype(np.int64) << 32) + intervals.astype(np.int64)

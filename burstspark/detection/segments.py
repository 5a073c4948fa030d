"""Overlapping segments of a long timeline, so that no array is dense in both series and intervals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from burstspark.utils.arrays import mark_run_starts

MAX_GRID_CELLS = 1 << 20  # the detector allocates about twenty arrays of this size


class Segment(NamedTuple):
    span: slice  # the intervals that the detector sees
    core: slice  # those for which its output is used. The cores of a timeline's segments partition it

    @property
    def width(self) -> int:
        return self.span.stop - self.span.start

    def mark_core(self) -> np.ndarray:
        """Return the mask of the core within the span, as `[width]`."""
        intervals = np.arange(self.span.start, self.span.stop)
        return (self.core.start <= intervals) & (intervals < self.core.stop)


class Segmentation(NamedTuple):
    """Sizes in intervals. A timeline of up to `max_width` intervals is one segment."""

    core_length: int
    margin: int  # on each side of a core

    @property
    def max_width(self) -> int:
        return self.core_length + 2 * self.margin

    def list_segments(self, first: int, end: int) -> list[Segment]:
        """Split the intervals from `first` to `end`, exclusive."""
        starts = range(first, max(end - 2 * self.margin, first + 1), self.core_length)
        borders = [first, *(start + self.margin for start in starts[1:]), end]
        return [
            Segment(slice(start, min(start + self.max_width, end)), slice(*borders[index : index + 2]))
            for index, start in enumerate(starts)
        ]

    def iter_period_batches(
        self, firsts: np.ndarray, lasts: np.ndarray, interval_count: int
    ) -> Iterator[tuple[np.ndarray, slice]]:
        """Yield the indices of nearby periods, and a span that holds them with a margin on each side."""
        cores = np.column_stack([firsts, lasts]) // self.core_length
        order = np.lexsort(cores.T[::-1])
        for indices in np.split(order, np.flatnonzero(mark_run_starts(*cores[order].T)))[1:]:
            first, last = cores[indices[0]].tolist()
            start = max(0, first * self.core_length - self.margin)
            end = min(interval_count, (last + 1) * self.core_length + self.margin)
            size = max(1, MAX_GRID_CELLS // (end - start))
            for offset in range(0, len(indices), size):
                yield indices[offset : offset + size], slice(start, end)

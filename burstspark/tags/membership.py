"""Look up the tag burst that contains a bookmark."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.detection.periods import BurstPeriodIndex
from burstspark.utils.arrays import dictionary_encode, to_numpy


class TagMembership(NamedTuple):
    """A bookmark is in a burst if it has the burst's tag and lies in its period."""

    tags: pa.Array
    periods: BurstPeriodIndex

    @classmethod
    def from_bursts(cls, bursts: pa.Table) -> TagMembership:
        tag, tags = dictionary_encode(bursts["tag"])
        firsts, lasts = (bursts[f"{end}_interval"].to_numpy() for end in ("first", "last"))
        return cls(tags, BurstPeriodIndex.from_bursts(tag, firsts, lasts, len(tags)))

    def find_burst_indices(self, tags: pa.Array | pa.ChunkedArray, intervals: np.ndarray) -> np.ndarray:
        """Return the index of the burst that contains each pair of `tags` and `intervals`, or -1."""
        tag, distinct = dictionary_encode(tags)
        return self.periods.find(to_numpy(pc.index_in(distinct, self.tags).fill_null(-1))[tag], intervals)

"""Dense arrays over each row's own range of intervals, and sparse `[rows, intervals]` matrices."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class RowWindows(NamedTuple):
    """A range of intervals for each row, all of one width. Their values are `[rows, width]` arrays."""

    starts: np.ndarray  # [rows]
    width: int
    interval_count: int

    @classmethod
    def from_periods(
        cls, firsts: np.ndarray, lasts: np.ndarray, interval_count: int, margin: int = 0
    ) -> RowWindows:
        """Cover each inclusive period, and `margin` intervals on each side of it, within the timeline."""
        width = min(int((lasts - firsts).max(initial=0)) + 1 + 2 * margin, interval_count)
        return cls(np.clip(firsts - margin, 0, interval_count - width), width, interval_count)

    @property
    def intervals(self) -> np.ndarray:
        return self.starts[:, None] + np.arange(self.width)

    def mark_periods(self, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        intervals = self.intervals
        return (firsts[:, None] <= intervals) & (intervals <= lasts[:, None])

    def to_dense(self, matrix: sparse.csr_array) -> np.ndarray:
        """Return the values of `matrix[rows, intervals]` that lie in the windows."""
        cells, values = sparse.coo_array(matrix), np.zeros((len(self.starts), self.width))
        columns = cells.col - self.starts[cells.row]
        is_inside = (columns >= 0) & (columns < self.width)
        values[cells.row[is_inside], columns[is_inside]] = cells.data[is_inside]
        return values

    def to_sparse(self, values: np.ndarray) -> sparse.csr_array:
        """The inverse of `to_dense`."""
        rows, columns = values.nonzero()
        cells = values[rows, columns], (rows, self.starts[rows] + columns)
        return sparse.csr_array(cells, (len(self.starts), self.interval_count))


def find_nonzero_spans(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's first and last nonzero column. For a row of zeros, last < first."""
    rows, columns = matrix.nonzero()
    firsts, lasts = np.full(matrix.shape[0], matrix.shape[1]), np.full(matrix.shape[0], -1)
    np.minimum.at(firsts, rows, columns)
    np.maximum.at(lasts, rows, columns)
    return firsts, lasts


def sum_over_periods(values: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Sum `values[intervals]` over each inclusive period."""
    cumulative = np.append(0, np.cumsum(values))
    return cumulative[lasts + 1] - cumulative[firsts]

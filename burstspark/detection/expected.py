"""The expected counts of series around given periods, for series that are already known to be of interest."""

import numpy as np
from scipy import sparse

from burstspark.detection.detector import Detector
from burstspark.utils.windows import RowWindows


def compute_expected(detector: Detector, counts: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """Return the baseline of `counts[series, intervals]`, ignoring the intervals before the first with `volume`."""
    start = int(np.argmax(volume > 0))
    detection = detector.slice_span(slice(start, None))(counts[:, start:], volume[start:])
    return np.pad(detection.expected, ((0, 0), (start, 0)))


def compute_window_curves(
    detector: Detector, counts: sparse.csr_array, volume: np.ndarray, series: np.ndarray, windows: RowWindows
) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts and their baseline in `windows`. `series` has each window's row of `counts`."""
    observed, expected = np.zeros((2, len(series), windows.width))
    intervals = windows.intervals
    for rows, span in detector.segmentation.iter_period_batches(
        intervals[:, 0], intervals[:, -1], len(volume)
    ):
        distinct, inverse = np.unique(series[rows], return_inverse=True)
        curves, cells = counts[distinct, span].toarray(), (inverse[:, None], intervals[rows] - span.start)
        observed[rows] = curves[cells]
        expected[rows] = compute_expected(detector.slice_span(span), curves, volume[span])[cells]
    return observed, expected

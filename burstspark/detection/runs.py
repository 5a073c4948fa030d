"""Runs of bursty intervals: their bounds, splitting and trimming."""

import numpy as np

from burstspark.detection.baseline import Baseline
from burstspark.detection.rises import LOW_LEVEL_RATIO
from burstspark.utils.jit import compile_kernel

MAX_TROUGH_RATIO = 0.1  # of the lower adjacent peak; a deeper trough separates two events
# In counts. Next to a lower peak, a deep trough is below one count and may be random.
MIN_SPLIT_PEAK_COUNT = 1 / MAX_TROUGH_RATIO
MAX_TRIMMED_SHARE = 0.15  # of the excess, at each end, so that a burst keeps most of its posts

RunBounds = tuple[np.ndarray, np.ndarray, np.ndarray]


def find_run_bounds(is_bursty: np.ndarray) -> RunBounds:
    """Row, first and last column of each maximal run of True."""
    width = is_bursty.shape[1] + 1
    changes = np.flatnonzero(np.diff(is_bursty.astype(bool), axis=1, prepend=False, append=False))
    return changes[::2] // width, changes[::2] % width, changes[1::2] % width - 1


def sum_over_runs(values: np.ndarray, is_bursty: np.ndarray) -> np.ndarray:
    """Sum `values[series, intervals]` over each run of `is_bursty`, in the order of `find_run_bounds`."""
    _, firsts, lasts = find_run_bounds(is_bursty)
    return np.bincount(np.repeat(np.arange(len(firsts)), lasts - firsts + 1), values[is_bursty], len(firsts))


def limit_run_lengths(is_bursty: np.ndarray, max_length: int) -> None:
    """Split the runs of `is_bursty[series, intervals]` after every `max_length` intervals."""
    rows, firsts, lasts = find_run_bounds(is_bursty)
    for run in np.flatnonzero(lasts - firsts >= max_length):
        is_bursty[rows[run], firsts[run] + max_length : lasts[run] + 1 : max_length + 1] = False


def trim_and_split_bursts(
    is_bursty: np.ndarray, excess: np.ndarray, volume: np.ndarray, baseline: Baseline
) -> None:
    """Split the runs of `is_bursty[series, intervals]` at deep troughs, then trim their low ends.

    Against a baseline near zero, even very low counts keep the decoder in the bursty state.
    """
    height = np.maximum(excess, 0) / np.maximum(volume, 1e-9)  # a share, so that nights are not troughs
    plateau = np.zeros(height.shape)  # the median height of each sustained rise
    for row, first, last in zip(*find_run_bounds(baseline.is_sustained), strict=True):
        plateau[row, first : last + 1] = np.median(height[row, first : last + 1])
    _split_at_troughs(is_bursty, height, plateau, volume, baseline.seasonality, find_run_bounds(is_bursty))
    _trim_burst_ends(is_bursty, height, plateau, find_run_bounds(is_bursty))


@compile_kernel
def _split_at_troughs(
    is_bursty: np.ndarray,
    height: np.ndarray,
    plateau: np.ndarray,
    volume: np.ndarray,
    seasonality: np.ndarray,
    bursts: RunBounds,
) -> None:
    """A plateau has random troughs, so it is split only between peaks that are far above it."""
    rows, firsts, lasts = bursts
    right_peaks = np.zeros(len(volume) + 1)
    for run in range(len(rows)):
        row, first, last = rows[run], firsts[run], lasts[run]
        right_peaks[last + 1] = left_peak = 0.0
        for t in range(last, first - 1, -1):
            right_peaks[t] = max(height[row, t], right_peaks[t + 1])
        for t in range(first, last + 1):
            left_peak = max(left_peak, height[row, t])
            lower_peak = min(left_peak, right_peaks[t])
            low_season = min(1.0, seasonality[row, t])  # a seasonal low is not a trough
            peak_count = (lower_peak - plateau[row, t] / LOW_LEVEL_RATIO) * low_season * volume[t]
            is_significant = peak_count > MIN_SPLIT_PEAK_COUNT
            if is_significant and height[row, t] < MAX_TROUGH_RATIO * lower_peak * low_season:
                is_bursty[row, t] = False


@compile_kernel
def _trim_burst_ends(
    is_bursty: np.ndarray, height: np.ndarray, plateau: np.ndarray, bursts: RunBounds
) -> None:
    rows, firsts, lasts = bursts
    for run in range(len(rows)):
        row = rows[run]
        peak = total = plateau_peak = plateau_total = 0.0
        for t in range(firsts[run], lasts[run] + 1):
            peak, total = max(peak, height[row, t]), total + height[row, t]
            plateau_peak, plateau_total = max(plateau_peak, plateau[row, t]), plateau_total + plateau[row, t]
        if plateau_total > total / 2:  # a spike must not cause its plateau's ends to be trimmed
            peak = min(peak, 2 * plateau_peak)
        for t, step in ((firsts[run], 1), (lasts[run], -1)):
            trimmed = height[row, t]
            while height[row, t] < LOW_LEVEL_RATIO * peak and trimmed <= MAX_TRIMMED_SHARE * total:
                is_bursty[row, t] = False
                t += step
                trimmed += height[row, t]

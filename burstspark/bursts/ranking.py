"""Ranking scores of bursts and stories. Counts are `[rows, intervals]`, and zero outside a row's period.

A score is a maximum over a window of intervals, so that an old level shift cannot rank first.
"""

import numpy as np

from burstspark.detection.detector import compute_poisson_llr
from burstspark.utils.arrays import compute_max_window_sum

MIN_RECURRING_SCORE_FRACTION = 0.001  # positive, so that recurring bursts still rank by size


def compute_burst_scores(
    attention: np.ndarray, expected: np.ndarray, recurring_share: np.ndarray, window: int
) -> np.ndarray:
    """Return each burst's Poisson LLR in nats. `recurring_share` (`[rows]`) of its excess counts as expected."""
    totals, baselines = attention.sum(axis=1), expected.sum(axis=1)
    fraction = compute_nonrecurring_fraction(
        totals, baselines, recurring_share * np.maximum(totals - baselines, 0)
    )
    return fraction * compute_max_window_sum(compute_poisson_llr(attention, expected), window)


def compute_nonrecurring_fraction(
    observed: np.ndarray, expected: np.ndarray, recurring_excess: np.ndarray
) -> np.ndarray:
    """Return the fraction of each burst's Poisson LLR that its other occurrences do not explain. All are `[rows]`."""
    residual_llr = compute_poisson_llr(observed, expected + recurring_excess)
    fraction = residual_llr / np.maximum(compute_poisson_llr(observed, expected), 1e-9)
    return np.where(recurring_excess > 0, np.maximum(fraction, MIN_RECURRING_SCORE_FRACTION), 1)


def compute_story_scores(
    attention: np.ndarray, expected: np.ndarray, recurring_share: np.ndarray, window: int
) -> np.ndarray:
    """Return each story's non-recurring excess over `expected`, in posts, within `2 * window` intervals."""
    return (1 - recurring_share) * compute_max_window_sum(np.maximum(attention - expected, 0), 2 * window)

"""The expected counts of a series without its bursts: volume × seasonality × local level."""

from typing import NamedTuple

import numpy as np

from burstspark.detection.dispersion import PRIOR_DISPERSION, PSEUDOCOUNT, fit_dispersion
from burstspark.detection.rises import LOW_LEVEL_RATIO, CountSeries, Regime, find_rises
from burstspark.detection.seasonality import apply_seasonality
from burstspark.utils.jit import compile_inner_allocating, compile_kernel

# The first iteration uses `PRIOR_DISPERSION`, so that a long burst is not fitted as noise. Two more converge.
BASELINE_ITERATIONS = 3
# The weight, in counts, of the overall rate in each local level. It dominates in a sparse series.
LEVEL_PRIOR_COUNT = 2.0


class Baseline(NamedTuple):
    """All fields but `dispersion` are `[series, intervals]`."""

    expected: np.ndarray
    relative_variance: np.ndarray  # the squared relative error of `expected`
    seasonality: np.ndarray  # the factor of the hour and weekday
    is_baseline: np.ndarray  # the intervals that the baseline was fitted to
    is_sustained: np.ndarray  # see `find_rises`
    dispersion: np.ndarray  # [series]


def fit_baseline(
    counts: np.ndarray,
    volume: np.ndarray,
    is_reference: np.ndarray,
    phases: np.ndarray,
    window: int,
    ratio: float,
) -> Baseline:
    """Fit each row of `counts[series, intervals]`. `phases` is from `compute_seasonal_phases`.

    Only the intervals in the mask `is_reference[intervals]` set a level.
    """
    expected, relative_variance, seasonality = np.zeros((3, *counts.shape))
    is_baseline, is_sustained = np.zeros((2, *counts.shape), bool)
    baseline = Baseline(
        expected, relative_variance, seasonality, is_baseline, is_sustained, np.zeros(len(counts))
    )
    cycles = np.cumprod(phases.max(axis=1, initial=0) + 1)
    _fit_baseline_rows(counts, volume, is_reference, phases, cycles, window, float(ratio), baseline)
    return baseline


def exclude_own_excess(
    expected: np.ndarray, counts: np.ndarray, volume: np.ndarray, is_baseline: np.ndarray
) -> None:
    """Rescale `expected` to the rest of the stream, because a rise inflates `volume` itself."""
    indices = np.nonzero(~is_baseline & (counts > expected) & (volume > 0))
    total, mean_volume = (
        volume[indices[1]],
        np.einsum("st,t->s", is_baseline, volume) / np.maximum(is_baseline.sum(axis=1), 1),
    )
    # If a rise is nearly the whole volume, a share of the mean baseline volume bounds the remainder.
    remainder = np.maximum(
        total - counts[indices], LOW_LEVEL_RATIO * np.minimum(total, mean_volume[indices[0]])
    )
    expected[indices] *= np.minimum(1, remainder / np.maximum(total - expected[indices], 1e-9))


@compile_kernel
def _fit_baseline_rows(
    counts: np.ndarray,
    volume: np.ndarray,
    is_reference: np.ndarray,
    phases: np.ndarray,
    cycles: np.ndarray,
    window: int,
    ratio: float,
    baseline: Baseline,
) -> None:
    n = len(volume)
    exposure, pre_rise_rate, local_mean = np.zeros(n), np.zeros(n), np.zeros(n)
    for row in range(len(counts)):
        expected, relative_variance, is_baseline = (
            baseline.expected[row],
            baseline.relative_variance[row],
            baseline.is_baseline[row],
        )
        for t in range(n):
            exposure[t] = volume[t]
        for cycle in range(len(cycles)):
            apply_seasonality(counts[row], exposure, phases[cycle], cycles[cycle])
        dispersion, previous_count = PRIOR_DISPERSION, -1
        for _ in range(BASELINE_ITERATIONS):
            series = CountSeries(counts[row], exposure, is_reference, window, ratio, dispersion)
            regime = Regime(0, 0)
            while regime.start < n:
                start, regime = regime.start, find_rises(series, regime, is_baseline, pre_rise_rate)
                _estimate_local_levels(
                    series, start, regime.start, is_baseline, local_mean, expected, relative_variance
                )
            baseline_count = 0
            for t in range(n):
                baseline_count += is_baseline[t]
            if baseline_count == previous_count:
                break
            dispersion = fit_dispersion(
                counts[row], exposure, local_mean, is_baseline, pre_rise_rate, dispersion
            )
            previous_count = baseline_count
        baseline.dispersion[row] = dispersion
        for t in range(n):
            baseline.seasonality[row, t] = exposure[t] / max(volume[t], 1e-9)
            if pre_rise_rate[t] > 0:
                expected[t], baseline.is_sustained[row, t] = pre_rise_rate[t] * exposure[t], True


@compile_inner_allocating
def _estimate_local_levels(
    series: CountSeries,
    start: int,
    stop: int,
    is_baseline: np.ndarray,
    local_mean: np.ndarray,
    expected: np.ndarray,
    relative_variance: np.ndarray,
) -> None:
    """Predict each interval of the regime `[start, stop)` from its neighbouring baseline intervals, leaving itself out.

    `local_mean` uses both sides. `expected` is also at least the preceding level, so that the last intervals
    before a drop are not a burst. `relative_variance` is the squared relative error of the level.
    """
    counts, exposure, _, window, _, _ = series
    count_sums, exposure_sums = np.zeros(stop + 1), np.zeros(stop + 1)
    for t in range(start, stop):
        count_sums[t + 1] = count_sums[t] + is_baseline[t] * counts[t]
        exposure_sums[t + 1] = exposure_sums[t] + is_baseline[t] * exposure[t]
    for t in range(start, stop):
        count_t, exposure_t = count_sums[t + 1] - count_sums[t], exposure_sums[t + 1] - exposure_sums[t]
        other_exposure = exposure_sums[stop] - exposure_t
        if other_exposure <= 1e-9 * exposure[t]:  # no other data: use its own count
            local_mean[t] = expected[t] = counts[t] + PSEUDOCOUNT if exposure[t] > 0 else 0.0
            relative_variance[t] = 1.0
            continue
        prior_exposure = LEVEL_PRIOR_COUNT * other_exposure / (count_sums[stop] - count_t + PSEUDOCOUNT)
        first, end = max(start, t - window), min(stop, t + window + 1)
        local_count = count_sums[end] - count_sums[first] - count_t + LEVEL_PRIOR_COUNT
        local_exposure = exposure_sums[end] - exposure_sums[first] - exposure_t + prior_exposure
        rate = local_count / local_exposure
        preceding_rate = (count_sums[t] - count_sums[first] + LEVEL_PRIOR_COUNT) / (
            exposure_sums[t] - exposure_sums[first] + LEVEL_PRIOR_COUNT / rate
        )
        local_mean[t], expected[t], relative_variance[t] = (
            exposure[t] * rate,
            exposure[t] * max(rate, preceding_rate),
            1 / local_count,
        )

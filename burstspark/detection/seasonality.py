"""Multiplicative seasonal factors for the hour of the day and the day of the week."""

import numpy as np

from burstspark.detection.dispersion import PRIOR_DISPERSION, PSEUDOCOUNT, SIGNIFICANT_LLR, compute_nb_llr
from burstspark.utils.jit import compile_inner_allocating

MIN_SEASONAL_CYCLES = 3  # two may be a coincidence
# Spikes are seasonal only if more than this share of a phase's intervals have one.
SEASONAL_SPIKE_SHARE = 2 / 3
# The first iteration finds the spikes, the second fits the factors without them, and the third checks both.
SEASONALITY_ITERATIONS = 3
# The F statistic that weekdays with equal rates stay below with probability 0.95.
SEASONALITY_CRITICAL_F = 2.0


@compile_inner_allocating
def apply_seasonality(counts: np.ndarray, exposure: np.ndarray, phase: np.ndarray, cycle: int) -> None:
    """Multiply `exposure` by the factor of each interval's `phase` in a cycle of `cycle` intervals."""
    n = len(counts)
    if n < MIN_SEASONAL_CYCLES * cycle:
        return
    factor, trend, is_spike = np.zeros(cycle), np.zeros(n), np.zeros(n)
    for p in range(cycle):
        factor[p] = 1.0
    for _ in range(SEASONALITY_ITERATIONS):
        # Compare each interval with the cycle centred on it, so that a level change is not seasonality.
        count_sum = exposure_sum = 0.0
        for t in range(n + cycle // 2):  # sliding sums over the cycle that ends at min(t, n - 1)
            if t < n and not is_spike[t]:
                count_sum, exposure_sum = count_sum + counts[t], exposure_sum + exposure[t] * factor[phase[t]]
            oldest = t - cycle
            if t < n and oldest >= 0 and not is_spike[oldest]:
                count_sum, exposure_sum = (
                    count_sum - counts[oldest],
                    exposure_sum - exposure[oldest] * factor[phase[oldest]],
                )
            middle = t - cycle // 2
            if t >= cycle - 1:
                for i in range(middle if t >= cycle else 0, middle + 1):
                    trend[i] = exposure[i] * max(count_sum, 0.0) / max(exposure_sum, 1e-9)
        spike_counts, interval_counts = np.zeros(cycle), np.zeros(cycle)
        for t in range(n):
            expected = trend[t] * factor[phase[t]] + PSEUDOCOUNT
            is_spike[t] = (
                counts[t] > 2 * expected
                and compute_nb_llr(counts[t], expected, counts[t], PRIOR_DISPERSION) > SIGNIFICANT_LLR / 2
            )
            spike_counts[phase[t]] += is_spike[t]
            interval_counts[phase[t]] += exposure[t] > 0
        for t in range(n):
            is_spike[t] *= spike_counts[phase[t]] <= SEASONAL_SPIKE_SHARE * interval_counts[phase[t]]
        if not _fit_seasonal_factors(counts, trend, is_spike, phase, factor):
            return
    for t in range(n):
        exposure[t] *= factor[phase[t]]


@compile_inner_allocating
def _fit_seasonal_factors(
    counts: np.ndarray, trend: np.ndarray, is_spike: np.ndarray, phase: np.ndarray, factor: np.ndarray
) -> bool:
    """Fill `factor[cycle]`, shrunk by the share of variance due to noise. Return False if not significant."""
    cycle = len(factor)
    observed, predicted, support = np.zeros(cycle), np.zeros(cycle), np.zeros(cycle)
    within = between = interval_count = 0.0
    for t in range(len(counts)):
        if trend[t] > 1e-9 and not is_spike[t]:
            weight = 1 / (1 + PRIOR_DISPERSION * trend[t])  # dispersion limits the weight of high counts
            observed[phase[t]] += weight * counts[t]
            predicted[phase[t]] += weight * trend[t]
            support[phase[t]] += trend[t]
            within += weight * (counts[t] - trend[t]) ** 2 / trend[t]
            interval_count += 1
    for p in range(cycle):
        between += (observed[p] - predicted[p]) ** 2 / max(predicted[p], 1e-9)
    noise = max(within - between, 0.0) / max(interval_count - cycle, 1.0) * (cycle - 1)
    if between <= SEASONALITY_CRITICAL_F * noise or interval_count < (MIN_SEASONAL_CYCLES - 1) * cycle:
        return False
    for p in range(cycle):
        ratio = (support[p] * observed[p] / max(predicted[p], 1e-9) + PSEUDOCOUNT) / (
            support[p] + PSEUDOCOUNT
        )
        factor[p] = ratio ** (1 - SEASONALITY_CRITICAL_F * noise / between)
    return True

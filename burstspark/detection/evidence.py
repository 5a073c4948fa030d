"""Per-interval costs of the normal and bursty states, and the cap on a run's total evidence."""

import math

import numpy as np

from burstspark.detection.baseline import Baseline
from burstspark.detection.dispersion import RateSample, compute_nb_llr, compute_two_sample_llr
from burstspark.utils.jit import compile_kernel

# The bursty mean exceeds the normal mean by at least this count, so that one post is never a burst.
MIN_BURSTY_STATE_EXCESS = 2.0


@compile_kernel
def compute_poisson_costs(counts: np.ndarray, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Both papers: μ0 `[series, intervals]` and -ln Poisson(count; μ) `[series, intervals, 2]`.

    μ0 is the mean of the series, and μ1 is `ratio` × μ0.
    """
    means, costs = np.empty(counts.shape), np.empty((*counts.shape, 2))
    for row in range(len(counts)):
        mean = counts[row].mean()
        log_mean = math.log(mean) if mean > 0 else 0.0
        for t, count in enumerate(counts[row]):
            means[row, t], costs[row, t, 0] = mean, mean - count * log_mean + math.lgamma(count + 1)
            costs[row, t, 1] = costs[row, t, 0] + (ratio - 1) * mean - count * math.log(ratio)
    return means, costs


@compile_kernel
def fill_adaptive_costs(
    counts: np.ndarray, baseline: Baseline, weights: np.ndarray, ratio: float, costs: np.ndarray
) -> None:
    """Fill `costs[series, intervals, 2]` with negative binomial costs in nats, relative to the likelier state."""
    for row in range(len(counts)):
        for t in range(counts.shape[1]):
            count, normal = counts[row, t], baseline.expected[row, t]
            if normal == 0:  # no data: penalize starting or continuing a burst
                costs[row, t, 1] = MIN_BURSTY_STATE_EXCESS
                continue
            bursty = max(count, max(ratio * normal, normal + MIN_BURSTY_STATE_EXCESS))
            dispersion = baseline.dispersion[row] + baseline.relative_variance[row, t]
            evidence = compute_nb_llr(count, normal, bursty, dispersion) * weights[row, t]
            costs[row, t, 0], costs[row, t, 1] = max(evidence, 0.0), max(-evidence, 0.0)


@compile_kernel
def cap_run_evidence(
    evidence: np.ndarray,
    counts: np.ndarray,
    baseline: Baseline,
    rows: np.ndarray,
    firsts: np.ndarray,
    lasts: np.ndarray,
) -> None:
    """Scale each run's `evidence` down to its two-sample LLR against the baseline intervals.

    A run's intervals share one baseline estimate, so its length cannot compensate for a small reference sample.
    """
    baseline_counts = np.zeros(counts.shape[1] + 1)  # baseline intervals before each interval
    for run in range(len(rows)):
        row, first, end = rows[run], firsts[run], lasts[run] + 1
        if run == 0 or row != rows[run - 1]:
            for t in range(counts.shape[1]):
                is_trimmed = baseline.is_sustained[row, t] and evidence[row, t] == 0  # a ramp's start
                baseline_counts[t + 1] = baseline_counts[t] + (baseline.is_baseline[row, t] or is_trimmed)
        total = observed = expected = 0.0
        for t in range(first, end):
            total, observed = total + evidence[row, t], observed + counts[row, t]
            expected += baseline.expected[row, t]
        uses_history = baseline.is_sustained[row, (first + end) // 2] and baseline_counts[first] > 0
        reference_count = max(1.0, baseline_counts[first] if uses_history else baseline_counts[-1])
        reference = RateSample(expected / (end - first) * reference_count, reference_count, reference_count)
        max_evidence = compute_two_sample_llr(
            RateSample(observed, float(end - first), float(end - first)), reference, baseline.dispersion[row]
        )
        for t in range(first, end):
            evidence[row, t] *= min(1.0, max(max_evidence, 1e-3) / total)

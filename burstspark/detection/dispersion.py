"""The negative binomial noise model, in which the variance of a count is μ + dispersion × μ²."""

import math
from typing import NamedTuple

import numpy as np

from burstspark.utils.jit import compile_inner

PRIOR_DISPERSION = 0.1  # a coefficient of variation of 1/3, typical of daily word counts
# The prior's weight, in intervals: a variance estimated from fewer is unreliable.
DISPERSION_PRIOR_INTERVALS = 4
MIN_DISPERSION = 0.02  # an excess of 1/7 is not significant at any count
MAX_DISPERSION = 0.5  # higher variance is attributed to bursts
PSEUDOCOUNT = 0.5  # gives unobserved terms a positive rate (Jeffreys prior)
SIGNIFICANT_LLR = 4.0  # nats; a p-value of about 1/400


class RateSample(NamedTuple):
    """Sums over some intervals."""

    observed: float
    exposure: float
    interval_count: float


@compile_inner
def compute_nb_llr(count: float, normal: float, bursty: float, dispersion: float) -> float:
    """The log-likelihood ratio of a count under two means, in nats."""
    size = 1 / dispersion
    total = -(count + size) * math.log1p((bursty - normal) / (size + normal))
    return total + count * math.log(bursty / normal) if count > 0 else total


@compile_inner
def compute_two_sample_llr(high: RateSample, low: RateSample, dispersion: float) -> float:
    """The log-likelihood ratio of separate rates to a pooled rate, or 0 unless `high` has the higher rate."""
    rate = (high.observed + low.observed) / (high.exposure + low.exposure)
    if high.observed <= rate * high.exposure:
        return 0.0
    high_llr = compute_nb_llr(
        high.observed, rate * high.exposure, high.observed, dispersion / high.interval_count
    )
    return high_llr + compute_nb_llr(
        low.observed, rate * low.exposure, low.observed, dispersion / low.interval_count
    )


@compile_inner
def fit_dispersion(
    counts: np.ndarray,
    exposure: np.ndarray,
    local_mean: np.ndarray,
    is_baseline: np.ndarray,
    pre_rise_rate: np.ndarray,
    initial_dispersion: float,
) -> float:
    """A method-of-moments estimate, shrunk towards `PRIOR_DISPERSION` in a short or sparse series.

    A baseline interval is compared with its `local_mean`. In a sustained rise, where `pre_rise_rate` is positive,
    an interval is compared with its predecessor, or a noisy series that starts low would be underestimated.
    """
    information = 2.0  # the prior's weight, which dominates in a very sparse series
    excess, interval_count = information * PRIOR_DISPERSION, 0
    for t in range(len(counts)):
        if is_baseline[t]:
            mean, squared_error = local_mean[t], (counts[t] - local_mean[t]) ** 2
        elif t > 0 and pre_rise_rate[t] * pre_rise_rate[t - 1] * exposure[t] * exposure[t - 1] > 0:
            share = exposure[t] / (exposure[t] + exposure[t - 1])
            pair_count = counts[t] + counts[t - 1]
            mean, squared_error = (
                2 * pair_count * share * (1 - share),
                2 * (counts[t] - pair_count * share) ** 2,
            )
        else:
            continue
        weight = 1 / (1 + initial_dispersion * mean) ** 2
        interval_count += 1
        excess += weight * (squared_error - mean)
        information += weight * mean**2
    estimate = max(0.0, excess / information)
    # Add the standard error, because an underestimate causes false bursts.
    estimate += min(math.sqrt(2 / information), estimate)
    estimate = (interval_count * estimate + DISPERSION_PRIOR_INTERVALS * PRIOR_DISPERSION) / (
        interval_count + DISPERSION_PRIOR_INTERVALS
    )
    return min(max(estimate, MIN_DISPERSION), MAX_DISPERSION)

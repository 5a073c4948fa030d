"""The evidence threshold of a corpus: the local false discovery rate of its rows, from a permutation test."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from burstspark.detection.detector import Detector
from burstspark.detection.dispersion import MAX_DISPERSION
from burstspark.detection.grid import SeriesGrid
from burstspark.detection.runs import find_run_bounds, sum_over_runs
from burstspark.settings import Settings

MAX_LOCAL_FDR = 0.1  # at the evidence threshold
# In a sparse series a real event may be only a handful of rows. A long list of such series accepts a higher rate for
# its last rows, which grows by this much with each row that passes `MAX_LOCAL_FDR`.
SPARSE_FDR_PER_ROW, MAX_SPARSE_LOCAL_FDR = 0.005, 1 / 3
# The weight of the strongest row, chosen so that pure noise yields a row in 1 of 50 corpora.
TOP_ROW_WEIGHT = 0.2
FULL_DISPERSION_INTERVALS = 28  # in shorter series, apparent dispersion is mostly due to one burst
NULL_TAIL_RUNS = 50  # the strongest null runs, which estimate the tail's scale to within 1/7
# The tail's prior, which gives a threshold even with few or no null runs. A likelihood ratio's tail falls by e
# in about a nat, and the maximum over the thousand tests of a small corpus is ln(1000) nats.
TAIL_PRIOR_RUNS, TAIL_PRIOR_SCALE, TAIL_PRIOR_EVIDENCE = 3, 1.5, 7.0


def sample_null_counts(counts: np.ndarray, volume: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Sample `[series, intervals]` from the null model: each row's total, redistributed by `volume`.

    A row keeps its dispersion, up to the detector's maximum. Its result depends only on its counts and its seed,
    any 64-bit integer.
    """
    null_counts, active = np.zeros(counts.shape), np.flatnonzero(volume > 0)
    shares = volume[active] / volume[active].sum()
    max_dispersion = MAX_DISPERSION * min(1, len(active) / FULL_DISPERSION_INTERVALS)
    for row in np.flatnonzero(counts[:, active].any(axis=1)):
        series = counts[row, active]
        total = max(1, round(series.sum()))
        expected = total * shares
        excess = series - expected
        dispersion = min((excess @ excess - total) / (expected @ expected), max_dispersion)
        rng = np.random.default_rng(int(seeds[row]) % 2**64)
        weights = shares * rng.gamma(1 / dispersion, size=len(shares)) if dispersion > 0 else shares
        null_counts[row, active] = rng.multinomial(total, weights / weights.sum())
    return null_counts


def sample_null_evidence(
    detector: Detector, grid: SeriesGrid, volume: np.ndarray, keys: np.ndarray, settings: Settings
) -> np.ndarray:
    """Return the evidence of each run with `min_people` counts in a null sample of the `counted` values of `grid`.

    `keys` (`[series]`) are integers that identify the series. `detector` and `volume` cover the whole timeline.
    """
    span, min_count = grid.segment.span, settings.min_people or 1
    null_counts = sample_null_counts(grid["counted"], volume[span], keys + (settings.seed << 31))
    null_counts = null_counts[detector.mark_dense_series(null_counts, min_count)]
    detection = detector.slice_span(span)(null_counts, volume[span])
    _, firsts, _ = find_run_bounds(detection.is_bursty)
    is_eligible = sum_over_runs(null_counts, detection.is_bursty) >= min_count
    return sum_over_runs(detection.evidence, detection.is_bursty)[
        is_eligible & grid.segment.mark_core()[firsts]
    ]


class NullDistribution(NamedTuple):
    """The expected number of runs with at least a given evidence under the null model."""

    body_evidence: np.ndarray  # of the runs below the tail, ascending
    tail_start: float
    tail_run_count: int
    tail_scale: float  # nats in which the tail falls by e
    weight: float

    @classmethod
    def from_evidence(cls, evidence: ArrayLike, weight: float) -> NullDistribution:
        ordered = np.sort(np.asarray(evidence, np.float64))
        body, tail = ordered[:-NULL_TAIL_RUNS], ordered[-NULL_TAIL_RUNS:]
        start = float(tail[0]) if len(tail) else 0.0
        excess = tail[1:] - start
        # Outliers from large series must not flatten the tail. An exponential rarely exceeds 4 medians,
        # so the fit censors larger values there.
        limit = 4 * np.median(excess) if len(tail) == NULL_TAIL_RUNS else np.inf
        total, uncensored_count = np.minimum(excess, limit).sum(), np.count_nonzero(excess <= limit)
        scale = (total + TAIL_PRIOR_RUNS * TAIL_PRIOR_SCALE) / (uncensored_count + TAIL_PRIOR_RUNS)
        return cls(body, start, len(tail), float(scale), weight)

    def estimate_exceedances(self, evidence: np.ndarray) -> np.ndarray:
        body = len(self.body_evidence) - np.searchsorted(self.body_evidence, evidence)
        tail = self.tail_run_count * np.exp(-np.maximum(evidence - self.tail_start, 0) / self.tail_scale)
        return self.weight * (body + tail) + np.exp((TAIL_PRIOR_EVIDENCE - evidence) / TAIL_PRIOR_SCALE)


class LocalFdr(NamedTuple):
    """The local false discovery rate, by the support line of Soloff, Xiang and Fithian (2024)."""

    null: NullDistribution
    evidence: np.ndarray  # of the rows, ascending
    fdr_values: np.ndarray  # of the same rows

    @classmethod
    def from_evidence(
        cls, null_evidence: ArrayLike, row_evidence: ArrayLike, null_weight: float = 1.0
    ) -> LocalFdr:
        """Fit to the evidence of all runs in the null and the observed series, filtered identically.

        `null_weight` is the number of observed series per null series.
        """
        null = NullDistribution.from_evidence(null_evidence, null_weight)
        evidence, tie_counts = np.unique(np.asarray(row_evidence, np.float64), return_counts=True)
        if not len(evidence):
            return cls(null, evidence, evidence)
        row_weights = tie_counts.astype(np.float64)
        row_weights[-1] -= 1 - TOP_ROW_WEIGHT
        # Expected null runs between each row and the next stronger one.
        null_counts = -np.diff(null.estimate_exceedances(evidence), append=0)
        fit = isotonic_regression(null_counts / row_weights, weights=row_weights, increasing=False)
        return cls(null, evidence, fit.x)

    def estimate(self, evidence: ArrayLike) -> np.ndarray:
        """The local false discovery rate at `evidence`. It is non-increasing."""
        evidence = np.asarray(evidence, np.float64)
        pooled_fdr = np.append(1.0, self.fdr_values)[np.searchsorted(self.evidence, evidence, side="right")]
        top_row_fdr = self.null.estimate_exceedances(evidence) / TOP_ROW_WEIGHT
        return np.minimum(np.minimum(pooled_fdr, top_row_fdr), 1.0)

    @property
    def evidence_threshold(self) -> float:
        return self._find_min_evidence(MAX_LOCAL_FDR)

    @property
    def sparse_evidence_threshold(self) -> float:
        row_count = np.count_nonzero(self.evidence >= self.evidence_threshold)
        return self._find_min_evidence(
            min(MAX_LOCAL_FDR + SPARSE_FDR_PER_ROW * row_count, MAX_SPARSE_LOCAL_FDR)
        )

    def _find_min_evidence(self, max_fdr: float) -> float:
        """The minimum evidence whose local false discovery rate is at most `max_fdr`."""
        low, high = 0.0, 1.0
        while self.estimate(high) > max_fdr:
            high *= 2
        while high - low > 1e-6:
            middle = (low + high) / 2
            low, high = (middle, high) if self.estimate(middle) > max_fdr else (low, middle)
        return low  # the lower bound, so that a row at the threshold passes in any summation order

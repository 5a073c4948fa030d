"""Fuse the signals' burst scores with RankBoost (Yao et al., section 3.2; Freund et al. 2003).

A pair of a non-burst and a burst interval of one tag has the weight D = v(non-burst) v(burst), so the pairs are
never enumerated.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from burstspark.settings import TagSettings

WEAK_RANKER_SCALE_NATS = 1000.0  # the score at which a weak ranker outputs 1

BOOSTING_SIGNAL_ORDER = ("frequency", "attractiveness", "coverage")  # Algorithm 2's tag, user and post
MAX_RANKER_EDGE = 0.999  # a perfect ranker would get an infinite weight
THRESHOLDS_PER_SIGNAL = 16
MIN_BOOSTING_TAGS = 10  # with fewer, the thresholds would overfit


def compute_weak_ranking(score: np.ndarray, signal_score: str) -> np.ndarray:
    """Map `score` to RankBoost's h. Confidence (equation 4) is already in [0, 1]; nats are log-scaled."""
    return score if signal_score == "confidence" else np.log1p(score) / np.log1p(WEAK_RANKER_SCALE_NATS)


class ThresholdStep(NamedTuple):
    """A weak ranker that adds `alpha` where the score of `signal` exceeds `threshold`."""

    signal: str
    threshold: float
    alpha: float


class Ranker(NamedTuple):
    weights: dict[str, float]
    signal_score: str
    steps: Sequence[ThresholdStep] = ()

    @classmethod
    def with_equal_weights(cls, signals: Sequence[str], signal_score: str) -> Ranker:
        return cls(dict.fromkeys(signals, 1 / len(signals)), signal_score)

    def compute_contribution(self, signal: str, score: np.ndarray) -> np.ndarray:
        """Return Σ α h over the weak rankers of `signal`, in the shape of `score`."""
        steps = sum(step.alpha * (score > step.threshold) for step in self.steps if step.signal == signal)
        return self.weights[signal] * compute_weak_ranking(score, self.signal_score) + steps

    def fuse(self, scores: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return H = Σ α h. For scores in nats, return the score that would give the same H on every signal.

        Without `steps` that is a weighted geometric mean, so one signal alone contributes little.
        """
        fused = np.maximum(
            np.sum([self.compute_contribution(signal, scores[signal]) for signal in self.weights], axis=0), 0
        )
        if self.signal_score == "confidence":
            return fused
        log_scores = np.linspace(0, 30, 601)
        monotonic = self._replace(weights={name: abs(weight) for name, weight in self.weights.items()})
        fused_grid = np.sum(
            [monotonic.compute_contribution(signal, np.expm1(log_scores)) for signal in self.weights], axis=0
        )
        return np.expm1(np.interp(fused, fused_grid, log_scores))


def _compute_ranker_alpha(edge: float) -> float:
    """Freund's third method: ½ ln((1 + r) / (1 - r))."""
    return float(np.arctanh(np.clip(edge, -MAX_RANKER_EDGE, MAX_RANKER_EDGE)))


def _compute_potential(weights: np.ndarray, is_burst: np.ndarray) -> np.ndarray:
    """Return π such that the edge r = Σ D (h(burst) - h(non-burst)) equals Σ π h. Arrays are `[..., intervals]`."""
    positive, negative = ((weights * mask).sum(axis=-1, keepdims=True) for mask in (is_burst, ~is_burst))
    return weights * np.where(is_burst, negative, -positive) / (positive * negative).sum()


def fit_signal_alphas(
    scores: Mapping[str, np.ndarray], is_burst: np.ndarray, signal_score: str
) -> dict[str, float]:
    """Run Algorithm 2 on one tag's `[intervals]` arrays, one round per signal. Empty if `is_burst` is constant."""
    if is_burst.all() or not is_burst.any():
        return {}
    weights, alphas = np.ones(len(is_burst)), {}
    for signal in (name for name in BOOSTING_SIGNAL_ORDER if name in scores):
        ranking = np.minimum(compute_weak_ranking(scores[signal], signal_score), 1)
        alphas[signal] = _compute_ranker_alpha(_compute_potential(weights, is_burst) @ ranking)
        weights *= np.exp(np.where(is_burst, -1, 1) * alphas[signal] * ranking)
    return alphas


def fit_threshold_steps(
    scores: Mapping[str, np.ndarray], is_burst: np.ndarray, round_count: int
) -> list[ThresholdStep]:
    """Run RankBoost on `[tags, intervals]` arrays. Each round adds the (signal, threshold) with the largest edge.

    α is never negative, so a stronger signal never lowers the rank.
    """
    quantiles = np.arange(1, THRESHOLDS_PER_SIGNAL) / THRESHOLDS_PER_SIGNAL
    thresholds = {
        signal: np.append(0, np.quantile(values[values > 0], quantiles))
        for signal, values in scores.items()
        if (values > 0).any()
    }
    candidates = [
        (signal, threshold) for signal, cutoffs in thresholds.items() for threshold in cutoffs.tolist()
    ]
    if not candidates:
        return []
    # Bin each score by the thresholds that it exceeds, so that one cumulative sum gives all edges.
    bins = [
        np.searchsorted(cutoffs, scores[signal].ravel()).astype(np.uint8)
        for signal, cutoffs in thresholds.items()
    ]
    class_sizes = np.where(
        is_burst, is_burst.sum(axis=1, keepdims=True), (~is_burst).sum(axis=1, keepdims=True)
    )
    weights, alphas = 1 / class_sizes, np.zeros(len(candidates))
    for _ in range(round_count):
        potential = _compute_potential(weights, is_burst).ravel()
        sums = np.array([np.bincount(row, potential, THRESHOLDS_PER_SIGNAL + 1) for row in bins])
        edges = np.cumsum(sums[:, :0:-1], axis=1)[:, ::-1].ravel()
        best = edges.argmax()
        signal, threshold = candidates[best]
        alphas[best] += (alpha := _compute_ranker_alpha(max(edges[best], 0)))
        weights *= np.exp(np.where(is_burst, -1, 1) * alpha * (scores[signal] > threshold))
        weights /= np.where(is_burst, weights[is_burst].max(), weights[~is_burst].max())
    return [
        ThresholdStep(*candidate, round(alpha, 9))
        for candidate, alpha in zip(candidates, alphas.tolist(), strict=True)
        if alpha
    ]


def train_ranker(
    alphas: list[dict[str, float]],
    scores: Mapping[str, np.ndarray],
    is_burst: np.ndarray,
    settings: TagSettings,
) -> Ranker | None:
    """Average the per-tag `alphas`, and add threshold steps if `boosting_rounds` is set.

    `scores` and `is_burst` are `[tags, intervals]`. Return None if no signal gets a positive weight.
    """
    trained = [tag for tag, tag_alphas in enumerate(alphas) if tag_alphas]
    weights = {name: sum(alphas[tag][name] for tag in trained) / max(1, len(trained)) for name in scores}
    if max(weights.values()) <= 0:
        return None
    steps = []
    if settings.boosting_rounds and len(trained) >= MIN_BOOSTING_TAGS:
        training_scores = {name: values[trained] for name, values in scores.items()}
        steps = fit_threshold_steps(training_scores, is_burst[trained], settings.boosting_rounds)
    return Ranker(weights, settings.signal_score, steps)

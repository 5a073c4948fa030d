"""Yao et al.'s Table 1: each signal alone, their linear combination, and RankBoost."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from burstspark.detection.detector import Detector
from burstspark.detection.grid import convert_cells_to_csr
from burstspark.errors import InputError
from burstspark.evaluation.metrics import RankingMetrics, compute_ranking_metrics
from burstspark.ingest.side_files import TagLabels, mark_labelled_intervals
from burstspark.progress import INPUT_ACCEPTED, log
from burstspark.settings import TagSettings
from burstspark.storage.reader import ResultReader
from burstspark.tags.fusion import get_signal_score
from burstspark.tags.rankboost import Ranker, fit_signal_alphas, train_ranker

FOLD_COUNT = 5
MIXTURE_GRID_STEPS = 10


class LabelledSeries(NamedTuple):
    """The labelled tags that have both burst and non-burst intervals. Arrays are `[tags, intervals]`."""

    is_burst: np.ndarray
    capped: dict[str, np.ndarray]
    scores: dict[str, np.ndarray]

    def evaluate_scores(self, scores: Iterable[np.ndarray]) -> RankingMetrics:
        per_tag = [compute_ranking_metrics(*pair) for pair in zip(scores, self.is_burst, strict=True)]
        return RankingMetrics(*np.mean(per_tag, axis=0).tolist())


def load_labelled_series(result: ResultReader, labels: TagLabels) -> LabelledSeries:
    timeline = result.timeline
    burst_masks = {tag: mark_labelled_intervals(periods, timeline) for tag, periods in labels.items()}
    usable_tags = [tag for tag, is_burst in burst_masks.items() if is_burst.any() and not is_burst.all()]
    is_selected = (pc.field("kind") == "tag") & pc.field("key").isin(usable_tags or [""])
    rows = result.read_table("series", where=is_selected).to_pandas()
    tags = sorted(set(rows["key"]))
    if len(tags) < 2:
        raise InputError(
            f"{len(tags)} of the {len(labels)} labelled tags are in {result.directory} with both burst and "
            "non-burst intervals; cross-validation needs at least 2"
        )
    if len(tags) < len(labels):
        log.warning(
            "%d labelled tags are left out: %d are all burst or no burst, and %d are not in the result",
            *(len(labels) - len(tags), len(labels) - len(usable_tags), len(usable_tags) - len(tags)),
            extra=INPUT_ACCEPTED,
        )
    capped, scores = (
        {
            name: convert_cells_to_csr(
                rows[rows["signal"] == name], pd.Index(tags), column, len(timeline)
            ).toarray()
            for name in result.manifest.signal_volumes
        }
        for column in ("counted", "score")
    )
    return LabelledSeries(np.array([burst_masks[tag] for tag in tags]), capped, scores)


def compare_fusion_methods(result: ResultReader, labels: TagLabels) -> list[dict[str, Any]]:
    series, settings = load_labelled_series(result, labels), cast(TagSettings, result.settings)
    metrics = {name: series.evaluate_scores(scores) for name, scores in series.scores.items()}
    metrics["linear"] = _evaluate_best_mixture(series, result, settings)
    metrics["rankboost"] = series.evaluate_scores(compute_out_of_fold_scores(series, settings))
    return [
        {"method": name, **entry._asdict(), "tags": len(series.is_burst)} for name, entry in metrics.items()
    ]


def _evaluate_best_mixture(
    series: LabelledSeries, result: ResultReader, settings: TagSettings
) -> RankingMetrics:
    """Detect on each mixture of the signals, scaled to frequency. Weights are tuned on all labels, as in the paper."""
    detector = Detector.from_settings(settings, result.timeline.compute_phases())
    volumes = np.array([result.manifest.signal_volumes[name] for name in series.capped])
    scale = volumes[0].sum() / np.maximum(volumes.sum(axis=1), 1e-9)
    capped, metrics = np.array(list(series.capped.values())), []
    for steps in product(range(MIXTURE_GRID_STEPS + 1), repeat=len(capped)):
        if sum(steps) == MIXTURE_GRID_STEPS:
            weights = np.array(steps) / MIXTURE_GRID_STEPS * scale
            detection = detector(np.tensordot(weights, capped, 1), weights @ volumes)
            metrics.append(series.evaluate_scores(get_signal_score(settings, detection)))
    return max(metrics, key=lambda entry: entry.map)


def compute_out_of_fold_scores(series: LabelledSeries, settings: TagSettings) -> np.ndarray:
    """Each tag's fused scores, from a ranker trained on the other folds. With few tags, each is a fold."""
    folds = np.random.default_rng(settings.seed).permutation(len(series.is_burst)) % FOLD_COUNT
    alphas = [
        fit_signal_alphas(
            {name: scores[tag] for name, scores in series.scores.items()}, is_burst, settings.signal_score
        )
        for tag, is_burst in enumerate(series.is_burst)
    ]
    fused = np.zeros(series.is_burst.shape)
    for fold in np.unique(folds):
        training_alphas = [{} if folds[tag] == fold else tag_alphas for tag, tag_alphas in enumerate(alphas)]
        ranker = train_ranker(training_alphas, series.scores, series.is_burst, settings)
        fused[folds == fold] = (
            ranker or Ranker.with_equal_weights(list(series.scores), settings.signal_score)
        ).fuse(series.scores)[folds == fold]
    return fused

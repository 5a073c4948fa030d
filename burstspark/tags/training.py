"""Choose the fusion weights: trained on labels, read from a stored ranker, or equal."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from burstspark.detection.grid import SeriesGrid
from burstspark.detection.segments import Segment
from burstspark.errors import InputError
from burstspark.ingest.side_files import TagLabels, mark_labelled_intervals, read_tag_labels
from burstspark.settings import TagSettings
from burstspark.storage.path import StoragePath
from burstspark.storage.ranker import RANKER_FILE, read_ranker
from burstspark.storage.reader import ResultReader
from burstspark.tags.fusion import TagSignalScorer
from burstspark.tags.rankboost import Ranker, fit_signal_alphas, train_ranker
from burstspark.utils.timeline import Timeline


class Supervision(NamedTuple):
    labels: TagLabels | None
    ranker: Ranker | None


class RankerChoice(NamedTuple):
    ranker: Ranker
    source: str  # labels, ranker or equal
    notes: list[str]


def read_supervision(settings: TagSettings) -> Supervision:
    if settings.labels and settings.ranker:
        raise InputError("pass --labels to train a ranker or --ranker to reuse one, not both")
    ranker = read_ranker(StoragePath.from_path(settings.ranker)) if settings.ranker else None
    if ranker and ranker.signal_score != settings.signal_score:
        raise InputError(
            f"{settings.ranker} was trained with --signal-score {ranker.signal_score}: "
            "use the same preset, or train again with --labels"
        )
    return Supervision(
        read_tag_labels(settings.labels, settings.encoding) if settings.labels else None, ranker
    )


def choose_ranker(
    supervision: Supervision,
    cells: DataFrame,
    scorer: TagSignalScorer,
    timeline: Timeline,
    first_interval: int,
) -> RankerChoice:
    """Labels are used from `first_interval` on, before which `cells` has no row."""
    signals, ranker, source = tuple(scorer.volumes), None, "equal"
    notes: list[str] = []
    if supervision.labels is not None:
        (ranker, notes), source = (
            _train_from_labels(supervision.labels, cells, scorer, timeline, first_interval),
            "labels",
        )
    elif supervision.ranker:
        weights = {name: supervision.ranker.weights.get(name, 0.0) for name in signals}
        ranker = supervision.ranker._replace(weights=weights) if max(weights.values()) > 0 else None
        source = "ranker"
        if set(signals) != set(supervision.ranker.weights):
            ranker_signals = ", ".join(supervision.ranker.weights)
            notes = [f"the ranker weighs {ranker_signals}; this run has {', '.join(signals)}"]
    if ranker:
        return RankerChoice(ranker, source, notes)
    reason = (
        "no --labels or --ranker"
        if source == "equal"
        else f"no signal gets a positive weight from --{source}"
    )
    equal_ranker = Ranker.with_equal_weights(signals, scorer.settings.signal_score)
    return RankerChoice(equal_ranker, "equal", [*notes, f"{reason}: the signals weigh the same"])


def _train_from_labels(
    labels: TagLabels, cells: DataFrame, scorer: TagSignalScorer, timeline: Timeline, first_interval: int
) -> tuple[Ranker | None, list[str]]:
    """Run Algorithm 2 on each labelled tag in a grouped pandas UDF, then fit the thresholds on all of them."""
    settings, signals, span = scorer.settings, tuple(scorer.volumes), slice(first_interval, len(timeline))
    scorer = scorer.slice_span(span)

    def fit_tag(rows: pd.DataFrame) -> pd.DataFrame:
        [grid] = SeriesGrid.iter_from_cells(rows, [Segment(span, span)])
        scores = {name: signal.score[0] for name, (signal, _) in scorer.score_signals(grid).items()}
        alphas = fit_signal_alphas(
            scores, mark_labelled_intervals(labels[grid.keys[0]], timeline)[span], settings.signal_score
        )
        return pd.DataFrame([{"tag": grid.keys[0], "alphas": alphas, **scores}])

    schema = ", ".join(
        ["tag string", "alphas map<string, double>", *(f"{name} array<double>" for name in signals)]
    )
    grouped = cells.where(F.col("key").isin(*labels)).groupBy("key")
    rows = sorted(grouped.applyInPandas(fit_tag, schema).collect(), key=lambda row: row["tag"])
    if not rows:
        raise InputError(f"no tag of {settings.labels} is in the input and over the floor")
    notes = []
    if unknown := sorted(set(labels) - {row["tag"] for row in rows}):
        notes = [
            f"{len(unknown)} labelled tags are not in the input or under the floor, such as {unknown[0]!r}"
        ]
    scores = {name: np.array([row[name] for row in rows]) for name in signals}
    is_burst = np.array([mark_labelled_intervals(labels[row["tag"]], timeline)[span] for row in rows])
    return train_ranker([row["alphas"] for row in rows], scores, is_burst, settings), notes


def load_stored_supervision(result: ResultReader) -> Supervision:
    fusion = result.manifest.fusion
    return Supervision(
        None, read_ranker(result.get_path(RANKER_FILE)) if fusion and fusion.source != "equal" else None
    )

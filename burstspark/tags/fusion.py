"""Score each signal of a grid of tags, fuse the scores, and extract the runs and their null distribution."""

import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from burstspark.bursts.ranking import compute_nonrecurring_fraction
from burstspark.detection.detector import Detection, Detector
from burstspark.detection.fdr import sample_null_evidence
from burstspark.detection.grid import SeriesGrid, convert_cells_to_csr, merge_cells_into_runs
from burstspark.detection.recurrence import find_recurrences
from burstspark.detection.signal import Signal, estimate_uncapping_factor
from burstspark.settings import TagSettings
from burstspark.tags.rankboost import Ranker
from burstspark.tags.signals import CAPPED_COLUMN_BY_SIGNAL
from burstspark.utils.timeline import Timeline

# Share of the tag uses in a volume burst. A tag on every bookmark has this much at five tags per bookmark.
DOMINANT_TAG_SHARE = 0.2
BASELINE_VOLUME_SCALE = 1e6  # only the volume's shape matters; scaling makes the tag a negligible part

TAG_SIGNAL_NAMES = tuple(CAPPED_COLUMN_BY_SIGNAL)
MIN_FREQUENCY_EXCESS = 1.0  # of frequency over its baseline: other signals alone make no burst
# Nats. No corpus has so low an evidence threshold, so weaker runs skip the recurrence check.
MIN_RECURRENCE_CHECK_EVIDENCE = 5.0


TAG_RUNS_SCHEMA = pa.schema(
    {
        "tag": pa.string(),
        "first_interval": pa.int32(),
        "last_interval": pa.int32(),
        **dict.fromkeys(("score", "evidence", "expected", "counted"), pa.float64()),
        "is_recurring": pa.bool_(),
        **dict.fromkeys(TAG_SIGNAL_NAMES, pa.float64()),  # each signal's share of the fused ranking
    }
)


class TagSignalScorer(NamedTuple):
    """`detector` and `volumes` cover the same intervals as the counts that are scored."""

    settings: TagSettings
    detector: Detector
    volumes: dict[str, np.ndarray]  # `[intervals]` per signal in use: its capped total over all tags

    def slice_span(self, span: slice) -> TagSignalScorer:
        volumes = {name: volume[span] for name, volume in self.volumes.items()}
        return TagSignalScorer(self.settings, self.detector.slice_span(span), volumes)

    def _detect_with_volume_bursts(self, signal: str, capped: np.ndarray, noise: np.ndarray) -> Detection:
        """Detect bursts, comparing a tag that dominates the volume's own bursts with the baseline volume.

        In a stream collected by one tag, the volume bursts with that tag and would mask its burst.
        """
        detection, volume = self.detector(capped, self.volumes[signal], noise), self.volumes[signal]
        volume_bursts = self.detector.detect_volume_bursts(volume)
        is_bursty = volume_bursts.is_bursty[0]
        dominant = np.flatnonzero(
            capped[:, is_bursty].sum(axis=1) > DOMINANT_TAG_SHARE * volume[is_bursty].sum()
        )
        if len(dominant):
            baseline = np.where(is_bursty, volume_bursts.expected[0], volume) * BASELINE_VOLUME_SCALE
            redetected = self.detector(capped[dominant], baseline, noise[dominant])
            for values, new_values in zip(detection, redetected, strict=True):
                values[dominant] = new_values
        return detection

    def score_signals(self, grid: SeriesGrid) -> dict[str, tuple[Signal, np.ndarray]]:
        """Return each signal in use and its evidence in nats, as `[tags, intervals]`."""
        signals = {}
        for name in self.volumes:
            observed = capped = grid["observed" if name == "frequency" else name]
            if name == "attractiveness":  # one high-authority bookmark must not make a burst
                squares = grid["attractiveness_squares"]
                noise = np.maximum(squares, 1e-6) / np.maximum(observed, 1e-6)
            else:
                capped = grid[CAPPED_COLUMN_BY_SIGNAL[name]]
                noise = np.full(observed.shape, self.settings.coverage_beta if name == "coverage" else 1.0)
            detection = self._detect_with_volume_bursts(name, capped, noise)
            score = get_signal_score(self.settings, detection)
            signals[name] = (
                Signal(name, observed, capped, detection.expected, score, score > 0),
                detection.evidence,
            )
        return signals


def get_signal_score(settings: TagSettings, detection: Detection) -> np.ndarray:
    return detection.poisson_llr if settings.signal_score == "surprise" else detection.confidence


def needs_null_model(settings: TagSettings) -> bool:
    """Return False for the paper's method, which lists every run without a permutation test."""
    return settings.baseline == "adaptive" or settings.min_evidence != 0


class BucketRuns(NamedTuple):
    series: pa.Table  # every signal, and the fused one with all its runs marked
    runs: pa.Table  # `TAG_RUNS_SCHEMA`
    observed_evidence: np.ndarray  # nats per run, before an update's previous bursts are applied
    null_evidence: np.ndarray  # nats per run in counts sampled from the null model


class TagRunFinder(NamedTuple):
    """Detects from `first_interval` on. Earlier cells serve only to find recurrences."""

    scorer: TagSignalScorer
    ranker: Ranker
    timeline: Timeline
    null_weight: int  # one tag in this many is sampled from the null model
    first_read: int  # the first interval of the cells
    first_interval: int
    # Retained by an update: `tag`, `first_interval`, `last_interval`, `is_open`.
    previous_bursts: pd.DataFrame

    def find_runs(self, cells: pd.DataFrame) -> BucketRuns | None:
        """Find the runs of positive fused score. They include open previous bursts and exclude ended ones."""
        min_count = self.scorer.settings.min_people or 1
        segments = self.scorer.detector.list_segments(self.first_interval)
        if not (
            scored := list(map(self._score_grid, SeriesGrid.iter_from_cells(cells, segments, min_count)))
        ):
            return None
        series, bursty_cells, observed_cells, null_evidence = zip(*scored, strict=True)
        observed = merge_cells_into_runs(observed_cells)
        return BucketRuns(
            pa.concat_tables(series),
            self._build_run_table(cells, merge_cells_into_runs(bursty_cells)),
            observed["score"][observed["counted"] >= min_count].to_numpy(),
            np.concatenate(null_evidence),
        )

    def _score_grid(self, grid: SeriesGrid) -> tuple[pa.Table, pd.DataFrame, pd.DataFrame, np.ndarray]:
        """Return the `series` rows, the bursty cells with and without `previous_bursts`, and the null evidence."""
        scored = self.scorer.slice_span(grid.segment.span).score_signals(grid)
        signals = {name: signal for name, (signal, _) in scored.items()}
        score = self.ranker.fuse({name: signal.score for name, signal in signals.items()})
        frequency, evidence = scored["frequency"]
        # By default a burst is a rise in use, and the other signals only rank it.
        is_bursty = (score > 0) & (frequency.is_bursty | (not self.scorer.detector.is_adaptive))
        is_open, is_ended = self._mask_previous_periods(grid)
        fused = frequency._replace(name="fused", score=score, is_bursty=(is_bursty | is_open) & ~is_ended)
        bursty_cells = grid.select_cells(
            fused.is_bursty,
            score=score,
            evidence=evidence,
            counted=fused.capped,
            baseline=fused.expected,
            expected=fused.expected * estimate_uncapping_factor(fused),
            open=is_open,
            **{
                name: self.ranker.compute_contribution(name, signal.score) for name, signal in signals.items()
            },
        )
        series = pa.concat_tables(
            grid.to_series_table("tag", signal, self.timeline.boundaries)
            for signal in (*signals.values(), fused)
        )
        observed_cells = grid.select_cells(is_bursty, score=evidence, counted=fused.capped)
        return series, bursty_cells, observed_cells, self._sample_null_evidence(grid)

    def _build_run_table(self, cells: pd.DataFrame, runs: pd.DataFrame) -> pa.Table:
        settings = self.scorer.settings
        is_eligible = runs["counted"] >= settings.min_people
        if settings.min_evidence != 0:
            is_eligible &= runs["counted"] - runs["baseline"] >= MIN_FREQUENCY_EXCESS
        runs = self._scale_recurring_scores(cells, runs[is_eligible | (runs["open"] > 0)])

        contributions = runs[list(self.scorer.volumes)]
        shares = contributions.div(np.maximum(contributions.abs().sum(axis=1), 1e-300), axis=0)
        shares = shares.reindex(columns=TAG_SIGNAL_NAMES)
        columns = {
            "tag": pa.array(runs["key"], pa.string()),
            "first_interval": runs["first"],
            "last_interval": runs["last"],
            **{name: runs[name] for name in ("score", "evidence", "expected", "counted", "is_recurring")},
            **{name: shares[name].to_numpy() for name in TAG_SIGNAL_NAMES},
        }
        return pa.table(columns).cast(TAG_RUNS_SCHEMA)

    def _scale_recurring_scores(self, cells: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
        """Scale the `score` of a recurring run by the share of its Poisson LLR that recurrence does not explain."""
        excess, settings = np.zeros(len(runs)), self.scorer.settings
        if settings.baseline == "adaptive":
            min_evidence = min(MIN_RECURRENCE_CHECK_EVIDENCE, settings.min_evidence or np.inf)
            is_checked = (runs["evidence"] >= min_evidence).to_numpy()
            (rows, tags), periods = (
                pd.factorize(runs["key"][is_checked]),
                runs.loc[is_checked, ["first", "last"]],
            )
            counts = convert_cells_to_csr(cells, tags, "counted", len(self.timeline))
            excess[is_checked] = find_recurrences(
                counts, rows, periods["first"], periods["last"], self.timeline, self.first_read
            ).excess
        fraction = compute_nonrecurring_fraction(
            runs["counted"].to_numpy(), runs["baseline"].to_numpy(), excess
        )
        return runs.assign(is_recurring=excess > 0, score=runs["score"] * fraction)

    def _sample_null_evidence(self, grid: SeriesGrid) -> np.ndarray:
        scorer, keys = self.scorer, np.array([zlib.crc32(key.encode()) for key in grid.keys])
        is_sampled = (keys % self.null_weight == 0) & needs_null_model(scorer.settings)
        return sample_null_evidence(
            scorer.detector,
            grid.take(is_sampled),
            scorer.volumes["frequency"],
            keys[is_sampled],
            scorer.settings,
        )

    def _mask_previous_periods(self, grid: SeriesGrid) -> tuple[np.ndarray, np.ndarray]:
        is_open, is_ended = np.zeros((2, len(grid.keys), grid.segment.width), bool)
        start = grid.segment.span.start
        for burst in self.previous_bursts[self.previous_bursts["tag"].isin(grid.keys)].itertuples():
            period = slice(max(0, burst.first_interval - start), max(0, burst.last_interval + 1 - start))
            (is_open if burst.is_open else is_ended)[np.searchsorted(grid.keys, burst.tag), period] = True
        return is_open, is_ended

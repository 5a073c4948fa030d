"""Burst detection in count series: a baseline, a two-state model and Viterbi decoding."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from burstspark.detection.baseline import Baseline, exclude_own_excess, fit_baseline
from burstspark.detection.dispersion import PSEUDOCOUNT
from burstspark.detection.evidence import cap_run_evidence, compute_poisson_costs, fill_adaptive_costs
from burstspark.detection.rises import MAX_BURST_WINDOWS
from burstspark.detection.runs import find_run_bounds, limit_run_lengths, trim_and_split_bursts
from burstspark.detection.segments import Segment, Segmentation
from burstspark.detection.viterbi import compute_burst_confidence, run_viterbi
from burstspark.errors import InputError
from burstspark.settings import Settings, TopicSettings, resolve_settings
from burstspark.utils.arrays import compute_max_window_sum
from burstspark.utils.jit import compile_kernel
from burstspark.utils.timeline import (
    CLOCK_INTERVALS,
    DAY,
    HOUR,
    MAX_MINUTE_INTERVALS,
    MINUTE_INTERVALS,
    compute_seasonal_phases,
)

# Intervals on each side that estimate the local level: whole calendar cycles, and about a dozen or more.
BASELINE_WINDOWS = {
    "minute": 15,
    "5min": 24,
    "15min": 96,
    "hour": 168,
    "day": 14,
    "week": 13,
    "month": 12,
    "year": 10,
}
# A timeline of `MINUTE_INTERVALS` is detected in segments of this many windows. The margin holds a burst of the
# maximum length, and the baseline beyond it.
SEGMENT_WINDOWS, SEGMENT_MARGIN_WINDOWS = 48, 6
MIN_INTERVAL_EVIDENCE = 1e-3  # keeps a trough from splitting a burst
# A collector's rate may double, so a volume burst at either end of the data must exceed this ratio.
BOUNDARY_VOLUME_RATIO = 3.0


class Detection(NamedTuple):
    """All fields are `[series, intervals]`."""

    expected: np.ndarray
    is_bursty: np.ndarray
    evidence: np.ndarray  # log-likelihood ratio of the bursty state, in nats; 0 outside bursts
    poisson_llr: np.ndarray  # the same without dispersion, so that it grows with the count
    confidence: np.ndarray  # Yao's equation 4

    def get_scores(self, rank_by: str, observed: np.ndarray) -> np.ndarray:
        """Each interval's contribution to a topic burst's score."""
        return self.poisson_llr if rank_by == "surprise" else observed * self.is_bursty


class Detector(NamedTuple):
    is_adaptive: bool
    burst_ratio: float
    transition_costs: np.ndarray  # [from, to]
    phases: np.ndarray  # see `compute_seasonal_phases`
    window: int
    segmentation: Segmentation

    @classmethod
    def from_settings(cls, settings: Settings, phases: np.ndarray) -> Detector:
        transitions, is_adaptive = np.array(settings.transition_costs), settings.baseline == "adaptive"
        window = BASELINE_WINDOWS[settings.interval]
        is_segmented = is_adaptive and settings.interval in MINUTE_INTERVALS  # the papers' mean is global
        core_length = SEGMENT_WINDOWS * window if is_segmented else MAX_MINUTE_INTERVALS
        segmentation = Segmentation(core_length, SEGMENT_MARGIN_WINDOWS * window)
        return cls(is_adaptive, settings.burst_ratio, transitions, phases, window, segmentation)

    def __call__(self, counts: np.ndarray, volume: np.ndarray, noise: np.ndarray | None = None) -> Detection:
        """Detect bursts in `counts[series, intervals]`. `volume[intervals]` is the total, in the same unit.

        `noise` is each value's variance-to-mean ratio: 1 for plain counts, and Σa² / Σa for a sum of weights.
        """
        noise = np.ones(counts.shape) if noise is None else noise
        return self._concat_segments(
            lambda span: self.slice_span(span)._detect_segment(counts[:, span], volume[span], noise[:, span]),
            len(volume),
        )

    def slice_span(self, span: slice) -> Detector:
        """The detector for series that cover the intervals in `span`."""
        return self._replace(phases=np.ascontiguousarray(self.phases[:, span]))

    def list_segments(self, first: int = 0) -> list[Segment]:
        """Return the segments of the intervals from `first` on."""
        return self.segmentation.list_segments(first, self.phases.shape[1])

    def get_segment_width(self, first: int = 0) -> int:
        """Return the width of the widest of `list_segments(first)`."""
        return min(self.phases.shape[1] - first, self.segmentation.max_width)

    def mark_dense_series(self, counts: np.ndarray, min_count: float) -> np.ndarray:
        """Mark the rows of `counts[series, intervals]` in which a burst could have `min_count`."""
        length = MAX_BURST_WINDOWS * self.window if self.is_adaptive else counts.shape[1]
        return compute_max_window_sum(counts, length) >= min_count

    def detect_volume_bursts(self, volume: np.ndarray) -> Detection:
        """Bursts of the total `volume`, as one row. The papers' `mean` baseline yields none."""
        return self._concat_segments(
            lambda span: self.slice_span(span)._detect_segment_volume(volume[span]), len(volume)
        )

    def _concat_segments(self, detect_span: Callable[[slice], Detection], interval_count: int) -> Detection:
        cores = []
        for span, core in self.segmentation.list_segments(0, interval_count):
            columns = slice(core.start - span.start, core.stop - span.start)
            cores.append([values[:, columns] for values in detect_span(span)])
        return Detection(*map(np.hstack, zip(*cores, strict=True)))

    def _detect_segment(self, counts: np.ndarray, volume: np.ndarray, noise: np.ndarray) -> Detection:
        counts = np.ascontiguousarray(counts, np.float64)
        volume = np.array(volume, np.float64)
        if self.is_adaptive:
            return self._detect_adaptive(counts, volume, noise, self._mark_reference_intervals(volume))
        expected, costs = compute_poisson_costs(counts, float(self.burst_ratio))
        is_bursty, confidence = self._decode_states(costs, counts)
        return _build_detection(counts, noise, expected, is_bursty, costs, confidence)

    def _detect_segment_volume(self, volume: np.ndarray) -> Detection:
        """Volume also depends on the collector, so a rise counts only if it exceeds the baseline and then falls."""
        volume = np.array(volume, np.float64)
        is_active = volume > 0
        exposure = is_active * 1e6 * volume.max(initial=0)  # constant
        detection = self._detect_adaptive(volume[None], exposure, np.ones((1, len(volume))), is_active)
        is_kept = np.zeros(detection.is_bursty.shape, bool)
        for _, first, last in zip(*find_run_bounds(detection.is_bursty & self.is_adaptive), strict=True):
            during, later = volume[first : last + 1], volume[last + 1 :][is_active[last + 1 :]]
            expected = max(np.median(volume[is_active]), detection.expected[0, first : last + 1].mean())
            is_open_ended = len(later) < 2  # the last interval may be partial
            if not is_open_ended:
                expected = max(expected, np.median(later[: self.window]))
            ratio = BOUNDARY_VOLUME_RATIO if is_open_ended or first == 0 else self.burst_ratio
            is_level_shift = is_open_ended and len(during) >= self.window
            is_kept[0, first : last + 1] = during.mean() > ratio * expected and not is_level_shift
        evidence, poisson_llr, confidence = (values * is_kept for values in detection[2:])
        return Detection(detection.expected, is_kept, evidence, poisson_llr, confidence)

    def _mark_reference_intervals(self, volume: np.ndarray) -> np.ndarray:
        """An event that takes over the stream lowers every other share, so once it has ended it sets no baseline."""
        is_reference = np.ones(len(volume), bool)
        for _, first, last in zip(
            *find_run_bounds(self._detect_segment_volume(volume).is_bursty), strict=True
        ):
            is_reference[first : last + 1] = not volume[last + 1 :].any()
        return is_reference

    def _detect_adaptive(
        self, counts: np.ndarray, volume: np.ndarray, noise: np.ndarray, is_reference: np.ndarray
    ) -> Detection:
        totals = counts.sum(axis=1, keepdims=True)
        weighted = np.einsum("st,st->s", counts, noise)[:, None]
        unit = np.divide(weighted, totals, np.ones(totals.shape), where=totals > 0)  # mean weight
        scaled_counts = counts / unit
        baseline = self._fit_baseline(scaled_counts, volume, is_reference)
        expected = baseline.expected * (unit * (totals > 0))
        exclude_own_excess(expected, counts, volume, baseline.is_baseline)
        # A constant series gains share at low volume: expect the geometric mean of constant share and count.
        baseline_volume = self._fit_baseline(volume[None], (volume > 0) * 1.0, volume > 0).expected[0]
        expected *= np.sqrt(np.maximum(1, baseline_volume / np.maximum(volume, 1e-9)))
        baseline = baseline._replace(expected=expected / unit)

        costs = np.zeros((*counts.shape, 2))
        fill_adaptive_costs(
            scaled_counts, baseline, np.minimum(1, unit / noise), float(self.burst_ratio), costs
        )
        is_bursty, confidence = self._decode_states(costs, counts)
        is_bursty |= baseline.is_sustained
        is_bursty[:, :-1] &= ~(
            baseline.is_baseline[:, :-1] & baseline.is_sustained[:, 1:]
        )  # dated by its rise
        trim_and_split_bursts(is_bursty, (counts - expected) / noise, volume, baseline)
        limit_run_lengths(is_bursty, MAX_BURST_WINDOWS * self.window)
        detection = _build_detection(counts, noise, expected, is_bursty, costs, confidence)
        rows, firsts, lasts = find_run_bounds(is_bursty)
        cap_run_evidence(detection.evidence, scaled_counts, baseline, rows, firsts, lasts)
        for run in np.flatnonzero(lasts - firsts >= self.window):
            # Score a long rise by its best window, or a level shift would outrank a spike by its length.
            llr = detection.poisson_llr[rows[run], firsts[run] : lasts[run] + 1]
            llr *= np.convolve(llr, np.ones(self.window), "valid").max() / llr.sum()
        return detection

    def _fit_baseline(self, counts: np.ndarray, volume: np.ndarray, is_reference: np.ndarray) -> Baseline:
        return fit_baseline(counts, volume, is_reference, self.phases, self.window, self.burst_ratio)

    def _decode_states(self, costs: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Viterbi path of each series with a nonzero count, and its confidence."""
        is_bursty, confidence = np.zeros(counts.shape, bool), np.zeros(counts.shape)
        _decode_state_rows(
            costs, self.transition_costs, np.flatnonzero(counts.any(axis=1)), is_bursty, confidence
        )
        return is_bursty, confidence


def compute_poisson_llr(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The Poisson log-likelihood ratio of an excess, in nats."""
    mean = expected + PSEUDOCOUNT
    count = np.maximum(observed, mean)
    return count * np.log(count / mean) - (count - mean)


def compute_default_min_evidence(series_count: int, interval_count: int) -> float:
    """An evidence threshold in nats, corrected for `series_count × interval_count` tests."""
    return round(math.log(max(1000, series_count * interval_count)) + 2, 1)


def _build_detection(
    counts: np.ndarray,
    noise: np.ndarray,
    expected: np.ndarray,
    is_bursty: np.ndarray,
    costs: np.ndarray,
    confidence: np.ndarray,
) -> Detection:
    evidence, poisson_llr, indices = np.zeros(counts.shape), np.zeros(counts.shape), np.nonzero(is_bursty)
    evidence[indices] = np.maximum(costs[*indices, 0] - costs[*indices, 1], MIN_INTERVAL_EVIDENCE)
    poisson_llr[indices] = (
        compute_poisson_llr(counts[indices] / noise[indices], expected[indices] / noise[indices])
        + MIN_INTERVAL_EVIDENCE
    )
    return Detection(expected, is_bursty, evidence, poisson_llr, confidence)


@compile_kernel
def _decode_state_rows(
    costs: np.ndarray,
    transitions: np.ndarray,
    rows: np.ndarray,
    is_bursty: np.ndarray,
    confidence: np.ndarray,
) -> None:
    for row in rows:
        states, forward = run_viterbi(costs[row], transitions)
        row_confidence = compute_burst_confidence(costs[row], transitions, states, forward)
        for t in range(len(states)):
            is_bursty[row, t], confidence[row, t] = states[t] > 0, row_confidence[t]


def filter_runs_by_score(is_bursty: np.ndarray, score: np.ndarray, min_score: float) -> np.ndarray:
    """`is_bursty` without the runs whose total `score` is below `min_score`."""
    is_start = is_bursty & np.diff(is_bursty, axis=1, prepend=False)
    run_ids = np.cumsum(is_start).reshape(is_bursty.shape) * is_bursty
    return is_bursty & (np.bincount(run_ids.ravel(), score.ravel())[run_ids] >= min_score)


class DetectedBurst(NamedTuple):
    first: int  # index in the counts
    last: int  # inclusive
    score: float
    observed: float
    expected: float


def detect_bursts(
    counts: ArrayLike, *, volume: ArrayLike | None = None, **settings: Any
) -> list[DetectedBurst]:
    """The bursts in one series of counts per interval, best first. No Spark is involved.

    `volume` is the total that the counts are part of. `settings` are those of the topics job, such as
    `preset="paper"`, `burst_ratio=3` or `interval="week"`; days, the default, may have weekly seasonality.

    >>> [burst[:2] for burst in detect_bursts([5, 4, 6, 5, 60, 45, 5, 6, 4, 5])]
    [(4, 5)]
    """
    resolved = resolve_settings(TopicSettings, settings)
    series = np.asarray(counts, np.float64)
    totals = series if volume is None else np.asarray(volume, np.float64)
    if series.ndim != 1 or totals.shape != series.shape:
        raise InputError(
            f"`counts` must be 1-D and match `volume`; got shapes {series.shape} and {totals.shape}"
        )
    if not (np.isfinite(totals).all() and (series >= 0).all() and (totals >= series).all()):
        raise InputError("`counts` must be finite, non-negative and no larger than `volume`")
    if not series.any():
        return []
    hours = np.arange(len(series)) * CLOCK_INTERVALS.get(resolved.interval, DAY) // HOUR
    detector = Detector.from_settings(
        resolved, compute_seasonal_phases(resolved.interval, hours % 24, hours // 24 % 7)
    )
    detection = detector(series[None], np.full(len(series), 1e6 * series.max()) if volume is None else totals)
    score = detection.get_scores(resolved.rank_by, series)
    min_evidence = (
        compute_default_min_evidence(1, len(series))
        if resolved.min_evidence is None
        else resolved.min_evidence
    )
    _, firsts, lasts = find_run_bounds(
        filter_runs_by_score(detection.is_bursty, detection.evidence, min_evidence)
    )
    bursts = [
        DetectedBurst(
            first,
            last,
            *(float(values[first : last + 1].sum()) for values in (score[0], series, detection.expected[0])),
        )
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True)
    ]
    return sorted(bursts, key=lambda burst: -burst.score)

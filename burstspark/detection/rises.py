"""Rises: ranges in which a series significantly exceeds its history. The baseline fit excludes them.

A rise that settles on a plateau is a level shift. It ends a regime: the next one starts on the plateau, with at
most half a window of history. A range is `[start, end)`. A rate is counts divided by exposure.
"""

import math
from typing import NamedTuple

import numpy as np

from burstspark.detection.dispersion import (
    PRIOR_DISPERSION,
    PSEUDOCOUNT,
    SIGNIFICANT_LLR,
    RateSample,
    compute_nb_llr,
    compute_two_sample_llr,
)
from burstspark.utils.jit import compile_inner, compile_inner_allocating

MAX_BURST_WINDOWS = 2  # a level that holds for longer is the new baseline
LOW_LEVEL_RATIO = 0.25  # a rise ends when it falls to this share of its peak
# An initial rise longer than this share of the series, or than two windows, is treated as baseline.
MAX_INITIAL_RISE_SHARE = 1 / 3
MIN_HISTORY_WINDOWS = 0.25  # of exposure before a level shift, measured at the new level's volume


class CountSeries(NamedTuple):
    counts: np.ndarray
    exposure: np.ndarray  # proportional to the counts under the null; 0 where no data was collected
    is_reference: np.ndarray  # the intervals whose shares may set a baseline
    window: int  # intervals used to estimate a level
    burst_ratio: float  # bursty rate / baseline rate
    dispersion: float


class Regime(NamedTuple):
    """The intervals from one level shift to the next."""

    start: int
    history_start: int  # the intervals from here to `start` are a burst, but already have the regime's level


@compile_inner_allocating
def find_rises(
    series: CountSeries, regime: Regime, is_baseline: np.ndarray, pre_rise_rate: np.ndarray
) -> Regime:
    """Scan `regime`, and return the next one, which starts at the series' length if there is none.

    Fills `is_baseline` and `pre_rise_rate` (0 outside sustained rises), both `[intervals]`. The scan's history is
    the regime's baseline intervals so far. A rise is sustained if it spans half a window or half the series.
    """
    counts, exposure, is_reference, window, ratio, _ = series
    n = len(counts)
    min_sustained_length = min(window, n) / 2
    # Cumulative sums over the history, and its length.
    count_sums, exposure_sums, length = np.zeros(n + 1), np.zeros(n + 1), np.int64(0)
    # Of the latest rise, whose low tail counts as baseline and not as a new rise.
    peak_rate, since_rise = 0.0, 0
    for i in range(regime.history_start, regime.start):
        count_sums[length + 1] = count_sums[length] + counts[i]
        exposure_sums[length + 1] = exposure_sums[length] + exposure[i]
        length += exposure[i] > 0
    t, rate = (regime.start, 0.0) if regime.start else _find_initial_rise(series)
    for i in range(regime.start, n):
        is_baseline[i], pre_rise_rate[i] = False, rate if i < t and t >= min_sustained_length else 0.0
    start = end = t  # of the next rise, once one is found
    while t < n:
        if t >= end and length > 0 and counts[t] > 0 and exposure[t] > 0:
            ref_count, ref_exposure, interval_count = _get_reference_sample(
                count_sums, exposure_sums, length, window
            )
            if since_rise < window:
                ref_count = max(ref_count, LOW_LEVEL_RATIO * peak_rate * ref_exposure / math.sqrt(ratio))
            if counts[t] * ref_exposure > math.sqrt(ratio) * ref_count * exposure[t]:
                start, end = _locate_rise(series, t, RateSample(ref_count, ref_exposure, interval_count))
        if start <= t < end:
            reference = _get_reference_sample(count_sums, exposure_sums, length, window)
            if not regime.start and _has_short_history(series, t, end, exposure_sums[length]):
                return Regime(t, t)
            plateau = _find_plateau(series, t, end, reference)
            if plateau.start < n or end - t >= min_sustained_length:
                for i in range(t, min(end, plateau.start)):
                    pre_rise_rate[i] = (reference.observed + PSEUDOCOUNT) / reference.exposure
            if plateau.start < n:
                return plateau
            peak_rate = max(peak_rate if since_rise < window else 0.0, _compute_peak_rate(series, t, end))
            # A rise adds one count, or clustered occurrences would lower a rare word's estimated rate.
            count_sums[length] += 1
            t, since_rise = end, 0
            continue
        if exposure[t] > 0 and is_reference[t]:
            count_sums[length + 1] = count_sums[length] + counts[t]
            exposure_sums[length + 1] = exposure_sums[length] + exposure[t]
            is_baseline[t], length, since_rise = True, length + 1, since_rise + 1
        t += 1
    return Regime(n, n)


@compile_inner
def _find_plateau(series: CountSeries, start: int, end: int, reference: RateSample) -> Regime:
    """The regime that a rise settles into. If it returns to `reference`, that starts at the series' length.

    A launch ends at its change point down to a level that holds for a window. A step that stays has no such point,
    and ends after half a window. A ramp, like any other rise, ends after at most `MAX_BURST_WINDOWS`.
    """
    n, window, half = len(series.counts), series.window, series.window // 2
    max_end, best_llr = start + MAX_BURST_WINDOWS * window, SIGNIFICANT_LLR
    plateau = Regime(max_end, max_end - half) if end > max_end else Regime(n, n)
    if end > max_end and end == min(n, max_end + window):
        onset, later = (
            _sum_intervals(series, start, end, half),
            _sum_intervals(series, start + half, end, window),
        )
        if not _has_higher_rate(later, onset, math.sqrt(series.burst_ratio)):
            plateau = Regime(start + half, start)
    for t in range(start + 1, min(end, max_end, n - window) + 1):
        launch, later = _sum_intervals(series, start, t, t - start), _sum_intervals(series, t, n, window)
        llr = compute_two_sample_llr(launch, later, series.dispersion)
        if (
            llr > best_llr
            and _has_higher_rate(launch, later, series.burst_ratio)
            and not _has_higher_rate(
                _sum_intervals(series, t, n, half),
                _sum_intervals(series, t + half, n, half),
                series.burst_ratio,
            )
            and _is_abrupt_rise(series, t, t + half, reference)
            and _is_abrupt_rise(series, t + half, t + window, reference)
        ):
            plateau, best_llr = Regime(t, t), llr
    return plateau


@compile_inner
def _has_higher_rate(high: RateSample, low: RateSample, ratio: float) -> bool:
    return high.observed * low.exposure > ratio * low.observed * high.exposure


@compile_inner
def _has_short_history(series: CountSeries, start: int, end: int, history_exposure: float) -> bool:
    """Whether a level that holds is preceded by too little exposure to tell that it is new, as on a young site."""
    window = series.window
    is_held = end - start > MAX_BURST_WINDOWS * window or (
        end == len(series.counts) and end - start >= window
    )
    rise = _sum_intervals(series, start, end, window)
    other_exposure = (rise.exposure - rise.observed) / max(rise.interval_count, 1.0)
    return is_held and history_exposure < MIN_HISTORY_WINDOWS * window * other_exposure


@compile_inner
def _get_reference_sample(
    count_sums: np.ndarray, exposure_sums: np.ndarray, length: int, window: int
) -> RateSample:
    """The last `window` intervals of the history, or the whole history if its rate is at least as high."""
    first = max(0, length - window)
    count, exposure = count_sums[length], exposure_sums[length]
    if (count - count_sums[first]) * exposure <= count * (exposure - exposure_sums[first]):
        first = 0
    return RateSample(count - count_sums[first], exposure - exposure_sums[first], float(length - first))


@compile_inner
def _sum_intervals(series: CountSeries, start: int, end: int, max_intervals: int) -> RateSample:
    """Sum the first `max_intervals` intervals of `[start, end)` that have positive exposure."""
    count = exposure = interval_count = 0.0
    for t in range(start, end):
        if interval_count == max_intervals:
            break
        count, exposure = count + series.counts[t], exposure + series.exposure[t]
        interval_count += series.exposure[t] > 0
    return RateSample(count, max(exposure, 1e-9), interval_count)


@compile_inner
def _sum_reference_intervals(series: CountSeries, start: int) -> RateSample:
    """Sum one window of reference intervals from `start` on."""
    count = exposure = interval_count = 0.0
    for t in range(start, len(series.counts)):
        if interval_count == series.window:
            break
        if series.is_reference[t] and series.exposure[t] > 0:
            count, exposure, interval_count = (
                count + series.counts[t],
                exposure + series.exposure[t],
                interval_count + 1,
            )
    return RateSample(count, max(exposure, 1e-9), interval_count)


@compile_inner
def _locate_rise(series: CountSeries, t: int, reference: RateSample) -> tuple[int, int]:
    """The range of the abrupt rise that starts at or after interval `t`, or an empty range."""
    counts, exposure, _, window, _, dispersion = series
    rate = max(reference.observed, PSEUDOCOUNT) / reference.exposure
    end = _find_rise_end(series, rate, t, min(len(counts), t + 2 * window))
    if not _is_abrupt_rise(series, t, end, reference):
        return t, t
    # Leading intervals may be noise: start at the change point with the highest two-sample LLR.
    start, best_llr, rise, preceding = t, 0.0, _sum_intervals(series, t, end, end - t), reference
    for i in range(t, end):
        if exposure[i] > 0:
            llr = compute_two_sample_llr(rise, preceding, dispersion)
            if llr > best_llr:
                start, best_llr = i, llr
            rise = RateSample(rise.observed - counts[i], rise.exposure - exposure[i], rise.interval_count - 1)
            preceding = RateSample(
                preceding.observed + counts[i], preceding.exposure + exposure[i], preceding.interval_count + 1
            )
    if _is_abrupt_rise(series, t, start, reference):  # the leading intervals are a rise too
        start = t
    return start, _find_rise_end(
        series, rate, t, min(len(counts), start + (MAX_BURST_WINDOWS + 1) * window)
    ) if end - t >= window else end


@compile_inner
def _find_initial_rise(series: CountSeries) -> tuple[int, float]:
    """The end of a rise at the start of the series, or 0, and the later rate, which replaces the history."""
    n, window, start = len(series.counts), series.window, np.int64(0)
    limit = min(math.ceil(MAX_INITIAL_RISE_SHARE * n), MAX_BURST_WINDOWS * window)
    later = _sum_reference_intervals(series, limit)
    rate = max(later.observed, PSEUDOCOUNT) / later.exposure
    end, next_end = start, _find_rise_end(series, rate, start, limit)
    while next_end > end:  # extend over its decay, in successively lower rises
        tail_rate = max(rate, LOW_LEVEL_RATIO * _compute_peak_rate(series, start, next_end))
        end, next_end = next_end, _find_rise_end(series, tail_rate, next_end, limit)
    if not _is_abrupt_rise(series, start, end, _sum_reference_intervals(series, end)):
        return 0, rate
    early, late = _sum_intervals(series, start, end // 2, n), _sum_intervals(series, end // 2, end, n)
    is_decaying = _has_higher_rate(early, late, math.sqrt(series.burst_ratio))
    # A long rise without decay is a baseline level that ended.
    is_rise = is_decaying or end < min(window, limit)
    return int(end) if is_rise else 0, rate


@compile_inner
def _find_rise_end(series: CountSeries, rate: float, start: int, limit: int) -> int:
    """Page's CUSUM: the end that maximizes the LLR of the rise's rate against `rate` or a low tail."""
    counts, exposure, _, window, ratio, dispersion = series
    end, rise_rate = start, ratio * rate
    cusum = maximum = count_sum = exposure_sum = 0.0
    for t in range(start, limit):
        if exposure[t] > 0:  # a rise has more dispersion than the baseline
            cusum += compute_nb_llr(
                counts[t],
                max(rate, LOW_LEVEL_RATIO * rise_rate) * exposure[t],
                rise_rate * exposure[t],
                dispersion + PRIOR_DISPERSION,
            )
            count_sum, exposure_sum = count_sum + counts[t], exposure_sum + exposure[t]
        if cusum > maximum:
            end, maximum, rise_rate = t + 1, cusum, max(ratio * rate, count_sum / exposure_sum)
        # Longer rises have deeper random troughs, so the tolerated drop grows with the length.
        elif (
            cusum < 0 or t - end >= window or maximum - cusum > SIGNIFICANT_LLR + 2 * math.log(t + 1 - start)
        ):
            break
    return end


@compile_inner
def _is_abrupt_rise(series: CountSeries, start: int, end: int, reference: RateSample) -> bool:
    """Whether any window of the rise significantly exceeds `reference`, allowing for drift.

    Drift is growth by `burst_ratio` over two windows.
    """
    _, _, _, window, ratio, dispersion = series
    for first in range(start, end, window):
        count, exposure, interval_count = _sum_intervals(series, first, min(end, first + window), window)
        if count == 0 or reference.interval_count == 0:
            continue
        if 2 * (end - start) >= window:  # a constant count in a shrinking stream is not a rise
            exposure = max(exposure, reference.exposure * interval_count / reference.interval_count)
        distance = min(reference.interval_count, window) / 2 + first - start + interval_count / 2
        exposure *= ratio ** (distance / (2 * window))
        if (
            compute_two_sample_llr(RateSample(count, exposure, interval_count), reference, dispersion)
            > SIGNIFICANT_LLR
        ):
            return True
    return False


@compile_inner
def _compute_peak_rate(series: CountSeries, start: int, end: int) -> float:
    """The highest rate over one window of a rise. A shorter rise is averaged over a whole window."""
    peak_rate, window = 0.0, series.window
    for first in range(start, end, window):
        count, exposure, interval_count = _sum_intervals(series, first, min(end, first + window), window)
        peak_rate = max(peak_rate, count / exposure * interval_count / window)
    return peak_rate

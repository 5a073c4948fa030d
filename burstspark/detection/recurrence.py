"""Bursts that recur on a calendar cycle, such as a holiday or the first of the month."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import bdtrc

from burstspark.detection.detector import compute_poisson_llr
from burstspark.detection.dispersion import SIGNIFICANT_LLR
from burstspark.detection.rises import LOW_LEVEL_RATIO
from burstspark.utils.timeline import DAY, Timeline
from burstspark.utils.windows import RowWindows

# In cycles. Only the nearest occurrences are tested, because a recurrence may start or stop.
OCCURRENCE_OFFSETS = np.array([-3, -2, -1, 1, 2, 3])
MAX_RECURRENCE_P_VALUE = 0.05  # the null hypothesis is that spikes are equally likely on other dates
# A repeat below this share of a first occurrence's excess may only be the anniversary of an event.
MIN_REPEAT_EXCESS_RATIO = 0.5
MAX_WINDOW_SHIFTS = 400  # on each side of an occurrence. In a year of minutes, only some shifts are tested
LOOKBACK_DAYS = 3 * 366 + 60  # three years, plus the weeks around each date
MAX_LOOKBACK_INTERVALS = 35_000  # over three weeks of minutes
ONE_DAY, ONE_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")


class RecurrenceCycle(NamedTuple):
    name: str
    period_days: int
    tolerance_days: float  # maximum shift of an occurrence
    min_spike_count: int  # other occurrences that must have a spike
    min_spike_share: float  # of the other occurrences, likewise


# Few inputs span many years, and a holiday may follow a weekday or the lunar calendar. Shorter cycles have more
# occurrences and more coincidences. Their tolerance is for hourly data.
YEARLY_CYCLE = RecurrenceCycle("yearly", 365, 12, 1, 0.5)
MONTHLY_CYCLE = RecurrenceCycle("monthly", 30, 0.25, 2, 0.66)
WEEKLY_CYCLE = RecurrenceCycle("weekly", 7, 0.25, 3, 0.66)


class Recurrences(NamedTuple):
    """One value for each burst."""

    cycle: np.ndarray  # "yearly", "monthly", "weekly", or "" if the burst does not recur
    excess: np.ndarray  # median excess of the other occurrences, at most the burst's own; 0 if none


def get_recurrence_start(boundaries: np.ndarray, first: int) -> int:
    """Return the first interval that the test of a burst from the interval `first` on reads."""
    start = np.searchsorted(boundaries, boundaries[first] - LOOKBACK_DAYS * DAY)
    return max(int(start), first - MAX_LOOKBACK_INTERVALS)


def find_recurrences(
    counts: sparse.csr_array,
    rows: ArrayLike,
    firsts: ArrayLike,
    lasts: ArrayLike,
    timeline: Timeline,
    first_known: int = 0,
) -> Recurrences:
    """Test each burst, given by its row of `counts[series, intervals]` and its first and last interval.

    The intervals before `first_known` are ignored. The other occurrences need not have been listed as bursts.
    """
    rows, counts = np.asarray(rows, np.int64), counts[:, first_known:]
    firsts, lasts = (np.maximum(np.asarray(values, np.int64) - first_known, 0) for values in (firsts, lasts))
    recurrences = Recurrences(np.full(len(rows), "", object), np.zeros(len(rows)))
    if counts.shape[1] < 2 or not len(rows):
        return recurrences
    local_times = replace(timeline, boundaries=timeline.boundaries[first_known:-1]).compute_local_times()
    step = np.median(np.diff(local_times))
    sums, lengths = _CumulativeCounts.from_counts(counts), lasts - firsts + 1
    windows = RowWindows.from_periods(firsts, lasts, len(local_times))
    cells = rows[:, None], windows.intervals
    period_counts = np.where(windows.mark_periods(firsts, lasts), sums.sum_ranges(*cells, cells[1] + 1), -1)
    peaks = windows.starts + period_counts.argmax(axis=1)
    for cycle, dates in _iter_occurrence_dates(local_times[peaks, None]):
        period, tolerance = (
            round(cycle.period_days * ONE_DAY / step),
            int(cycle.tolerance_days * (ONE_DAY / step)),
        )
        is_inside = (dates >= local_times[0]) & (dates < local_times[-1] + step)
        is_tested = (recurrences.cycle == "") & (2 * lengths <= period) & (period >= 7)
        if not len(indices := np.flatnonzero(is_tested & (is_inside.sum(axis=1) >= cycle.min_spike_count))):
            continue
        other_firsts = (
            np.searchsorted(local_times, dates[indices], side="right") - 1 - (peaks - firsts)[indices, None]
        )
        spikes = _SpikeWindows(sums, rows[indices, None], lengths[indices, None], tolerance, period)
        excess = _estimate_recurring_excess(
            spikes, cycle, firsts[indices, None], other_firsts, is_inside[indices]
        )
        recurrences.cycle[indices[excess > 0]], recurrences.excess[indices] = cycle.name, excess
    return recurrences


def _iter_occurrence_dates(times: np.ndarray) -> Iterator[tuple[RecurrenceCycle, np.ndarray]]:
    """For each calendar rule, yield the other dates `[bursts, offsets]` of `times[bursts, 1]`."""
    month, day = times.astype("M8[M]"), times.astype("M8[D]")
    since_first, hour = day - month.astype("M8[D]"), times - day
    to_last = (month + ONE_MONTH).astype("M8[D]") - ONE_DAY - day
    other_months = month + OCCURRENCE_OFFSETS * ONE_MONTH
    first, last = other_months.astype("M8[D]"), (other_months + ONE_MONTH).astype("M8[D]") - ONE_DAY
    week = 7 * ONE_DAY
    yield WEEKLY_CYCLE, times + OCCURRENCE_OFFSETS * week
    yield MONTHLY_CYCLE, np.minimum(first + since_first, last) + hour  # the 15th
    yield MONTHLY_CYCLE, last - to_last + hour  # the last day
    # The same weekday, counted from the start of the month: the second Tuesday.
    yield (
        MONTHLY_CYCLE,
        first + (day - first) % week + since_first // week * week + hour,
    )
    yield MONTHLY_CYCLE, last - (last - day) % week - to_last // week * week + hour  # the last Friday
    yield YEARLY_CYCLE, (month + 12 * OCCURRENCE_OFFSETS * ONE_MONTH).astype("M8[D]") + since_first + hour


class _CumulativeCounts(NamedTuple):
    """Prefix sums over the nonzero cells of `[series, intervals]` counts, in row-major order."""

    positions: np.ndarray
    sums: np.ndarray  # [cells + 1], starting at 0
    interval_count: int

    @classmethod
    def from_counts(cls, counts: sparse.csr_array) -> _CumulativeCounts:
        cells = sparse.coo_array(counts.sorted_indices())
        positions = cells.row.astype(np.int64) * counts.shape[1] + cells.col
        return cls(positions, np.append(0.0, np.cumsum(cells.data)), counts.shape[1])

    def sum_ranges(self, rows: np.ndarray, firsts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        low, high = (np.searchsorted(self.positions, rows * self.interval_count + i) for i in (firsts, ends))
        return self.sums[high] - self.sums[low]


class _SpikeWindows(NamedTuple):
    """Windows of each burst's length in that burst's series."""

    counts: _CumulativeCounts
    rows: np.ndarray  # [bursts, 1]
    lengths: np.ndarray  # [bursts, 1]
    tolerance: int  # intervals
    period: int

    def measure_excess(self, firsts: np.ndarray) -> np.ndarray:
        """The maximum excess of a window that starts within `tolerance` of `firsts`, or 0 if not significant."""
        observed = np.zeros(firsts.shape)
        for shift in range(-self.tolerance, self.tolerance + 1, 1 + self.tolerance // MAX_WINDOW_SHIFTS):
            observed = np.maximum(observed, self._sum_range(firsts + shift, firsts + shift + self.lengths)[0])
        # Use the level of the higher side, so that a step is not a spike. `radius` excludes the next occurrence.
        radius = np.minimum(self.period // 2, 3 * (self.tolerance + self.lengths))
        start, end = firsts - self.tolerance, firsts + self.tolerance + self.lengths
        sides = self._sum_range(start - radius, start), self._sum_range(end, end + radius)
        expected = self.lengths * np.maximum(*(total / np.maximum(size, 1) for total, size in sides))
        return np.where(
            (observed > 2 * expected) & (compute_poisson_llr(observed, expected) > SIGNIFICANT_LLR),
            observed - expected,
            0,
        )

    def _sum_range(self, first: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, end = (np.clip(bound, 0, self.counts.interval_count) for bound in (first, end))
        return self.counts.sum_ranges(self.rows, first, end), end - first


def _estimate_recurring_excess(
    spikes: _SpikeWindows,
    cycle: RecurrenceCycle,
    firsts: np.ndarray,
    other_firsts: np.ndarray,
    is_inside: np.ndarray,
) -> np.ndarray:
    """For each burst, the median excess of its other occurrences, or 0 if it does not recur."""
    burst_excess, excess = spikes.measure_excess(firsts), spikes.measure_excess(other_firsts)
    is_repeat = is_inside & (excess > LOW_LEVEL_RATIO * burst_excess) & (burst_excess > 0)
    is_first = ~is_repeat[:, OCCURRENCE_OFFSETS < 0].any(axis=1, keepdims=True)
    is_repeat &= ~is_first | (excess > MIN_REPEAT_EXCESS_RATIO * burst_excess)
    repeat_count, trial_count = is_repeat.sum(axis=1), is_inside.sum(axis=1)
    indices = np.flatnonzero(
        (repeat_count >= cycle.min_spike_count) & (repeat_count >= cycle.min_spike_share * trial_count)
    )
    recurring_excess = np.zeros(len(firsts))
    if not len(indices):
        return recurring_excess

    # A series with frequent spikes fits any cycle, so test against the spike rate on the dates in between.
    spikes = spikes._replace(rows=spikes.rows[indices], lengths=spikes.lengths[indices])
    radius = OCCURRENCE_OFFSETS.max() * spikes.period
    controls = firsts[indices] + np.arange(-radius, radius, 2 * spikes.tolerance + 1)
    is_control = (controls >= 0) & (controls < spikes.counts.interval_count)
    for occurrence in np.hstack([firsts, other_firsts])[indices].T:
        is_control &= abs(controls - occurrence[:, None]) >= 2 * spikes.tolerance + spikes.lengths
    control_spike_count = (
        is_control & (spikes.measure_excess(controls) > LOW_LEVEL_RATIO * burst_excess[indices])
    ).sum(axis=1)
    p_value = bdtrc(
        repeat_count[indices] - 1,
        trial_count[indices],
        (control_spike_count + 0.25) / (is_control.sum(axis=1) + 1),
    )
    median = np.nanmedian(np.where(is_repeat[indices], excess[indices], np.nan), axis=1)
    recurring_excess[indices] = np.minimum(median, burst_excess[indices, 0]) * (
        p_value <= MAX_RECURRENCE_P_VALUE
    )
    return recurring_excess

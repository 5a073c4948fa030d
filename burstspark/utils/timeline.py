"""Calendar intervals in a time zone, and their partition into blocks of bounded size.

Timestamps are microseconds since the epoch throughout.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from burstspark.errors import InputError, TooManyIntervalsError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# The intervals shorter than a day. They are elapsed time, whereas a day may last 23 or 25 hours.
CLOCK_INTERVALS = {"minute": MINUTE, "5min": 5 * MINUTE, "15min": 15 * MINUTE, "hour": HOUR}
MINUTE_INTERVALS = ("minute", "5min", "15min")
# The longest timeline. One of `MINUTE_INTERVALS` may be longer, because it is detected in segments.
MAX_INTERVALS, MAX_MINUTE_INTERVALS = 100_000, 2_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A step of this length reaches the next interval. Months and years vary, so they are then reset to their first day.
_STEP_DAYS = {"day": 1, "week": 7, "month": 31, "year": 366}
_PERIOD_START_FIELDS: dict[str, dict[str, Any]] = {"month": {"day": 1}, "year": {"month": 1, "day": 1}}


def to_micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def to_datetime(micros: int, timezone: str) -> datetime:
    return (_EPOCH + timedelta(microseconds=int(micros))).astimezone(ZoneInfo(timezone))


def to_iso(micros: int, timezone: str) -> str:
    return to_datetime(micros, timezone).isoformat(timespec="seconds")


def parse_timestamp(text: str, timezone: str) -> int:
    """An ISO 8601 date or time given as an option; without an offset it is in `timezone`."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a date or time like 2024-03-01 or 2024-03-01T12:00") from None
    return to_micros(time if time.tzinfo else time.replace(tzinfo=ZoneInfo(timezone)))


def parse_window(since: str | None, until: str | None, timezone: str) -> tuple[int, int]:
    """The timestamp range `[since, until)`. A missing bound is unbounded."""
    first = parse_timestamp(since, timezone) if since else -(2**62)
    end = parse_timestamp(until, timezone) if until else 2**62
    if first >= end:
        raise InputError(f"--since {since} is not before --until {until}")
    return first, end


def get_interval_noun(interval: str) -> str:
    return interval.replace("min", "-minute interval") if interval[0].isdigit() else interval


@dataclass(frozen=True)
class Timeline:
    """Consecutive intervals: interval `i` is `[boundaries[i], boundaries[i + 1])`."""

    interval: str
    timezone: str
    boundaries: np.ndarray

    @classmethod
    def from_range(cls, first: int, last: int, interval: str, timezone: str) -> Timeline:
        start = to_datetime(first, timezone).replace(minute=0, second=0, microsecond=0)
        max_count = MAX_MINUTE_INTERVALS if interval in MINUTE_INTERVALS else MAX_INTERVALS
        if length := CLOCK_INTERVALS.get(interval):
            origin = first - (first - to_micros(start)) % length
            count = (last - origin) // length + 1
            boundaries = origin + length * np.arange(min(count, max_count + 1) + 1)
        else:
            start = start.replace(hour=0, fold=0, **_PERIOD_START_FIELDS.get(interval, {}))
            starts = [start - timedelta(days=start.weekday() * (interval == "week"))]
            while to_micros(starts[-1]) <= last and len(starts) <= max_count + 1:
                following = starts[-1] + timedelta(days=_STEP_DAYS[interval])
                starts.append(following.replace(**_PERIOD_START_FIELDS.get(interval, {})))
            boundaries = np.array(list(map(to_micros, starts)))
        if len(boundaries) > max_count + 1:
            raise TooManyIntervalsError(
                f"the input spans more than {max_count:,} {get_interval_noun(interval)}s: "
                "pass a longer --interval, or --since and --until"
            )
        return cls(interval, timezone, boundaries)

    def __len__(self) -> int:
        return len(self.boundaries) - 1

    def find_intervals(self, micros: np.ndarray) -> np.ndarray:
        return (np.searchsorted(self.boundaries, micros, side="right") - 1).astype(np.int32)

    def compute_local_times(self) -> np.ndarray:
        """Return the wall-clock time of each boundary, as `datetime64[m]`."""
        # A zone's offset changes only at a quarter of an hour.
        _, indices, inverse = np.unique(
            self.boundaries // (15 * MINUTE), return_index=True, return_inverse=True
        )
        times = (to_datetime(boundary, self.timezone) for boundary in self.boundaries[indices])
        offsets = np.array([time.utcoffset() for time in times], "m8[us]")
        return (self.boundaries.astype("M8[us]") + offsets[inverse]).astype("M8[m]")

    def compute_phases(self) -> np.ndarray:
        if self.interval in ("minute", "5min"):  # their window is far shorter than a day
            return np.zeros((0, len(self)), np.int64)
        days, hours = np.divmod(self.compute_local_times()[:-1].astype("M8[h]").astype(np.int64), 24)
        weekdays = (days + _EPOCH.weekday()) % 7
        return compute_seasonal_phases(self.interval, hours, weekdays)


def compute_seasonal_phases(interval: str, hours: np.ndarray, weekdays: np.ndarray) -> np.ndarray:
    """Each interval's phase in the daily and weekly cycles that apply, as `[cycles, intervals]`."""
    cycles = {"15min": [hours], "hour": [hours, weekdays], "day": [weekdays]}.get(interval, [])
    return np.array(cycles, np.int64).reshape(len(cycles), len(hours))


class TimeBlocks(NamedTuple):
    """Adjacent small intervals share a block. A large interval is split over several by a hashed key."""

    first_blocks: np.ndarray  # each interval's first block
    split_counts: np.ndarray  # each interval's block count

    @classmethod
    def from_sizes(cls, sizes: np.ndarray, max_rows: int, target_rows: float = np.inf) -> TimeBlocks:
        """Adjacent intervals share a block up to `target_rows`. An interval is split only above `max_rows`."""
        splits = np.maximum(1, np.ceil(sizes / max_rows)).astype(np.int64)
        increments, row_count = np.zeros(len(sizes), np.int64), 0
        for interval, size in zip(np.flatnonzero(sizes).tolist(), sizes[sizes > 0].tolist(), strict=True):
            if row_count and row_count + size > min(max_rows, target_rows):
                increments[interval], row_count = 1, 0
            row_count += size
        return cls(np.cumsum(increments + splits - 1) - (splits - 1), splits)

    def get_block_indices(self, intervals: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self.first_blocks[intervals] + keys % self.split_counts[intervals]

    @property
    def block_count(self) -> int:
        return int(self.first_blocks[-1] + self.split_counts[-1])

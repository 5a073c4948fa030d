import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstspark import InputError
from burstspark.utils.outliers import find_watermark, get_outlier_limit, mark_plausible_days
from burstspark.utils.timeline import DAY, HOUR, Timeline, parse_timestamp, to_datetime, to_iso

ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "America/Sao_Paulo", "Australia/Lord_Howe"]


def test_days_follow_the_wall_clock():
    zone = "America/New_York"
    days = Timeline.from_range(
        parse_timestamp("2020-10-31T12:00", zone), parse_timestamp("2020-11-02", zone), "day", zone
    )
    assert (np.diff(days.boundaries) / HOUR).tolist() == [24, 25, 24]
    assert to_iso(days.boundaries[2], zone) == "2020-11-02T00:00:00-05:00"


@given(st.integers(0, 2 * 10**15), st.integers(0, 400 * DAY), st.sampled_from(ZONES))
def test_a_timestamp_lies_in_its_calendar_interval(first, span, zone):
    calendar_keys = {
        "day": lambda d: d.date(),
        "week": lambda d: d.isocalendar()[:2],
        "month": lambda d: (d.year, d.month),
        "year": lambda d: d.year,
    }
    for interval, get_key in calendar_keys.items():
        timeline = Timeline.from_range(first, first + span, interval, zone)
        assert timeline.find_intervals(np.array([first, first + span])).tolist() == [0, len(timeline) - 1]
        for index, timestamp in ((0, first), (len(timeline) - 1, first + span)):
            times = (timestamp, timeline.boundaries[index], timeline.boundaries[index + 1] - 1)
            assert len({get_key(to_datetime(time, zone)) for time in times}) == 1


def test_too_many_intervals_are_refused():
    with pytest.raises(InputError, match="longer --interval"):
        Timeline.from_range(0, 30 * 365 * DAY, "hour", "UTC")


@pytest.mark.parametrize(
    ("extra_row_counts", "expected_extra_days"),
    [
        ({-5000: 2, 0: 40, 2_932_896: 1}, []),
        ({17_000: 3}, []),
        ({17_900: 3}, [17_900]),
        ({16_000: 80}, [16_000]),
    ],
    ids=["implausible", "a few, years early", "a few, months early", "an earlier collection"],
)
def test_only_rare_outlier_dates_are_dropped(extra_row_counts, expected_extra_days):
    row_counts = dict(sorted((dict.fromkeys(range(18000, 18030), 30) | extra_row_counts).items()))
    days = np.array(list(row_counts))
    assert days[mark_plausible_days(days, np.array(list(row_counts.values())), today=20_000)].tolist() == [
        *expected_extra_days,
        *range(18_000, 18_030),
    ]


@pytest.mark.parametrize(
    ("day", "row_count", "is_plausible"),
    [
        (18_150, 1, True),
        (17_990, 1, True),
        (19_000, 2, False),
        (19_000, 200, True),
        (20_400, 5000, False),
        (0, 5000, False),
    ],
    ids=["months later", "before the first day", "a few, years later", "resumed", "after today", "the epoch"],
)
def test_update_rows_are_validated_against_the_stored_date_range(day, row_count, is_plausible):
    assert mark_plausible_days(np.array([day]), np.array([row_count]), 20_000, (18_000, 18_030)).tolist() == [
        is_plausible
    ]


@given(st.integers(20, 100_000), st.lists(st.integers(2 * DAY, 300 * DAY), max_size=5))
def test_outlier_timestamps_do_not_move_the_watermark(rows_per_day, outliers):
    times = np.sort(np.append(np.linspace(0, DAY, rows_per_day), outliers))
    assert find_watermark(times[-get_outlier_limit(rows_per_day) - 1 :], rows_per_day, DAY) == DAY

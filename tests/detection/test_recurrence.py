import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from burstspark.detection.recurrence import find_recurrences
from burstspark.utils.timeline import Timeline
from tests.detection.series import draw_noisy_counts

ZONE = "America/New_York"
DAYS = pd.date_range("2020-01-01", "2022-12-31", tz=ZONE)


def classify_burst(spikes, burst_date, starts=DAYS, level=2):
    """Return the cycle and excess of the burst at `burst_date`. `spikes` maps dates to increases of the mean."""
    mean = pd.Series(float(level), starts.tz_localize(None))
    for date, size in spikes.items():
        mean[pd.Timestamp(date)] += size
    first = [mean.index.get_loc(pd.Timestamp(burst_date))]
    counts = draw_noisy_counts(mean.to_numpy()[None], dispersion=0.001)
    times = starts.as_unit("us").asi8
    timeline = Timeline("day", ZONE, np.append(times, 2 * times[-1] - times[-2]))
    recurrences = find_recurrences(sparse.csr_array(counts), [0], first, first, timeline)
    return recurrences.cycle[0], recurrences.excess[0]


@pytest.mark.parametrize(
    ("dates", "cycle"),
    [
        (pd.to_datetime(["2020-05-25", "2021-05-31", "2022-05-30"]), "yearly"),
        *(
            (pd.date_range("2021-01-01", periods=6, freq=rule), "monthly")
            for rule in ("MS", pd.offsets.MonthEnd(), "WOM-2TUE", pd.offsets.LastWeekOfMonth(weekday=4))
        ),
        (pd.date_range("2021-01-01", periods=10, freq="W-THU"), "weekly"),
    ],
)
def test_a_recurring_burst_has_the_cycle_and_excess_of_its_other_occurrences(dates, cycle):
    middle = dates[len(dates) // 2]
    detected_cycle, excess = classify_burst(dict.fromkeys(dates, 100) | {middle: 150}, middle)
    assert detected_cycle == cycle
    assert excess == pytest.approx(100, rel=0.2)


def test_the_first_occurrence_in_the_data_is_recurring_too():
    firsts = pd.date_range("2020-01-01", periods=6, freq="MS")
    assert classify_burst(dict.fromkeys(firsts, 50), firsts[0], DAYS[:170], level=0)[0] == "monthly"


def test_yearly_recurrence_is_found_in_weekly_intervals():
    weeks = pd.date_range("2019-01-07", periods=160, freq="W-MON", tz=ZONE)
    assert classify_burst({"2019-12-02": 12, "2020-11-30": 12}, "2020-11-30", weeks, level=0.1)[0] == "yearly"


@pytest.mark.parametrize("burst_date", ["2020-01-02", "2020-01-09", "2020-01-16"])
def test_three_thursdays_of_six_are_not_recurring(burst_date):
    thursdays = dict.fromkeys(["2020-01-02", "2020-01-09", "2020-01-16"], 380)
    assert classify_burst(thursdays, burst_date, DAYS[:42]) == ("", 0)


def test_an_event_far_larger_than_its_anniversaries_is_not_recurring():
    assert classify_burst({"2020-05-25": 2000, "2021-05-25": 100, "2022-05-25": 60}, "2020-05-25") == ("", 0)


def test_random_frequent_bursts_are_rarely_recurring():
    dates = np.random.default_rng(0).choice(DAYS.tz_localize(None), 40, replace=False)
    assert sum(classify_burst(dict.fromkeys(dates, 100), burst_date)[0] != "" for burst_date in dates) <= 2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstspark import InputError, detect_bursts

DAYS = np.arange(120)


def draw_counts(mean, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(mean * rng.gamma(16, 1 / 16, len(DAYS)))


def detect_periods(counts, **settings):
    return sorted((burst.first, burst.last) for burst in detect_bursts(counts, **settings))


@pytest.mark.parametrize(
    "mean",
    [
        np.full(120, 0.3),
        np.full(120, 5000),
        np.geomspace(50, 400, 120),
        np.where(DAYS % 7 == 4, 300, 20),
        np.where(DAYS < 70, 200, 0),
    ],
    ids=["sparse", "overdispersed", "growing", "weekly", "stopping"],
)
def test_baseline_variation_is_not_a_burst(mean):
    assert sum(len(detect_periods(draw_counts(mean, seed))) for seed in range(20)) <= 1


def test_the_papers_mean_baseline_mistakes_weekly_seasonality_for_bursts():
    assert len(detect_periods(draw_counts(np.where(DAYS % 7 == 4, 300, 20)), preset="paper")) > 10


def test_a_burst_does_not_raise_its_own_baseline():
    [burst] = detect_bursts(draw_counts(np.where((DAYS >= 50) & (DAYS < 75), 400, 20)))
    assert (burst.first, burst.last) == (50, 74)
    assert burst.expected == pytest.approx(25 * 20, rel=0.3)


def test_an_ongoing_burst_is_reported():
    assert detect_periods(draw_counts(np.where(DAYS == 119, 200, 20))) == [(119, 119)]


def test_gaps_and_partial_intervals_make_no_bursts():
    volume = np.full(120, 10_000.0)
    volume[[0, -1]], volume[40:60], volume[80] = 2000, 0, 40_000
    assert detect_periods(draw_counts(volume / 50), volume=volume) == []


def test_low_counts_do_not_extend_a_burst_or_join_two():
    counts = np.zeros(120)
    counts[30:37] = [200, 9, 5, 4, 6, 150, 5]
    assert detect_periods(counts) == [(30, 30), (35, 35)]


def test_the_same_burst_scores_the_same_early_and_late():
    counts = np.full(120, 20)
    counts[[20, 100]] = 150
    early, late = detect_bursts(counts)
    assert early.score == pytest.approx(late.score, rel=0.02)


@given(st.lists(st.integers(0, 10**9), max_size=40), st.sampled_from(["default", "paper"]))
def test_any_counts_give_finite_bursts(counts, preset):
    for burst in detect_bursts(counts, preset=preset):
        assert np.isfinite(burst).all()
        assert burst.observed == sum(counts[burst.first : burst.last + 1]) > burst.expected


@pytest.mark.parametrize("counts", [[1, -2], [1, float("nan")], [[1, 2], [3, 4]]])
def test_invalid_counts_are_refused(counts):
    with pytest.raises(InputError):
        detect_bursts(counts)


def test_a_day_long_hourly_burst_is_not_mistaken_for_weekly_seasonality():
    hours = np.arange(24 * 6)
    baseline = 3 + 2 * np.sin(hours / 24 * 2 * np.pi)
    counts = np.random.default_rng(0).poisson(baseline * np.where(hours // 24 == 3, 5, 1))
    best = detect_bursts(counts, interval="hour")[0]
    assert best.last - best.first >= 18
    assert best.expected < best.observed / 3

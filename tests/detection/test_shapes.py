"""Steps, ramps and spikes, in a series and in the volume."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstspark import detect_bursts
from burstspark.detection.detector import filter_runs_by_score
from burstspark.detection.runs import find_run_bounds
from tests.detection.series import build_daily_detector, build_step_series, draw_noisy_counts

SEEDS = st.integers(0, 2**32)


def detect_periods(counts, **settings):
    return sorted((burst.first, burst.last) for burst in detect_bursts(counts, **settings))


@given(st.integers(4, 500), st.integers(1, 28), st.integers(0, 300), st.integers(0, 50))
def test_a_step_is_one_burst_with_the_preceding_level_as_baseline(before, length, after, low):
    counts = build_step_series((low, before + 1), (20 * low + 100, length), (low, after))
    [burst] = detect_bursts(counts)
    assert (burst.first, burst.last) == (before + 1, before + length)
    assert burst.expected == pytest.approx(low * length, abs=length / 2, rel=0.1)


@given(st.integers(4, 60), st.integers(7, 27), st.integers(0, 60), SEEDS)
def test_a_noisy_step_is_not_split(before, length, after, seed):
    best = detect_bursts(
        draw_noisy_counts(build_step_series((10, before), (150, length), (10, after)), seed)
    )[0]
    assert best.first == pytest.approx(before, abs=1)
    assert best.last == pytest.approx(before + length - 1, abs=1)


@given(st.integers(5, 500), st.integers(42, 4500), st.integers(0, 300), st.integers(0, 50))
def test_a_level_that_stays_is_dated_by_its_rise(before, length, after, low):
    counts = build_step_series((low, before), (20 * low + 100, length), (low, after))
    assert detect_periods(counts) == [(before, before + 6)]


@given(st.integers(14, 60), st.integers(1, 4), st.integers(14, 200), SEEDS)
def test_a_launch_and_its_plateau_are_the_launch(before, length, plateau_length, seed):
    counts = draw_noisy_counts(build_step_series((0, before), (400, length), (60, plateau_length)), seed)
    assert detect_periods(counts) == [(before, before + length - 1)]


def test_a_spike_soon_after_a_launch_is_measured_against_the_plateau():
    launch, spike = detect_bursts(build_step_series((0, 30), (400, 2), (50, 16), (300, 1), (50, 30)))
    assert (launch[:2], spike[:2]) == ((30, 31), (48, 48))
    assert spike.expected == pytest.approx(50, rel=0.1)


@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(1, 60)), min_size=1, max_size=8), SEEDS)
def test_no_burst_outlasts_two_windows(segments, seed):
    periods = detect_periods(draw_noisy_counts(build_step_series(*segments), seed))
    assert all(last - first < 28 for first, last in periods)


def test_the_first_intervals_of_a_young_site_set_no_baseline():
    volume = build_step_series((5, 30), (2000, 100))
    assert detect_periods(build_step_series((0, 30), (160, 100)), volume=volume) == []


def test_an_event_that_takes_over_the_stream_makes_no_steady_series_burst():
    counts = build_step_series((50, 30))
    assert detect_periods(counts, volume=build_step_series((200, 6), (9000, 8), (200, 16))) == []


@given(st.integers(14, 60), st.integers(7, 35), st.integers(5, 100), SEEDS)
def test_a_ramp_and_plateau_are_one_burst(before, ramp_length, plateau_length, seed):
    counts = draw_noisy_counts(
        np.r_[
            build_step_series((3, before)),
            np.linspace(3, 120, ramp_length),
            build_step_series((120, plateau_length)),
        ],
        seed,
    )
    [best] = detect_bursts(counts)
    assert before - 1 <= best.first < before + ramp_length
    assert best.last >= min(len(counts) - 2, best.first + 6)
    assert best.expected < best.observed / 5


@given(st.integers(14, 300), st.floats(0, 1), st.integers(1, 3), SEEDS)
def test_a_spike_is_found_anywhere_from_the_first_interval_to_the_last(
    baseline_length, position, length, seed
):
    first = round(position * baseline_length)
    best = detect_bursts(
        draw_noisy_counts(build_step_series((10, first), (300, length), (10, baseline_length - first)), seed)
    )[0]
    assert (best.first, best.last) == (first, first + length - 1)


@pytest.mark.parametrize("counts", [[5, 100, 100, 100, 100], [0, 0, 180, 180, 180], [5, 100, 100, 100, 5]])
def test_five_intervals_are_enough(counts):
    assert detect_periods(counts) == [tuple(np.flatnonzero(np.array(counts) > 5)[[0, -1]])]


def test_a_long_rise_does_not_hide_a_spike_or_outrank_it_by_length():
    spike, rise = detect_bursts(
        draw_noisy_counts(build_step_series((5, 30), (40, 200), (1500, 1), (40, 100)))
    )
    assert (rise.first, spike.first, spike.last) == (30, 230, 230)
    assert spike.expected == pytest.approx(40, rel=0.3)


def test_a_burst_that_dominates_the_volume_does_not_raise_its_own_baseline():
    counts = build_step_series((5, 10), (2000, 25))
    [burst] = detect_bursts(counts, volume=counts + 200)
    assert burst.expected == pytest.approx(5 * 25, rel=0.1)


def test_an_initial_burst_is_found_across_months_without_rows():
    volume = build_step_series((3000, 3), (0, 165), (2000, 13))
    assert detect_periods(build_step_series((1700, 3), (0, 178)), volume=volume) == [(0, 2)]


def test_an_initial_burst_may_decay_slowly():
    [(first, last)] = detect_periods(draw_noisy_counts(5 + 300 * np.exp(-np.arange(70) / 10)))
    assert first == 0 and 8 < last < 28


@pytest.mark.parametrize(
    ("mean", "other_counts"),
    [
        (build_step_series((100, 20), (0, 200)), build_step_series((1000, 220))),
        (build_step_series((100, 30), (0, 10), (100, 30)), build_step_series((1000, 70))),
        (build_step_series((100, 20), (200, 22)), build_step_series((10, 20), (20, 22))),
        (build_step_series((100, 60)), build_step_series((3000, 30), (1000, 30))),
        (np.geomspace(5, 400, 60), np.geomspace(50, 4000, 60)),
        (np.geomspace(400, 50, 120), build_step_series((5000, 120))),
        (np.where(np.arange(42) % 7 > 1, 100, 3), build_step_series((5000, 42))),
    ],
    ids=["stops", "pauses", "collector doubles", "others leave", "site grows", "declines", "weekdays"],
)
def test_changes_in_collection_or_activity_are_not_bursts(mean, other_counts):
    samples = [draw_noisy_counts(mean, seed) for seed in range(20)]
    assert sum(len(detect_periods(counts, volume=counts + other_counts)) for counts in samples) <= 1


def test_a_few_spikes_on_one_weekday_are_not_seasonality():
    counts = draw_noisy_counts(np.where(np.isin(np.arange(42), [3, 10, 17]), 400, 20))
    assert detect_periods(counts) == [(3, 3), (10, 10), (17, 17)]


@pytest.mark.parametrize("burst_counts", [[10] * 7, [3, 2, 2]])
def test_weak_evidence_accumulates_over_intervals(burst_counts):
    assert detect_periods([0] * 100 + burst_counts + [0] * 50) == [(100, 99 + len(burst_counts))]


def detect_volume_periods(volume, **settings):
    detection = build_daily_detector(len(volume), **settings).detect_volume_bursts(volume)
    _, firsts, lasts = find_run_bounds(filter_runs_by_score(detection.is_bursty, detection.evidence, 9))
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


@pytest.mark.parametrize(("before", "length", "after"), [(20, 1, 21), (41, 1, 0), (0, 2, 40), (10, 20, 12)])
def test_the_volume_itself_may_burst(before, length, after):
    volume = draw_noisy_counts(build_step_series((150, before), (1500, length), (150, after)))
    assert detect_volume_periods(volume) == [(before, before + length - 1)]
    assert detect_volume_periods(volume, preset="paper") == []


@pytest.mark.parametrize(
    "segments",
    [
        [(150, 20), (300, 22)],
        [(150, 38), (300, 4)],
        [(150, 20), (1500, 22)],
        [(300, 10), (150, 32)],
        [(150, 20), (0, 10), (150, 12)],
        [(150, 20), (5, 15), (150, 7)],
        [(10, 1), (150, 3), (10, 1)],
        [(0, 5)],
    ],
    ids=str,
)
def test_a_change_in_the_collector_is_no_burst_of_volume(segments):
    assert not any(
        detect_volume_periods(draw_noisy_counts(build_step_series(*segments), seed)) for seed in range(10)
    )


@pytest.mark.filterwarnings("error")
@given(
    st.lists(st.tuples(*[st.sampled_from([0, 0, 1, 30, 10**6])] * 2, st.integers(1, 40)), min_size=1), SEEDS
)
def test_any_stream_gives_finite_results(segments, seed):
    counts = draw_noisy_counts(build_step_series(*[(level, length) for level, _, length in segments]), seed)
    volume = counts + build_step_series(*[(other_level, length) for _, other_level, length in segments])
    detector = build_daily_detector(len(counts))
    for detection in (
        detector(np.array([counts, 0 * counts]), volume),
        detector.detect_volume_bursts(volume),
    ):
        assert all(np.isfinite(values).all() and (values >= 0).all() for values in detection)
        assert ((detection.evidence > 0) == detection.is_bursty).all()

"""Runs that `TagRunFinder` finds in a grid of tag counts."""

import numpy as np
import pandas as pd

from burstspark.detection.detector import Detector
from burstspark.settings import TagSettings
from burstspark.tags.fusion import TagRunFinder, TagSignalScorer
from burstspark.tags.rankboost import Ranker
from burstspark.utils.timeline import DAY, Timeline

PERIOD_COLUMNS = ["tag", "first_interval", "last_interval", "is_open"]


def find_strong_runs(counts, previous_periods=()):
    """Return the runs with evidence over 10. `counts` maps each tag to its daily frequency from 1970-01-01."""
    day_count, settings = len(next(iter(counts.values()))), TagSettings(interval="day", min_people=4)
    cells = pd.DataFrame(counts).rename_axis("interval").reset_index().melt("interval", var_name="key")
    cells = cells.assign(observed=cells["value"], counted=cells["value"])
    timeline = Timeline.from_range(0, day_count * DAY - 1, "day", "UTC")
    scorer = TagSignalScorer(
        settings,
        Detector.from_settings(settings, timeline.compute_phases()),
        {"frequency": 1.0 * sum(counts.values())},
    )
    ranker, periods = (
        Ranker.with_equal_weights(["frequency"], "surprise"),
        pd.DataFrame(previous_periods, columns=PERIOD_COLUMNS),
    )
    runs = TagRunFinder(scorer, ranker, timeline, 1, 0, 0, periods).find_runs(cells).runs.to_pandas()
    return runs[runs["evidence"] > 10].sort_values("score", ascending=False)


def generate_steady_counts(day_count, tag_count=20, mean=20):
    return {f"t{seed}": np.random.default_rng(seed).poisson(mean, day_count) for seed in range(tag_count)}


def build_spike_series(day_count, heights):
    return np.bincount(list(heights), list(heights.values()), day_count).astype(int)


def test_the_collection_tag_bursts_with_the_volume():
    counts = generate_steady_counts(42, mean=5) | {"quake": np.full(42, 150)}
    runs = find_strong_runs(
        {tag: series * (1 + build_spike_series(42, {20: 9})) for tag, series in counts.items()}
    )
    assert runs[PERIOD_COLUMNS[:3]].to_numpy().tolist() == [["quake", 20, 20]]


def test_a_yearly_tag_is_flagged_and_ranks_below_a_smaller_event():
    counts = {
        "holiday": build_spike_series(1000, {100: 100, 465: 105, 830: 95}),
        "news": build_spike_series(1000, {600: 40}),
    }
    runs = find_strong_runs(generate_steady_counts(1000) | counts)
    assert runs["tag"].tolist() == ["news", "holiday", "holiday", "holiday"]
    assert runs["is_recurring"].tolist() == [False, True, True, True]


def test_a_run_extends_an_open_burst_and_excludes_an_ended_one():
    rise = build_spike_series(42, dict.fromkeys(range(30, 36), 60))
    runs = find_strong_runs(
        generate_steady_counts(42) | {"open": rise, "over": rise},
        [("open", 28, 31, True), ("over", 30, 32, False)],
    )
    assert sorted(runs[PERIOD_COLUMNS[:3]].to_numpy().tolist()) == [["open", 28, 35], ["over", 33, 35]]

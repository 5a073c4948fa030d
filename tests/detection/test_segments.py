"""Segments of a long timeline, and detection across their borders."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from burstspark.detection.detector import Detector
from burstspark.detection.grid import SeriesGrid, merge_cells_into_runs
from burstspark.detection.runs import find_run_bounds, sum_over_runs
from burstspark.detection.segments import Segmentation
from burstspark.settings import TopicSettings

segmentations = st.builds(Segmentation, st.integers(1, 20), st.integers(0, 8))


@given(segmentations, st.integers(0, 30), st.integers(1, 100))
def test_cores_partition_the_timeline_and_have_a_margin(segmentation, first, length):
    end, margin = first + length, segmentation.margin
    segments = segmentation.list_segments(first, end)
    assert [i for _, core in segments for i in range(end)[core]] == list(range(first, end))
    for span, core in segments:
        assert (span.start, span.stop) == (max(first, core.start - margin), min(end, core.stop + margin))
    assert (len(segments) == 1) == (length <= segmentation.max_width)


@given(segmentations, st.lists(st.tuples(st.integers(0, 70), st.integers(0, 29))))
def test_each_period_is_in_one_batch_whose_span_holds_it_with_a_margin(segmentation, periods):
    firsts, lengths = np.array(periods, int).reshape(-1, 2).T
    batches = list(segmentation.iter_period_batches(firsts, firsts + lengths, 100))
    assert sorted(index for indices, _ in batches for index in indices) == list(range(len(periods)))
    for indices, span in batches:
        assert span.start <= max(0, firsts[indices].min() - segmentation.margin)
        assert span.stop >= min(100, (firsts + lengths)[indices].max() + 1 + segmentation.margin)


@given(segmentations, st.integers(0, 2**32))
def test_runs_from_segments_equal_those_of_the_dense_array(segmentation, seed):
    counts = np.random.default_rng(seed).poisson(1.5, (3, 60)).astype(float)
    keys, intervals = counts.nonzero()
    cells = pd.DataFrame({"key": keys, "interval": intervals, "counted": counts[keys, intervals]})
    grids = SeriesGrid.iter_from_cells(cells, segmentation.list_segments(0, 60))
    runs = merge_cells_into_runs(
        [grid.select_cells(grid["counted"] > 0, score=grid["counted"]) for grid in grids]
    )
    expected = [*find_run_bounds(counts > 0), sum_over_runs(counts, counts > 0)]
    np.testing.assert_array_equal(runs[["key", "first", "last", "score"]].T, expected)
    bounds = zip(*expected[:3], strict=True)
    np.testing.assert_array_equal(
        runs["peak"],
        [first + counts[key, first : last + 1].argmax() for key, first, last in bounds],
    )


def test_a_burst_has_the_same_period_wherever_it_meets_a_border():
    detector = Detector.from_settings(TopicSettings(interval="minute"), np.zeros((0, 3000), np.int64))
    onsets = detector.list_segments()[1].core.start + np.arange(-6, 3)
    counts = np.full((len(onsets), 3000), 3.0)
    counts[np.arange(len(onsets))[:, None], onsets[:, None] + np.arange(5)] = 60
    bounds = find_run_bounds(detector(counts, np.full(3000, 1000.0)).is_bursty)
    np.testing.assert_array_equal(bounds, [np.arange(len(onsets)), onsets, onsets + 4])

import itertools
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstspark.evaluation.events import KnownEvent, compute_event_recall
from burstspark.evaluation.metrics import compute_cohen_kappa, compute_ranking_metrics


def compute_naive_metrics(hits):
    ranks = np.flatnonzero(hits) + 1
    return sum(hits[:10]) / 10, np.mean(hits[: len(ranks)]), np.mean(np.arange(1, len(ranks) + 1) / ranks)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=5), st.integers(0, 2))
def test_ties_count_as_the_mean_over_every_order(items, score):
    items = [*items, (score, True)]
    orders = [sorted(order, key=lambda item: -item[0]) for order in itertools.permutations(items)]
    expected = np.mean([compute_naive_metrics([hit for _, hit in order]) for order in orders], axis=0)
    assert compute_ranking_metrics(*map(np.array, zip(*items, strict=True))) == pytest.approx(expected)


def test_constant_scores_give_the_base_rate():
    assert compute_ranking_metrics(np.zeros(100), np.arange(100) < 5)[:2] == pytest.approx((0.05, 0.05))


def test_kappa():
    first, second = np.repeat([1, 1, 0, 0], [20, 5, 10, 15]), np.repeat([1, 0, 1, 0], [20, 5, 10, 15])
    assert compute_cohen_kappa(first, second) == pytest.approx(0.4)
    assert compute_cohen_kappa(np.ones(3), np.ones(3)) is None


def test_each_burst_matches_one_event_and_further_matches_are_repeats():
    day = date(2024, 5, 2)
    events = [KnownEvent(words, frozenset(words.split()), day, day) for words in ("a b", "a b c d", "x y")]

    def make_burst(words, start="2024-05-02", end="2024-05-02"):
        return {"words": words.split(), "start": start, "end": end}

    too_long, too_late = make_burst("x y", start="2024-03-01"), make_burst("x y", "2024-05-04", "2024-05-04")
    found, missed, repeat_count = compute_event_recall(
        [make_burst("a b"), make_burst("c d"), make_burst("d c"), make_burst("x"), too_long, too_late], events
    )
    assert (found, missed, repeat_count) == (events[:2], events[2:], 1)
    assert compute_event_recall([], events).missed == events

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import poisson

from burstspark.detection.detector import Detector
from burstspark.detection.viterbi import compute_burst_confidence, run_viterbi
from burstspark.settings import TagSettings, TopicSettings, resolve_settings

COSTS = st.integers(1, 8).flatmap(lambda n: arrays(np.float64, (n, 2), elements=st.floats(0.01, 20)))
TRANSITIONS = arrays(np.float64, (2, 2), elements=st.floats(0, 10))


def compute_path_cost(path, costs, transitions):
    return sum(costs[t, j] + transitions[i, j] for t, (i, j) in enumerate(itertools.pairwise((0, *path))))


def compute_min_cost(costs, transitions, suffix=()):
    paths = ((*path, *suffix) for path in itertools.product((0, 1), repeat=len(costs) - len(suffix)))
    return min(compute_path_cost(path, costs, transitions) for path in paths)


@given(COSTS, TRANSITIONS)
def test_viterbi_equals_brute_force(costs, transitions):
    states, _ = run_viterbi(costs, transitions)
    assert compute_path_cost(states, costs, transitions) == pytest.approx(
        compute_min_cost(costs, transitions)
    )


@given(COSTS, TRANSITIONS)
def test_confidence_is_equation_4(costs, transitions):
    states, forward = run_viterbi(costs, transitions)
    for t, value in enumerate(compute_burst_confidence(costs, transitions, states, forward)):
        c0, c1 = (compute_min_cost(costs[: t + 2], transitions, (j, *states[t + 1 : t + 2])) for j in (0, 1))
        assert value == pytest.approx(max(0, (c0 - c1) / (c0 + c1)), abs=1e-9)


@pytest.mark.parametrize(
    ("settings_class", "ratio", "transitions"),
    [
        (TopicSettings, 3, -np.log([[0.9, 0.1], [0.4, 0.6]])),
        (TagSettings, 1.5, math.log(0.51 / 0.49) * (1 - np.eye(2))),
    ],
)
@given(counts=arrays(np.int64, 7, elements=st.integers(0, 40)).filter(np.any))
def test_the_paper_presets_match_the_papers_automata(settings_class, ratio, transitions, counts):
    detector = Detector.from_settings(
        resolve_settings(settings_class, {"preset": "paper"}), np.zeros((0, 7), np.int64)
    )
    states = detector(counts[None], counts).is_bursty[0].astype(int)
    costs = -poisson.logpmf(counts[:, None], counts.mean() * np.array([1, ratio]))
    assert compute_path_cost(states, costs, transitions) == pytest.approx(
        compute_min_cost(costs, transitions)
    )

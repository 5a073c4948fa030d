import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from burstspark import InputError
from burstspark.settings import TagSettings
from burstspark.storage.path import StoragePath
from burstspark.storage.ranker import read_ranker, serialize_ranker
from burstspark.tags.rankboost import (
    BOOSTING_SIGNAL_ORDER,
    Ranker,
    ThresholdStep,
    fit_signal_alphas,
    train_ranker,
)

IS_BURST = np.array([False, True, False, False, True, False])


@given(arrays(np.float64, (3, 6), elements=st.floats(0, 0.9)))
def test_algorithm_2_equals_the_naive_pairwise_version(scores):
    pairs = [(low, high) for low in np.flatnonzero(~IS_BURST) for high in np.flatnonzero(IS_BURST)]
    weights, expected = np.full(len(pairs), 1 / len(pairs)), {}
    for name, h in zip(BOOSTING_SIGNAL_ORDER, scores, strict=True):
        margins = np.array([h[high] - h[low] for low, high in pairs])
        r = weights @ margins
        expected[name] = np.log((1 + r) / (1 - r)) / 2
        weights *= np.exp(-expected[name] * margins)
        weights /= weights.sum()
    assert fit_signal_alphas(
        dict(zip(BOOSTING_SIGNAL_ORDER, scores, strict=True)), IS_BURST, "confidence"
    ) == pytest.approx(expected, abs=1e-9)


def test_a_perfect_ranker_gets_a_finite_weight():
    alphas = fit_signal_alphas({"frequency": IS_BURST * 1.0, "coverage": np.zeros(6)}, IS_BURST, "confidence")
    assert alphas == {"frequency": pytest.approx(3.8, abs=0.01), "coverage": 0}


@pytest.mark.parametrize("is_burst", [[True] * 3, [False] * 3, [True]])
def test_a_tag_with_only_one_class_of_interval_trains_no_ranker(is_burst):
    alphas = fit_signal_alphas({"frequency": np.ones(len(is_burst))}, np.array(is_burst), "confidence")
    assert train_ranker([alphas], {"frequency": np.ones((1, 3))}, np.array([is_burst]), TagSettings()) is None


def test_thresholds_learn_what_no_weighted_sum_can():
    """Bursts score moderately on both signals, and decoys very high on one. Perfect separation must stay finite."""
    scores = {
        "frequency": np.tile([0, 5, 900, 0, 6, 0.0], (12, 1)),
        "coverage": np.tile([0, 5, 0, 900, 6, 0.0], (12, 1)),
    }
    is_burst, alphas = np.tile(IS_BURST, (12, 1)), [{"frequency": 0.5, "coverage": 0.5}] * 12
    for round_count, is_separated in ((0, False), (2000, True)):
        fused = train_ranker(alphas, scores, is_burst, TagSettings(boosting_rounds=round_count)).fuse(scores)
        assert np.isfinite(fused).all()
        assert (fused[is_burst].min() > fused[~is_burst].max()) == is_separated


def test_the_fused_llr_is_in_nats_and_needs_agreement_between_signals():
    ranker = Ranker.with_equal_weights(BOOSTING_SIGNAL_ORDER, "surprise")
    all_signals, one_signal = ranker.fuse(
        dict(zip(BOOSTING_SIGNAL_ORDER, np.array([[50.0, 5000], [50, 0], [50, 0]]), strict=True))
    )
    assert all_signals == pytest.approx(50)
    assert 0 < one_signal < all_signals


def test_a_stored_ranker_is_read_back_and_a_bad_one_refused(tmp_path):
    file, ranker = (
        tmp_path / "ranker.json",
        Ranker({"frequency": 0.5, "coverage": -0.1}, "surprise", [ThresholdStep("coverage", 2.0, 1.5)]),
    )
    file.write_bytes(serialize_ranker(ranker))
    assert read_ranker(StoragePath.from_path(file)) == ranker
    content = json.loads(file.read_text())
    for change, message in (
        ({"format_version": 99}, "upgrade burstspark"),
        ({"weights": {"frequency": "much"}}, "damaged"),
        ({"weights": {"luck": 1}}, "finite numbers for"),
        ({"burstspark": "result"}, "not a burstspark ranker"),
    ):
        file.write_text(json.dumps(content | change))
        with pytest.raises(InputError, match=message):
            read_ranker(StoragePath.from_path(file))

from functools import reduce

import numpy as np
import pytest

from burstspark.lda import schedule
from burstspark.lda.chain import GibbsChain, RoundResult, compute_run_modes, write_corpus
from burstspark.lda.model import MODEL_MIXTURE_FLAGS
from burstspark.lda.sparse_counts import SparseCounts
from burstspark.lda.stored_counts import IndexMapping, deserialize_model_counts, serialize_model_counts
from burstspark.settings import TopicSettings, resolve_settings
from burstspark.storage.path import StoragePath
from tests.lda import naive


@pytest.mark.parametrize("name", MODEL_MIXTURE_FLAGS)
def test_merged_counts_equal_a_recount_after_every_round(tmp_path, name):
    rng, directory = np.random.default_rng(0), StoragePath.from_path(tmp_path)
    model = naive.make_model(name, topic_count=5, vocabulary_size=30, interval_count=4, shared_user_count=2)
    blocks = {}
    for block in range(4):
        users = np.sort(rng.choice([0, 1, 2 + block, 10 + block], 40))
        posts = [(user, rng.integers(4), rng.integers(30, size=rng.integers(1, 8))) for user in users]
        blocks[block] = write_corpus(directory, naive.make_corpus(posts, model), np.arange(40))
    chain, shards = GibbsChain(model, 3, directory, blocks, 3, directory), range(3)
    counts = initial = reduce(SparseCounts.add, (chain.count_assignments(shard, 0, "") for shard in shards))
    for sweep in range(1, 6):
        results = (chain.run_sweeps(shard, counts, range(sweep, sweep + 1), [], "") for shard in shards)
        counts = counts.add(reduce(RoundResult.merge, results).count_delta)
        recounted = reduce(SparseCounts.add, (chain.count_assignments(shard, sweep, "") for shard in shards))
        for merged, expected in zip(counts, recounted, strict=True):
            np.testing.assert_array_equal(merged, expected)
    assert not np.array_equal(counts.values, initial.values)


def test_paper_preset_keeps_40_samples_from_the_last_200_of_500_sweeps():
    kept = schedule.select_sample_sweeps(resolve_settings(TopicSettings, {"preset": "paper"}), 500)
    assert list(kept) == list(range(305, 501, 5))
    assert list(schedule.select_sample_sweeps(TopicSettings(), 1)) == [1]


def test_sampling_starts_after_convergence():
    trace = [(10, -9.0), (20, -8.0), (30, -7.5)]
    assert schedule.plan_sweep_count(TopicSettings(), trace) is None
    sweep_count = schedule.plan_sweep_count(TopicSettings(), [*trace, (40, -7.499)])
    assert schedule.select_sample_sweeps(TopicSettings(), sweep_count)[0] > 40
    assert schedule.plan_sweep_count(TopicSettings(), [(s, -1e6 / s) for s in range(10, 1000, 10)]) == 500


def test_run_modes_are_over_joint_topic_and_switch_labels():
    labels = np.array([4, 5, 7, 7, 2, 2, 2, 9], np.uint16)
    assert compute_run_modes(labels, np.array([0, 4, 8])).tolist() == [7, 2]


@pytest.mark.parametrize("name", MODEL_MIXTURE_FLAGS)
def test_model_counts_round_trip_through_serialization(tmp_path, name):
    rng, directory = np.random.default_rng(1), StoragePath.from_path(tmp_path)
    model = naive.make_model(name, topic_count=5, vocabulary_size=30, interval_count=4, shared_user_count=2)
    posts = [(user, rng.integers(4), rng.integers(30, size=5)) for user in np.sort(rng.integers(4, size=60))]
    blocks = {0: write_corpus(directory, naive.make_corpus(posts, model), np.arange(60))}
    counts = GibbsChain(model, 3, directory, blocks, 1, directory).count_assignments(0, 0, "")
    mapping = IndexMapping(
        np.arange(30) * 3, np.arange(4) * 7, np.array([-7, 2**60]), np.array([0, 1, 2, 8, 9])
    )
    restored = deserialize_model_counts(model, mapping, serialize_model_counts(model, mapping, counts))
    for actual, expected in zip(restored, counts, strict=True):
        np.testing.assert_array_equal(actual, expected)

import inspect
import itertools
from collections import Counter

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from burstspark.lda import gibbs
from burstspark.lda import weights as lda_weights
from burstspark.lda.model import (
    BACKGROUND_SWITCH,
    MODEL_MIXTURE_FLAGS,
    TopicAssignments,
    draw_initial_assignments,
)
from burstspark.lda.simd import LANE_COUNT
from burstspark.lda.sparse_counts import (
    ShardCounts,
    accumulate_assignments,
    compute_local_log_joint,
    compute_shared_log_joint,
)
from tests.lda import naive

POSTS = [(0, 0, [0, 0, 0]), (0, 1, [1]), (1, 1, [0])]
SWEEPS = 400_000
TOLERANCE = 0.03  # total variation distance; sampling error alone is about half of it


def initialize_sampler(model, posts, seed=0):
    corpus = naive.make_corpus(posts, model)
    state = draw_initial_assignments(model, corpus, np.random.default_rng(seed))
    shard_counts = ShardCounts(model)
    accumulate_assignments(model, corpus, state, shard_counts.counts)
    return corpus, state, shard_counts


def compute_exact_posterior(model):
    token_count = sum(len(words) for _, _, words in POSTS)
    switches = [y for y, allowed in enumerate((model.has_personal, model.has_global)) if allowed] or [0]
    labels = [2 * topic + y for topic in range(model.topic_count) for y in switches]
    states = [
        (*z, *x)
        for z in itertools.product(labels, repeat=token_count if model.is_lda else len(POSTS))
        for x in itertools.product([1] if model.is_lda else [0, 1], repeat=token_count)
    ]
    log_joints = [
        naive.compute_naive_log_joint(model, POSTS, state[:-token_count], state[-token_count:])
        for state in states
    ]
    return dict(zip(states, softmax(log_joints), strict=True))


def measure_posterior_distance(model, kernel):
    @numba.njit
    def collect_samples(model, corpus, state, counts, buffers, seeds):
        samples = np.empty((len(seeds), len(state.labels) + len(state.is_topical)), np.uint8)
        for i, seed in enumerate(seeds):
            kernel(model, corpus, state, counts, buffers, seed)
            for j, label in enumerate(state.labels):
                samples[i, j] = label
            for j, x in enumerate(state.is_topical):
                samples[i, len(state.labels) + j] = x
        return samples

    corpus, state, shard_counts = initialize_sampler(model, POSTS)
    seeds = np.random.default_rng(1).integers(2**63, size=SWEEPS, dtype=np.uint64)
    buffers = gibbs.allocate_sweep_buffers(model, corpus)
    samples = Counter(map(bytes, collect_samples(model, corpus, state, shard_counts.counts, buffers, seeds)))
    exact = {bytes(state): probability for state, probability in compute_exact_posterior(model).items()}
    return (
        sum(abs(exact.get(state, 0) - samples[state] / SWEEPS) for state in exact.keys() | samples.keys()) / 2
    )


@pytest.mark.parametrize("name", MODEL_MIXTURE_FLAGS)
def test_sample_frequencies_match_the_exact_posterior(name):
    kernel = gibbs._sweep_words if name == "lda" else gibbs._sweep_posts
    model = naive.make_model(name, 2, 2, 2, shared_user_count=1 * (name == "user"))
    assert measure_posterior_distance(model, kernel) < TOLERANCE


def compile_mutated_kernel(old, new):
    source = inspect.getsource(gibbs._sweep_posts.py_func).removeprefix("@compile_kernel\n")
    assert source.count(old) == 1
    namespace = dict(vars(gibbs))
    exec(source.replace(old, new), namespace)
    return numba.njit(error_model="numpy")(namespace["_sweep_posts"])


def test_approximate_odds_in_equation_2_change_no_draw():
    rng, model = np.random.default_rng(0), naive.make_model("time-user", 3, 30, 1)
    posts = [(0, 0, rng.integers(30, size=rng.integers(1, 9))) for _ in range(400)]

    def run_sweeps(kernel):
        corpus, state, shard_counts = initialize_sampler(model, posts)
        for seed in seeds:
            kernel(
                model, corpus, state, shard_counts.counts, gibbs.allocate_sweep_buffers(model, corpus), seed
            )
        return state.labels.tolist(), state.is_topical.tolist()

    seeds = rng.integers(2**63, size=50, dtype=np.uint64)
    assert run_sweeps(gibbs._sweep_posts) == run_sweeps(
        compile_mutated_kernel("> error_bound * threshold", "> np.inf")
    )


@pytest.mark.parametrize("name", ["time-user", "lda"])
@pytest.mark.parametrize("topic_count", [300, 1100])
def test_cache_line_masks_change_no_draw(name, topic_count, monkeypatch):
    rng, model = np.random.default_rng(0), naive.make_model(name, topic_count, 200, 2, beta=0.01)
    posts = [(i // 100, i % 2, rng.zipf(1.3, rng.integers(1, 12)) % 200) for i in range(400)]

    def run_sweeps():
        corpus, state, shard_counts = initialize_sampler(model, posts)
        shard_counts.counts.word_topic_counts[[7, -1], topic_count - 1] += 50  # posts of other blocks
        for seed in range(10):
            gibbs.run_gibbs_sweep(model, corpus, state, shard_counts.counts, seed * 7919)
        return [array.tolist() for array in (*state, shard_counts.counts.word_topic_counts)]

    assert not lda_weights.allocate_line_masks(model).enabled
    unmasked = run_sweeps()
    monkeypatch.setattr(lda_weights, "MAX_UNMASKED_CELLS", 0)
    assert lda_weights.allocate_line_masks(model).enabled
    assert run_sweeps() == unmasked


def test_the_posterior_test_fails_without_the_plus_k_of_equation_1():
    mutant = compile_mutated_kernel("beta + repeat_count", "beta")
    assert measure_posterior_distance(naive.make_model("time-user", 2, 2, 2), mutant) > TOLERANCE


def test_weights_of_a_500_word_post_do_not_underflow():
    """Each half of the post favors a different topic, by a factor far beyond the float range."""
    model = naive.make_model("time", topic_count=20, vocabulary_size=500, interval_count=1, beta=0.01)
    corpus = naive.make_corpus([(0, 0, range(500))], model)
    draw_counts = Counter()
    for seed in range(600):
        state = TopicAssignments(np.ones(1, np.uint16), np.ones(500, np.uint8))
        counts = ShardCounts(model).counts
        accumulate_assignments(model, corpus, state, counts)
        counts.word_topic_counts[:250, 3] = counts.word_topic_counts[250:500, 18] = 1000
        counts.word_topic_counts[-1, :20] += 250_000
        counts.mixture_topic_counts[0, 18] = 2  # with α = 0.7, odds of 2.7 to 0.7
        gibbs.run_gibbs_sweep(model, corpus, state, counts, seed * 7919)
        draw_counts[int(state.labels[0]) >> 1] += 1
    assert set(draw_counts) == {3, 18}
    assert draw_counts[18] / 600 == pytest.approx(2.7 / 3.4, abs=0.05)


def test_counts_stay_exact_beyond_float32_precision():
    model = naive.make_model("time-user", 3, 2, 2)
    corpus, state, shard_counts = initialize_sampler(model, POSTS)
    counts, large = shard_counts.counts, 2**24 + 1
    counts.word_topic_counts[[0, -1], :3] += large
    counts.background_counts[0] += large
    counts.switch_counts[BACKGROUND_SWITCH:] += [large, 3 * large]
    for seed in range(50):
        gibbs.run_gibbs_sweep(model, corpus, state, counts, seed)
    expected = ShardCounts(model).counts
    accumulate_assignments(model, corpus, state, expected)
    assert (counts.word_topic_counts[0, :3] - large == expected.word_topic_counts[0, :3]).all()
    assert counts.background_counts[0] - large == expected.background_counts[0]


@numba.njit
def draw_topic(weights, topic_count, uniform):
    return gibbs.draw_topic(weights, 0, topic_count, np.empty(LANE_COUNT, np.float32), uniform)


@given(st.lists(st.floats(1e-20, 1e3), min_size=1, max_size=70), st.sampled_from([0.0, 0.5, 1 - 2**-53, 1.0]))
def test_drawn_topic_is_always_in_range(weights, uniform):
    padded = np.zeros(-(-len(weights) // LANE_COUNT) * LANE_COUNT, np.float32)
    padded[: len(weights)] = weights
    assert 0 <= draw_topic(padded, len(weights), uniform) < len(weights)


def test_draw_frequencies_are_proportional_to_weights():
    weights = np.append(np.arange(1, 41), np.zeros(8)).astype(np.float32)
    drawn = [draw_topic(weights, 40, uniform) for uniform in (np.arange(820) + 0.5) / 820]
    assert np.bincount(drawn).tolist() == list(range(1, 41))


POST_LISTS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 2), st.lists(st.integers(0, 5), min_size=1, max_size=9)),
    min_size=1,
    max_size=12,
).map(sorted)


@given(
    POST_LISTS, st.sampled_from(list(MODEL_MIXTURE_FLAGS)), st.sampled_from([1, 5, 16, 17]), st.integers(0, 2)
)
def test_log_joint_matches_the_naive_generative_process(posts, name, topic_count, shared_user_count):
    model = naive.make_model(name, topic_count, 6, 3, shared_user_count)
    corpus, state, shard_counts = initialize_sampler(model, posts)
    gibbs.run_gibbs_sweep(model, corpus, state, shard_counts.counts, 5)
    actual = compute_shared_log_joint(model, shard_counts.extract_delta()) + compute_local_log_joint(
        model, corpus, state.labels
    )
    assert actual == pytest.approx(naive.compute_naive_log_joint(model, posts, *state))

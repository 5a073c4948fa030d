"""The sampler against a naive implementation and an exact posterior, both computed from the joint probability."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import gammaln, softmax

from burstspark.topics.mixture.counts import EventCounts
from burstspark.topics.mixture.gibbs import (
    NEGLIGIBLE_LOG_ODDS,
    EventIndex,
    PostTokens,
    find_event_matches,
    run_gibbs_sweep,
)
from burstspark.utils.arrays import compute_offsets

WORD_SHARES, PRIOR_TOKENS, PRIOR_POSTS = np.array([0.05, 0.05, 0.1, 0.2, 0.25, 0.35]), 3.0, 0.5
EVENT_WORDS = [[0, 1, 3], [1, 2]]
TOKEN_LOG_LIFT, WORD_CORRECTION, EVENT_CORRECTION = 0.25, 0.4, 0.3
POSTS = st.lists(
    st.tuples(st.integers(0, 1), st.sets(st.integers(0, 5), min_size=1).map(sorted)), min_size=1, max_size=12
)


def list_allowed_events(words):
    return [-1, *(event for event, own in enumerate(EVENT_WORDS) if set(own) & set(words))]


def compute_log_joint(posts, events):
    """The log probability of `events` and the words, relative to that of the words in the background."""
    log_joint = 0.0
    for interval, event in itertools.product(range(2), range(-1, len(EVENT_WORDS))):
        count = sum((post[0], label) == (interval, event) for post, label in zip(posts, events, strict=True))
        log_joint += gammaln(count + (PRIOR_POSTS if event >= 0 else 1))
    for event, own in enumerate(EVENT_WORDS):
        tokens = [
            word for (_, words), label in zip(posts, events, strict=True) if label == event for word in words
        ]
        counts = np.array([*map(tokens.count, own), sum(word not in own for word in tokens)])
        shares = np.append(WORD_SHARES[own], 1 - WORD_SHARES[own].sum())
        log_joint += gammaln(counts + PRIOR_TOKENS * shares).sum() - gammaln(len(tokens) + PRIOR_TOKENS)
        log_joint -= counts @ np.log(shares) + (TOKEN_LOG_LIFT - WORD_CORRECTION) * counts[:-1].sum()
        log_joint -= EVENT_CORRECTION * list(events).count(event)
    return log_joint


def build_tokens(posts):
    words = np.array([word for _, words in posts for word in words], np.int32)
    offsets = compute_offsets([len(words) for _, words in posts])
    intervals = np.array([interval for interval, _ in posts], np.int32)
    return PostTokens(offsets, words, np.full(len(words), TOKEN_LOG_LIFT), intervals)


def build_index(posts, events):
    words, cells = np.zeros((3, len(WORD_SHARES))), np.zeros((3, 2))  # the last row is the background's
    for (interval, post_words), event in zip(posts, events, strict=True):
        words[event, post_words] += 1
        cells[event, interval] += 1
    entries = np.array([(event, word) for event, own in enumerate(EVENT_WORDS) for word in own]).T
    word_counts = sparse.csr_array((words[*entries], tuple(entries)), (2, len(WORD_SHARES)))
    counts = EventCounts(word_counts, words[:2].sum(axis=1), sparse.csr_array(cells[:2]))
    periods = np.zeros(2, int), np.ones(2, int)
    index = EventIndex.from_counts(
        counts, PRIOR_TOKENS * WORD_SHARES, periods, cells[:2].ravel() + PRIOR_POSTS, cells[2] + 1
    )
    return index._replace(
        entry_corrections=np.full(5, WORD_CORRECTION), event_corrections=np.full(2, EVENT_CORRECTION)
    )


def draw_events(posts, rng):
    return np.array([rng.choice(list_allowed_events(words)) for _, words in posts])


def compute_naive_log_odds(posts, events, post):
    """The log odds of each allowed event, in the order in which the post's words reach them."""
    order = dict.fromkeys(event for word in posts[post][1] for event in list_allowed_events([word])[1:])
    log_joints = {
        event: compute_log_joint(posts, [*events[:post], event, *events[post + 1 :]])
        for event in (-1, *order)
    }
    return {event: log_joints[event] - log_joints[-1] for event in order}


@given(POSTS, st.integers(0, 1000))
def test_a_sweep_draws_what_a_naive_sampler_draws_and_keeps_the_counts(posts, seed):
    rng = np.random.default_rng(seed)
    events, uniforms = draw_events(posts, rng), rng.random(len(posts))
    expected, index = events.copy(), build_index(posts, events)
    for post, uniform in enumerate(uniforms):
        log_odds = compute_naive_log_odds(posts, expected, post)
        log_odds = {event: value for event, value in log_odds.items() if value > NEGLIGIBLE_LOG_ODDS} | {
            -1: 0
        }
        expected[post] = list(log_odds)[np.searchsorted(np.cumsum(softmax(list(log_odds.values()))), uniform)]
    run_gibbs_sweep(build_tokens(posts), index, events, np.arange(len(posts)), uniforms)
    assert events.tolist() == expected.tolist()
    for actual, recounted in zip(index, build_index(posts, events), strict=True):
        np.testing.assert_allclose(actual, recounted, atol=1e-9)


@given(POSTS, st.integers(0, 1000))
def test_a_new_post_matches_the_events_that_are_likelier_than_the_background(posts, seed):
    events = draw_events(posts, np.random.default_rng(seed))
    _, matched, log_odds = find_event_matches(build_tokens(posts[-1:]), build_index(posts[:-1], events[:-1]))
    expected = compute_naive_log_odds(posts, events, len(posts) - 1)
    assert dict(zip(matched, log_odds, strict=True)) == pytest.approx(
        {k: v for k, v in expected.items() if v > 0}
    )


def test_the_chain_converges_to_the_exact_posterior():
    posts = [(0, [0, 1]), (0, [1, 2, 5]), (0, [0, 3, 4]), (1, [1, 3]), (1, [2])]
    states = list(itertools.product(*(list_allowed_events(words) for _, words in posts)))
    posterior = softmax([compute_log_joint(posts, state) for state in states])
    rng, visits, sweep_count = np.random.default_rng(0), Counter(), 30_000
    events, tokens = draw_events(posts, rng), build_tokens(posts)
    index = build_index(posts, events)
    for uniforms in rng.random((sweep_count, len(posts))):
        run_gibbs_sweep(tokens, index, events, np.arange(len(posts)), uniforms)
        visits[tuple(events)] += 1
    assert np.abs(np.array([visits[state] for state in states]) / sweep_count - posterior).sum() / 2 < 0.03

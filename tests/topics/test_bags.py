"""Bags of words, word pairs, time blocks and ids, each against a naive implementation or a known answer."""

import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from burstspark.bursts.status import generate_ids
from burstspark.topics.bags import BagsOfWords
from burstspark.topics.series import match_word_pairs
from burstspark.utils.timeline import TimeBlocks

VOCABULARY_SIZE = 12
POSTS = st.lists(
    st.tuples(
        st.integers(0, 3),
        st.integers(0, 2),
        st.lists(st.integers(0, VOCABULARY_SIZE - 1), max_size=6).map(sorted),
    ),
    min_size=1,
    max_size=30,
).map(sorted)


def build_bags(posts):
    intervals, users, words = zip(*posts, strict=True)
    return BagsOfWords.from_block(
        pa.table({"interval": intervals, "user_key": users, "words": pa.array(words, pa.list_(pa.int32()))})
    )


@given(POSTS, st.integers(1, 3))
def test_an_account_counts_its_distinct_posts_up_to_the_cap(posts, cap):
    bags = build_bags(posts)
    cells = {
        (row["series"], row["interval"]): row
        for row in bags.count_by_interval(bags.get_word_matches(), cap).to_pylist()
    }
    observed = Counter((word, interval) for interval, _, words in posts for word in set(words))
    distinct_posts = {(interval, user, frozenset(words)) for interval, user, words in posts}
    account_counts = Counter(
        (word, interval, user) for interval, user, words in distinct_posts for word in words
    )
    assert {cell: row["observed"] for cell, row in cells.items()} == observed
    for cell, row in cells.items():
        assert row["counted"] == sum(
            min(cap, count) for key, count in account_counts.items() if key[:2] == cell
        )


@given(POSTS, st.sets(st.sampled_from(list(itertools.combinations(range(VOCABULARY_SIZE), 2)))))
def test_the_posts_of_a_pair_are_those_with_both_words(posts, pairs):
    pairs = sorted(pairs)
    matches = match_word_pairs(
        build_bags(posts),
        np.array([first << 32 | second for first, second in pairs], np.int64),
        VOCABULARY_SIZE,
    )
    expected = [
        (post, n)
        for post, row in enumerate(posts)
        for n, pair in enumerate(pairs)
        if set(pair) <= set(row[2])
    ]
    assert sorted(zip(*matches, strict=True)) == expected


def test_the_square_root_of_a_long_text_s_copies_represent_it_and_all_of_a_short_one():
    posts = [(0, user, [0, 1, 2, 3, 4]) for user in range(100)] + [(1, user, [5]) for user in range(100)]
    is_representative = build_bags(posts).mark_representative_posts()
    assert (is_representative[:100].sum(), is_representative[100:].sum()) == (10, 100)


@given(st.lists(st.integers(0, 300), min_size=1, max_size=40))
def test_no_time_block_exceeds_the_row_limit(sizes):
    layout, block_sizes = TimeBlocks.from_sizes(np.array(sizes), 100), Counter()
    for size, first, split_count in zip(sizes, *layout, strict=True):
        block_sizes.update(dict.fromkeys(range(first, first + split_count), size / split_count))
    assert max(block_sizes.values()) <= 100
    assert max(block_sizes) == layout.block_count - 1


def test_ids_are_unique_and_deterministic():
    ids = generate_ids(["a", "a", "b"])
    assert (len(set(ids)), ids) == (3, generate_ids(["a", "a", "b"]))
    assert generate_ids(["a"], existing_ids=ids[:2])[0] not in ids

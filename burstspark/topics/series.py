"""The series of a topics job (words, topics and word pairs), their indices, and the posts that match each.

Pairs are included because two common words can identify an event that neither identifies alone.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.detection.detector import compute_poisson_llr
from burstspark.detection.periods import BurstPeriodIndex
from burstspark.topics.bags import BagsOfWords, PostMatches
from burstspark.utils.arrays import (
    flatten_lists,
    get_parent_indices,
    mark_run_starts,
    to_numpy,
)
from burstspark.utils.jit import compile_kernel, grow_array

MAX_PAIRED_WORDS = 12  # only a post's rarest words are paired, since the pair count is quadratic
MIN_PAIR_POSTS = 4  # distinct posts in one interval: fewer cannot reach any evidence threshold
MIN_PAIR_LLR = 4.0  # nats, for the same reason
_EXPECTED_UNITS = (
    2.0**20
)  # expected counts are multiples of its inverse, so their sums are exact in any order

# `topic` is a topic's intensity as the settings define it. `global` and `personal` count its posts, for display only.
SERIES_KINDS = ("word", "topic", "global", "personal", "pair")
WORD_KIND, TOPIC_KIND, GLOBAL_KIND, PERSONAL_KIND, PAIR_KIND = range(len(SERIES_KINDS))


def count_frequent_pairs(bags: BagsOfWords, frequencies: np.ndarray) -> pa.Table:
    """Return `pair`, `interval`, `observed` and `expected` of the pairs that are above their baseline in this block.

    The baseline is the larger of a pair's rate in the block's other intervals and its rate under independence, from
    the document `frequencies`.
    """
    is_distinct = ~bags.is_duplicate
    start, interval_count = bags.intervals.min(), np.ptp(bags.intervals) + 1
    volume = np.bincount(bags.intervals[is_distinct] - start)
    capacity = int((np.minimum(np.diff(bags.offsets), MAX_PAIRED_WORDS)[is_distinct] ** 2).sum() // 2)
    keys = _build_pair_keys(
        bags.offsets, bags.words, bags.intervals - start, is_distinct, frequencies, interval_count, capacity
    )
    keys.sort()
    run_starts = np.flatnonzero(mark_run_starts(keys))
    counts = np.diff(run_starts, append=len(keys))
    pair, interval = np.divmod(keys[run_starts[counts >= MIN_PAIR_POSTS]], interval_count)
    counts = counts[counts >= MIN_PAIR_POSTS]
    other_counts = (
        np.searchsorted(keys, (pair + 1) * interval_count)
        - np.searchsorted(keys, pair * interval_count)
        - counts
    )
    left, right = np.divmod(pair, len(frequencies))
    rate = np.maximum(
        other_counts / np.maximum(volume.sum() - volume[interval], 1), frequencies[left] * frequencies[right]
    )
    expected = np.rint(rate * volume[interval] * _EXPECTED_UNITS) / _EXPECTED_UNITS
    cells = {
        "pair": left << 32 | right,
        "interval": interval + start,
        "observed": counts,
        "expected": expected,
    }
    return pa.table(cells).filter(compute_poisson_llr(counts, expected) >= MIN_PAIR_LLR)


def match_word_pairs(bags: BagsOfWords, pairs: np.ndarray, word_count: int) -> PostMatches:
    """Match posts to `pairs`, which are ascending keys `word << 32 | other_word` with `word < other_word`."""
    pair_offsets = np.searchsorted(pairs >> 32, np.arange(word_count + 1))
    keys = _find_pair_matches(bags.offsets, bags.words, pair_offsets, pairs & 0xFFFFFFFF)
    return PostMatches(*np.divmod(np.array(keys, np.int64), 1 << 32))


@compile_kernel
def _build_pair_keys(
    offsets: np.ndarray,
    words: np.ndarray,
    intervals: np.ndarray,
    is_included: np.ndarray,
    frequencies: np.ndarray,
    interval_count: int,
    capacity: int,
) -> np.ndarray:
    keys, size, rarest = np.empty(capacity, np.int64), 0, np.empty(MAX_PAIRED_WORDS, np.int64)
    for post in range(len(is_included)):
        count = 0
        for word in words[offsets[post] : offsets[post + is_included[post]]]:
            if count < MAX_PAIRED_WORDS:
                rarest[count], count = word, count + 1
                continue
            evicted = 0
            for i in range(count):
                evicted = i if frequencies[rarest[i]] > frequencies[rarest[evicted]] else evicted
            rarest[evicted] = word if frequencies[word] < frequencies[rarest[evicted]] else rarest[evicted]
        for i in range(count):
            for j in range(i):
                pair = min(rarest[i], rarest[j]) * len(frequencies) + max(rarest[i], rarest[j])
                keys[size], size = pair * interval_count + intervals[post], size + 1
    return keys[:size]


@compile_kernel
def _find_pair_matches(
    offsets: np.ndarray, words: np.ndarray, pair_offsets: np.ndarray, second_words: np.ndarray
) -> np.ndarray:
    keys, size = np.empty(len(offsets), np.int64), 0
    for post in range(len(offsets) - 1):
        for i in range(offsets[post], offsets[post + 1]):
            low, end = pair_offsets[words[i]], pair_offsets[words[i] + 1]
            for j in range(i + 1, offsets[post + 1]):
                high = end
                while low < high:  # binary search, resumed from the previous result
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if second_words[middle] < words[j] else (low, middle)
                if low < end and second_words[low] == words[j]:
                    keys = keys if size < len(keys) else grow_array(keys)
                    keys[size], size = post << 32 | low, size + 1
    return keys[:size]


class SeriesCatalog(NamedTuple):
    """Assigns each series an index, in contiguous ranges in the order of `SERIES_KINDS`."""

    word_count: int
    topic_count: int
    pairs: np.ndarray  # see `match_word_pairs`
    only_global: bool  # Diao's intensity for TimeUserLDA
    is_token_level: bool  # Diao's intensity for standard LDA

    @property
    def kind_offsets(self) -> np.ndarray:
        """The first series index of each kind, followed by the series count."""
        return np.cumsum(
            [0, self.word_count, self.topic_count, self.topic_count, self.topic_count, len(self.pairs)]
        )

    def get_kinds(self, series: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.kind_offsets, series, side="right") - 1

    def get_keys(self, series: np.ndarray, vocabulary: pa.Array) -> pa.Array:
        """Return each series' key: its word, or its topic index. Pairs have no key."""
        distinct, inverse = np.unique(series, return_inverse=True)
        kinds = self.get_kinds(distinct)
        local_indices = distinct - self.kind_offsets[kinds]
        names = vocabulary.take(local_indices[kinds == WORD_KIND]).to_pylist()
        names += map(str, local_indices[kinds != WORD_KIND].tolist())
        return pa.array(names, pa.string()).take(inverse)

    def get_indices(self, kinds: Iterable[str], keys: Iterable[str], vocabulary: pa.Array) -> np.ndarray:
        """Return the indices of word and topic series: the inverse of `get_keys`."""
        words = pc.index_in(pa.array(keys, pa.string()), vocabulary).to_pylist()
        entries = zip(kinds, keys, words, strict=True)
        return np.array(
            [word if kind == "word" else self.word_count + int(key) for kind, key, word in entries], np.int64
        )

    def map_pairs_to_words(self, series: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        """Return `series` with each pair replaced by the series of its rarer word."""
        is_pair, mapped = self.get_kinds(series) == PAIR_KIND, series.copy()
        left, right = np.divmod(self.pairs[series[is_pair] - self.kind_offsets[PAIR_KIND]], 1 << 32)
        mapped[is_pair] = np.where(frequencies[left] < frequencies[right], left, right)
        return mapped

    def match_posts(self, block: pa.Table, bags: BagsOfWords, kind: int) -> PostMatches:
        if kind in (WORD_KIND, PAIR_KIND):
            matches = (
                bags.get_word_matches()
                if kind == WORD_KIND
                else match_word_pairs(bags, self.pairs, self.word_count)
            )
        elif kind == TOPIC_KIND and self.is_token_level:
            offsets, topics = flatten_lists(block["word_topics"])
            matches = PostMatches(get_parent_indices(offsets), to_numpy(topics))
        else:
            is_global = to_numpy(block["is_global"])
            mask = {
                TOPIC_KIND: is_global | (not self.only_global),
                GLOBAL_KIND: is_global,
                PERSONAL_KIND: ~is_global,
            }[kind]
            matches = PostMatches(np.arange(len(block)), to_numpy(block["topic"])).filter(mask)
        return PostMatches(matches.post_indices, matches.series_indices + self.kind_offsets[kind])


class SignalPeriods(NamedTuple):
    """Runs of elevated counts, each in one series. The runs of one series do not overlap."""

    catalog: SeriesCatalog
    series_indices: np.ndarray
    first_intervals: np.ndarray
    last_intervals: np.ndarray

    def match_posts(self, block: pa.Table, bags: BagsOfWords) -> PostMatches:
        """Return the (post, signal) pairs where the post is in the signal's series and period."""
        periods = BurstPeriodIndex.from_bursts(
            self.series_indices, self.first_intervals, self.last_intervals, self.catalog.kind_offsets[-1]
        )
        pairs = [np.zeros(0, np.int64)]
        for kind in np.unique(self.catalog.get_kinds(self.series_indices)):
            matches = self.catalog.match_posts(block, bags, kind)
            signal = periods.find(matches.series_indices, bags.intervals[matches.post_indices])
            pairs.append((matches.post_indices << 32 | signal)[signal >= 0])
        keys = np.sort(np.concatenate(pairs))
        return PostMatches(*np.divmod(keys[mark_run_starts(keys)], 1 << 32))

"""A block of posts as bags of words, and each post's contribution to the series counts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from burstspark.utils.arrays import (
    compute_offsets,
    flatten_lists,
    get_index_in_run,
    get_parent_indices,
    mark_run_starts,
    to_numpy,
)
from burstspark.utils.hashing import compute_row_hashes, mark_first_occurrences
from burstspark.utils.jit import compile_kernel

MIN_DUPLICATE_WORDS = 5  # shorter posts coincide by chance: many accounts write "Earthquake!!"


class PostMatches(NamedTuple):
    """(post, series) pairs, sorted by post."""

    post_indices: np.ndarray
    series_indices: np.ndarray

    def filter(self, mask: np.ndarray) -> PostMatches:
        return PostMatches(self.post_indices[mask], self.series_indices[mask])


class BagsOfWords(NamedTuple):
    """Each post's distinct words in ascending order. An account's posts in one interval are contiguous."""

    offsets: np.ndarray
    words: np.ndarray
    intervals: np.ndarray
    account_intervals: np.ndarray  # [posts], an index for each (account, interval) pair
    is_account_duplicate: np.ndarray  # the same account posted these words earlier in the interval
    is_duplicate: np.ndarray  # any account posted these words earlier in the interval
    text_keys: np.ndarray  # [posts], a hash of the interval and the words

    @classmethod
    def from_block(cls, block: pa.Table) -> BagsOfWords:
        """`block` has the columns `words`, `interval` and `user_key`, and is sorted by the last two."""
        offsets, elements = flatten_lists(block["words"])
        words, posts = to_numpy(elements), get_parent_indices(offsets)
        is_distinct = mark_run_starts(posts, words)
        offsets, words = compute_offsets(is_distinct)[offsets], words[is_distinct].astype(np.int32)
        intervals = to_numpy(block["interval"]).astype(np.int32)
        account_intervals = np.cumsum(mark_run_starts(intervals, to_numpy(block["user_key"])))
        text_hashes = np.diff(np.append(0, np.cumsum(compute_row_hashes(words)))[offsets])
        return cls(
            offsets,
            words,
            intervals,
            account_intervals,
            ~mark_first_occurrences(compute_row_hashes(account_intervals, text_hashes)),
            ~mark_first_occurrences(text_keys := compute_row_hashes(intervals, text_hashes)),
            text_keys,
        )

    def get_word_matches(self) -> PostMatches:
        return PostMatches(get_parent_indices(self.offsets), self.words)

    def to_matrix(self, word_count: int) -> sparse.csr_array:
        """Return the binary `[posts, words]` matrix."""
        shape = (len(self.intervals), word_count)
        return sparse.csr_array((np.ones(len(self.words), np.int32), self.words, self.offsets), shape)

    def mark_representative_posts(self) -> np.ndarray:
        """Mark sqrt(n) of the n copies of a text in an interval, so that one wording does not define an event."""
        order, copy_indices = np.argsort(self.text_keys, kind="stable"), np.zeros(len(self.text_keys))
        order = order[~self.is_account_duplicate[order]]
        copy_indices[order] = get_index_in_run(mark_run_starts(self.text_keys[order]))
        is_short = np.diff(self.offsets) < MIN_DUPLICATE_WORDS
        return ~self.is_account_duplicate & (is_short | (np.sqrt(copy_indices) % 1 == 0))

    def mark_within_cap(self, matches: PostMatches, cap: int) -> np.ndarray:
        """Mark up to `cap` distinct posts per account, series and interval. A `cap` of 0 marks all `matches`."""
        if not cap:
            return np.ones(len(matches.post_indices), bool)
        series = matches.series_indices.astype(np.int64)
        return _apply_account_cap(
            series,
            self.account_intervals[matches.post_indices],
            self.is_account_duplicate[matches.post_indices],
            series.max(initial=0) + 1,
            cap,
        )

    def count_by_interval(self, matches: PostMatches, cap: int) -> pa.Table:
        """Count `matches` per `series` and `interval`, before (`observed`) and after (`counted`) the account cap."""
        keys = (
            matches.series_indices.astype(np.int64) << 32 | self.intervals[matches.post_indices]
        ) << 1 | self.mark_within_cap(matches, cap)
        keys.sort()
        run_starts = np.flatnonzero(mark_run_starts(keys >> 1))
        series, interval = np.divmod(keys[run_starts] >> 1, 1 << 32)
        capped = np.diff(compute_offsets(keys & 1)[np.append(run_starts, len(keys))])
        observed = np.diff(run_starts, append=len(keys))
        return pa.table({"series": series, "interval": interval, "observed": observed, "counted": capped})


@compile_kernel
def _apply_account_cap(
    series: np.ndarray, account_intervals: np.ndarray, is_duplicate: np.ndarray, series_count: int, cap: int
) -> np.ndarray:
    last_seen, counts = np.zeros(series_count, np.int64), np.zeros(series_count, np.int64)
    is_counted = np.empty(len(series), np.bool_)
    for i, index in enumerate(series):
        if last_seen[index] != account_intervals[i]:
            last_seen[index], counts[index] = account_intervals[i], 0
        is_counted[i] = counts[index] == 0 or (counts[index] < cap and not is_duplicate[i])
        counts[index] += is_counted[i]
    return is_counted

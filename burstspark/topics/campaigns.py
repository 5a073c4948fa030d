"""Duplicates and boilerplate among the posts of a row: how many independent posts they amount to."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from burstspark.topics.bags import MIN_DUPLICATE_WORDS
from burstspark.utils.arrays import dictionary_encode, flatten_lists, get_parent_indices, to_numpy
from burstspark.utils.hashing import compute_row_hashes, encode_keys, mark_first_occurrences
from burstspark.utils.timeline import DAY

NEAR_DUPLICATE_JACCARD = 0.6  # minimum Jaccard similarity of two posts' word sets
# A headline is shared for a day or two, once by each account. A phrase is boilerplate if it goes on for longer than
# this, or if its accounts post it this many times each.
MAX_HEADLINE_DAYS, MIN_BOILERPLATE_REPEATS = 3, 2
MIN_FOOTER_PHRASES = 3  # five words in a row
# The slots of a template: links, mentions, ticker symbols, anything with a digit, and hashtags that vary.
_SLOT_PATTERN = r"^\W*[@$]|/|\d"


class NearDuplicates(NamedTuple):
    original_indices: np.ndarray  # [posts], each post's first near-duplicate, possibly itself
    text_count: int
    effective_post_share: float  # share of the capped posts that remains when n copies count as sqrt(n)


def find_near_duplicates(
    words: sparse.csr_array,
    is_repost: np.ndarray,
    is_original_author: np.ndarray,
    is_counted: np.ndarray,
    scale: float,
) -> NearDuplicates:
    """`words` is the binary `[posts, words]` matrix of a sample in which each post represents `scale` posts.

    A repost counts in full if its account also writes original posts (`is_original_author`). Other copies may have
    a single operator.
    """
    lengths, posts = np.diff(words.indptr), np.arange(words.shape[0])
    intersection = sparse.coo_array(words @ words.T)
    union = lengths[intersection.row] + lengths[intersection.col] - intersection.data
    is_long = intersection.data >= MIN_DUPLICATE_WORDS
    is_duplicate = (intersection.data == union) | (
        is_long & (intersection.data >= NEAR_DUPLICATE_JACCARD * union)
    )
    original = posts.copy()
    np.minimum.at(original, intersection.row[is_duplicate], intersection.col[is_duplicate])
    original = original[original[original]]

    def sum_by_text(values: np.ndarray) -> np.ndarray:
        return np.bincount(original, values, len(posts))

    # A text sampled once represents `scale` texts. A text sampled repeatedly is still one text.
    copy_counts = sum_by_text(np.ones(len(posts)))
    is_common = (copy_counts > 1) & (lengths >= MIN_DUPLICATE_WORDS)
    is_endorsement = is_repost & is_original_author
    effective_counts = np.where(
        is_common,
        np.sqrt(scale * sum_by_text(is_counted & ~is_endorsement))
        + scale * sum_by_text(is_counted & is_endorsement),
        scale * sum_by_text(is_counted),
    )
    text_count = round(scale * (copy_counts == 1).sum() + (copy_counts > 1).sum())
    return NearDuplicates(original, text_count, effective_counts.sum() / (scale * max(1, is_counted.sum())))


def is_campaign(posts: pa.Table) -> bool:
    """Whether most of the posts that are not reposts are a template or carry a footer.

    `posts` has `text`, `time`, `interval`, `user_key` and `is_repost`. A phrase is three words in a row.
    """
    originals = posts.select(["text", "time", "interval", "user_key"]).filter(
        pc.invert(posts["is_repost"].fill_null(False))
    )
    if 3 * len(originals) < len(posts):
        return False
    offsets, tokens = flatten_lists(pc.utf8_split_whitespace(pc.utf8_lower(originals["text"])))
    words, distinct = dictionary_encode(tokens)
    is_varying_tag = to_numpy(pc.starts_with(distinct, "#")) & (2 * np.bincount(words) < len(originals))
    is_word = ~(to_numpy(pc.match_substring_regex(distinct, _SLOT_PATTERN)) | is_varying_tag)[words]
    words, post = words[is_word], get_parent_indices(offsets)[is_word]
    is_inside = post[:-2] == post[2:]
    triples, post = np.array([words[:-2], words[1:-1], words[2:]])[:, is_inside], post[:-2][is_inside]
    phrase, word_set = (
        encode_keys(compute_row_hashes(*values))[0] for values in (triples, np.sort(triples, axis=0))
    )
    has_fixed_order = 3 * np.bincount(phrase)[phrase] > 2 * np.bincount(word_set)[word_set]

    def count_distinct(values: np.ndarray) -> np.ndarray:
        """For each occurrence of a phrase, the distinct `values` among the posts with that phrase."""
        return np.bincount(phrase, mark_first_occurrences(compute_row_hashes(phrase, values[post])))[phrase]

    post_counts, days = (
        count_distinct(np.arange(len(originals))),
        to_numpy(originals["time"].cast(pa.int64())) // DAY,
    )
    durations = np.minimum(count_distinct(days), count_distinct(to_numpy(originals["interval"])))
    is_repeated = post_counts > MIN_BOILERPLATE_REPEATS * count_distinct(to_numpy(originals["user_key"]))
    is_boilerplate = has_fixed_order & ((durations > MAX_HEADLINE_DAYS) | is_repeated)
    phrase_counts, boilerplate_counts, footer_counts = (
        np.bincount(post, weights, len(originals))
        for weights in (None, is_boilerplate, is_boilerplate & (2 * post_counts > len(originals)))
    )
    is_templated = (2 * boilerplate_counts >= np.maximum(phrase_counts, 1)) | (
        footer_counts >= MIN_FOOTER_PHRASES
    )
    return bool(2 * is_templated.sum() > len(originals))

"""The sampler's counts as a stored table, and what is derived from it: top words and topics of unsampled posts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from burstspark.lda.model import ModelSpec, allocate_count_buffers, create_count_views
from burstspark.lda.sparse_counts import SparseCounts, to_sparse_counts
from burstspark.utils.arrays import (
    build_list_array,
    compute_offsets,
    select_top_per_group,
    sum_by_keys,
    to_array,
    to_numpy,
)

NO_TOPIC = -1
TOP_WORDS_PER_TOPIC = 20
# An update adds empty topics for the posts that fit no existing one. To stay within `MAX_ADDED_TOPICS`, it first
# drops the added topics that were least active in the last intervals. Topic ids are never reused.
NEW_TOPICS_PER_UPDATE, MAX_ADDED_TOPICS, TOPIC_ACTIVITY_INTERVALS = 2, 32, 7
MAX_STORED_ACCOUNTS = MAX_STORED_INTERVALS = 5_000  # whose topic mixtures are stored


class IndexMapping(NamedTuple):
    """The ids of the rows and columns of a chain's counts. Each array is ascending."""

    words: np.ndarray  # indices into the vocabulary
    intervals: np.ndarray  # including all that have a post
    accounts: np.ndarray  # keys of the accounts that have a dedicated mixture row
    topics: np.ndarray


def serialize_model_counts(model: ModelSpec, mapping: IndexMapping, counts: SparseCounts) -> pa.Table:
    """Return `counts` as rows of `kind`, `key`, `topic` and `count`."""
    row, column = np.divmod(counts.indices.astype(np.int64), model.row_width)
    # The layout of `create_count_views`: words, topic totals, intervals, accounts, the local row, the background.
    sizes = [model.vocabulary_size, 1, model.interval_count, model.shared_user_count, 1]
    row_offsets = compute_offsets(np.array(sizes))
    boundaries = np.searchsorted(row, row_offsets)

    def build_section(kind: str, section: int, keys: np.ndarray) -> pa.Table:
        cells = slice(boundaries[section], boundaries[section + 1])
        return _build_model_count_rows(
            kind, keys[row[cells] - row_offsets[section]], mapping.topics[column[cells]], counts.values[cells]
        )

    background = mapping.words[counts.indices[boundaries[-1] :] - row_offsets[-1] * model.row_width]
    return pa.concat_tables(
        [
            build_section("word", 0, mapping.words),
            build_section("interval", 2, mapping.intervals),
            build_section("account", 3, mapping.accounts),
            _build_model_count_rows(
                "background", background, np.full(len(background), NO_TOPIC), counts.values[boundaries[-1] :]
            ),
            _build_model_count_rows("switch", np.arange(4), np.full(4, NO_TOPIC), counts.totals[:4]),
        ]
    )


def deserialize_model_counts(model: ModelSpec, mapping: IndexMapping, table: pa.Table) -> SparseCounts:
    """Return the stored counts whose keys are in `mapping`, for a chain over new posts."""
    cells, totals = allocate_count_buffers(model)
    counts = create_count_views(model, cells, totals)

    def read_section(kind: str, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        key, topic, count = get_count_columns(table, kind)
        is_mapped = np.isin(key, keys)
        return (
            np.searchsorted(keys, key[is_mapped]),
            np.searchsorted(mapping.topics, topic[is_mapped]),
            count[is_mapped],
        )

    row, column, count = read_section("word", mapping.words)
    counts.word_topic_counts[row, column] = count
    _, topic, count = get_count_columns(table, "word")
    counts.word_topic_counts[-1] = np.bincount(np.searchsorted(mapping.topics, topic), count, model.row_width)
    row, column, count = read_section("interval", mapping.intervals)
    counts.mixture_topic_counts[row, column] = count
    row, column, count = read_section("account", mapping.accounts)
    counts.mixture_topic_counts[model.interval_count + row, column] = count
    counts.mixture_totals[:] = counts.mixture_topic_counts.sum(axis=1)
    row, _, count = read_section("background", mapping.words)
    counts.background_counts[row] = count
    row, _, count = read_section("switch", np.arange(4))
    counts.switch_counts[row] = count
    return to_sparse_counts(cells, totals)


def merge_model_counts(stored: pa.Table, new: pa.Table) -> pa.Table:
    """Add two count tables, keeping only the most active accounts and the latest intervals."""
    table = sum_by_keys(pa.concat_tables([stored, new]), "kind", "key", "topic") if len(stored) else new
    key, _, count = get_count_columns(table, "account")
    accounts, inverse = np.unique(key, return_inverse=True)
    evicted = accounts[np.argsort(-np.bincount(inverse, count), kind="stable")[MAX_STORED_ACCOUNTS:]]
    expired = np.unique(get_count_columns(table, "interval")[0])[:-MAX_STORED_INTERVALS]
    for kind, keys in (("account", evicted), ("interval", expired)):
        table = table.filter((pc.field("kind") != kind) | ~pc.field("key").isin(keys))
    return table.select(new.column_names)


def allocate_update_topics(stored: pa.Table, initial_count: int, next_id: int) -> tuple[pa.Table, np.ndarray]:
    """Return `stored` without the dropped topics, and the ids of the remaining and the new topics.

    `initial_count` is the topic count of the first run, and `next_id` is the lowest id never used.
    """
    interval, topic, count = get_count_columns(stored, "interval")
    is_recent = np.isin(interval, np.unique(interval)[-TOPIC_ACTIVITY_INTERVALS:])
    activity = np.bincount(topic[is_recent], count[is_recent], next_id)
    added = np.unique(to_numpy(stored["topic"]))
    added = added[added >= initial_count]
    kept = added[np.lexsort((-added, -activity[added]))][: MAX_ADDED_TOPICS - NEW_TOPICS_PER_UPDATE]
    topics = np.concatenate(
        [np.arange(initial_count), np.sort(kept), next_id + np.arange(NEW_TOPICS_PER_UPDATE)]
    )
    return stored.filter(~pc.field("topic").isin(np.setdiff1d(added, kept))), topics


def build_top_words_table(
    stored: pa.Table, topics: np.ndarray, vocabulary: pa.Table, beta: float
) -> pa.Table:
    """Return the most probable words of each topic. `topics` must include every topic in `stored`."""
    word, topic, count = get_count_columns(stored, "word")
    column = np.searchsorted(topics, topic)
    totals = np.bincount(column, count, len(topics))
    top = select_top_per_group(column, TOP_WORDS_PER_TOPIC, -count, word)
    offsets = compute_offsets(np.bincount(column[top], minlength=len(topics)))
    return pa.table(
        {
            "topic": topics.astype(np.int32),
            "words": build_list_array(offsets, to_array(vocabulary["word"].take(word[top]))),
            "probabilities": build_list_array(
                offsets, (count[top] + beta) / (totals[column[top]] + len(vocabulary) * beta)
            ),
            "tokens": totals.astype(np.int64),
        }
    )


def get_count_columns(table: pa.Table, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `key`, `topic` and `count` columns of the rows of one `kind`."""
    rows = table.filter(pc.equal(table["kind"], kind))
    return to_numpy(rows["key"]), to_numpy(rows["topic"]), to_numpy(rows["count"])


def _build_model_count_rows(kind: str, keys: np.ndarray, topics: np.ndarray, counts: np.ndarray) -> pa.Table:
    columns = {
        "key": keys.astype(np.int64),
        "topic": topics.astype(np.int32),
        "count": counts.astype(np.int64),
    }
    return pa.table({"kind": pa.repeat(kind, len(keys)), **columns})


class TopicClassifier(NamedTuple):
    """Naive Bayes over a mixture of the post's topic and the background, weighted as at the end of the chain."""

    topic_ids: np.ndarray  # [topics]
    # [words, topics]: log ratio of the word's probability to that with a count of 0 in the topic
    word_log_ratios: sparse.csr_array
    log_priors: np.ndarray

    @classmethod
    def from_counts(cls, counts: pa.Table, word_count: int, beta: float) -> TopicClassifier:
        word, topic, count = get_count_columns(counts, "word")
        topics, column = np.unique(topic, return_inverse=True)
        totals = np.bincount(column, count)
        background_word, _, background_count = get_count_columns(counts, "background")
        background = np.bincount(background_word, background_count, word_count)
        token_count = totals.sum() + background_count.sum()
        baseline = (background[word] + beta) / token_count + beta / totals.mean()
        topical = totals.sum() / token_count * count / (totals[column] + word_count * beta)
        log_ratios = sparse.csr_array(
            (np.log1p(topical / baseline), (word, column)), (word_count, len(topics))
        )
        return cls(topics, log_ratios, np.log(totals))

    def predict(self, posts: sparse.csr_array) -> np.ndarray:
        """Return the most probable topic id for each row of `posts`, a `[posts, words]` matrix."""
        return self.topic_ids[((posts @ self.word_log_ratios).toarray() + self.log_priors).argmax(axis=1)]

"""Sparse counts that shards exchange and add up, and the log joint probability computed from them."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from burstspark.lda.model import (
    BACKGROUND_SWITCH,
    GLOBAL_SWITCH,
    PERSONAL_SWITCH,
    TOPICAL_SWITCH,
    CorpusBlock,
    DenseCounts,
    ModelSpec,
    TopicAssignments,
    allocate_count_buffers,
    create_count_views,
    get_local_mixture_row,
)
from burstspark.utils.jit import compile_kernel, copy_into_array


class SparseCounts(NamedTuple):
    """Shared counts, or a delta to them."""

    indices: np.ndarray  # uint32, ascending, of the nonzero cells
    values: np.ndarray  # int32
    totals: np.ndarray  # int64, dense

    def add(self, other: SparseCounts) -> SparseCounts:
        indices, values = _add_sparse_vectors(self.indices, self.values, other.indices, other.values)
        return SparseCounts(indices, values, self.totals + other.totals)

    def subtract(self, other: SparseCounts) -> SparseCounts:
        return self.add(SparseCounts(other.indices, -other.values, -other.totals))


class ShardCounts:
    """A shard's private dense copy of the shared counts."""

    def __init__(self, model: ModelSpec, shared: SparseCounts | None = None) -> None:
        self._cells, self._totals = allocate_count_buffers(model)
        self._shared_counts = shared
        self.counts = create_count_views(model, self._cells, self._totals)
        self._add_shared_counts(+1)

    def _add_shared_counts(self, sign: int) -> None:
        if self._shared_counts:
            _add_sparse_to_dense(self._cells, self._shared_counts.indices, self._shared_counts.values, sign)
            self._totals += sign * self._shared_counts.totals

    def extract_delta(self) -> SparseCounts:
        """Return the change from the initial counts. This invalidates `self.counts`."""
        self._add_shared_counts(-1)
        return to_sparse_counts(self._cells, self._totals)


def to_sparse_counts(cells: np.ndarray, totals: np.ndarray) -> SparseCounts:
    indices, values = _gather_nonzero(cells, np.count_nonzero(cells))
    return SparseCounts(indices, values, totals)


@compile_kernel
def _add_sparse_to_dense(cells: np.ndarray, indices: np.ndarray, values: np.ndarray, sign: int) -> None:
    for i in range(len(indices)):
        cells[indices[i]] += sign * values[i]


@compile_kernel
def _gather_nonzero(cells: np.ndarray, nonzero_count: int) -> tuple[np.ndarray, np.ndarray]:
    indices = np.empty(nonzero_count + 1, np.uint32)
    values = np.empty(nonzero_count + 1, np.int32)
    size = np.uint64(0)
    for index in range(len(cells)):  # branch-free, since a branch would be mispredicted
        indices[size], values[size] = index, cells[index]
        size += np.uint64(cells[index] != 0)
    return indices[:nonzero_count], values[:nonzero_count]


@compile_kernel
def _add_sparse_vectors(
    left: np.ndarray, left_values: np.ndarray, right: np.ndarray, right_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    indices = np.empty(len(left) + len(right), np.uint32)
    values = np.empty(len(left) + len(right), np.int32)
    i, j, size = np.uint64(0), np.uint64(0), np.uint64(0)
    while i < len(left) and j < len(right):
        from_left, from_right = left[i] <= right[j], right[j] <= left[i]
        value = left_values[i] * from_left + right_values[j] * from_right
        indices[size], values[size] = min(left[i], right[j]), value
        i, j, size = i + np.uint64(from_left), j + np.uint64(from_right), size + np.uint64(value != 0)
    rest, rest_values = (left[i:], left_values[i:]) if i < len(left) else (right[j:], right_values[j:])
    copy_into_array(indices[size:], rest)
    copy_into_array(values[size:], rest_values)
    end = np.int64(size) + len(rest)
    return indices[:end], values[:end]


@compile_kernel
def accumulate_assignments(
    model: ModelSpec, corpus: CorpusBlock, state: TopicAssignments, counts: DenseCounts
) -> None:
    """Add a block's assignments to `counts`."""
    word_counts, mixtures, background_counts, mixture_totals, switches = counts
    is_lda = not (model.has_personal or model.has_global)
    for user in range(len(corpus.user_rows)):
        for post in range(corpus.user_offsets[user], corpus.user_offsets[user + 1]):
            if not is_lda:
                is_global = state.labels[post] & 1
                row = corpus.intervals[post] if is_global else corpus.user_rows[user]
                switches[GLOBAL_SWITCH if is_global else PERSONAL_SWITCH] += 1
                if row != len(mixtures) - 1:
                    mixtures[row, state.labels[post] >> 1] += 1
                    mixture_totals[row] += 1
            for token in range(corpus.word_offsets[post], corpus.word_offsets[post + 1]):
                topic, x = state.labels[token if is_lda else post] >> 1, state.is_topical[token]
                word_counts[corpus.words[token], topic] += x
                word_counts[model.vocabulary_size, topic] += x
                background_counts[corpus.words[token]] += 1 - x
                switches[TOPICAL_SWITCH if x else BACKGROUND_SWITCH] += 1


@compile_kernel
def compute_local_log_joint(model: ModelSpec, corpus: CorpusBlock, labels: np.ndarray) -> float:
    """Return the log joint terms of the mixtures local to this block: of accounts, or of posts in standard LDA."""
    is_lda = not (model.has_personal or model.has_global)
    offsets = corpus.word_offsets if is_lda else corpus.user_offsets
    topic_counts, log_joint, product = np.zeros(model.topic_count, np.int64), 0.0, 1.0
    for mixture in range(len(offsets) - 1):
        if not is_lda and corpus.user_rows[mixture] != model.interval_count + model.shared_user_count:
            continue
        total = 0
        for label in labels[offsets[mixture] : offsets[mixture + 1]]:
            is_personal = 1 - (label & 1)
            probability = (topic_counts[label >> 1] + model.alpha) / (total + model.topic_count * model.alpha)
            product *= probability if is_personal else 1.0
            topic_counts[label >> 1] += is_personal
            total += is_personal
            if product < 1e-250:
                log_joint, product = log_joint + np.log(product), 1.0
        for label in labels[offsets[mixture] : offsets[mixture + 1]]:
            topic_counts[label >> 1] = 0
    return log_joint + np.log(product)


def _compute_dirichlet_multinomial_logp(
    values: np.ndarray, totals: np.ndarray, prior: float, category_count: int
) -> float:
    """Return the log probability of sequences with nonzero category counts `values` and lengths `totals`."""
    # Most counts are small, so evaluate `gammaln` once per value below 1024.
    histogram = np.bincount(np.minimum(values, 1024), minlength=1025)[:1024]
    cell_terms = histogram @ gammaln(np.arange(1024) + prior) + gammaln(values[values >= 1024] + prior).sum()
    length_terms = gammaln(category_count * prior) - gammaln(totals + category_count * prior)
    return float(cell_terms - len(values) * gammaln(prior) + length_terms.sum())


def compute_shared_log_joint(model: ModelSpec, counts: SparseCounts) -> float:
    """Return the log joint terms of the counts that shards share."""
    boundaries = (
        model.vocabulary_size + np.array([0, 1, get_local_mixture_row(model) + 2])
    ) * model.row_width
    words, topic_totals, mixtures, background = np.split(
        counts.values, np.searchsorted(counts.indices, boundaries.astype(np.uint32))
    )
    log_joint = _compute_dirichlet_multinomial_logp(words, topic_totals, model.beta, model.vocabulary_size)
    if not model.is_lda:
        posts, tokens = counts.totals[:2], counts.totals[2:4]
        log_joint += _compute_dirichlet_multinomial_logp(
            mixtures, counts.totals[4:], model.alpha, model.topic_count
        )
        log_joint += _compute_dirichlet_multinomial_logp(
            background, tokens[:1], model.beta, model.vocabulary_size
        )
        log_joint += _compute_dirichlet_multinomial_logp(tokens, tokens.sum(), model.background_prior, 2)
        if model.has_personal and model.has_global:
            log_joint += _compute_dirichlet_multinomial_logp(posts, posts.sum(), model.global_prior, 2)
    return log_joint

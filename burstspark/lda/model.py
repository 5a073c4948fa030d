"""The sampler's data structures: a block of posts, its latent variables, and the counts that shards share."""

from typing import NamedTuple

import numpy as np

from burstspark.lda.simd import LANE_COUNT

# Indices into `DenseCounts.switch_counts`.
PERSONAL_SWITCH, GLOBAL_SWITCH, BACKGROUND_SWITCH, TOPICAL_SWITCH = range(4)
# The paper's four models, as `ModelSpec.has_personal` and `ModelSpec.has_global`.
MODEL_MIXTURE_FLAGS = {
    "time-user": (True, True),
    "time": (False, True),
    "user": (True, False),
    "lda": (False, False),
}


class ModelSpec(NamedTuple):
    """Sizes and priors. The two flags choose among the paper's four models."""

    topic_count: int
    vocabulary_size: int
    interval_count: int
    # The most active accounts. Their counts are synchronized too, so their posts can be in any block.
    shared_user_count: int
    alpha: float
    beta: float
    global_prior: float  # γ
    background_prior: float  # λ
    has_personal: bool  # posts may follow their author's topic mixture
    has_global: bool  # posts may follow their interval's topic mixture

    @property
    def is_lda(self) -> bool:
        """Whether this is standard LDA, with a mixture per post and a topic per token."""
        return not (self.has_personal or self.has_global)

    @property
    def row_width(self) -> int:
        """Length of a row of counts: the topics, padded to whole cache lines."""
        return -(-self.topic_count // LANE_COUNT) * LANE_COUNT


class CorpusBlock(NamedTuple):
    """A block of posts, ordered by account."""

    user_offsets: np.ndarray  # int64 [users + 1], each account's first post
    user_rows: np.ndarray  # uint32 [users], the account's row of `DenseCounts.mixture_topic_counts`
    intervals: np.ndarray  # uint32 [posts], the interval's row of `mixture_topic_counts`
    word_offsets: np.ndarray  # int64 [posts + 1], each post's first token
    words: np.ndarray  # uint32 [tokens], ascending within a post, so that repeats are adjacent


class TopicAssignments(NamedTuple):
    """The latent variables of a block."""

    labels: np.ndarray  # uint16 [posts], 2 z + y; for standard LDA [tokens], 2 z
    is_topical: np.ndarray  # uint8 [tokens], x


class DenseCounts(NamedTuple):
    """The paper's counters M, as views of two flat arrays (see `SparseCounts`)."""

    word_topic_counts: np.ndarray  # int32 [words + 1, width]; the last row holds each topic's total
    mixture_topic_counts: np.ndarray  # int32 [intervals + shared users + 1, width]; the last row is local
    background_counts: np.ndarray  # int32 [words]
    mixture_totals: np.ndarray  # int64, the sum of each row of `mixture_topic_counts`
    switch_counts: np.ndarray  # int64 [4]: personal and global posts, background and topical words


def get_local_mixture_row(model: ModelSpec) -> int:
    """Return the mixture row that is rebuilt for each account whose posts are all in one block."""
    return model.interval_count + model.shared_user_count


def create_count_views(model: ModelSpec, cells: np.ndarray, totals: np.ndarray) -> DenseCounts:
    word_cells = (model.vocabulary_size + 1) * model.row_width
    mixture_cells = (get_local_mixture_row(model) + 1) * model.row_width
    return DenseCounts(
        cells[:word_cells].reshape(-1, model.row_width),
        cells[word_cells : word_cells + mixture_cells].reshape(-1, model.row_width),
        cells[word_cells + mixture_cells :],
        totals[4:],
        totals[:4],
    )


def allocate_count_buffers(model: ModelSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return zeroed `cells` and `totals` for `create_count_views`, with every row aligned to a cache line."""
    size = (
        model.vocabulary_size + get_local_mixture_row(model) + 2
    ) * model.row_width + model.vocabulary_size
    padded = np.zeros(size + LANE_COUNT, np.int32)
    offset = -padded.ctypes.data % (4 * LANE_COUNT) // 4
    return padded[offset : offset + size], np.zeros(get_local_mixture_row(model) + 5, np.int64)


def draw_initial_assignments(
    model: ModelSpec, corpus: CorpusBlock, rng: np.random.Generator
) -> TopicAssignments:
    token_count = len(corpus.words)
    label_count = token_count if model.is_lda else len(corpus.intervals)
    labels = 2 * rng.integers(model.topic_count, size=label_count, dtype=np.uint16)
    if model.has_global:
        labels += rng.integers(0 if model.has_personal else 1, 2, size=label_count, dtype=np.uint16)
    return TopicAssignments(labels, rng.integers(int(model.is_lda), 2, size=token_count, dtype=np.uint8))

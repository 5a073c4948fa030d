"""The topic weights of one post (Diao et al., equation 1), and sampling from them.

With many topics, loading rows of word counts dominates the run time. A word occurs in few topics, so most cache
lines of a wide row are all zero. Each word then has a mask with a bit for each line that may be nonzero, and the
other lines are never fetched. Masking does not change any draw.
"""

from typing import Any, NamedTuple

import numpy as np

from burstspark.lda.model import CorpusBlock, DenseCounts, ModelSpec
from burstspark.lda.simd import (
    LANE_COUNT,
    bitcast_vector,
    compute_lanewise_max,
    find_lowest_set_bit,
    load_vector,
    load_vector_if,
    prefetch_line,
    reduce_max,
    reduce_sum,
    store_vector,
    to_float_vector,
)
from burstspark.utils.jit import compile_inline

PREFETCH_DISTANCE = 12  # tokens between prefetching a row of counts and using it
UNROLLED_PREFETCH_LINES = 6  # lines prefetched without a loop, which would cost 10% of the sweep
MAX_UNMASKED_ROW_WIDTH = 256  # topics; up to this width, loading whole rows is faster than masking
MAX_UNMASKED_CELLS = 1 << 24  # likewise for a table that mostly fits in the CPU cache
ALL_LINES_MASK = -1

to_index = np.uint64  # numba checks every signed index for wraparound

WORD_BATCH_SIZE = 4  # word factors multiplied before a weight's exponent is extracted
MANTISSA_MASK = 0x007FFFFF
SCALE_EXPONENT_BITS = (127 + 90) << 23  # 2^90: from there, a batch of small factors cannot underflow
MIN_WEIGHT_BITS = (127 - 112) << 23  # 2^-112: smaller weights are clamped to it to avoid denormals


class CacheLineMasks(NamedTuple):
    bits: np.ndarray  # int64 [words + 1]; past 64 lines, several share a bit
    enabled: Any  # True or None: distinct types, so that numba compiles the unmasked kernel without masking


def allocate_line_masks(model: ModelSpec) -> CacheLineMasks:
    if (
        model.row_width > MAX_UNMASKED_ROW_WIDTH
        and model.vocabulary_size * model.row_width > MAX_UNMASKED_CELLS
    ):
        return CacheLineMasks(np.zeros(model.vocabulary_size + 1, np.int64), True)
    return CacheLineMasks(np.zeros(0, np.int64), None)


@compile_inline
def get_line_bit(topic: Any) -> Any:
    return 1 << (np.int64(to_index(topic) // to_index(LANE_COUNT)) & 63)


@compile_inline
def rebuild_line_masks(masks: CacheLineMasks, word_counts: np.ndarray) -> None:
    width = word_counts.shape[1]
    for word in range(len(masks.bits)):
        bits = 0
        for column in range(0, width, LANE_COUNT):
            bits |= get_line_bit(column) * (reduce_max(load_vector(word_counts, word * width + column)) > 0)
        masks.bits[word] = bits


@compile_inline
def update_line_mask(masks: CacheLineMasks, word: Any, topic: Any, count: Any) -> None:
    """Record that `count` (0 or 1) was added. The bit of a line that becomes zero stays set until the next sweep."""
    if masks.enabled is not None:
        masks.bits[to_index(word)] |= get_line_bit(topic) * count


@compile_inline
def get_line_mask(masks: CacheLineMasks, word: Any) -> Any:
    return masks.bits[to_index(word)] if masks.enabled is not None else ALL_LINES_MASK


@compile_inline
def prefetch_word_counts(
    masks: CacheLineMasks, word_counts: np.ndarray, words: np.ndarray, token: int
) -> None:
    width, last = word_counts.shape[1], len(words) - 1
    if masks.enabled is not None:  # a mask must be loaded before its lines can be prefetched
        prefetch_line(masks.bits, np.int64(words[to_index(min(token + 3 * PREFETCH_DISTANCE, last))]))
        word = np.int64(words[to_index(min(token + 2 * PREFETCH_DISTANCE, last))])
        bits = masks.bits[to_index(word)]
        for _ in range(UNROLLED_PREFETCH_LINES + 2):
            prefetch_line(word_counts, word * width + LANE_COUNT * find_lowest_set_bit(bits) if bits else 0)
            bits &= bits - 1
        while bits:
            prefetch_line(word_counts, word * width + LANE_COUNT * find_lowest_set_bit(bits))
            bits &= bits - 1
    else:
        row = np.int64(words[to_index(min(token + PREFETCH_DISTANCE, last))]) * width
        for line in range(UNROLLED_PREFETCH_LINES):
            prefetch_line(word_counts, row + min(line * LANE_COUNT, width - LANE_COUNT))
        if width > UNROLLED_PREFETCH_LINES * LANE_COUNT:
            for column in range(UNROLLED_PREFETCH_LINES * LANE_COUNT, width, LANE_COUNT):
                prefetch_line(word_counts, row + column)


class SweepBuffers(NamedTuple):
    """Working arrays of a sweep."""

    row_offsets: np.ndarray  # flat offset of the count row of each topical word of the post
    word_masks: np.ndarray  # the cache line mask of each topical word
    pseudocounts: np.ndarray  # β + k for each topical word
    weights: np.ndarray  # [2 × width]: initial mantissas, then running mantissas
    exponents: np.ndarray  # [2 × width], likewise
    alphas: np.ndarray  # α for a topic, 0 for padding
    lane_sums: np.ndarray  # [LANE_COUNT], the weights summed per lane
    line_masks: CacheLineMasks


def allocate_sweep_buffers(model: ModelSpec, corpus: CorpusBlock) -> SweepBuffers:
    capacity = int(np.diff(corpus.word_offsets).max(initial=0)) + WORD_BATCH_SIZE + 1
    is_topic = np.tile(np.arange(model.row_width) < model.topic_count, 2)
    return SweepBuffers(
        np.zeros(capacity, np.int64),
        np.full(capacity, ALL_LINES_MASK, np.int64),
        np.zeros(capacity, np.float32),
        np.full(2 * model.row_width, SCALE_EXPONENT_BITS, np.int32).view(np.float32),
        np.where(is_topic, 0, -(2**29)).astype(np.int32),
        np.where(is_topic[: model.row_width], model.alpha, 0).astype(np.float32),
        np.zeros(LANE_COUNT, np.float32),
        allocate_line_masks(model),
    )


@compile_inline
def draw_topic(weights: np.ndarray, start: int, topic_count: int, sums: np.ndarray, uniform: float) -> int:
    """Draw a topic in proportion to `weights[start:]`: first its lane, then its index within the lane."""
    lane_sums = load_vector(weights, start)
    for column in range(LANE_COUNT, topic_count, LANE_COUNT):
        lane_sums = lane_sums + load_vector(weights, start + column)
    store_vector(sums, 0, lane_sums)
    total = 0.0
    for lane in range(LANE_COUNT):
        total += sums[lane]
    target, cumulative, prefix_sum, lane = uniform * total, 0.0, 0.0, 0
    for other in range(LANE_COUNT - 1):
        cumulative += sums[other]
        is_below = cumulative <= target
        lane += is_below
        prefix_sum = cumulative if is_below else prefix_sum
    topic = lane = min(lane, topic_count - 1)  # rounding error must not select the padding
    for other in range(lane, topic_count - LANE_COUNT, LANE_COUNT):
        prefix_sum += weights[to_index(start + other)]
        topic += LANE_COUNT * (prefix_sum <= target)
    return topic


@compile_inline
def _get_topic_word(buffers: SweepBuffers, k: int) -> tuple[Any, Any, Any]:
    """Return the row offset, mask and pseudocount of the `k`th topical word, as scalars that fit in registers."""
    mask = buffers.word_masks[to_index(k)] if buffers.line_masks.enabled is not None else ALL_LINES_MASK
    return buffers.row_offsets[to_index(k)], mask, buffers.pseudocounts[to_index(k)]


@compile_inline
def _get_word_batch(buffers: SweepBuffers, k: int) -> tuple[Any, Any, Any, Any]:
    return (
        _get_topic_word(buffers, k),
        _get_topic_word(buffers, k + 1),
        _get_topic_word(buffers, k + 2),
        _get_topic_word(buffers, k + 3),
    )


@compile_inline
def load_smoothed_counts(word_counts: np.ndarray, word: Any, column: int) -> Any:
    row_offset, mask, pseudocount = word
    return (
        to_float_vector(load_vector_if(word_counts, row_offset + column, mask & get_line_bit(column) != 0))
        + pseudocount
    )


@compile_inline
def _multiply_word_batch(
    mantissas: Any, model: ModelSpec, word_counts: np.ndarray, batch: Any, k: int, column: int
) -> Any:
    """Multiply `mantissas`, for the topics from `column` on, by the terms of `batch` in equation 1's last factor."""
    total = to_float_vector(load_vector(word_counts, model.vocabulary_size * word_counts.shape[1] + column))
    smoothing = model.vocabulary_size * model.beta
    numerator = load_smoothed_counts(word_counts, batch[0], column) * load_smoothed_counts(
        word_counts, batch[1], column
    )
    numerator = numerator * (
        load_smoothed_counts(word_counts, batch[2], column)
        * load_smoothed_counts(word_counts, batch[3], column)
    )
    denominator = (total + (smoothing + k)) * (total + (smoothing + (k + 3)))
    return mantissas / (denominator * (denominator + 2)) * numerator  # (n + 1)(n + 2) = n(n + 3) + 2


@compile_inline
def compute_topic_weights(
    model: ModelSpec,
    counts: DenseCounts,
    buffers: SweepBuffers,
    topical_count: np.int64,
    rows: Any,
    factors: Any,
) -> float:
    """Write equation 1 for every topic, summed over the switch, to the second half of `weights`. Return the sum.

    `rows` are the mixture rows of the account and the interval, and `factors` scale their terms. Each topic keeps
    a separate exponent until the last batch, so no weight underflows however long the post is.
    """
    word_counts, mixtures = counts.word_topic_counts, counts.mixture_topic_counts
    weights, exponents, width = buffers.weights, buffers.exponents, word_counts.shape[1]
    for i in range(WORD_BATCH_SIZE):  # pad the last batch with factors of exactly 1
        buffers.row_offsets[to_index(topical_count + i)] = model.vocabulary_size * width
        buffers.word_masks[to_index(topical_count + i)] = ALL_LINES_MASK
        buffers.pseudocounts[to_index(topical_count + i)] = model.vocabulary_size * model.beta + (
            topical_count + i
        )
    source, k, max_exponent = 0, 0, 0
    while k + WORD_BATCH_SIZE < topical_count:
        batch, lane_maxima = _get_word_batch(buffers, k), load_vector(exponents, 0) | -(2**31)
        for column in range(0, width, LANE_COUNT):
            bits = bitcast_vector(
                _multiply_word_batch(
                    load_vector(weights, source + column), model, word_counts, batch, k, column
                )
            )
            exponent = load_vector(exponents, source + column) + (bits >> 23)
            store_vector(
                weights, width + column, bitcast_vector((bits & MANTISSA_MASK) | SCALE_EXPONENT_BITS)
            )
            store_vector(exponents, width + column, exponent)
            lane_maxima = compute_lanewise_max(lane_maxima, exponent)
        source, k, max_exponent = width, k + WORD_BATCH_SIZE, reduce_max(lane_maxima)

    batch, total = _get_word_batch(buffers, k), load_vector(buffers.alphas, 0) * 0
    for column in range(0, width, LANE_COUNT):
        bits = bitcast_vector(
            _multiply_word_batch(load_vector(weights, source + column), model, word_counts, batch, k, column)
        )
        bits = compute_lanewise_max(
            bits + (compute_lanewise_max(load_vector(exponents, source + column) - max_exponent, -255) << 23),
            MIN_WEIGHT_BITS,
        )
        user_counts = to_float_vector(load_vector(mixtures, np.int64(rows[0]) * width + column))
        prior = user_counts * factors[0] + load_vector(buffers.alphas, column)
        weight = bitcast_vector(bits) * (
            prior + to_float_vector(load_vector(mixtures, np.int64(rows[1]) * width + column)) * factors[1]
        )
        store_vector(weights, width + column, weight)
        total = total + weight
    return reduce_sum(total)

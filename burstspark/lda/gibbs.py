"""Collapsed Gibbs sweeps over one block of posts (Diao et al., equations 1 and 2)."""

import numpy as np

from burstspark.lda.model import (
    BACKGROUND_SWITCH,
    GLOBAL_SWITCH,
    PERSONAL_SWITCH,
    TOPICAL_SWITCH,
    CorpusBlock,
    DenseCounts,
    ModelSpec,
    TopicAssignments,
)
from burstspark.lda.simd import LANE_COUNT, load_vector, store_vector, to_float_vector
from burstspark.lda.weights import (
    SweepBuffers,
    allocate_sweep_buffers,
    compute_topic_weights,
    draw_topic,
    get_line_bit,
    get_line_mask,
    load_smoothed_counts,
    prefetch_word_counts,
    rebuild_line_masks,
    to_index,
    update_line_mask,
)
from burstspark.utils.jit import compile_inline, compile_kernel


def run_gibbs_sweep(
    model: ModelSpec, corpus: CorpusBlock, state: TopicAssignments, counts: DenseCounts, seed: int
) -> None:
    """Resample every latent variable of the block once, updating `state` and `counts` in-place."""
    kernel = _sweep_words if model.is_lda else _sweep_posts
    kernel(model, corpus, state, counts, allocate_sweep_buffers(model, corpus), np.uint64(seed))
    counts.mixture_topic_counts[-1] = counts.mixture_totals[-1] = 0


@compile_inline
def _draw_uniform(rng_state: np.uint64) -> tuple[np.uint64, float]:
    """Advance Knuth's 64-bit LCG. Return the new state and a uniform variate in [0, 1) from its high bits."""
    rng_state = rng_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return rng_state, np.int64(rng_state >> np.uint64(11)) * 2.0**-53


@compile_inline
def _compute_topical_odds(
    model: ModelSpec, topic_total: int, background_total: int, token_count: int
) -> float:
    """Return equation 2's odds of topical to background, without the factor of the word's own counts."""
    prior, smoothing = model.background_prior, model.vocabulary_size * model.beta
    numerator = (token_count - 1 - background_total + prior) * (background_total + smoothing)
    return numerator / ((background_total + prior) * (topic_total + smoothing))


@compile_inline
def _compute_odds_error_bound(word_count: int, min_total: int) -> float:
    """Bound the relative change in `_compute_topical_odds` when its four factors each move by at most `word_count`."""
    return 7 * (word_count + 1) / min_total if min_total > 16 * (word_count + 1) else np.inf


@compile_kernel
def _sweep_posts(
    model: ModelSpec,
    corpus: CorpusBlock,
    state: TopicAssignments,
    counts: DenseCounts,
    buffers: SweepBuffers,
    rng_state: np.uint64,
) -> None:
    """Sweep TimeUserLDA, TimeLDA or UserLDA: a topic z and a switch y per post, and a switch x per token."""
    user_offsets, user_rows, intervals, word_offsets, words = corpus
    labels, is_topical = state
    word_counts, mixtures, background_counts, mixture_totals, switches = counts
    row_offsets, word_masks, pseudocounts, weights, _, _, lane_sums, masks = buffers
    rebuild_line_masks(masks, word_counts)
    width = word_counts.shape[1]
    totals_row = to_index(model.vocabulary_size)
    local_row = to_index(len(mixtures) - 1)
    alpha, beta = model.alpha, model.beta
    global_count, post_count = switches[GLOBAL_SWITCH], switches[PERSONAL_SWITCH] + switches[GLOBAL_SWITCH]
    background_total = switches[BACKGROUND_SWITCH]
    token_count = switches[BACKGROUND_SWITCH] + switches[TOPICAL_SWITCH]

    for user in range(len(user_rows)):
        user_row = to_index(user_rows[user])
        if user_row == local_row:
            mixture_totals[local_row] = 0
            for column in range(width):
                mixtures[local_row, column] = 0
            for post in range(user_offsets[user], user_offsets[user + 1]):
                is_personal = 1 - (labels[post] & 1)
                mixtures[local_row, labels[post] >> 1] += is_personal
                mixture_totals[local_row] += is_personal

        for post in range(user_offsets[user], user_offsets[user + 1]):
            start, end = word_offsets[to_index(post)], word_offsets[to_index(post + 1)]
            interval_row = to_index(intervals[to_index(post)])
            topic, is_global = to_index(labels[to_index(post)] >> 1), labels[to_index(post)] & 1

            # Remove the post from the counts, and buffer its topical words.
            row = user_row + to_index(is_global) * (interval_row - user_row)
            mixtures[row, topic] -= 1
            mixture_totals[row] -= 1
            global_count -= is_global
            topical_count, repeat_count, previous = np.int64(0), np.int64(0), np.int64(-1)
            has_repeats = False
            for token in range(start, end):
                prefetch_word_counts(masks, word_counts, words, token)
                word, x = np.int64(words[to_index(token)]), np.int64(is_topical[to_index(token)])
                word_counts[to_index(word) if x | (masks.enabled is None) else totals_row, topic] -= x
                repeat_count *= word == previous
                has_repeats |= word == previous
                row_offsets[to_index(topical_count)] = word * width
                pseudocounts[to_index(topical_count)] = beta + repeat_count
                if masks.enabled is not None:
                    word_masks[to_index(topical_count)] = get_line_mask(masks, word)
                topical_count, repeat_count, previous = topical_count + x, repeat_count + x, word
            word_counts[totals_row, topic] -= topical_count

            # Equation 1: draw the topic from the sum of its personal and global terms, then the switch.
            personal_weight = model.has_personal * (post_count - 1 - global_count + model.global_prior)
            personal_weight *= mixture_totals[interval_row] + model.topic_count * alpha
            global_weight = model.has_global * (global_count + model.global_prior)
            global_weight *= mixture_totals[user_row] + model.topic_count * alpha
            scale = 1 / (personal_weight + global_weight)
            personal_weight, global_weight = personal_weight * scale, global_weight * scale
            total = compute_topic_weights(
                model,
                counts,
                buffers,
                topical_count,
                (user_row, interval_row),
                (personal_weight, global_weight),
            )
            rng_state, uniform = _draw_uniform(rng_state)
            if uniform * total >= weights[to_index(width) + topic]:  # most posts keep their topic
                weights[to_index(width) + topic] = 0
                rng_state, uniform = _draw_uniform(rng_state)
                topic = to_index(draw_topic(weights, width, model.topic_count, lane_sums, uniform))
            personal_weight *= mixtures[user_row, topic] + alpha
            global_weight *= mixtures[interval_row, topic] + alpha
            rng_state, uniform = _draw_uniform(rng_state)
            is_global = np.int64(uniform * personal_weight < (1 - uniform) * global_weight)

            # Add the post to the counts again.
            labels[to_index(post)] = 2 * np.int64(topic) + is_global
            row = user_row + to_index(is_global) * (interval_row - user_row)
            mixtures[row, topic] += 1
            mixture_totals[row] += 1
            global_count += is_global
            if has_repeats:  # otherwise each word is added only when it is resampled
                for token in range(start, end):
                    word_counts[words[to_index(token)], topic] += is_topical[to_index(token)]
                    update_line_mask(masks, words[to_index(token)], topic, is_topical[to_index(token)])
            topic_total = word_counts[totals_row, topic] + topical_count

            # Equation 2. The post barely changes the totals, so exact odds are computed only within `error_bound`.
            approximate_odds = _compute_topical_odds(model, topic_total, background_total, token_count)
            error_bound = _compute_odds_error_bound(
                end - start, min(topic_total, background_total, token_count - background_total)
            )
            for token in range(start, end):
                word, x = words[to_index(token)], np.int64(is_topical[to_index(token)])
                # A masked-out cache line was not prefetched, so access `totals_row`, which is overwritten below.
                is_loaded = get_line_mask(masks, word) & get_line_bit(topic) != 0
                in_topic = (
                    word_counts[to_index(word) if is_loaded else totals_row, topic] * is_loaded
                    - x * has_repeats
                )
                in_background = background_counts[word] - (1 - x)
                topic_total, background_total = topic_total - x, background_total - (1 - x)
                rng_state, uniform = _draw_uniform(rng_state)
                threshold, factor = uniform * (in_background + beta), (1 - uniform) * (in_topic + beta)
                weight = factor * approximate_odds
                if not abs(weight - threshold) > error_bound * threshold:
                    weight = factor * _compute_topical_odds(model, topic_total, background_total, token_count)
                x = np.int64(threshold < weight)
                is_topical[to_index(token)] = x
                word_counts[to_index(word) if is_loaded | x else totals_row, topic] = in_topic + x
                background_counts[word] = in_background + (1 - x)
                update_line_mask(masks, word, topic, x)
                topic_total, background_total = topic_total + x, background_total + (1 - x)
            word_counts[totals_row, topic] = topic_total

    switches[PERSONAL_SWITCH], switches[GLOBAL_SWITCH] = post_count - global_count, global_count
    switches[BACKGROUND_SWITCH], switches[TOPICAL_SWITCH] = background_total, token_count - background_total


@compile_kernel
def _sweep_words(
    model: ModelSpec,
    corpus: CorpusBlock,
    state: TopicAssignments,
    counts: DenseCounts,
    buffers: SweepBuffers,
    rng_state: np.uint64,
) -> None:
    """Sweep standard LDA: a topic per token, drawn from its post's mixture."""
    word_offsets, words, labels = corpus.word_offsets, corpus.words, state.labels
    word_counts, mixture = counts.word_topic_counts, counts.mixture_topic_counts[-1]
    weights, alphas, lane_sums = buffers.weights, buffers.alphas, buffers.lane_sums
    width, totals_row, masks = word_counts.shape[1], model.vocabulary_size, buffers.line_masks
    rebuild_line_masks(masks, word_counts)
    for post in range(len(word_offsets) - 1):
        start, end = word_offsets[post], word_offsets[post + 1]
        for token in range(start, end):
            mixture[labels[token] >> 1] += 1
        for token in range(start, end):
            prefetch_word_counts(masks, word_counts, words, token)
            word, topic = np.int64(words[token]), np.int64(labels[token] >> 1)
            word_counts[word, topic] -= 1
            word_counts[totals_row, topic] -= 1
            mixture[topic] -= 1
            for column in range(0, width, LANE_COUNT):
                weight = load_smoothed_counts(
                    word_counts, (word * width, get_line_mask(masks, word), model.beta), column
                ) / (
                    to_float_vector(load_vector(word_counts, totals_row * width + column))
                    + model.vocabulary_size * model.beta
                )
                weight = weight * (
                    to_float_vector(load_vector(mixture, column)) + load_vector(alphas, column)
                )
                store_vector(weights, column, weight)
            rng_state, uniform = _draw_uniform(rng_state)
            topic = np.int64(draw_topic(weights, 0, model.topic_count, lane_sums, uniform))
            labels[token] = 2 * topic
            word_counts[word, topic] += 1
            update_line_mask(masks, word, topic, 1)
            word_counts[totals_row, topic] += 1
            mixture[topic] += 1
        for token in range(start, end):
            mixture[labels[token] >> 1] = 0

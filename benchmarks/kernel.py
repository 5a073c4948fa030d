"""The Gibbs kernel compared with tomotopy's LDA, on the same generated corpus and one core."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tomotopy

from burstspark.datasets.posts import DAY_COUNT, PostGenerator
from burstspark.lda import gibbs
from burstspark.lda.model import MODEL_MIXTURE_FLAGS, CorpusBlock, ModelSpec, draw_initial_assignments
from burstspark.lda.sparse_counts import ShardCounts, accumulate_assignments
from burstspark.utils.arrays import (
    dictionary_encode,
    flatten_lists,
    get_parent_indices,
    mark_run_starts,
    to_numpy,
)
from burstspark.utils.timeline import DAY

PAPER_POST_COUNT = 3_967_927
WARMUP_SWEEPS, TIMED_SWEEPS = 10, 5


def generate_corpus_block(part_count: int, words_per_post: float, seed: int) -> tuple[CorpusBlock, int]:
    """The first `part_count` parts of a corpus of the paper's shape, and its vocabulary size."""
    generator = PostGenerator(PAPER_POST_COUNT, seed, words_per_post=words_per_post)
    posts = pa.concat_tables(map(generator.generate_part, range(min(part_count, generator.part_count))))
    times = to_numpy(posts["time"].cast(pa.int64()))
    posts = posts.take(order := np.lexsort((times, dictionary_encode(posts["user"])[0])))
    word_offsets, words = flatten_lists(pc.split_pattern(posts["text"], " "))
    encoded = words.dictionary_encode()
    word_indices = np.argsort(np.argsort(-np.bincount(to_numpy(encoded.indices))))[to_numpy(encoded.indices)]
    user_starts = np.flatnonzero(mark_run_starts(dictionary_encode(posts["user"])[0]))
    corpus = CorpusBlock(
        np.append(user_starts, len(posts)),
        np.full(len(user_starts), DAY_COUNT, np.uint32),  # every account lies in the one block
        (times[order] // DAY - times.min() // DAY).astype(np.uint32),
        word_offsets,
        np.sort(get_parent_indices(word_offsets) << 32 | word_indices).astype(np.uint32),
    )
    return corpus, len(encoded.dictionary)


def make_gibbs_sweep(
    corpus: CorpusBlock, vocabulary_size: int, topic_count: int, name: str
) -> Callable[[], None]:
    model = ModelSpec(
        topic_count,
        vocabulary_size,
        DAY_COUNT,
        0,
        50 / topic_count,
        0.01,
        1.0,
        1.0,
        *MODEL_MIXTURE_FLAGS[name],
    )
    rng, counts = np.random.default_rng(0), ShardCounts(model).counts
    state = draw_initial_assignments(model, corpus, rng)
    accumulate_assignments(model, corpus, state, counts)
    return lambda: gibbs.run_gibbs_sweep(model, corpus, state, counts, int(rng.integers(2**63)))


def make_tomotopy_trainer(corpus: CorpusBlock, topic_count: int, workers: int) -> Callable[[int], None]:
    model = tomotopy.LDAModel(k=topic_count, alpha=50 / topic_count, eta=0.01, seed=0)
    model.optim_interval = 0  # fixed priors, as in the paper
    words = corpus.words.astype(str)
    for first, end in zip(corpus.word_offsets[:-1], corpus.word_offsets[1:], strict=True):
        model.add_doc(words[first:end].tolist())
    model.train(0, workers=workers)
    return lambda sweeps: model.train(sweeps, workers=workers)


def time_call(function: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    start_time = clock()
    function()
    return clock() - start_time


def _measure_token_rate(sweep: Callable[[], Any], corpus: CorpusBlock) -> float:
    """Million tokens per CPU second: the median over TIMED_SWEEPS sweeps after the warm-up."""
    seconds = [time_call(sweep, time.process_time) for _ in range(WARMUP_SWEEPS + TIMED_SWEEPS)][
        WARMUP_SWEEPS:
    ]
    return len(corpus.words) / 1e6 / float(np.median(seconds))


def measure_kernel_rates(seed: int) -> Iterator[dict[str, Any]]:
    for topic_count, words_per_post, part_count in (
        (80, 6.12, 2),
        (20, 6.12, 2),
        (300, 6.12, 2),
        (1000, 6.12, 2),
        (80, 20, 1),
    ):
        corpus, vocabulary_size = generate_corpus_block(part_count, words_per_post, seed)
        train = make_tomotopy_trainer(corpus, topic_count, workers=1)
        peer_rate = _measure_token_rate(lambda train=train: train(1), corpus)  # type: ignore[misc]
        for name in MODEL_MIXTURE_FLAGS if (topic_count, part_count) == (80, 2) else ["time-user"]:
            rate = _measure_token_rate(make_gibbs_sweep(corpus, vocabulary_size, topic_count, name), corpus)
            shape = {
                "model": name,
                "topics": topic_count,
                "words": vocabulary_size,
                "words a post": round(words_per_post),
            }
            yield shape | {"M tokens/s": rate, "tomotopy": peer_rate, "ratio": rate / peer_rate}

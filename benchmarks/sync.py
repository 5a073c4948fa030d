"""The cost of one count synchronization at 2, 16 and 128 shards: bytes each way, and driver time."""

import pickle
import tempfile
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from benchmarks.kernel import generate_corpus_block, time_call
from burstspark.datasets.posts import DAY_COUNT
from burstspark.lda.chain import GibbsChain, RoundResult, write_corpus
from burstspark.lda.model import CorpusBlock, ModelSpec
from burstspark.lda.rounds import DRIVER_FAN_IN
from burstspark.lda.sparse_counts import SparseCounts, compute_shared_log_joint
from burstspark.storage.path import StoragePath

BLOCK_COUNT = 128
BURN_IN_SWEEPS = 30


def _slice_corpus(corpus: CorpusBlock, users: np.ndarray) -> CorpusBlock:
    posts = corpus.user_offsets[users[0] : users[-1] + 2]
    tokens = corpus.word_offsets[posts[0] : posts[-1] + 1]
    intervals, words = corpus.intervals[posts[0] : posts[-1]], corpus.words[tokens[0] : tokens[-1]]
    return CorpusBlock(posts - posts[0], corpus.user_rows[users], intervals, tokens - tokens[0], words)


def measure_sync_costs(seed: int) -> Iterator[dict[str, Any]]:
    """One round on a corpus of the paper's size, with its shards run in turn in this process."""
    corpus, vocabulary_size = generate_corpus_block(16, 6.12, seed)
    model = ModelSpec(80, vocabulary_size, DAY_COUNT, 0, 50 / 80, 0.01, 1.0, 1.0, True, True)
    with tempfile.TemporaryDirectory() as path:
        directory, users = (
            StoragePath.from_path(path),
            np.array_split(np.arange(len(corpus.user_rows)), BLOCK_COUNT),
        )
        chain = GibbsChain(
            model,
            seed,
            directory,
            dict(enumerate(write_corpus(directory, _slice_corpus(corpus, u), u) for u in users)),
            1,
            directory,
        )
        counts = chain.count_assignments(0, 0, path)
        counts = counts.add(chain.run_sweeps(0, counts, range(1, BURN_IN_SWEEPS + 1), [], path).count_delta)
        for shard_count in (2, 16, 128):
            run_sweeps = partial(
                chain._replace(shard_count=shard_count).run_sweeps,
                shared_counts=counts,
                kept_sweeps=[],
                cache_directory=path,
            )
            results = [
                run_sweeps(shard, sweeps=range(BURN_IN_SWEEPS + 1, BURN_IN_SWEEPS + 2))
                for shard in range(shard_count)
            ]
            # As Spark's tree of depth 2.
            group_count = shard_count if shard_count <= DRIVER_FAN_IN else int(np.ceil(shard_count**0.5))
            payloads = [
                pickle.dumps(reduce(RoundResult.merge, results[group::group_count]))
                for group in range(group_count)
            ]
            yield {
                "shards": shard_count,
                "MB to each shard": len(pickle.dumps(counts)) / 1e6,
                "MB from each": len(pickle.dumps(results[0])) / 1e6,
                "MB to the driver": sum(map(len, payloads)) / 1e6,
                "driver seconds": time_call(partial(_merge_on_driver, model, counts, payloads)),
            }


def _merge_on_driver(model: ModelSpec, counts: SparseCounts, payloads: list[bytes]) -> None:
    merged = counts.add(reduce(RoundResult.merge, map(pickle.loads, payloads)).count_delta)
    compute_shared_log_joint(model, merged)
    pickle.dumps(merged)

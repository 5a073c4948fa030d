"""The per-shard operations of a Gibbs chain. All state is in files, so any executor can run any round."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from burstspark.lda import gibbs
from burstspark.lda.model import CorpusBlock, ModelSpec, TopicAssignments, draw_initial_assignments
from burstspark.lda.sparse_counts import (
    ShardCounts,
    SparseCounts,
    accumulate_assignments,
    compute_local_log_joint,
)
from burstspark.lda.stored_counts import IndexMapping
from burstspark.storage.path import StoragePath
from burstspark.utils.arrays import build_list_array, flatten_lists, mark_run_starts, to_numpy
from burstspark.utils.jit import compile_kernel

_CORPUS_DTYPES = (np.int64, np.uint32, np.uint32, np.int64, np.uint32)


class RoundResult(NamedTuple):
    """The output of one or more shards for one round."""

    count_delta: SparseCounts
    local_log_joint: int  # in thousandths: integer addition is independent of order

    def merge(self, other: RoundResult) -> RoundResult:
        return RoundResult(
            self.count_delta.add(other.count_delta), self.local_log_joint + other.local_log_joint
        )


def build_sampler_corpus(block: pa.Table, mapping: IndexMapping) -> CorpusBlock:
    """`block` has the columns `user_key`, `interval` and `words`, and is sorted by account."""
    user_keys, shared_users = to_numpy(block["user_key"]), mapping.accounts
    user_offsets = np.flatnonzero(mark_run_starts(user_keys))
    users = user_keys[user_offsets]
    rows = np.where(np.isin(users, shared_users), np.searchsorted(shared_users, users), len(shared_users))
    word_offsets, words = flatten_lists(block["words"])
    word_rows = np.zeros(mapping.words.max(initial=0) + 1, np.uint32)
    word_rows[mapping.words] = np.arange(len(mapping.words))
    return CorpusBlock(
        np.append(user_offsets, len(block)),
        (len(mapping.intervals) + rows).astype(np.uint32),
        np.searchsorted(mapping.intervals, to_numpy(block["interval"])).astype(np.uint32),
        word_offsets,
        word_rows[to_numpy(words)],
    )


def write_corpus(directory: StoragePath, corpus: CorpusBlock, post_keys: np.ndarray) -> str:
    """Write `corpus` under its content hash, and `post_keys` to a sidecar file. Return the file name."""
    sizes = np.array([len(array) for array in corpus], np.int64)
    content = b"".join(array.tobytes() + bytes(-array.nbytes % 8) for array in (sizes, *corpus))
    name = hashlib.sha256(content + post_keys.tobytes()).hexdigest()[:32]
    (directory / name).write_bytes(content)
    (directory / f"{name}-keys").write_bytes(post_keys.tobytes())
    return name


def _open_corpus(path: StoragePath, cache_directory: str) -> CorpusBlock:
    """Memory-map a block. A remote file is first copied to `cache_directory` on the executor."""
    if not path.is_local:
        local_path = StoragePath.from_path(Path(cache_directory) / f"burstspark-{path.name}")
        if not local_path.exists():
            local_path.write_bytes(path.read_bytes())
        path = local_path
    content = pa.memory_map(path.key).read_buffer()
    arrays, offset = [], 8 * len(_CORPUS_DTYPES)
    for dtype, size in zip(
        _CORPUS_DTYPES, np.frombuffer(content, np.int64, len(_CORPUS_DTYPES)), strict=True
    ):
        arrays.append(np.frombuffer(content, dtype, size, offset))
        offset += arrays[-1].nbytes + -arrays[-1].nbytes % 8
    return CorpusBlock(*arrays)


class GibbsChain(NamedTuple):
    """A chain's model, seed and file locations."""

    model: ModelSpec
    seed: int
    corpus_directory: StoragePath
    block_files: dict[int, str]  # block index to file name in `corpus_directory`
    shard_count: int
    directory: StoragePath

    def _get_state_file(self, sweep: int, block: int) -> StoragePath:
        return self.directory / f"state-{sweep}-{block}"

    def _get_sample_file(self, sweep: int, block: int) -> StoragePath:
        return self.directory / f"sample-{sweep}-{block}"

    def _open_shard_corpora(self, shard: int, cache_directory: str) -> dict[int, CorpusBlock]:
        files = {block: name for block, name in self.block_files.items() if block % self.shard_count == shard}
        return {
            block: _open_corpus(self.corpus_directory / name, cache_directory)
            for block, name in files.items()
        }

    def _create_rng(self, sweep: int, block: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, sweep, block])

    def _load_state(self, sweep: int, block: int, corpus: CorpusBlock) -> TopicAssignments:
        if sweep == 0:
            return draw_initial_assignments(self.model, corpus, self._create_rng(0, block))
        content, token_count = self._get_state_file(sweep, block).read_bytes(), len(corpus.words)
        labels = np.frombuffer(
            content, np.uint16, token_count if self.model.is_lda else len(corpus.intervals)
        )
        is_topical = np.unpackbits(np.frombuffer(content, np.uint8, offset=labels.nbytes), count=token_count)
        return TopicAssignments(labels.copy(), is_topical)

    def count_assignments(self, shard: int, sweep: int, cache_directory: str) -> SparseCounts:
        """Count the shard's assignments after `sweep`, to initialize or resume the chain."""
        shard_counts = ShardCounts(self.model)
        for block, corpus in self._open_shard_corpora(shard, cache_directory).items():
            accumulate_assignments(
                self.model, corpus, self._load_state(sweep, block, corpus), shard_counts.counts
            )
        return shard_counts.extract_delta()

    def run_sweeps(
        self,
        shard: int,
        shared_counts: SparseCounts,
        sweeps: range,
        kept_sweeps: Sequence[int],
        cache_directory: str,
    ) -> RoundResult:
        """Run `sweeps` against a copy of `shared_counts`, and store the labels of `kept_sweeps` as samples."""
        shard_counts = ShardCounts(self.model, shared_counts)
        corpora = self._open_shard_corpora(shard, cache_directory)
        states = {block: self._load_state(sweeps[0] - 1, block, corpus) for block, corpus in corpora.items()}
        for sweep in sweeps:
            for block, state in states.items():
                seed = int(self._create_rng(sweep, block).integers(2**63))
                gibbs.run_gibbs_sweep(self.model, corpora[block], state, shard_counts.counts, seed)
                if sweep in kept_sweeps:
                    self._get_sample_file(sweep, block).write_bytes(state.labels.tobytes())
        log_joint = 0.0
        for block, state in states.items():
            packed = state.labels.tobytes() + np.packbits(state.is_topical).tobytes()
            self._get_state_file(sweeps[-1], block).write_bytes(packed)
            log_joint += compute_local_log_joint(self.model, corpora[block], state.labels)
        return RoundResult(shard_counts.extract_delta(), round(1000 * log_joint))

    def remove_state(self, shard: int, sweep: int) -> None:
        for block in self.block_files:
            if block % self.shard_count == shard:
                self._get_state_file(sweep, block).remove()

    def compute_majority_labels(self, block: int, kept_sweeps: Sequence[int]) -> np.ndarray:
        """Return the most frequent label over `kept_sweeps` of each post, or of each token in standard LDA."""
        samples = [
            np.frombuffer(self._get_sample_file(sweep, block).read_bytes(), np.uint16)
            for sweep in kept_sweeps
        ]
        return compute_run_modes(
            np.stack(samples, axis=1).ravel(), np.arange(len(samples[0]) + 1) * len(kept_sweeps)
        )

    def label_block(
        self, block: int, kept_sweeps: Sequence[int], mapping: IndexMapping, cache_directory: str
    ) -> pa.Table:
        """Return each post's key, interval, `topic` and `is_global`."""
        labels, name = self.compute_majority_labels(block, kept_sweeps), self.block_files[block]
        corpus = _open_corpus(self.corpus_directory / name, cache_directory)
        keys = (self.corpus_directory / f"{name}-keys").read_bytes()
        columns = {"post_key": np.frombuffer(keys, np.int64), "interval": mapping.intervals[corpus.intervals]}
        if self.model.is_lda:
            offsets = corpus.word_offsets
            columns["word_topics"] = build_list_array(offsets, mapping.topics[labels >> 1])
            labels = compute_run_modes(labels, offsets.copy())
        return pa.table({**columns, "topic": mapping.topics[labels >> 1], "is_global": labels & 1 == 1})


@compile_kernel
def compute_run_modes(labels: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the mode of each run `labels[offsets[i]:offsets[i + 1]]`. Ties go to the label seen last."""
    modes, counts = np.zeros(len(offsets) - 1, np.uint16), np.zeros(1 << 16, np.int32)
    for run in range(len(modes)):
        max_count = 0
        for label in labels[offsets[run] : offsets[run + 1]]:
            counts[label] += 1
            if counts[label] >= max_count:
                max_count, modes[run] = int(counts[label]), label
        for label in labels[offsets[run] : offsets[run + 1]]:
            counts[label] = 0
    return modes

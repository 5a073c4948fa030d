"""Partition the posts into the sampler's blocks, and store each post with the topic that the sampler assigns."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import SparkFiles
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from burstspark.errors import InputError
from burstspark.ingest.accounts import AccountStatistics
from burstspark.ingest.validation import ValidationSummary
from burstspark.lda.chain import build_sampler_corpus, write_corpus
from burstspark.lda.model import MODEL_MIXTURE_FLAGS, ModelSpec, get_local_mixture_row
from burstspark.lda.rounds import SamplingResult, ShardedCorpus
from burstspark.lda.stored_counts import IndexMapping
from burstspark.settings import TopicSettings
from burstspark.spark.arrow import (
    BLOCK_ROWS,
    SERIALIZED_BATCH_SCHEMA,
    compute_block_index,
    compute_interval_index,
    deserialize_batches,
    map_groups,
    map_items,
    map_partitions,
    serialize_batches,
)
from burstspark.spark.tables import write_table
from burstspark.storage.manifest import Part
from burstspark.storage.path import StoragePath
from burstspark.storage.schemas import ASSIGNMENTS_SCHEMA
from burstspark.storage.writer import ResultWriter
from burstspark.utils.arrays import to_array, to_numpy
from burstspark.utils.timeline import TimeBlocks

MAX_MODEL_COUNTS = 2**28  # 1 GiB per worker
TOKENS_PER_BLOCK = 3_000_000
# An account with more than this share of a block's posts is spread over all blocks, to avoid skew.
HEAVY_ACCOUNT_BLOCK_SHARE = 0.1

_BLOCK_FILES_SCHEMA = pa.schema({"block": pa.int32(), "file": pa.string()})


def build_topic_model(settings: TopicSettings, mapping: IndexMapping) -> ModelSpec:
    """`settings.alpha` must be set."""
    assert settings.alpha
    has_personal, has_global = MODEL_MIXTURE_FLAGS[settings.model]
    model = ModelSpec(
        topic_count=len(mapping.topics),
        vocabulary_size=len(mapping.words),
        interval_count=len(mapping.intervals),
        shared_user_count=len(mapping.accounts),
        alpha=settings.alpha,
        beta=settings.beta,
        global_prior=settings.global_prior,
        background_prior=settings.background_prior,
        has_personal=has_personal,
        has_global=has_global,
    )
    if (model.vocabulary_size + get_local_mixture_row(model)) * model.row_width > MAX_MODEL_COUNTS:
        raise InputError(
            f"{model.vocabulary_size:,} words and {model.interval_count:,} intervals times "
            f"{model.topic_count:,} topics is over the limit of {MAX_MODEL_COUNTS:,} counts: "
            "pass fewer --topics or a smaller --max-vocabulary"
        )
    return model


def write_shards(
    posts: DataFrame,
    encode: Callable[[pa.Table], pa.Table],
    mapping: IndexMapping,
    accounts: AccountStatistics,
    token_count: int,
    post_count: int,
    shard_count: int,
    directory: StoragePath,
) -> ShardedCorpus:
    """Write `posts` as blocks, partitioned by account."""
    block_count = shard_count * max(1, -(-token_count // (shard_count * TOKENS_PER_BLOCK)))
    heavy_keys = accounts.top_account_keys[
        accounts.top_account_row_counts > HEAVY_ACCOUNT_BLOCK_SHARE * post_count / block_count
    ].tolist()
    block_key = F.when(F.col("user_key").isin(*heavy_keys), F.col("post_key")).otherwise(F.col("user_key"))

    def write_block(block: pa.Table) -> pa.Table:
        encoded = encode(block.sort_by([(name, "ascending") for name in ("user_key", "time", "post_key")]))
        file = write_corpus(directory, build_sampler_corpus(encoded, mapping), encoded["post_key"].to_numpy())
        return pa.table({"block": [block["block"][0].as_py()], "file": [file]})

    directory.create_directory()
    projected = posts.select(
        "user_key", "post_key", "time", "terms", F.pmod(block_key, F.lit(block_count)).alias("block")
    )
    files = map_groups(projected, F.col("block"), block_count, write_block, _BLOCK_FILES_SCHEMA).collect()
    return ShardedCorpus(dict(sorted(map(tuple, files))), shard_count, token_count)


def write_assignments(
    posts: DataFrame,
    sampling: SamplingResult,
    mapping: IndexMapping,
    encode: Callable[[pa.Table], pa.Table],
    validation: ValidationSummary,
    writer: ResultWriter,
) -> list[Part]:
    """Shuffle posts and labels by output file, and join them there. A Spark join would shuffle every text twice."""
    chain, kept_sweeps = sampling.chain, sampling.kept_sweeps
    layout = TimeBlocks.from_sizes(validation.interval_row_counts, BLOCK_ROWS)

    def serialize_labels(block: int) -> list[pa.Table]:
        labels = chain.label_block(block, kept_sweeps, mapping, SparkFiles.getRootDirectory())
        indices = layout.get_block_indices(to_numpy(labels["interval"]), to_numpy(labels["post_key"]))
        return [serialize_batches(labels, indices)]

    def join_labels(block: pa.Table) -> pa.Table:
        rows, labels = encode(block.filter(block["block"].is_null())), deserialize_batches(block)
        labels = labels.take(pc.index_in(rows["post_key"], to_array(labels["post_key"])))
        for name in set(labels.column_names) - set(rows.column_names):
            rows = rows.append_column(name, labels[name])
        return rows

    with_interval = posts.withColumn(
        "interval", compute_interval_index(F.col("time"), validation.timeline.boundaries)
    )
    with_file = with_interval.withColumn("group_index", compute_block_index(layout, "post_key")).drop(
        "interval"
    )
    batches = map_items(
        posts.sparkSession,
        list(chain.block_files),
        len(chain.block_files),
        serialize_labels,
        SERIALIZED_BATCH_SCHEMA,
    )
    combined = with_file.unionByName(batches, allowMissingColumns=True)
    files = combined.repartitionById(layout.block_count, F.col("group_index").cast("int"))
    order = ("time", "post_key")
    return write_table(files, writer, "assignments", ASSIGNMENTS_SCHEMA, order, join_labels, map_partitions)

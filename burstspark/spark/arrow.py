"""Passing rows between Spark and Python as Arrow tables, once per block, and the expressions that partition them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from burstspark.storage.parquet import cast_to_schema
from burstspark.utils.timeline import TimeBlocks

# Large enough to amortize the per-call overhead, and small enough that a worker stays well under 1 GB.
BLOCK_ROWS = 250_000
BLOCK_BYTES = 64 << 20

BlockTransform = Callable[[pa.Table], pa.Table]

# A block as one binary value, which avoids Spark's per-row overhead. For small rows that is most of the cost.
SERIALIZED_BLOCK_SCHEMA = pa.schema({"block": pa.binary()})
# `group_index` is the index of the group that receives the batch.
SERIALIZED_BATCH_SCHEMA = SERIALIZED_BLOCK_SCHEMA.append(pa.field("group_index", pa.int32()))


def map_blocks(frame: DataFrame, transform: BlockTransform, schema: pa.Schema) -> DataFrame:
    """Apply `transform` to blocks of bounded size. Spark determines which rows share a block."""

    def map_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        buffered: list[pa.RecordBatch] = []
        for batch in batches:
            buffered.append(batch)
            size = sum(b.get_total_buffer_size() for b in buffered)
            if sum(map(len, buffered)) >= BLOCK_ROWS or size >= BLOCK_BYTES:
                yield from _transform_batches(buffered, transform, schema)
        yield from _transform_batches(buffered, transform, schema)

    return frame.mapInArrow(map_partition, from_arrow_schema(schema))


def map_groups(
    frame: DataFrame, group_index: Column, group_count: int, transform: BlockTransform, schema: pa.Schema
) -> DataFrame:
    """Apply `transform` to each whole group, in its own task. `group_index` is in [0, `group_count`).

    The caller must choose groups that fit in a worker's memory. Row order within a group is unspecified.
    """
    return map_partitions(frame.repartitionById(group_count, group_index.cast("int")), transform, schema)


def map_partitions(frame: DataFrame, transform: BlockTransform, schema: pa.Schema) -> DataFrame:
    """Apply `transform` to each whole partition of `frame`, which must fit in a worker's memory."""

    def map_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from _transform_batches(list(batches), transform, schema)

    return frame.mapInArrow(map_partition, from_arrow_schema(schema))


def map_items[T](
    spark: SparkSession,
    items: Sequence[T],
    task_count: int,
    transform: Callable[[T], Iterable[pa.Table]],
    schema: pa.Schema,
) -> DataFrame:
    """Return the tables that `transform` produces from each of the driver's `items`, such as file names."""

    def map_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for index in chain.from_iterable(batch["id"].to_pylist() for batch in batches):
            for table in transform(items[index]):
                yield from cast_to_schema(table, schema).to_batches()

    indices = spark.range(len(items), numPartitions=task_count)
    return indices.mapInArrow(map_partition, from_arrow_schema(schema))


def partition_by_time(row_counts: np.ndarray, key: str, max_rows: int = BLOCK_ROWS) -> tuple[Column, int]:
    """Return a group index and count for `map_groups`, from `row_counts[interval_count]`.

    An interval with more than `max_rows` rows is split by the column `key`.
    """
    layout = TimeBlocks.from_sizes(row_counts, max_rows)
    return compute_block_index(layout, key), layout.block_count


def compute_block_index(layout: TimeBlocks, key: str | Column) -> Column:
    interval = F.col("interval")
    return lookup_array(layout.first_blocks, interval) + F.pmod(
        key, lookup_array(layout.split_counts, interval)
    )


def compute_interval_index(time: Column, boundaries: np.ndarray) -> Column:
    """Return the interval index of `time`, which lies within `boundaries[interval_count + 1]`, in microseconds.

    Intervals have nearly equal lengths, so a division is off by at most one, and two comparisons correct it.
    """
    index = ((time - int(boundaries[0])) / _get_mean_length(boundaries)).cast("int")
    start, end = (compute_interval_start(index + shift, boundaries) for shift in (0, 1))
    return index - (time < start).cast("int") + (time >= end).cast("int")


def compute_interval_start(index: Column, boundaries: np.ndarray) -> Column:
    """Return `boundaries[index]`. If all intervals have one length, the query plan holds no array."""
    length = _get_mean_length(boundaries)
    residuals = boundaries - length * np.arange(len(boundaries))
    return index.cast("long") * length + lookup_array(residuals, index)


def _get_mean_length(boundaries: np.ndarray) -> int:
    return -(-int(boundaries[-1] - boundaries[0]) // (len(boundaries) - 1))


def lookup_array(values: np.ndarray, index: Column) -> Column:
    """Return `values[index]` for an integer array. The query plan holds it without its constant start and end."""
    changes = np.flatnonzero(np.diff(values))
    first, last = (int(changes[0]), int(changes[-1]) + 1) if len(changes) else (0, 0)
    # One string, because `F.lit` of a list costs a JVM call per element.
    text = ",".join(map(str, values[first : last + 1].tolist()))
    array = F.split(F.lit(text), ",").cast("array<bigint>")
    return F.get(array, F.least(F.greatest(index.cast("int"), F.lit(first)), F.lit(last)) - first)


def collect_table(frame: DataFrame, schema: pa.Schema) -> pa.Table:
    """Collect `frame`, which must be small, on the driver."""
    return cast_to_schema(frame.toArrow(), schema).combine_chunks()


def serialize_block(block: pa.Table) -> pa.Table:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, block.schema) as writer:
        writer.write_table(block)
    return pa.table({"block": [sink.getvalue().to_pybytes()]})


def collect_serialized_blocks(serialized: DataFrame) -> list[pa.Table]:
    """Collect and deserialize a frame of `SERIALIZED_BLOCK_SCHEMA` on the driver."""
    return [deserialize_block(block.as_py()) for block in serialized.toArrow()["block"]]


def deserialize_block(content: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


def serialize_batches(rows: pa.Table, groups: np.ndarray) -> pa.Table:
    """Serialize one batch per distinct group index in `groups[row_count]`, as `SERIALIZED_BATCH_SCHEMA`."""
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")
    distinct, offsets, counts = np.unique(groups[order], return_index=True, return_counts=True)
    rows = rows.take(order)
    blocks = [
        serialize_block(rows.slice(offset, count)) for offset, count in zip(offsets, counts, strict=True)
    ]
    return pa.concat_tables([SERIALIZED_BLOCK_SCHEMA.empty_table(), *blocks]).append_column(
        "group_index", pa.array(distinct)
    )


def deserialize_batches(batches: pa.Table) -> pa.Table:
    """Concatenate the rows of `batches`, which must have at least one non-null `block`."""
    blocks = batches["block"].drop_null()
    return pa.concat_tables(deserialize_block(block.as_buffer()) for block in blocks).combine_chunks()


def _transform_batches(
    buffered: list[pa.RecordBatch], transform: BlockTransform, schema: pa.Schema
) -> list[pa.RecordBatch]:
    """Clears `buffered`, so that a block is in memory only once."""
    if not sum(map(len, buffered)):
        return []
    block = pa.Table.from_batches(buffered).combine_chunks()
    buffered.clear()
    return cast_to_schema(transform(block), schema).combine_chunks().to_batches()

"""Stored tables as DataFrames, and DataFrames as stored tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from burstspark.spark.arrow import (
    BlockTransform,
    lookup_array,
    map_blocks,
    map_items,
)
from burstspark.storage.manifest import Part
from burstspark.storage.migration import is_derived_table
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import MAX_INTERVAL_INDEX, ResultReader
from burstspark.storage.schemas import TABLE_SCHEMAS
from burstspark.storage.writer import ResultWriter

PART_SCHEMA = pa.schema({"name": pa.string(), "bytes": pa.int64(), "first": pa.int32(), "last": pa.int32()})
_MIN_TASK_BYTES = 8 << 20  # smaller files share a task


def read_table(
    spark: SparkSession, result: ResultReader, table: str, first: int = 0, last: int = MAX_INTERVAL_INDEX
) -> DataFrame:
    """Read the rows of `table` in the intervals `first` to `last`, inclusive. Only overlapping parts are opened."""
    schema = TABLE_SCHEMAS[result.job][table]
    frame = read_parts(spark, result, result.get_parts(table, first, last), schema)
    return (
        frame
        if (first, last) == (0, MAX_INTERVAL_INDEX)
        else frame.where(F.col("interval").between(first, last))
    )


def read_public_table(spark: SparkSession, result: ResultReader, table: str) -> DataFrame:
    """Read any table of `result` for the public API, including those migrated from format 1."""
    result.get_schema(table)
    if is_derived_table(result.manifest, table):
        return spark.createDataFrame(result.read_table(table))
    return read_table(spark, result, table)


def read_parts(
    spark: SparkSession, result: ResultReader, parts: Sequence[Part], schema: pa.Schema
) -> DataFrame:
    if not parts:
        return spark.range(0).select(
            *(F.lit(None).cast(field.dataType).alias(field.name) for field in from_arrow_schema(schema))
        )
    files = (result.get_path(part.name).hadoop_glob for part in parts)
    return spark.read.schema(from_arrow_schema(schema)).parquet(*files)


def write_table(
    frame: DataFrame,
    writer: ResultWriter,
    table: str,
    schema: pa.Schema,
    sort_columns: Sequence[str] = (),
    transform: BlockTransform = lambda block: block,
    mapper: Callable[[DataFrame, BlockTransform, pa.Schema], DataFrame] = map_blocks,
    **options: Any,
) -> list[Part]:
    """Write `frame` as at least one part of `table`, each sorted by `sort_columns`.

    Each block of `mapper` becomes one part: pass `map_partitions` to write each partition of `frame` whole.
    `transform` runs on each block before it is written, so the columns that it adds never pass through the JVM.
    """

    def write_block(block: pa.Table) -> pa.Table:
        rows = cast_to_schema(transform(block), schema)
        rows = rows.sort_by([(name, "ascending") for name in sort_columns]) if sort_columns else rows
        return build_parts_table([writer.write_part(table, rows, **options)])

    written = mapper(frame, write_block, PART_SCHEMA)
    return [Part(*row) for row in written.collect()] or [writer.write_part(table, schema.empty_table())]


def build_parts_table(parts: Iterable[Part]) -> pa.Table:
    return pa.Table.from_pylist([part.as_dict() for part in parts], PART_SCHEMA)


def map_parts(
    spark: SparkSession, parts: Sequence[Part], transform: Callable[[Part], pa.Table], schema: pa.Schema
) -> DataFrame:
    """Apply `transform` to each part. It reads the file itself, so those rows never pass through the JVM."""
    return map_items(spark, parts, _choose_task_count(parts), lambda part: [transform(part)], schema)


def read_intervals(spark: SparkSession, result: ResultReader, table: str, is_read: np.ndarray) -> DataFrame:
    """Read the rows of `table` in the mask `is_read[interval_count]`. Only the parts that hold them are opened."""
    parts = result.select_parts(table, is_read)
    rows = read_parts(spark, result, parts, TABLE_SCHEMAS[result.job][table])
    return rows.where(lookup_array(is_read.astype(int), F.col("interval")) == 1)


def _choose_task_count(parts: Sequence[Part]) -> int:
    return max(1, min(len(parts), -(-sum(part.bytes for part in parts) // _MIN_TASK_BYTES)))


def rewrite_parts(
    spark: SparkSession,
    result: ResultReader,
    writer: ResultWriter,
    parts: Sequence[Part],
    update: Callable[[Part, pa.Table], pa.Table],
) -> list[Part]:
    """Apply `update` to each part's rows. A part is kept if the same table is returned, and dropped if no rows."""

    def rewrite_part(part: Part) -> pa.Table:
        rows = result.read_part(part)
        changed = update(part, rows)
        if not len(changed):
            return build_parts_table([])
        return build_parts_table([part if changed is rows else writer.write_part(part.table, changed)])

    return (
        [Part(*row) for row in map_parts(spark, parts, rewrite_part, PART_SCHEMA).collect()] if parts else []
    )


def rewrite_table(
    spark: SparkSession,
    result: ResultReader,
    writer: ResultWriter,
    table: str,
    transform: BlockTransform,
    parts: Sequence[Part] | None = None,
) -> ResultReader:
    """Return `result` with `transform` applied to the rows of `table`, in `parts` or else in all of its parts."""
    parts = result.get_parts(table) if parts is None else parts
    changed = rewrite_parts(spark, result, writer, parts, lambda _, rows: transform(rows))
    if not changed and parts == result.get_parts(table) and parts:  # an empty table keeps one part
        changed = [writer.write_part(table, result.get_schema(table).empty_table())]
    replaced = set(parts)
    kept = [part for part in result.manifest.parts if part not in replaced]
    return result.with_manifest(result.manifest.replace_fields(parts=kept + changed))

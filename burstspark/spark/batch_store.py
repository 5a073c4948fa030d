"""Blocks of rows that are read in many passes. Spark's cache would copy each through the JVM on every pass."""

import uuid
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from burstspark.spark.arrow import (
    SERIALIZED_BLOCK_SCHEMA,
    BlockTransform,
    collect_serialized_blocks,
    deserialize_block,
    map_items,
    serialize_block,
)
from burstspark.storage.path import StoragePath

_FILE_NAME_SCHEMA = pa.schema({"name": pa.string()})

# Applies a transform to each block, and returns the output as a frame with the given schema.
BlockSource = Callable[[BlockTransform, pa.Schema], DataFrame]


class ArrowBatchStore(NamedTuple):
    """Arrow files under the run's checkpoint directory, which every executor can read."""

    spark: SparkSession
    directory: StoragePath
    file_names: list[str]

    @classmethod
    def from_source(
        cls, source: BlockSource, transform: BlockTransform, directory: StoragePath
    ) -> ArrowBatchStore:
        """Store the output of `transform` for each block of `source`."""

        def write_block(block: pa.Table) -> pa.Table:
            name = f"{uuid.uuid4().hex}.arrows"
            serialized = serialize_block(transform(block).combine_chunks())
            (directory / name).write_bytes(serialized["block"][0].as_buffer())
            return pa.table({"name": [name]})

        directory.create_directory()
        written = source(write_block, _FILE_NAME_SCHEMA)
        return cls(written.sparkSession, directory, [row["name"] for row in written.collect()])

    def map(self, transform: BlockTransform, schema: pa.Schema) -> DataFrame:
        """Apply `transform` to each block. This method is a `BlockSource`."""
        directory, names = self.directory, self.file_names
        task_count = max(1, len(names))
        return map_items(
            self.spark,
            names,
            task_count,
            lambda name: [transform(_read_arrow_file(directory / name))],
            schema,
        )

    def advance_state(
        self, transform: Callable[[pa.Table, pa.Table | None], tuple[pa.Table, pa.Table]], step: int
    ) -> pa.Table:
        """Run one `step`, counted from 0, of an iteration that keeps a state per block, and collect its output.

        `transform` takes a block and its previous state, and returns its next state and its output.
        """
        directory, names = self.directory, self.file_names

        def advance_block(name: str) -> list[pa.Table]:
            previous_state = _read_arrow_file(directory / f"{name}.{step - 1}") if step else None
            state, output = transform(_read_arrow_file(directory / name), previous_state)
            (directory / f"{name}.{step}").write_bytes(serialize_block(state)["block"][0].as_buffer())
            return [serialize_block(output)]

        outputs = map_items(self.spark, names, len(names), advance_block, SERIALIZED_BLOCK_SCHEMA)
        return pa.concat_tables(collect_serialized_blocks(outputs))

    def read(self) -> pa.Table:
        """Read all rows on the driver, without Spark."""
        return pa.concat_tables(_read_arrow_file(self.directory / name) for name in self.file_names)

    def collect(self, transform: BlockTransform, schema: pa.Schema) -> pa.Table:
        """Apply `transform` to each block, and collect the output as one table on the driver."""
        blocks = collect_serialized_blocks(
            self.map(lambda block: serialize_block(transform(block)), SERIALIZED_BLOCK_SCHEMA)
        )
        return pa.concat_tables([schema.empty_table(), *blocks])


def _read_arrow_file(file: StoragePath) -> pa.Table:
    return deserialize_block(pa.memory_map(file.key).read_buffer() if file.is_local else file.read_bytes())

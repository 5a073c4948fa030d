"""Aggregate the stored bookmarks into `counts` (signals per tag and interval) and each interval's volume."""

from collections.abc import Sequence
from itertools import batched
from typing import Any, cast

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from burstspark.settings import TagSettings
from burstspark.spark.arrow import compute_block_index, map_groups, map_partitions
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_parts, read_table, write_table
from burstspark.storage.changes import count_parts_per_interval, replace_parts
from burstspark.storage.compaction import drop_intervals
from burstspark.storage.manifest import Manifest, Part
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import BOOKMARKS_SCHEMA, SIGNALS, TAG_COUNTS_SCHEMA
from burstspark.tags.signals import (
    CAPPED_COLUMN_BY_SIGNAL,
    TAG_VALUE_COLUMNS,
    AuthorityScores,
    SignalCombiner,
    compute_coverage_weights,
    compute_resource_ages,
)
from burstspark.utils.arrays import to_numpy
from burstspark.utils.timeline import TimeBlocks

_RESOURCE_FILES_PER_BATCH = 10  # looked up at once: up to 5 million keys
_PARTIAL_CELLS_SCHEMA = pa.schema(
    {"key": pa.string(), "interval": pa.int32(), **dict.fromkeys(TAG_VALUE_COLUMNS, pa.float64())}
)
# Keys rarely repeat within a file, so dictionary encoding them would only cost time.
_TAG_COUNTS_WRITE_OPTIONS: dict[str, Any] = {
    "use_dictionary": ["kind", "interval", "start"],
    "write_statistics": ["key", "interval"],
}


def rebuild_tag_counts(context: RunContext, result: ResultReader, parts: Sequence[Part]) -> ResultReader:
    """Replace the `counts` and volumes of the intervals that the bookmark `parts` cover."""
    manifest, interval_count = result.manifest, len(result.timeline)
    is_rebuilt = count_parts_per_interval(parts, interval_count) > 0
    with context.time_step("signals", "summing each tag's signals"):
        layout = plan_bookmark_blocks(parts, interval_count)
        bookmarks = read_parts(context.spark, result, parts, BOOKMARKS_SCHEMA)
        cells = sum_tag_cells(combine_bookmarks(context, result, bookmarks, layout), layout)
        written = _write_tag_counts(context, result, cells)
        sums = compute_signal_volumes(
            read_parts(context.spark, result, written, TAG_COUNTS_SCHEMA), interval_count
        )
        retained = drop_intervals(result, context.writer, "counts", is_rebuilt)

    def merge_volume(name: str, previous: Sequence[float]) -> np.ndarray:
        padded = np.pad(np.array(previous, float), (0, interval_count - len(previous)))
        return np.where(is_rebuilt, sums[name], padded)

    signals = SIGNALS if _get_authority_scale(manifest) else SIGNALS[:2]
    manifest = replace_parts(manifest, result.get_parts("counts"), retained + written).replace_fields(
        volume=merge_volume("observed", manifest.volume).astype(int).tolist(),
        signal_volumes={
            name: merge_volume(name, manifest.signal_volumes.get(name, [])).tolist() for name in signals
        },
    )
    return result.with_manifest(manifest)


def plan_bookmark_blocks(parts: Sequence[Part], interval_count: int) -> TimeBlocks:
    """Return blocks that hold about as many bookmarks as one of `parts`."""
    part_shares = np.zeros(interval_count)
    for part in parts:
        part_shares[part.interval_slice] += 1 / max(1, len(part_shares[part.interval_slice]))
    return TimeBlocks.from_sizes(part_shares, max_rows=1)


def combine_bookmarks(
    context: RunContext, result: ResultReader, bookmarks: DataFrame, layout: TimeBlocks
) -> DataFrame:
    """Return each block's partial sums by tag and interval.

    Within its interval, a bookmark goes to its account's block and to its resource's, which may be the same.
    """
    settings = cast(TagSettings, result.settings)
    memory, weights = (
        settings.coverage_memory,
        compute_coverage_weights(settings.coverage_beta, settings.coverage_memory),
    )
    scores = read_table(context.spark, result, "authority").select(
        F.xxhash64("user").alias("user"), "authority"
    )
    authorities = AuthorityScores.from_table(
        scores.toArrow(), settings.hits_reset, _get_authority_scale(result.manifest)
    )
    combiner = context.broadcast_value(
        SignalCombiner(weights, authorities, settings.account_cap or 0, layout)
    )

    def combine_block(block: pa.Table) -> pa.Table:
        interval = to_numpy(block["interval"])
        parts = result.get_parts("resources", interval.min() - memory, interval.max())
        first_seen = (
            pa.concat_tables(map(result.read_part, batch))
            for batch in batched(parts, _RESOURCE_FILES_PER_BATCH, strict=False)
        )
        return combiner.value.combine(block, compute_resource_ages(block, first_seen, memory))

    account_block, resource_block = (compute_block_index(layout, key) for key in ("user_key", "resource_key"))
    rows = bookmarks.select("tags", "user_key", "resource_key", "interval")
    # Parquet's statistics skip the files without a split interval.
    is_split = F.col("interval").isin(np.flatnonzero(layout.split_counts > 1).tolist())
    copies = rows.where(is_split & (account_block != resource_block)).withColumn("block", resource_block)
    routed = rows.withColumn("block", account_block).union(copies)
    return map_groups(routed, F.col("block"), layout.block_count, combine_block, _PARTIAL_CELLS_SCHEMA)


def sum_tag_cells(partial_cells: DataFrame, layout: TimeBlocks) -> DataFrame:
    """Reduce `partial_cells` to one row per tag and interval, with one partition per block of `layout`."""
    # Grouping by `block` too lets one shuffle serve both the reduce and the layout.
    sums = (
        partial_cells.withColumn("block", compute_block_index(layout, F.xxhash64("key")).cast("int"))
        .repartitionById(layout.block_count, "block")
        .groupBy("block", "interval", "key")
        .agg(*(F.sum(name).alias(name) for name in TAG_VALUE_COLUMNS))
    )
    # The accounts' capped sums count a shared resource once per account, so `coverage` bounds them.
    return sums.drop("block").withColumn("coverage_counted", F.least("coverage", "coverage_counted"))


def compute_signal_volumes(counts: DataFrame, interval_count: int) -> dict[str, np.ndarray]:
    """Sum `observed` and each capped signal over all tags. Each array is `[intervals]`."""
    columns = {"observed": "observed", **CAPPED_COLUMN_BY_SIGNAL}
    sums = np.zeros((interval_count, len(columns)))
    for interval, *values in counts.groupBy("interval").sum(*columns.values()).collect():
        sums[interval] = values
    return dict(zip(columns, sums.T, strict=True))


def _write_tag_counts(context: RunContext, result: ResultReader, cells: DataFrame) -> list[Part]:
    boundaries = result.timeline.boundaries

    def add_stored_columns(block: pa.Table) -> pa.Table:
        block = block.append_column("kind", pa.repeat("tag", len(block)))
        return block.append_column("start", pa.array(boundaries[to_numpy(block["interval"])]))

    order = ("key", "interval")
    return write_table(
        cells,
        context.writer,
        "counts",
        TAG_COUNTS_SCHEMA,
        order,
        add_stored_columns,
        map_partitions,
        **_TAG_COUNTS_WRITE_OPTIONS,
    )


def _get_authority_scale(manifest: Manifest) -> float:
    """Return the factor that gives active accounts a mean authority of 1, or 0 if none is in the graph."""
    graph = manifest.graph
    return 1 / graph.mean_authority if graph and graph.missing_share < 1 and graph.mean_authority > 0 else 0.0

"""Normalize and deduplicate validated rows, and store them as the `bookmarks` table, partitioned by time.

A file holds whole intervals, except that an interval over `INTERVAL_SPLIT_ROWS` is split by account.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from burstspark.errors import classify_row_errors
from burstspark.ingest.accounts import build_account_key
from burstspark.ingest.readers import EMPTY_INPUT_LAYOUT, InputRows, read_bookmarks
from burstspark.ingest.sources import InputSource
from burstspark.ingest.validation import (
    ValidationSummary,
    flag_erased_rows,
    flag_excluded_rows,
    validate_rows,
)
from burstspark.progress import log
from burstspark.settings import TagSettings
from burstspark.spark.arrow import (
    SERIALIZED_BLOCK_SCHEMA,
    collect_serialized_blocks,
    compute_interval_index,
    map_groups,
    partition_by_time,
    serialize_block,
)
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_parts
from burstspark.storage.changes import count_parts_per_interval
from burstspark.storage.manifest import Part, RowCounts
from burstspark.storage.parquet import FAST_PARQUET_OPTIONS, cast_to_schema
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import BOOKMARKS_SCHEMA
from burstspark.storage.writer import ResultWriter
from burstspark.text.normalization import normalize_tag
from burstspark.utils.arrays import (
    ArrowColumn,
    build_list_array,
    compute_offsets,
    dictionary_encode,
    filter_list_elements,
    flatten_lists,
    get_parent_indices,
    has_disallowed_bytes,
    mark_run_starts,
    to_numpy,
)
from burstspark.utils.hashing import mark_first_occurrences
from burstspark.utils.timeline import MAX_MINUTE_INTERVALS

_NORMALIZED_TAG_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789_.:+-"  # such tags need no normalization
_BOOKMARK_INTERVAL_BITS = MAX_MINUTE_INTERVALS.bit_length()

BOOKMARK_FILE_ROWS = 250_000  # small intervals share a file up to this size
INTERVAL_SPLIT_ROWS = 1_000_000  # the most that one task holds; a larger interval is split
# No dictionary for `tags`: Spark's reader takes twice as long over one with so many entries.
_BOOKMARK_WRITE_OPTIONS = FAST_PARQUET_OPTIONS | {"write_statistics": ["interval"]}


def normalize_tag_lists(lists: ArrowColumn) -> pa.ListArray:
    """Normalize each tag and drop the blank ones."""
    offsets, tags = flatten_lists(lists)
    tags = tags.fill_null("")
    if (needs_normalizing := has_disallowed_bytes(tags, _NORMALIZED_TAG_BYTES)).any():
        codes, distinct = dictionary_encode(tags.filter(needs_normalizing))
        normalized = pa.array(map(normalize_tag, distinct.to_pylist()), pa.string())
        tags = pc.replace_with_mask(tags, needs_normalizing, normalized.take(codes))
    return filter_list_elements(offsets, tags, to_numpy(pc.binary_length(tags)) > 0)


def deduplicate_bookmarks(rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Merge the rows of each `bookmark_key`. Return them, and which `rows` added a tag.

    The result is independent of the row order. Rows that are not `is_new` add their tags first.
    """
    order, (offsets, tags) = _compute_bookmark_order(rows), flatten_lists(rows["tags"])
    tag, distinct = dictionary_encode(tags)
    offsets, tags = flatten_lists(build_list_array(offsets, tag).take(order))
    is_start = mark_run_starts(to_numpy(rows["bookmark_key"])[order])
    row, tag = get_parent_indices(offsets), to_numpy(tags)
    is_added = mark_first_occurrences(np.cumsum(is_start)[row] * len(distinct) + tag)
    added_counts = np.bincount(row[is_added], minlength=len(rows))
    lengths = np.add.reduceat(added_counts, np.flatnonzero(is_start))

    bookmarks = rows.drop_columns("tags").take(order[is_start][lengths > 0])
    lists = build_list_array(compute_offsets(lengths[lengths > 0]), distinct.take(tag[is_added]))
    has_added = np.zeros(len(rows), bool)
    has_added[order] = added_counts > 0
    return bookmarks.append_column("tags", lists), has_added


def _compute_bookmark_order(rows: pa.Table) -> np.ndarray:
    """Argsort by interval and key. One packed integer orders nearly all rows; only ties compare all columns."""
    interval, key = to_numpy(rows["interval"]).astype(np.int64), to_numpy(rows["bookmark_key"])
    packed = (interval << 63 - _BOOKMARK_INTERVAL_BITS) + (key >> _BOOKMARK_INTERVAL_BITS + 1)
    order = np.argsort(packed)
    is_start = mark_run_starts(packed[order])
    is_tied = ~is_start | ~np.append(is_start[1:], True)
    tied = rows.take(order[is_tied])
    tied = tied.append_column("joined", pc.binary_join(tied["tags"], " "))
    columns = ("interval", "bookmark_key", "is_new", "joined", "name", "group")
    sort_keys = [(name, "ascending") for name in columns]
    order[is_tied] = order[is_tied][to_numpy(pc.sort_indices(tied, sort_keys))]
    return order


class BookmarkWriteSummary(NamedTuple):
    """The parts written, and counts of the rows that were `is_new`."""

    parts: list[Part]
    used_count: int
    blank_count: int  # rows whose tags were all blank
    added_per_interval: np.ndarray  # `[intervals]`: the rows that each interval gained


def add_bookmark_keys(rows: DataFrame, boundaries: np.ndarray, placeholders: Sequence[str]) -> DataFrame:
    """Select the columns of `BOOKMARKS_SCHEMA`, and `is_new`. Account, resource and time identify a bookmark."""
    return rows.select(
        *("user", "name", "resource", "tags", "group"),
        F.timestamp_micros("time").alias("time"),
        build_account_key(placeholders, hash_bookmark_identity()).alias("user_key"),
        F.xxhash64("resource").alias("resource_key"),
        compute_interval_index(F.col("time"), boundaries).alias("interval"),
        F.lit(True).alias("is_new"),
    )


def hash_bookmark_key() -> Column:
    return F.xxhash64("user_key", "resource_key", "time")


def hash_bookmark_identity() -> Column:
    """Return a hash that is stable across runs. `time` is in microseconds."""
    return F.xxhash64("user", "resource", "time")


def store_bookmarks(rows: DataFrame, sizes: np.ndarray, writer: ResultWriter) -> BookmarkWriteSummary:
    """Deduplicate and write `rows` from `add_bookmark_keys`. `sizes` estimates each interval's row count."""

    def store_block(block: pa.Table) -> pa.Table:
        block = block.set_column(block.column_names.index("tags"), "tags", normalize_tag_lists(block["tags"]))
        bookmarks, has_added = deduplicate_bookmarks(block)
        is_new, is_blank = to_numpy(block["is_new"]), to_numpy(pc.list_value_length(block["tags"])) == 0
        bookmarks = cast_to_schema(bookmarks, BOOKMARKS_SCHEMA)
        part = (
            writer.write_part("bookmarks", bookmarks, **_BOOKMARK_WRITE_OPTIONS) if len(bookmarks) else None
        )
        summary = {
            "part": part and part.as_dict(),
            "used": (has_added & is_new).sum(),
            "blank": is_blank.sum(),
            "added": np.bincount(to_numpy(block["interval"])[has_added & is_new], minlength=len(sizes)),
        }
        return serialize_block(pa.Table.from_pylist([summary]))

    serialized = map_groups(
        rows.withColumn("bookmark_key", hash_bookmark_key()),
        *assign_bookmark_files(sizes),
        store_block,
        SERIALIZED_BLOCK_SCHEMA,
    )
    summaries = [block.to_pylist()[0] for block in collect_serialized_blocks(serialized)]
    return BookmarkWriteSummary(
        [Part(**summary["part"]) for summary in summaries if summary["part"]],
        sum(summary["used"] for summary in summaries),
        sum(summary["blank"] for summary in summaries),
        sum((np.array(summary["added"]) for summary in summaries), np.zeros(len(sizes), np.int64)),
    )


def assign_bookmark_files(sizes: np.ndarray) -> tuple[Column, int]:
    """Return each row's file index, and the file count.

    An interval of between `BOOKMARK_FILE_ROWS` and `INTERVAL_SPLIT_ROWS` rows fills one file.
    """
    weights = np.maximum(
        np.minimum(sizes, BOOKMARK_FILE_ROWS), sizes * (BOOKMARK_FILE_ROWS / INTERVAL_SPLIT_ROWS)
    )
    return partition_by_time(weights, "user_key", BOOKMARK_FILE_ROWS)


def read_and_validate_bookmarks(
    context: RunContext, settings: TagSettings, source: InputSource, previous: ResultReader | None = None
) -> tuple[InputRows, ValidationSummary]:
    with context.time_step("read", "reading the bookmarks"), classify_row_errors():
        frame, columns, layout, notes = read_bookmarks(
            context.spark, source, settings, previous.manifest.layout if previous else EMPTY_INPUT_LAYOUT
        )
        log.info("columns: %s", ", ".join(f"{role} = {name}" for role, name in columns.items()))
        frame = flag_erased_rows(
            flag_excluded_rows(frame, settings, previous), hash_bookmark_identity(), previous
        )
        # Rereading Parquet is faster than caching it.
        if isinstance(source, DataFrame) or not all(file.path.name.endswith(".parquet") for file in source):
            frame = context.persist_frame(frame)
        return InputRows(frame, columns, layout), validate_rows(
            frame, settings, context.writer, previous, notes
        )


def get_bookmark_row_counts(validation: ValidationSummary, written: BookmarkWriteSummary) -> RowCounts:
    counts = validation.row_counts.with_dropped_rows("no_tags", written.blank_count)
    return counts.with_dropped_rows("duplicate", counts.used - written.used_count)


def add_bookmarks(
    context: RunContext, result: ResultReader, rows: DataFrame, validation: ValidationSummary
) -> tuple[list[Part], BookmarkWriteSummary]:
    """Merge `rows` into the parts that cover their intervals. Return the replaced parts and the write summary."""
    manifest, timeline = result.manifest, validation.timeline
    is_affected = validation.mark_intervals_with_rows()
    old_parts = select_overlapping_parts(result, is_affected)

    stored_sizes = np.array(manifest.volume) * min(1, manifest.rows.used / max(1, sum(manifest.volume)))
    sizes = validation.interval_row_counts.copy()
    sizes[: len(stored_sizes)] += stored_sizes * (count_parts_per_interval(old_parts, len(stored_sizes)) > 0)
    for part in set(result.get_parts("bookmarks", int(is_affected.argmax()))) - set(old_parts):
        sizes[part.interval_slice.start] = BOOKMARK_FILE_ROWS  # no new file may span a retained one
    new_rows = add_bookmark_keys(rows.where(validation.is_usable), timeline.boundaries, manifest.placeholders)
    old_rows = read_parts(context.spark, result, old_parts, BOOKMARKS_SCHEMA).withColumn(
        "is_new", F.lit(False)
    )
    return old_parts, store_bookmarks(new_rows.unionByName(old_rows), sizes, context.writer)


def select_overlapping_parts(result: ResultReader, is_selected: np.ndarray) -> list[Part]:
    """Return the bookmark parts with an `is_selected` interval and, transitively, those that share one with them."""
    selected: list[Part] = []
    while (expanded := result.select_parts("bookmarks", is_selected)) != selected:
        selected, is_selected = (
            expanded,
            is_selected | (count_parts_per_interval(expanded, len(is_selected)) > 0),
        )
    return selected

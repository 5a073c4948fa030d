"""The Spark step of the migration from format 1: its bookmarks as the current `bookmarks` and `resources`."""

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from burstspark.spark.arrow import map_partitions
from burstspark.spark.context import RunContext
from burstspark.spark.tables import map_parts, write_table
from burstspark.storage import migration
from burstspark.storage.changes import replace_parts
from burstspark.storage.manifest import Manifest
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import BOOKMARKS_SCHEMA
from burstspark.tags.bookmarks import assign_bookmark_files
from burstspark.tags.resources import FirstSeenBuilder, select_seen_from_stored
from burstspark.utils.arrays import to_array


def migrate_bookmarks(context: RunContext, result: ResultReader) -> ResultReader:
    """Return `result` with current tables. The copy lacks timestamps, so `restore_bookmarks` discards it."""
    if result.has_table("resources"):
        return result
    users = to_array(result.read_table("authority", ["user"])["user"])
    account_keys = context.broadcast_value((users, migration.compute_legacy_account_keys(users.to_pylist())))
    old_parts, sizes = result.get_parts("bookmarks"), np.array(result.manifest.volume)
    with context.time_step("prepare", "sorting the bookmarks of format 1 by time"):
        rows = map_parts(
            context.spark,
            old_parts,
            lambda part: migration.add_bookmark_users(result.read_part(part), *account_keys.value),
            BOOKMARKS_SCHEMA.append(pa.field("age", pa.int16())),
        )
        user_key = F.when(F.col("user").isNull(), F.col("user_key")).otherwise(F.xxhash64("user"))
        rows = rows.withColumns({"resource_key": F.xxhash64("resource"), "user_key": user_key})
        file_index, file_count = assign_bookmark_files(sizes)
        files = rows.repartitionById(file_count, file_index.cast("int"))
        bookmarks = write_table(files, context.writer, "bookmarks", BOOKMARKS_SCHEMA, mapper=map_partitions)
        resources = FirstSeenBuilder(sizes).add_frame(select_seen_from_stored(rows)).store(context.writer)
    return result.with_manifest(replace_parts(result.manifest, old_parts, bookmarks + resources))


def restore_bookmarks(manifest: Manifest, original: ResultReader) -> Manifest:
    """Undo `migrate_bookmarks(original)` in `manifest`."""
    tables = ("bookmarks", "resources")
    migrated = [part for part in manifest.parts if part.table in tables]
    return replace_parts(manifest, migrated, [part for table in tables for part in original.get_parts(table)])

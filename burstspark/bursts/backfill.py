"""Extend a stored timeline backwards, for an update whose rows precede the result's first interval."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from burstspark.spark.tables import rewrite_table
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import TABLE_SCHEMAS
from burstspark.storage.writer import ResultWriter
from burstspark.utils.timeline import Timeline

_INTERVAL_COLUMNS = ("interval", "first_interval", "last_interval")


def prepend_intervals(
    spark: SparkSession, writer: ResultWriter, result: ResultReader, timeline: Timeline
) -> ResultReader:
    """Return `result` with its intervals reindexed from the start of `timeline`, which must contain them."""
    offset = int(timeline.find_intervals(result.timeline.boundaries[:1])[0])
    if not offset:
        return result
    for table, schema in TABLE_SCHEMAS[result.job].items():
        if table == "model" or set(schema.names) & set(_INTERVAL_COLUMNS):
            result = rewrite_table(spark, result, writer, table, partial(_shift_intervals, table, offset))
    manifest = result.manifest
    return result.with_manifest(
        manifest.replace_fields(
            borders=timeline.boundaries[:offset].tolist() + manifest.borders,
            volume=[0] * offset + manifest.volume,
            signal_volumes={
                name: [0.0] * offset + volume for name, volume in manifest.signal_volumes.items()
            },
        )
    )


def _shift_intervals(table: str, offset: int, rows: pa.Table) -> pa.Table:
    shifted = {
        name: pc.add(rows[name], np.int32(offset)) for name in _INTERVAL_COLUMNS if name in rows.column_names
    }
    if table == "model":
        shifted["key"] = pc.if_else(
            pc.equal(rows["kind"], "interval"), pc.add(rows["key"], offset), rows["key"]
        )
    elif table == "resources":  # `age` counts the intervals before the first
        first_seen = pc.subtract(shifted["interval"], rows["age"])
        shifted["interval"] = pc.max_element_wise(first_seen, 0)
        shifted["age"] = pc.subtract(shifted["interval"], first_seen)
    columns = [shifted.get(name, rows[name]) for name in rows.column_names]
    return pa.table(columns, rows.column_names).cast(rows.schema)

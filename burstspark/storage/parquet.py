"""Reading and writing Parquet files at a `StoragePath`."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from burstspark.storage.path import StoragePath

COMPACT_PARQUET_OPTIONS = {"compression": "zstd", "compression_level": -1}
# For a table that is only read by full scans: 20% larger, and twice as fast to read.
FAST_PARQUET_OPTIONS = {
    "compression": "lz4",
    "compression_level": None,
    "use_dictionary": False,
    "write_statistics": False,
}


def write_parquet(path: StoragePath, table: pa.Table, **options: Any) -> int:
    """Write `table`, and return the file's size in bytes."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **COMPACT_PARQUET_OPTIONS | options)
    content = sink.getvalue()
    path.write_bytes(content)
    return len(content)


def read_parquet(path: StoragePath, columns: list[str] | None = None, where: Any = None) -> pa.Table:
    """Read those of `columns` that the file has, filtered by the Arrow expression `where` if it is given."""
    with pq.ParquetFile(path.filesystem_path, filesystem=path.filesystem) as file:
        present = columns and [name for name in columns if name in file.schema_arrow.names]
        if where is None:
            return file.read(present, use_threads=False).combine_chunks()
    return pq.read_table(
        path.filesystem_path, columns=present, filesystem=path.filesystem, filters=where, partitioning=None
    )


def cast_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Order and cast the columns of `table` as in `schema`, and fill missing columns with nulls."""
    columns = [
        table[field.name].cast(field.type)
        if field.name in table.column_names
        else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)

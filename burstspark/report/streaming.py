"""Stream posts to stdout. There may be millions, so cells are formatted in Arrow."""

import sys
from collections.abc import Iterator
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from burstspark.report.printing import (
    CONTROL_CHARACTER_PATTERN,
    FORMULA_PREFIX_PATTERN,
    NEGATIVE_NUMBER_PATTERN,
    escape_json_control_characters,
    print_table,
)

_PRINT_BATCH_ROWS = 20_000  # rows converted to Python objects at a time


def print_posts(tables: Iterator[pa.Table], output_format: str) -> None:
    """`tables` must yield at least one table, and all must have the same columns."""
    first = next(tables)
    column_names = first.column_names
    batches = (
        batch
        for table in chain([first], tables)
        for batch in _format_time_column(table).to_batches(_PRINT_BATCH_ROWS)
    )
    if output_format == "csv":
        print(",".join(column_names))
        sys.stdout.writelines(map(_format_csv_batch, batches))
    elif output_format == "json":
        print("[", end="")
        for batch_index, batch in enumerate(filter(len, batches)):
            lines = msgspec.json.Encoder().encode_lines(batch.to_pylist()).decode().rstrip("\n")
            print(
                ",\n" if batch_index else "\n",
                escape_json_control_characters(lines.replace("\n", ",\n")),
                sep="",
                end="",
            )
        print("\n]")
    elif len(first):
        text_last = sorted(column_names, key=lambda name: name == "text")
        print_table((batch.to_pylist() for batch in batches), text_last)
    else:
        print("no posts", file=sys.stderr)


def _format_time_column(table: pa.Table) -> pa.Table:
    """ISO 8601 to the second, as in bursts."""
    times = table["time"]
    seconds = pc.floor_temporal(times.cast(pa.timestamp("us")), unit="second").cast(
        pa.timestamp("s", times.type.tz)
    )
    formatted = pc.strftime(seconds, "%Y-%m-%dT%H:%M:%S%Ez")
    return table.set_column(table.schema.get_field_index("time"), "time", formatted)


def _format_csv_batch(batch: pa.RecordBatch) -> str:
    sink = pa.BufferOutputStream()
    escaped = pa.record_batch([_escape_csv_column(column) for column in batch.columns], batch.schema.names)
    csv.write_csv(escaped, sink, csv.WriteOptions(include_header=False))
    return sink.getvalue().to_pybytes().decode()


def _escape_csv_column(texts: pa.Array) -> pa.Array:
    """Escape cells as `printing.write_escaped_csv` does, but keep line breaks."""
    texts = pc.replace_substring_regex(
        pc.replace_substring(texts, "\r\n", "\n"), CONTROL_CHARACTER_PATTERN, " "
    )
    is_formula = pc.match_substring_regex(texts, FORMULA_PREFIX_PATTERN)
    if not pc.any(is_formula).as_py():
        return texts
    needs_escape = pc.and_not(is_formula, pc.match_substring_regex(texts, NEGATIVE_NUMBER_PATTERN))
    return pc.if_else(needs_escape, pc.binary_join_element_wise("'", texts, ""), texts)

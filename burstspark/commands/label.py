"""The `label` command: label arbitrary rows with a stored result, which is not modified."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from burstspark.commands.lifecycle import open_run_context
from burstspark.commands.run import JOBS, list_job_inputs, make_session_factory, resolve_update_settings
from burstspark.errors import InputError
from burstspark.ingest.validation import translate_corrupt_file_errors
from burstspark.progress import INPUT_ACCEPTED, log
from burstspark.spark.arrow import map_blocks
from burstspark.storage.parquet import write_parquet
from burstspark.storage.path import StoragePath
from burstspark.storage.reader import ResultReader

LABEL_MARKER_FILE = "_LABELLED"  # marks a directory that this command may overwrite
_LABEL_SUMMARY_SCHEMA = pa.schema({"name": pa.string(), "rows": pa.int64(), "problems": pa.int64()})


def run_label(
    result: ResultReader,
    source: Sequence[str] | DataFrame,
    directory: StoragePath,
    overrides: Mapping[str, Any],
    spark: SparkSession | None,
) -> StoragePath:
    """Write each row with its labels to `directory`, as Parquet."""
    settings = resolve_update_settings(result, overrides)
    rows = source if isinstance(source, DataFrame) else list_job_inputs(source, settings, directory)
    existing_names = [] if directory.get_info().is_file else directory.list_names()
    if (
        result.directory.contains(directory)
        or directory.get_info().is_file
        or (existing_names and LABEL_MARKER_FILE not in existing_names)
    ):
        raise InputError(f"--out {directory} is not empty, or is inside the result: name a new directory")

    def write_block(block: pa.Table) -> pa.Table:
        name = f"part-{uuid.uuid4().hex}.parquet"
        write_parquet(directory / name, block)
        return pa.table(
            [[name], [len(block)], [len(block["problem"].drop_null())]], schema=_LABEL_SUMMARY_SCHEMA
        )

    with (
        open_run_context(make_session_factory(settings, rows, spark)) as context,
        context.time_step("label", "labelling each row with its topic, burst and story"),
        translate_corrupt_file_errors(),
    ):
        labelled = JOBS[result.job].label_rows(context, result, settings, rows)
        directory.create_directory()
        (directory / LABEL_MARKER_FILE).write_bytes(b"")
        written = map_blocks(labelled, write_block, _LABEL_SUMMARY_SCHEMA).collect()
    if not written:
        raise InputError("the input has no rows")
    # Any other part is from an earlier run or a retried task.
    for name in set(directory.list_names()) - {row["name"] for row in written}:
        if name.startswith("part-"):
            (directory / name).remove()
    row_count, problem_count = (sum(row[name] for row in written) for name in ("rows", "problems"))
    log.info(
        "labelled %s rows; %s have a problem instead",
        f"{row_count - problem_count:,}",
        f"{problem_count:,}",
        extra=INPUT_ACCEPTED,
    )
    return directory

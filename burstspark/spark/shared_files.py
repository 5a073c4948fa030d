"""Ensuring that remote executors can access a run's files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pyarrow import fs
from pyspark.sql import SparkSession

from burstspark.errors import InputError
from burstspark.ingest.files import InputFile
from burstspark.spark.properties import is_local_master
from burstspark.storage.path import S3_VARIABLES, StoragePath
from burstspark.storage.writer import ResultWriter


def is_distributed(spark: SparkSession) -> bool:
    return not is_local_master(str(spark.sparkContext.master))


@contextmanager
def forward_s3_credentials(spark: SparkSession) -> Iterator[None]:
    """Pass the driver's S3 credentials to the executors' Python. Spark passes them only to their Hadoop client.

    They are removed on exit: in the caller's session they would outlive the next token rotation.
    """
    environment = spark.sparkContext.environment
    added = {
        name: os.environ[name] for name in S3_VARIABLES if name in os.environ and name not in environment
    }
    environment.update(added)
    try:
        yield
    finally:
        for name in added:
            environment.pop(name, None)


def require_shared_output(spark: SparkSession, writer: ResultWriter) -> None:
    probe = writer.checkpoint_directory / f"probe-{writer.run_id}"
    writer.checkpoint_directory.create_directory()
    probe.write_bytes(b"")
    if not _is_visible_to_executors(spark, [writer.claim_file, probe]):
        raise InputError(
            f"the executors cannot see {writer.directory} or {writer.checkpoint_directory}: "
            "put --out and --checkpoint-dir on a file system that the whole cluster shares"
        )


def require_shared_input(spark: SparkSession, files: Sequence[InputFile]) -> None:
    local_paths = [file.path for file in files if file.path.is_local][:1]
    if local_paths and is_distributed(spark) and not _is_visible_to_executors(spark, local_paths):
        raise InputError(
            f"the executors cannot see {local_paths[0]}: put the input on a file system that the cluster shares"
        )


def copy_to_shared_storage(
    spark: SparkSession, files: Sequence[InputFile], directory: StoragePath
) -> list[InputFile]:
    """Return `files`, with those on the driver's disk copied to `directory` if the executors are remote."""

    def copy_file(index: int, file: InputFile) -> InputFile:
        target = directory / f"{index}-{file.path.name}"
        directory.create_directory()
        fs.copy_files(
            file.path.filesystem_path, target.filesystem_path, file.path.filesystem, target.filesystem
        )
        return replace(file, path=target)

    return [
        copy_file(i, file) if is_distributed(spark) and file.path.is_local and not file.table_format else file
        for i, file in enumerate(files)
    ]


def _is_visible_to_executors(spark: SparkSession, files: Sequence[StoragePath]) -> bool:
    rdd = spark.sparkContext.parallelize(range(spark.sparkContext.defaultParallelism))
    return all(rdd.map(lambda _: all(file.exists() for file in files)).collect())

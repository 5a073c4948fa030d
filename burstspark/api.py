"""The Python API: run the jobs on Spark DataFrames, in the caller's session."""

import os
from typing import Any

from pyspark.sql import DataFrame

from burstspark.commands.run import run_job
from burstspark.result import Result, resolve_output_directory
from burstspark.settings import Settings, TagSettings, TopicSettings, resolve_settings
from burstspark.spark.session import require_classic_spark


def find_topics(
    posts: DataFrame, *, out: str | os.PathLike[str] | None = None, overwrite: bool = False, **settings: Any
) -> Result:
    """Find bursty topics in posts with `user`, `time`, `text` and optionally `id`.

    `settings` are the command line's options, with underscores: `preset="paper"`, `topics=80`. The result is
    stored in `out`, which on a cluster must be shared with the executors. Without `out`, the result is deleted
    when Python exits, unless it is saved. A result in `out` that holds rows from updates is replaced only
    with `overwrite`. Raises `InputError` for bad input or settings.
    """
    return _run_dataframe_job(resolve_settings(TopicSettings, settings), posts, None, out, overwrite)


def find_tags(
    bookmarks: DataFrame,
    follows: DataFrame | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Result:
    """Find bursty tags in bookmarks with `user`, `resource` or `url`, `time`, and `tag` or `tags`.

    `follows` has `follower` and `followee`, and needs the GraphFrames jar in the session. The other parameters
    are as in `find_topics`.
    """
    if isinstance(follows, DataFrame):
        return _run_dataframe_job(resolve_settings(TagSettings, settings), bookmarks, follows, out, overwrite)
    return _run_dataframe_job(
        resolve_settings(TagSettings, settings, {"follows": follows}), bookmarks, None, out, overwrite
    )


def _run_dataframe_job(
    settings: Settings, rows: DataFrame, follows: DataFrame | None, out: Any, overwrite: bool
) -> Result:
    require_classic_spark(rows)
    if not isinstance(rows, DataFrame):
        raise TypeError(f"expected a Spark DataFrame, not {type(rows).__name__}: use spark.createDataFrame")
    spark, directory = rows.sparkSession, resolve_output_directory(out, settings.checkpoint_dir)
    return Result(run_job(settings, rows, follows, directory, spark, overwrite=overwrite), spark)

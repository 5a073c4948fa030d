"""The early adopters of tag bursts: the first accounts to save a burst's top resources, under any tag."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from burstspark.detection.detector import BASELINE_WINDOWS
from burstspark.spark.tables import read_intervals, read_table
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import ADOPTER_TYPE
from burstspark.tags.item_counts import TOP_ITEM_COUNT, ItemKind, TopItemCounts
from burstspark.utils.arrays import mark_periods
from burstspark.utils.timeline import to_iso


def get_adoption_starts(result: ResultReader, first_intervals: pd.Series) -> np.ndarray:
    """Return the first interval in which to look for each burst's adopters: one window before it."""
    return np.maximum(first_intervals.to_numpy(np.int64) - BASELINE_WINDOWS[result.settings.interval], 0)


def find_early_adopters(
    spark: SparkSession, result: ResultReader, bursts: pd.DataFrame, item_counts: TopItemCounts
) -> pa.Array:
    """Return a list of `ADOPTER_TYPE` for each of `bursts`, whose index is the `row` of `item_counts`."""
    adopters: dict[int, list[dict]] = {row: [] for row in bursts.index}
    resources = item_counts.select_items(ItemKind.RESOURCE).select(["row", "key", "text"]).to_pandas()
    periods = bursts[["last_interval"]].assign(
        first_interval=get_adoption_starts(result, bursts["first_interval"])
    )
    resources = resources.rename(columns={"key": "resource_key"}).join(periods, "row", "inner")
    if len(resources):
        is_read = mark_periods(periods["first_interval"], periods["last_interval"], len(result.timeline))
        bookmarks = read_intervals(spark, result, "bookmarks", is_read).where(
            F.col("user").isNotNull()
            & ~F.col("user").isin(result.manifest.placeholders)
            & F.col("time").isNotNull()
        )
        keys = F.broadcast(spark.createDataFrame(pa.Table.from_pandas(resources, preserve_index=False)))
        saves = bookmarks.join(keys, "resource_key", "inner").where(
            "interval BETWEEN first_interval AND last_interval"
        )
        first_saves = (
            saves.repartition("row")
            .groupBy("row", "user")
            .agg(
                F.min(
                    F.struct(F.unix_micros("time").alias("time"), F.col("text").alias("resource"), "name")
                ).alias("save")
            )
        )
        rank = F.row_number().over(Window.partitionBy("row").orderBy("save.time", "user"))
        earliest = first_saves.withColumn("rank", rank).where(F.col("rank") <= TOP_ITEM_COUNT)
        scored = earliest.join(read_table(spark, result, "authority"), "user", "left")
        rows = scored.select("row", "rank", "user", "save.*", "authority").toArrow().sort_by("rank")
        for row in rows.to_pylist():
            time = to_iso(row["time"], result.settings.timezone)
            adopters[row["row"]].append(row | {"time": time, "name": row["name"] or row["user"]})
    return pa.array(list(adopters.values()), pa.list_(ADOPTER_TYPE))

"""Count on Spark each burst's or story's accounts, resources, groups, series and related bursts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from burstspark.spark.arrow import lookup_array, map_groups
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_parts, read_table
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import BOOKMARKS_SCHEMA, FOLLOWS_SCHEMA
from burstspark.tags.item_counts import (
    ITEM_COUNTS_SCHEMA,
    ITEM_LIMITS,
    MIN_TIE_RESOURCES,
    ItemKind,
    TopItemCounts,
    count_block_items,
)
from burstspark.utils.arrays import mark_periods, to_numpy

_PERIODS_SCHEMA = pa.schema(
    {"tag": pa.string(), **dict.fromkeys(("row", "first_interval", "last_interval"), pa.int32())}
)
_TOP_ITEMS_SCHEMA = ITEM_COUNTS_SCHEMA.append(pa.field("distinct", pa.int64())).append(
    pa.field("rank", pa.int32())
)


def collect_item_counts(
    context: RunContext,
    result: ResultReader,
    bursts: pd.DataFrame,
    row_indices: np.ndarray,
    *,
    use_follows: bool = False,
) -> TopItemCounts:
    """Count the items of each output row. `row_indices` (`[bursts]`) maps each burst to its row, from 0.

    With `use_follows`, the ties include the edges of the `follows` table.
    """
    periods = bursts.groupby(row_indices).agg({"first_interval": "min", "last_interval": "max"})
    firsts, lasts = periods.to_numpy().T
    is_read = mark_periods(firsts, lasts, len(result.timeline))
    parts, placeholders = result.select_parts("bookmarks", is_read), result.manifest.placeholders
    bookmarks, top_items = (
        read_parts(context.spark, result, parts, BOOKMARKS_SCHEMA),
        _TOP_ITEMS_SCHEMA.empty_table(),
    )
    if len(bursts):
        # A block holds all bookmarks of its resources, so that the resources that two rows share are exact.
        block_count = max(1, len(parts))
        item_counts = map_groups(
            _select_members(bookmarks, bursts.assign(row=row_indices)),
            F.pmod("resource_key", block_count),
            block_count,
            lambda block: count_block_items(block, placeholders),
            ITEM_COUNTS_SCHEMA,
        )
        if use_follows:
            item_counts = _add_follow_ties(
                context.persist_frame(item_counts), read_table(context.spark, result, "follows")
            )
        top_items = (
            _select_top_items(item_counts).toArrow().sort_by([("row", "ascending"), ("rank", "ascending")])
        )
    totals = _compute_group_totals(bookmarks, top_items, firsts, lasts)
    return TopItemCounts(
        top_items.append_column("share", pc.divide(top_items["count"], totals)), len(periods)
    )


def _select_members(bookmarks: DataFrame, bursts: pd.DataFrame) -> DataFrame:
    """Return each bookmark once for each of `bursts` that has its tag and interval, with that burst's `row`."""
    periods = pa.Table.from_pandas(bursts[_PERIODS_SCHEMA.names], _PERIODS_SCHEMA, preserve_index=False)
    uses = bookmarks.withColumn("bookmark", F.monotonically_increasing_id()).withColumn(
        "tag", F.explode("tags")
    )
    joined = uses.join(F.broadcast(bookmarks.sparkSession.createDataFrame(periods)), "tag", "inner")
    members = joined.where("interval BETWEEN first_interval AND last_interval")
    return members.select("row", "bookmark", *bookmarks.drop("tags").columns)


def _add_follow_ties(item_counts: DataFrame, follows: DataFrame) -> DataFrame:
    """Add a tie for each edge of `follows` between two accounts of a row."""
    accounts = item_counts.where(F.col("item") == int(ItemKind.ACCOUNT)).select("row", "key").distinct()
    followers, followees = (accounts.withColumnRenamed("key", name) for name in FOLLOWS_SCHEMA.names)
    edges = follows.join(followers, "follower_key", "inner").join(
        followees, ["row", "followee_key"], "left_semi"
    )
    ties = edges.selectExpr(
        "row",
        f"{ItemKind.TIE}Y AS item",
        "follower_key ^ followee_key AS key",
        f"{MIN_TIE_RESOURCES}L AS count",
    )
    return item_counts.unionByName(ties, allowMissingColumns=True)


def _select_top_items(item_counts: DataFrame) -> DataFrame:
    """Sum the blocks' counts and keep the top `ITEM_LIMITS` per kind. Spark's sort spills, so any row size fits."""
    partitioned = item_counts.repartition("row", "item")  # one shuffle serves the sums and the window
    sums = partitioned.groupBy("row", "item", "key", "text", "user").agg(
        F.sum("count").alias("count"), F.max("name").alias("name")
    )
    sums = sums.where(f"item != {ItemKind.TIE} OR count >= {MIN_TIE_RESOURCES}")
    ordered = Window.partitionBy("row", "item").orderBy(F.desc_nulls_last("count"), "key", "text", "user")
    unbounded = ordered.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    ranked = sums.withColumns(
        {"rank": F.row_number().over(ordered), "distinct": F.count("*").over(unbounded)}
    )
    limit = lookup_array(np.array([ITEM_LIMITS[item] for item in ItemKind]), F.col("item"))
    return ranked.where(F.col("rank") <= limit).select(*_TOP_ITEMS_SCHEMA.names)


def _compute_group_totals(
    bookmarks: DataFrame, top_items: pa.Table, firsts: np.ndarray, lasts: np.ndarray
) -> np.ndarray:
    """Return, per entry of `top_items`, its group's bookmark count in the row's period; 1 for other item kinds."""
    totals, indices = np.ones(len(top_items)), np.flatnonzero(to_numpy(top_items["item"]) == ItemKind.GROUP)
    if len(indices):
        row = to_numpy(top_items["row"])[indices]
        periods = {
            "position": indices,
            "group": top_items["text"].take(indices),
            "first": firsts[row],
            "last": lasts[row],
        }
        group_counts = bookmarks.groupBy("group", "interval").count()
        joined = group_counts.join(
            F.broadcast(bookmarks.sparkSession.createDataFrame(pa.table(periods))), "group", "inner"
        )
        sums = (
            joined.where("interval BETWEEN first AND last")
            .groupBy("position")
            .agg(F.sum("count").alias("sum"))
        )
        collected = sums.toArrow()
        totals[to_numpy(collected["position"])] = to_numpy(collected["sum"])
    return totals

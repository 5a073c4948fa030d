"""Assign posts to bursts and stories, and aggregate the posts of each."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from burstspark.spark.arrow import map_blocks, map_groups
from burstspark.spark.tables import PART_SCHEMA, build_parts_table, map_parts
from burstspark.storage.manifest import Part
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import LINK_TYPE, MEMBERS_SCHEMA, POST_TYPE
from burstspark.storage.writer import ResultWriter
from burstspark.topics.bags import BagsOfWords
from burstspark.topics.mixture.assignment import PostAssigner
from burstspark.topics.posts import merge_rare_words
from burstspark.topics.series import SignalPeriods
from burstspark.topics.summarizer import PostSummarizer
from burstspark.utils.arrays import dictionary_encode, filter_rows, mark_run_starts, to_array

SUMMARY_SAMPLE_SIZE = 1_000  # posts per row, for its words and near-duplicates; counts use all posts
EARLIEST_POST_COUNT = 100  # added to a row's sample, as candidates for `first_post`
SAMPLED_POSTS_PER_TASK = 100_000
MAX_TOP_ACCOUNTS = 5
_EMPTY_MEMBERS = MEMBERS_SCHEMA.empty_table().select(["post_key", "burst", "story"])

# One record per post and per burst or story that contains it. `row` is the id of that burst or story.
ROW_POSTS_SCHEMA = pa.schema(
    [*(field for field in MEMBERS_SCHEMA if field.name not in ("burst", "story")), ("row", pa.string())]
)
ROW_COUNTS_SCHEMA = pa.schema(
    {
        "row": pa.string(),
        "interval": pa.int32(),
        "group": pa.string(),
        **dict.fromkeys(("observed", "counted"), pa.int64()),
    }
)
TOP_ACCOUNTS_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("row", "user", "name"), pa.string()),
        **dict.fromkeys(("posts", "users", "rank"), pa.int64()),
    }
)
_WORD_LIST_TYPE = pa.list_(pa.string())
POST_SUMMARY_SCHEMA = pa.schema(
    {
        "row": pa.string(),
        "words": _WORD_LIST_TYPE,
        "headline": pa.string(),
        "title": pa.string(),
        "examples": pa.list_(POST_TYPE),
        "first_post": POST_TYPE,
        "sample": pa.list_(pa.struct([*POST_TYPE, ("post_key", pa.int64())])),
        "top_links": pa.list_(LINK_TYPE),
        "group_words": pa.list_(pa.struct({"group": pa.string(), "words": _WORD_LIST_TYPE})),
        "texts": pa.int64(),
        "effective_share": pa.float64(),
        "is_campaign": pa.bool_(),
        "topics": pa.list_(pa.int32()),
        "global_share": pa.float64(),
    }
)


class MemberTableBuilder(NamedTuple):
    """A PostAssigner, and the burst and story ids that its indices refer to."""

    assigner: Broadcast[PostAssigner]
    burst_ids: pa.Array
    story_ids: pa.Array
    vocabulary: Broadcast[pa.Array]

    def build_members(self, posts: pa.Table, stored_members: pa.Table | None = None) -> pa.Table:
        """Return the `posts` that are in a burst or a story, as MEMBERS_SCHEMA rows.

        Assignments in `stored_members` are kept, but a post with no burst in one of `story_ids` may still join a burst.
        """
        posts = merge_rare_words(posts, self.vocabulary.value)
        assignments = self.assigner.value.assign(posts)
        burst, story = (
            ids.take(pa.array(indices, mask=indices < 0))
            for ids, indices in zip((self.burst_ids, self.story_ids), assignments, strict=True)
        )
        if stored_members is not None:
            is_open = pc.and_(
                stored_members["burst"].is_null(), pc.is_in(stored_members["story"], self.story_ids)
            )
            is_reassigned = pc.or_(stored_members["story"].is_null(), pc.and_(is_open, burst.is_valid()))
            burst, story = (
                pc.if_else(is_reassigned, burst, stored_members["burst"]),
                pc.if_else(is_reassigned, story, stored_members["story"]),
            )
        members = posts.append_column("burst", burst).append_column("story", story)
        return cast_to_schema(members.filter(story.is_valid()), MEMBERS_SCHEMA)


def lookup_stored_members(result: ResultReader, posts: pa.Table) -> pa.Table:
    """Return the `burst` and `story` that `result` stores for each of `posts`, or nulls."""
    span, keys = pc.min_max(posts["interval"]).as_py(), to_array(posts["post_key"])
    parts = result.get_parts("members", span["min"], span["max"]) if len(posts) else []
    tables = (result.read_part(part, _EMPTY_MEMBERS.column_names) for part in parts)
    members = pa.concat_tables(
        [_EMPTY_MEMBERS, *(table.filter(pc.is_in(table["post_key"], keys)) for table in tables)]
    )
    return members.take(pc.index_in(keys, to_array(members["post_key"])))


def write_member_parts(
    spark: SparkSession,
    result: ResultReader,
    writer: ResultWriter,
    builder: MemberTableBuilder,
    first_interval: int,
) -> list[Part]:
    """Write `members` from `first_interval` on. Each part of `assignments` gives at most one, without a shuffle."""

    def write_members(part: Part) -> pa.Table:
        posts = result.read_part(part)
        posts = filter_rows(posts, posts["interval"].to_numpy() >= first_interval)
        members = builder.build_members(posts, lookup_stored_members(result, posts))
        return build_parts_table([writer.write_part("members", members)] if len(members) else [])

    written = map_parts(
        spark, result.get_parts("assignments", first_interval), write_members, PART_SCHEMA
    ).collect()
    return [Part(*row) for row in written] or [writer.write_part("members", MEMBERS_SCHEMA.empty_table())]


def explode_members(members: DataFrame) -> DataFrame:
    """Return ROW_POSTS_SCHEMA rows."""
    rows = members.withColumn("row", F.explode(F.array("burst", "story")))
    return rows.where(F.col("row").isNotNull()).select(*ROW_POSTS_SCHEMA.names)


def match_signal_posts(
    posts: DataFrame, signals: SignalPeriods, ids: Sequence[str], vocabulary: Broadcast[pa.Array]
) -> DataFrame:
    """Return ROW_POSTS_SCHEMA rows. A post may match several signals."""

    def match_block(block: pa.Table) -> pa.Table:
        block = merge_rare_words(block, vocabulary.value)
        matches = signals.match_posts(block, BagsOfWords.from_block(block))
        return block.take(matches.post_indices).append_column(
            "row", pa.array(ids, pa.string()).take(matches.series_indices)
        )

    return map_blocks(posts, match_block, ROW_POSTS_SCHEMA)


def count_row_posts(posts: DataFrame, account_cap: int) -> DataFrame:
    """Count each row's posts by interval and group, as ROW_COUNTS_SCHEMA rows."""
    account_counts = posts.groupBy("row", "interval", "group", "user_key").agg(F.count("*").alias("posts"))
    capped = F.least("posts", F.lit(account_cap)) if account_cap else F.col("posts")
    return account_counts.groupBy("row", "interval", "group").agg(
        F.sum("posts").alias("observed"), F.sum(capped).alias("counted")
    )


def find_top_accounts(posts: DataFrame) -> DataFrame:
    """Return each row's most active accounts, as TOP_ACCOUNTS_SCHEMA rows. `users` is the row's account count."""
    accounts = posts.groupBy("row", "user_key", "user").agg(
        F.count("*").alias("posts"), F.max("name").alias("name"), F.min("time").alias("time")
    )
    by_row = Window.partitionBy("row")
    rank = F.row_number().over(by_row.orderBy(F.desc("posts"), "time", "user_key"))
    ranked = accounts.select("*", rank.alias("rank"), F.count("*").over(by_row).alias("users"))
    return ranked.where(F.col("rank") <= MAX_TOP_ACCOUNTS).select(*TOP_ACCOUNTS_SCHEMA.names)


def summarize_row_posts(
    posts: DataFrame, sizes: pa.Table, all_posts: DataFrame, summarizer: Broadcast[PostSummarizer]
) -> DataFrame:
    """Summarize a sample of each row's posts, as POST_SUMMARY_SCHEMA rows.

    `sizes` has each `row` to summarize and its `observed` post count.
    The sample is drawn by `post_key`, a hash, so it is random but reproducible.
    """
    spark, scale = posts.sparkSession, F.greatest(F.col("observed") / SUMMARY_SAMPLE_SIZE, F.lit(1.0))
    sized = posts.join(F.broadcast(spark.createDataFrame(sizes)), "row", "inner").withColumn("scale", scale)
    sized = sized.withColumn("is_sampled", F.pmod("post_key", F.lit(1 << 32)) * F.col("scale") < 1 << 32)
    selected = sized.where("is_sampled")
    if pc.max(sizes["observed"]).as_py() > SUMMARY_SAMPLE_SIZE:
        order = F.row_number().over(Window.partitionBy("row").orderBy("time", "post_key"))
        earliest = (
            sized.where("NOT is_sampled")
            .withColumn("order", order)
            .where(F.col("order") <= EARLIEST_POST_COUNT)
        )
        selected = selected.union(earliest.drop("order"))
    authors = (
        all_posts.where(~F.col("is_repost"))
        .select("user_key", F.lit(True).alias("has_original_post"))
        .distinct()
    )
    sample = selected.join(authors, "user_key", "left").fillna({"has_original_post": False})

    def summarize_block(block: pa.Table) -> pa.Table:
        block = block.sort_by([(name, "ascending") for name in ("row", "interval", "user_key", "post_key")])
        row_indices, row_ids = dictionary_encode(block["row"])
        offsets = np.append(np.flatnonzero(mark_run_starts(row_indices)), len(row_indices))
        slices = (block.slice(first, end - first) for first, end in itertools.pairwise(offsets))
        rows = [
            {"row": name, **summarizer.value.summarize_posts(row_posts)}
            for name, row_posts in zip(row_ids.to_pylist(), slices, strict=True)
        ]
        return pa.Table.from_pylist(rows, POST_SUMMARY_SCHEMA)

    sample_count = int(np.minimum(sizes["observed"].to_numpy(), SUMMARY_SAMPLE_SIZE).sum())
    task_count = max(
        -(-sample_count // SAMPLED_POSTS_PER_TASK),
        min(spark.sparkContext.defaultParallelism, 1 + len(sizes) // 100),
    )
    return map_groups(
        sample, F.pmod(F.xxhash64("row"), F.lit(task_count)), task_count, summarize_block, POST_SUMMARY_SCHEMA
    )

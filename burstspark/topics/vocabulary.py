"""Build and maintain the vocabulary. A word keeps its index as long as any stored post contains it."""

from typing import NamedTuple, cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from burstspark.errors import TooFewRowsError
from burstspark.lda import stored_counts
from burstspark.settings import TopicSettings
from burstspark.spark.arrow import collect_table, compute_interval_start, map_blocks
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_table, rewrite_table
from burstspark.storage.changes import replace_tables
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import ASSIGNMENTS_SCHEMA, TOPICS_SCHEMA, VOCABULARY_SCHEMA
from burstspark.text.stop_words import build_word_rules
from burstspark.text.tokenizer import tokenize_texts
from burstspark.topics.aggregation import recount_intervals
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.utils.arrays import (
    dictionary_encode,
    filter_list_elements,
    flatten_lists,
    get_parent_indices,
    mark_run_starts,
    to_array,
    to_numpy,
)
from burstspark.utils.timeline import Timeline

BURSTY_VOCABULARY_SHARE = 0.25  # of a full vocabulary, reserved for the burstiest words, however rare

_WORD_SUM_COLUMNS = ("posts", "tokens", "intervals", "squares")
_WORD_SUMS_SCHEMA = pa.schema({"word": pa.string(), **dict.fromkeys(_WORD_SUM_COLUMNS, pa.int64())})
_WORD_STATISTICS_SCHEMA = pa.schema(
    {"word": pa.string(), "posts": pa.int64(), "tokens": pa.int64(), "burstiness": pa.float64()}
)


class ExtendedVocabulary(NamedTuple):
    table: pa.Table  # see VOCABULARY_SCHEMA
    used_word_indices: np.ndarray  # the indices of the words in the new posts, ascending
    token_count: int  # occurrences of those words in the new posts


def compute_word_statistics(posts: DataFrame, timeline: Timeline) -> DataFrame:
    """Return each word's `posts`, `tokens` and `burstiness`: `posts` / (1 + the variance of their intervals)."""

    def count_block(block: pa.Table) -> pa.Table:
        offsets, terms = flatten_lists(pc.split_pattern(block["terms"], " "))
        word, distinct = dictionary_encode(terms)
        pairs = np.sort(get_parent_indices(offsets) * len(distinct) + word)
        post, post_word = np.divmod(pairs[mark_run_starts(pairs)], len(distinct))
        interval = timeline.find_intervals(to_numpy(block["time"])).astype(np.int64)[post]
        sums = [np.bincount(post_word, weights, len(distinct)) for weights in (None, interval, interval**2)]
        return pa.table([distinct, sums[0], np.bincount(word), *sums[1:]], _WORD_SUMS_SCHEMA.names)

    block_sums = map_blocks(posts.select("time", "terms"), count_block, _WORD_SUMS_SCHEMA)
    sums = block_sums.groupBy("word").agg(*(F.sum(name).alias(name) for name in _WORD_SUM_COLUMNS))
    variance = F.col("squares") / F.col("posts") - (F.col("intervals") / F.col("posts")) ** 2
    burstiness = F.col("posts") / (1 + F.abs(variance))
    return sums.select("word", "posts", "tokens", burstiness.alias("burstiness"))


def find_stored_occurrences(
    statistics: DataFrame, vocabulary: pa.Table, stored_posts: DataFrame
) -> DataFrame:
    """Return a row per stored post and each of its `rare_words` that is in `statistics` but not in `vocabulary`."""
    known_words = statistics.sparkSession.createDataFrame(vocabulary.select(["word"]))
    candidates = statistics.select("word").join(known_words, "word", "left_anti")
    word = F.explode(F.array_distinct("rare_words")).alias("word")
    occurrences = stored_posts.select(word, "interval", "user_key")
    return occurrences.join(F.broadcast(candidates), "word", "left_semi")


def add_stored_occurrences(statistics: DataFrame, occurrences: DataFrame) -> DataFrame:
    """Add `occurrences` to the `posts` of `statistics`, so that a word's post count accumulates over updates."""
    stored = occurrences.groupBy("word").agg(F.count("*").alias("stored_posts"))
    posts = F.col("posts") + F.coalesce("stored_posts", F.lit(0))
    return statistics.join(stored, "word", "left").select(
        "word", posts.alias("posts"), "tokens", "burstiness"
    )


def count_stored_occurrences(
    occurrences: DataFrame, words: pa.Table, account_cap: int, timeline: Timeline
) -> DataFrame:
    """Return `counts` rows for the stored `occurrences` of `words`, which have just entered the vocabulary."""
    selected = occurrences.join(
        occurrences.sparkSession.createDataFrame(words.select(["word"])), "word", "left_semi"
    )
    per_account = selected.groupBy("word", "interval", "user_key").count()
    capped = F.least("count", F.lit(account_cap)) if account_cap else F.col("count")
    sums = per_account.groupBy("word", "interval").agg(
        F.sum("count").alias("observed"), F.sum(capped).alias("counted")
    )
    start = F.timestamp_micros(compute_interval_start(F.col("interval"), timeline.boundaries)).alias("start")
    return sums.select(
        F.lit("word").alias("kind"), F.col("word").alias("key"), "interval", start, "observed", "counted"
    )


def extend_vocabulary(
    vocabulary: pa.Table, statistics: DataFrame, settings: TopicSettings, bursty_share: float
) -> ExtendedVocabulary:
    """Add `statistics` to the post counts of `vocabulary`, and append up to `settings.max_vocabulary` new words."""
    size, is_eligible = settings.max_vocabulary, F.col("posts") >= settings.min_word_posts
    if len(vocabulary):
        known_words = statistics.sparkSession.createDataFrame(vocabulary.select(["word"])).withColumn(
            "is_known", F.lit(True)
        )
        statistics = statistics.join(known_words, "word", "left")
        is_eligible = is_eligible | F.col("is_known").isNotNull()
    eligible, max_size = statistics.where(is_eligible), size + len(vocabulary)
    selected = collect_table(
        eligible.orderBy(F.desc("posts"), "word").limit(max_size), _WORD_STATISTICS_SCHEMA
    )
    if len(selected) == max_size and (reserved_count := int(bursty_share * size)):
        frequent = _sort_by_frequency(selected).slice(0, max_size - reserved_count)
        posts, word = frequent["posts"][-1].as_py(), frequent["word"][-1].as_py()
        is_rarer = (F.col("posts") < posts) | ((F.col("posts") == posts) & (F.col("word") > word))
        bursty = eligible.where(is_rarer).orderBy(F.desc("burstiness"), "word").limit(reserved_count)
        selected = pa.concat_tables([frequent, collect_table(bursty, _WORD_STATISTICS_SCHEMA)])

    selected = _sort_by_frequency(selected)
    is_new = pc.invert(pc.is_in(selected["word"], to_array(vocabulary["word"])))
    words = to_array(
        pa.chunked_array([*vocabulary["word"].chunks, *selected["word"].filter(is_new).chunks], pa.string())
    )
    if not len(words):
        raise TooFewRowsError(
            f"no word is in {settings.min_word_posts} or more posts: pass a lower --min-word-posts"
        )
    used_indices = to_numpy(pc.index_in(selected["word"], words))
    posts = np.bincount(used_indices, to_numpy(selected["posts"]), len(words)).astype(np.int64)
    posts[: len(vocabulary)] += to_numpy(vocabulary["posts"])
    return ExtendedVocabulary(
        pa.table([words, posts], schema=VOCABULARY_SCHEMA),
        np.sort(used_indices),
        int(to_numpy(selected["tokens"]).sum()),
    )


def _sort_by_frequency(statistics: pa.Table) -> pa.Table:
    return statistics.sort_by([("posts", "descending"), ("word", "ascending")])


def migrate_rare_words(context: RunContext, result: ResultReader) -> ResultReader:
    """Add `rare_words` to the posts of a format 2 result, and recount every word.

    Format 2 did not count a word in the posts that were stored before it entered the vocabulary.
    """
    model = result.manifest.model
    if not model or model.has_rare_words:
        return result
    rules = build_word_rules(result.settings)
    vocabulary = context.broadcast_value(to_array(result.read_table("vocabulary")["word"]))

    def add_rare_words(posts: pa.Table) -> pa.Table:
        offsets, terms = flatten_lists(tokenize_texts(posts["text"], rules))
        word_offsets, words = flatten_lists(posts["words"])
        keys = get_parent_indices(offsets) << 32 | to_numpy(
            pc.index_in(terms, vocabulary.value).fill_null(len(vocabulary.value))
        )
        is_rare = ~np.isin(keys, get_parent_indices(word_offsets) << 32 | to_numpy(words))
        return cast_to_schema(
            posts.append_column("rare_words", filter_list_elements(offsets, terms, is_rare)),
            ASSIGNMENTS_SCHEMA,
        )

    with context.time_step("migrate", "adding the rare words of the stored posts"):
        result = rewrite_table(context.spark, result, context.writer, "assignments", add_rare_words)
        _, result = recount_intervals(
            context, result, np.arange(len(result.timeline)) >= result.manifest.first_kept
        )
        result = result.with_manifest(
            result.manifest.replace_fields(model=msgspec.structs.replace(model, has_rare_words=True))
        )
        return refresh_vocabulary(context, result)


def refresh_vocabulary(context: RunContext, result: ResultReader) -> ResultReader:
    """Recompute each word's `posts` from the kept `counts`, and remove the words that no stored post has.

    A removed word leaves a null in `vocabulary`, so that the other words keep their indices.
    """
    cells = read_table(context.spark, result, "counts", result.manifest.first_kept).where("kind = 'word'")
    sums = cells.groupBy(F.col("key").alias("word")).agg(F.sum("observed").alias("posts")).toArrow()
    words = result.read_table("vocabulary")["word"]
    posts = sums["posts"].take(pc.index_in(words, to_array(sums["word"])))
    vocabulary = pa.table(
        [pc.if_else(posts.is_valid(), words, None), posts.fill_null(0)], schema=VOCABULARY_SCHEMA
    )

    is_removed = pc.field("key").isin(np.flatnonzero(to_numpy(posts.is_null())))
    model = result.read_table("model").filter(~(pc.field("kind").isin(["word", "background"]) & is_removed))
    topic_indices = np.unique(stored_counts.get_count_columns(model, "word")[1])
    beta = cast(TopicSettings, result.settings).beta
    current = cast_to_schema(
        stored_counts.build_top_words_table(model, topic_indices, vocabulary, beta), TOPICS_SCHEMA
    )
    retired = result.read_table("topics").filter(~pc.field("topic").isin(topic_indices))
    is_known = to_numpy(pc.is_in(flatten_lists(retired["words"])[1], to_array(sums["word"])))
    lists = [
        filter_list_elements(*flatten_lists(retired[name]), is_known) for name in ("words", "probabilities")
    ]
    retired = pa.table([retired["topic"], *lists, retired["tokens"]], schema=TOPICS_SCHEMA)
    tables = {
        "vocabulary": vocabulary,
        "model": model,
        "topics": pa.concat_tables([retired, current]).sort_by("topic"),
    }
    return result.with_manifest(replace_tables(result.manifest, context.writer, tables))


def find_rows_with_words(state: PreviousTopicState, words: set[str]) -> frozenset[str]:
    """Return the ids of the stored bursts and stories whose `words` or `key` include one of `words`."""
    bursts = state.tables["bursts"].select(["id", "words", "key"]).to_pylist()
    stories = state.tables["stories"].select(["id", "words"]).to_pylist()
    return frozenset(
        row["id"] for row in bursts + stories if not words.isdisjoint([*row["words"], row.get("key")])
    )

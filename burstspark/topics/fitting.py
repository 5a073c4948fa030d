"""Fit the topic model: read the posts, index their words, run the sampler, and store each post with its topic.

A first run adds its posts to an empty result and an update to a stored one, through the same steps.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from burstspark.errors import TooFewRowsError, classify_row_errors
from burstspark.ingest.accounts import AccountStatistics, compute_account_statistics
from burstspark.ingest.files import InputFile
from burstspark.ingest.readers import EMPTY_INPUT_LAYOUT, read_posts
from burstspark.ingest.validation import (
    ValidationSummary,
    flag_erased_rows,
    flag_excluded_rows,
    get_first_timestamp,
    get_last_timestamp,
    log_row_counts,
    translate_corrupt_file_errors,
    validate_rows,
)
from burstspark.lda import schedule, stored_counts
from burstspark.lda.rounds import SamplingResult, resolve_shard_count, run_sampler
from burstspark.lda.stored_counts import IndexMapping
from burstspark.progress import log
from burstspark.settings import TopicSettings
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_intervals, read_table, write_table
from burstspark.storage.changes import (
    add_notes,
    replace_parts,
    replace_tables,
    serialize_settings,
    set_auto_settings,
)
from burstspark.storage.manifest import InputLayout, Manifest, ModelMetadata, Part, RowCounts, TracePoint
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import (
    COUNTS_SCHEMA,
    MODEL_SCHEMA,
    TOPICS_SCHEMA,
    VOCABULARY_SCHEMA,
)
from burstspark.text.stop_words import build_word_rules
from burstspark.topics.posts import (
    add_post_keys,
    encode_posts,
    flag_duplicate_posts,
    flag_edits,
    hash_post_identity,
    tokenize_posts,
)
from burstspark.topics.sharding import build_topic_model, write_assignments, write_shards
from burstspark.topics.vocabulary import (
    BURSTY_VOCABULARY_SHARE,
    ExtendedVocabulary,
    add_stored_occurrences,
    compute_word_statistics,
    count_stored_occurrences,
    extend_vocabulary,
    find_stored_occurrences,
)
from burstspark.utils.arrays import to_array, to_numpy
from burstspark.utils.timeline import CLOCK_INTERVALS, DAY, to_iso

# An update searches two steps from a new post for its duplicates and edits. A step is a day, or at most this many.
EDIT_SEARCH_INTERVALS = 24


class NewPosts(NamedTuple):
    frame: DataFrame  # see `add_post_keys`
    validation: ValidationSummary
    accounts: AccountStatistics
    columns: dict[str, str]
    layout: InputLayout


def read_new_posts(
    context: RunContext,
    settings: TopicSettings,
    source: Sequence[InputFile] | DataFrame,
    result: ResultReader | None = None,
) -> NewPosts:
    """Read the usable posts of `source` that `result` does not contain."""
    with context.time_step("read", "reading and checking the posts"), classify_row_errors():
        rows = read_posts(
            context.spark, source, settings, result.manifest.layout if result else EMPTY_INPUT_LAYOUT
        )
        log.info("columns: %s", ", ".join(f"{role} = {name}" for role, name in rows.columns.items()))
        frame, stored_posts = flag_excluded_rows(rows.frame, settings, result), None
        if result:
            frame = context.persist_frame(frame)
            stored_posts = _read_nearby_stored_posts(frame, result)
        flagged = flag_duplicate_posts(frame, stored_posts)
        tokenized = context.persist_frame(
            tokenize_posts(flagged, build_word_rules(settings), settings.min_words)
        )
        tokenized = flag_erased_rows(flag_edits(tokenized), hash_post_identity(), result)
        validation = validate_rows(tokenized, settings, context.writer, result, rows.notes)
        usable = tokenized.where(validation.is_usable)
        accounts = compute_account_statistics(usable, result.manifest.placeholders if result else None)
    return NewPosts(
        add_post_keys(usable, accounts.placeholders), validation, accounts, rows.columns, rows.layout
    )


def _read_nearby_stored_posts(rows: DataFrame, result: ResultReader) -> DataFrame:
    step = min(DAY, EDIT_SEARCH_INTERVALS * CLOCK_INTERVALS.get(result.settings.interval, DAY))
    with translate_corrupt_file_errors():
        steps = rows.where("problem IS NULL").select(F.floor(F.col("time") / step)).distinct().collect()
    starts, is_near = np.array(steps, np.int64).ravel() * step, np.zeros(len(result.timeline), bool)
    firsts, lasts = (result.timeline.find_intervals(starts + shift * step) for shift in (-2, 3))
    for first, last in zip(firsts, lasts, strict=True):
        is_near[max(0, first) : last + 1] = True
    return read_intervals(rows.sparkSession, result, "assignments", is_near)


def create_topics_manifest(settings: TopicSettings, posts: NewPosts) -> Manifest:
    """Create the manifest of an empty result with the settings and the timeline for `posts`."""
    validation = posts.validation
    topic_count = settings.topics or schedule.choose_topic_count(validation.row_counts.used)
    if topic_count > (post_count := validation.row_counts.used):
        raise TooFewRowsError(
            f"{topic_count} topics are more than the {post_count:,} usable posts: pass fewer --topics"
        )
    manifest = Manifest(
        job="topics",
        settings=serialize_settings(settings),
        columns=posts.columns,
        first_time=to_iso(validation.first_timestamp, settings.timezone),
        last_time=to_iso(validation.last_timestamp, settings.timezone),
        borders=validation.timeline.boundaries.tolist(),
        rows=RowCounts(0, 0, {}),
        parts=[],
        placeholders=posts.accounts.placeholders,
    )
    manifest = set_auto_settings(manifest, topics=topic_count, alpha=50 / topic_count)  # Diao's prior
    return add_notes(manifest, *validation.notes, *posts.accounts.notes, is_input_note=True)


def add_posts(context: RunContext, result: ResultReader, posts: NewPosts) -> Manifest:
    """Add the posts to `assignments`, `vocabulary`, `model` and `topics`."""
    settings, validation = msgspec.convert(result.manifest.settings, TopicSettings), posts.validation
    timeline, is_update = validation.timeline, result.has_table("model")
    with context.time_step("prepare", "counting the words and partitioning the posts into shards"):
        stored_words = result.read_table("vocabulary") if is_update else VOCABULARY_SCHEMA.empty_table()
        bursty_share = BURSTY_VOCABULARY_SHARE if settings.word_rules == "default" else 0
        statistics, count_parts = context.persist_frame(compute_word_statistics(posts.frame, timeline)), []
        if is_update:
            stored_posts = read_table(context.spark, result, "assignments")
            occurrences = context.persist_frame(
                find_stored_occurrences(statistics, stored_words, stored_posts)
            )
            statistics = add_stored_occurrences(statistics, occurrences)
        vocabulary = extend_vocabulary(stored_words, statistics, settings, bursty_share)
        if is_update and len(added_words := vocabulary.table.slice(len(stored_words))):
            cells = count_stored_occurrences(occurrences, added_words, settings.account_cap or 0, timeline)
            count_parts = write_table(
                cells.coalesce(1), context.writer, "counts", COUNTS_SCHEMA, ("key", "interval")
            )
        encode = partial(
            encode_posts,
            vocabulary=context.broadcast_value(to_array(vocabulary.table["word"])),
            timeline=timeline,
        )
    log_row_counts(validation.row_counts)  # after the last check that can reject the input
    with context.time_step("sample", "sampling the topics"):
        sampling, mapping, manifest = _sample_topic_model(context, result, posts, vocabulary, encode)
    with context.time_step("assign", "storing each post with its topic"):
        parts = write_assignments(posts.frame, sampling, mapping, encode, validation, context.writer)

    timezone = settings.timezone
    # `interval_row_counts` is estimated from UTC days, and an update recounts only some intervals.
    added_volume = (
        _count_interval_rows(result, parts, len(timeline))
        if is_update
        else validation.interval_row_counts.astype(int)
    )
    volume = np.pad(np.array(manifest.volume, int), (0, len(timeline) - len(manifest.volume))) + added_volume
    manifest = add_notes(manifest, *validation.notes) if is_update else manifest
    return replace_parts(manifest, [], parts + validation.rejected_parts + count_parts).replace_fields(
        layout=posts.layout,
        rows=manifest.rows.add(validation.row_counts),
        accounts=max(manifest.accounts, posts.accounts.account_count),
        borders=timeline.boundaries.tolist(),
        volume=volume.tolist(),
        first_time=to_iso(min(validation.first_timestamp, get_first_timestamp(result)), timezone),
        last_time=to_iso(max(validation.last_timestamp, get_last_timestamp(result)), timezone),
    )


def _count_interval_rows(result: ResultReader, parts: Sequence[Part], interval_count: int) -> np.ndarray:
    """The row count of each interval in `parts`, as `[interval_count]`."""
    intervals = (to_numpy(result.read_part(part, ["interval"])["interval"]) for part in parts)
    return np.sum([np.bincount(indices, minlength=interval_count) for indices in intervals], axis=0)


def _sample_topic_model(
    context: RunContext,
    result: ResultReader,
    posts: NewPosts,
    vocabulary: ExtendedVocabulary,
    encode: Callable[[pa.Table], pa.Table],
) -> tuple[SamplingResult, IndexMapping, Manifest]:
    """Return the sampler's result, the ids of its rows and topics, and the manifest with the model's tables."""
    manifest, settings = result.manifest, msgspec.convert(result.manifest.settings, TopicSettings)
    assert settings.topics
    stored_model, stored_topics = MODEL_SCHEMA.empty_table(), TOPICS_SCHEMA.empty_table()
    topics = np.arange(settings.topics)
    if manifest.model:
        stored_topics = result.read_table("topics")
        stored_model, topics = stored_counts.allocate_update_topics(
            result.read_table("model"), settings.topics, len(stored_topics)
        )
        shard_count = None if "shards" in manifest.chosen else settings.shards
        settings = msgspec.structs.replace(settings, sweeps=schedule.UPDATE_SWEEPS, shards=shard_count)

    intervals = np.flatnonzero(posts.validation.mark_intervals_with_rows())
    mapping = IndexMapping(vocabulary.used_word_indices, intervals, posts.accounts.top_account_keys, topics)
    model = build_topic_model(settings, mapping)
    directory = context.writer.checkpoint_directory
    shard_count = resolve_shard_count(settings, vocabulary.token_count, context.core_count, directory)
    sizes = vocabulary.token_count, posts.validation.row_counts.used
    corpus = write_shards(
        posts.frame, encode, mapping, posts.accounts, *sizes, shard_count, directory / "corpus"
    )
    initial_counts = stored_counts.deserialize_model_counts(model, mapping, stored_model)
    sampling = run_sampler(context.spark.sparkContext, model, corpus, initial_counts, settings, directory)

    counts = stored_counts.merge_model_counts(
        stored_model, stored_counts.serialize_model_counts(model, mapping, sampling.counts)
    )
    current = cast_to_schema(
        stored_counts.build_top_words_table(counts, topics, vocabulary.table, settings.beta), TOPICS_SCHEMA
    )
    retired = stored_topics.filter(~pc.field("topic").isin(topics))
    tables = {
        "vocabulary": vocabulary.table,
        "model": counts,
        "topics": pa.concat_tables([retired, current]).sort_by("topic"),
    }
    metadata = ModelMetadata(
        tokens=vocabulary.token_count + (manifest.model.tokens if manifest.model else 0),
        vocabulary=len(vocabulary.table),
        samples=len(sampling.kept_sweeps),
        trace=manifest.model.trace if manifest.model else [TracePoint(*point) for point in sampling.trace],
        has_rare_words=True,
    )
    manifest = set_auto_settings(
        replace_tables(manifest, context.writer, tables), sweeps=sampling.kept_sweeps[-1], shards=shard_count
    )
    return sampling, mapping, manifest.replace_fields(model=metadata)

"""Partition the stored posts into time blocks, count each series by interval, and detect its signals.

Every preset shares these steps.
"""

from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from burstspark.detection.detector import Detector, compute_poisson_llr
from burstspark.detection.fdr import LocalFdr
from burstspark.detection.udf import choose_bucket_count
from burstspark.settings import TopicSettings
from burstspark.spark.arrow import (
    BLOCK_ROWS,
    collect_table,
    compute_block_index,
    lookup_array,
    map_blocks,
    map_groups,
    map_partitions,
)
from burstspark.spark.batch_store import ArrowBatchStore
from burstspark.spark.context import RunContext
from burstspark.spark.tables import PART_SCHEMA, build_parts_table, read_intervals
from burstspark.storage.changes import replace_parts
from burstspark.storage.compaction import drop_intervals
from burstspark.storage.manifest import Manifest, Part
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.path import StoragePath
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import COUNTS_SCHEMA
from burstspark.storage.writer import ResultWriter
from burstspark.topics.bags import BagsOfWords
from burstspark.topics.members import lookup_stored_members
from burstspark.topics.mixture.background import compute_document_frequencies
from burstspark.topics.posts import merge_rare_words
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.topics.series import (
    GLOBAL_KIND,
    MIN_PAIR_LLR,
    PAIR_KIND,
    PERSONAL_KIND,
    SERIES_KINDS,
    TOPIC_KIND,
    WORD_KIND,
    SeriesCatalog,
    count_frequent_pairs,
)
from burstspark.topics.signals import SIGNAL_RUNS_SCHEMA, SignalFinder, choose_null_weight, find_signal_runs
from burstspark.utils.arrays import to_array, to_numpy
from burstspark.utils.timeline import TimeBlocks

MAX_CANDIDATE_PAIRS, MAX_PAIRS_PER_INTERVAL = 100_000, 500
MIN_BLOCK_POSTS = 20_000  # for a smaller block, the task overhead outweighs the parallelism
SERIES_CELLS_SCHEMA = pa.schema(
    {"series": pa.int64(), "interval": pa.int32(), "observed": pa.int64(), "counted": pa.int64()}
)
_DETECTION_COLUMNS = [
    "post_key",
    "user_key",
    "interval",
    "words",
    "topic",
    "is_global",
    "word_topics",
    "rare_words",
]
_PAIR_CELLS_SCHEMA = pa.schema(
    {"pair": pa.int64(), "interval": pa.int32(), "observed": pa.int64(), "expected": pa.float64()}
)
_PAIR_SCORES_SCHEMA = pa.schema({"pair": pa.int64(), "interval": pa.int32(), "llr": pa.float64()})

UNASSIGNED, ASSIGNED_TO_ENDED = -1, -2  # a post is free to join a burst, or is in an ended burst or story
MAX_COLLECTED_SIGNALS = 1_000_000


class ActiveRowIds(NamedTuple):
    """The ids of the stored bursts and stories that an update may still assign posts to."""

    active_burst_ids: pa.Array
    open_story_ids: pa.Array

    def lookup_burst_indices(self, posts: pa.Table, result: ResultReader) -> np.ndarray:
        """Return `[posts]`: each post's index in `active_burst_ids`, or else UNASSIGNED or ASSIGNED_TO_ENDED."""
        members = lookup_stored_members(result, posts)
        is_ended = pc.and_(
            members["story"].is_valid(),
            pc.or_(members["burst"].is_valid(), pc.invert(pc.is_in(members["story"], self.open_story_ids))),
        )
        indices = pc.index_in(members["burst"], self.active_burst_ids)
        return to_numpy(pc.coalesce(indices, pc.if_else(is_ended, ASSIGNED_TO_ENDED, UNASSIGNED)))


def plan_time_blocks(post_counts: np.ndarray) -> TimeBlocks:
    """`post_counts` is `[intervals]`. The layout is independent of the core count, and so are the results."""
    return TimeBlocks.from_sizes(post_counts, BLOCK_ROWS, max(MIN_BLOCK_POSTS, 0.55 * post_counts.sum()))


def partition_posts(
    spark: SparkSession,
    result: ResultReader,
    layout: TimeBlocks,
    is_read: np.ndarray,
    vocabulary: Broadcast[pa.Array],
    active_ids: ActiveRowIds,
    directory: StoragePath,
) -> ArrowBatchStore:
    """Store the columns that detection reads. An account's posts of one interval are contiguous in one block."""

    def prepare_block(block: pa.Table) -> pa.Table:
        block = merge_rare_words(block, vocabulary.value)
        posts = block.sort_by([(name, "ascending") for name in ("interval", "user_key", "post_key")])
        burst_indices = pa.array(active_ids.lookup_burst_indices(posts, result), pa.int32())
        return posts.append_column("stored_burst", burst_indices).drop_columns("post_key")

    posts = read_intervals(spark, result, "assignments", is_read).select(*_DETECTION_COLUMNS)
    source = partial(map_groups, posts, compute_block_index(layout, "user_key"), layout.block_count)
    return ArrowBatchStore.from_source(source, prepare_block, directory)


def find_candidate_pairs(
    blocks: ArrowBatchStore, frequencies: np.ndarray, post_counts: np.ndarray, first_interval: int
) -> np.ndarray:
    """Return the sorted word pairs that get a series: those most above their baseline from `first_interval` on.

    `post_counts` is `[intervals]`. A block may hold only one interval, so each pair's baseline also takes in its
    counts from all other blocks.
    """
    partial_cells = blocks.map(
        lambda block: count_frequent_pairs(BagsOfWords.from_block(block), frequencies), _PAIR_CELLS_SCHEMA
    )
    sums = (F.sum(name).alias(name) for name in ("observed", "expected"))
    cells = partial_cells.repartition("pair").groupBy("pair", "interval").agg(*sums)
    other_count = F.sum("observed").over(Window.partitionBy("pair")) - F.col("observed")
    volume = lookup_array(post_counts, F.col("interval"))
    baseline = other_count * volume / F.greatest(int(post_counts.sum()) - volume, F.lit(1))
    cells = cells.withColumn("expected", F.greatest("expected", baseline))

    def score_cells(block: pa.Table) -> pa.Table:
        llr = compute_poisson_llr(to_numpy(block["observed"]), to_numpy(block["expected"]))
        return block.append_column("llr", pa.array(llr)).filter(llr >= MIN_PAIR_LLR)

    scored = map_blocks(cells.where(F.col("interval") >= first_interval), score_cells, _PAIR_SCORES_SCHEMA)
    order = F.desc("llr"), F.col("pair")
    ranked = scored.withColumn("rank", F.row_number().over(Window.partitionBy("interval").orderBy(*order)))
    best = ranked.where(F.col("rank") <= MAX_PAIRS_PER_INTERVAL).orderBy(*order).limit(MAX_CANDIDATE_PAIRS)
    return np.unique(to_numpy(best.select("pair").toArrow()["pair"]))


def count_series(
    blocks: ArrowBatchStore, layout: TimeBlocks, catalog: SeriesCatalog, account_cap: int
) -> ArrowBatchStore:
    """Return SERIES_CELLS_SCHEMA rows in time blocks. Each block combines its own posts, and Spark reduces."""

    def count_block(block: pa.Table) -> pa.Table:
        bags = BagsOfWords.from_block(block)
        kinds = [WORD_KIND, TOPIC_KIND, GLOBAL_KIND, PERSONAL_KIND] + [PAIR_KIND] * bool(len(catalog.pairs))
        cells = (
            bags.count_by_interval(catalog.match_posts(block, bags, kind), account_cap) for kind in kinds
        )
        return cast_to_schema(pa.concat_tables(cells), SERIES_CELLS_SCHEMA)

    # Grouping by `block` too lets one shuffle serve both the reduce and the layout.
    cells = (
        blocks.map(count_block, SERIES_CELLS_SCHEMA)
        .withColumn("block", compute_block_index(layout, "series").cast("int"))
        .repartitionById(layout.block_count, "block")
        .groupBy("block", "series", "interval")
        .agg(F.sum("observed").alias("observed"), F.sum("counted").alias("counted"))
        .select(*SERIES_CELLS_SCHEMA.names)
    )
    source = partial(map_partitions, cells)
    return ArrowBatchStore.from_source(
        source, lambda block: cast_to_schema(block, SERIES_CELLS_SCHEMA), blocks.directory
    )


def write_series_counts(
    cells: ArrowBatchStore,
    writer: ResultWriter,
    catalog: SeriesCatalog,
    vocabulary: Broadcast[pa.Array],
    boundaries: np.ndarray,
    is_written: np.ndarray,
) -> list[Part]:
    """Write the parts of `counts` for the intervals that `is_written` marks. Word pairs are not stored."""

    def write_block(block: pa.Table) -> pa.Table:
        block = block.filter(
            is_written[to_numpy(block["interval"])]
            & (to_numpy(block["series"]) < catalog.kind_offsets[PAIR_KIND])
        )
        series = to_numpy(block["series"])
        block = block.append_column("kind", pa.array(SERIES_KINDS).take(catalog.get_kinds(series)))
        block = block.append_column("key", catalog.get_keys(series, vocabulary.value))
        block = block.append_column("start", pa.array(boundaries[to_numpy(block["interval"])]))
        rows = cast_to_schema(block, COUNTS_SCHEMA).sort_by(
            [(name, "ascending") for name in ("kind", "key", "interval")]
        )
        return build_parts_table([writer.write_part("counts", rows)] if len(rows) else [])

    return [Part(*row) for row in cells.map(write_block, PART_SCHEMA).collect()]


class CorpusCounts(NamedTuple):
    """The posts from the start of the look-back window, and their counts."""

    settings: TopicSettings
    blocks: ArrowBatchStore  # see `partition_posts`
    catalog: SeriesCatalog
    vocabulary: pa.Array
    broadcast_vocabulary: Broadcast[pa.Array]
    cells: ArrowBatchStore  # see `count_series`
    document_frequencies: np.ndarray  # `[words]`: the share of posts with each word
    detector: Detector
    scanned_volume: np.ndarray  # `[intervals]`: capped post counts, 0 outside the intervals in `blocks`
    capped_volume: np.ndarray  # `[intervals]`: capped post counts, also before the look-back window


class DetectedSignals(NamedTuple):
    signals: pd.DataFrame  # see SIGNAL_RUNS_SCHEMA
    null_evidence: np.ndarray  # of the runs in the null samples
    null_weight: int

    def fit_local_fdr(self, evidence: np.ndarray) -> LocalFdr:
        """Fit to the `evidence` of the observed signals."""
        return LocalFdr.from_evidence(self.null_evidence, evidence, self.null_weight)


def count_corpus(
    context: RunContext, result: ResultReader, state: PreviousTopicState, is_counted: np.ndarray
) -> tuple[CorpusCounts, Manifest]:
    """Return the counts of the intervals that `is_counted` marks, and the manifest with their exact volume."""
    manifest, settings = result.manifest, msgspec.convert(result.manifest.settings, TopicSettings)
    words, intervals = result.read_table("vocabulary"), np.arange(len(result.timeline))
    word_post_counts, post_counts = to_numpy(words["posts"]), np.where(is_counted, manifest.volume, 0)
    vocabulary = context.broadcast_value(to_array(words["word"]))
    frequencies = compute_document_frequencies(word_post_counts, manifest.vocabulary_post_count)
    layout = plan_time_blocks(post_counts)
    active_ids = ActiveRowIds(
        pa.array(state.active_bursts["id"], pa.string()), pa.array(state.open_story_ids, pa.string())
    )
    blocks = partition_posts(
        context.spark,
        result,
        layout,
        is_counted,
        vocabulary,
        active_ids,
        context.writer.checkpoint_directory / "blocks",
    )
    has_pairs = settings.word_bursts and settings.merge and is_counted[state.first_open_interval :].any()
    pairs = np.zeros(0, np.int64)
    if has_pairs:
        pairs = find_candidate_pairs(blocks, frequencies, post_counts, state.first_open_interval)
    catalog = SeriesCatalog(
        word_count=len(words),
        topic_count=len(result.read_table("topics", ["topic"])),
        pairs=pairs,
        only_global=settings.intensity == "global" and settings.model == "time-user",
        is_token_level=settings.model == "lda",
    )
    cells = count_series(blocks, layout, catalog, settings.account_cap or 0)
    offsets, series = catalog.kind_offsets.tolist(), pc.field("series")
    is_topic = (series >= offsets[TOPIC_KIND]) & (series < offsets[PAIR_KIND])
    topic_cells = cells.collect(lambda block: block.filter(is_topic), SERIES_CELLS_SCHEMA)

    kind = catalog.get_kinds(to_numpy(topic_cells["series"]))
    interval, observed, capped = map(to_numpy, topic_cells.columns[1:])
    volume = np.bincount(interval, observed * (kind != TOPIC_KIND), len(intervals)).astype(np.int64)
    capped_volume = np.bincount(interval, capped * (kind == TOPIC_KIND), len(intervals))
    detector = Detector.from_settings(settings, result.timeline.compute_phases())

    stored_volume = np.array(manifest.signal_volumes.get("posts", []), float)
    full_volume = np.where(
        is_counted, capped_volume, np.pad(stored_volume, (0, len(intervals) - len(stored_volume)))
    )
    full_volume[: manifest.first_kept] = 0
    manifest = manifest.replace_fields(
        volume=np.where(is_counted, volume, manifest.volume).tolist(),
        signal_volumes={"posts": full_volume.tolist()},
    )
    return CorpusCounts(
        settings,
        blocks,
        catalog,
        to_array(words["word"]),
        vocabulary,
        cells,
        frequencies,
        detector,
        capped_volume,
        full_volume,
    ), manifest


def replace_count_parts(
    writer: ResultWriter, result: ResultReader, counts: CorpusCounts, is_replaced: np.ndarray
) -> list[Part]:
    """Return all parts of `counts`, after rewriting the intervals that `is_replaced` marks."""
    vocabulary, boundaries = counts.broadcast_vocabulary, result.timeline.boundaries
    written = write_series_counts(counts.cells, writer, counts.catalog, vocabulary, boundaries, is_replaced)
    return drop_intervals(result, writer, "counts", is_replaced) + written


def recount_intervals(
    context: RunContext, result: ResultReader, is_stale: np.ndarray
) -> tuple[CorpusCounts, ResultReader]:
    """Recompute `counts` and the volume in the intervals that `is_stale` marks, without detection."""
    state = PreviousTopicState.create_empty(result, np.zeros(len(is_stale), bool))
    counts, manifest = count_corpus(context, result, state, is_stale)
    parts = replace_count_parts(context.writer, result, counts, is_stale)
    return counts, result.with_manifest(replace_parts(manifest, result.get_parts("counts"), parts))


def detect_signals(context: RunContext, counts: CorpusCounts, first_interval: int) -> DetectedSignals:
    volume, detector, catalog = counts.scanned_volume, counts.detector, counts.catalog
    word_post_counts = counts.document_frequencies * volume.sum()
    null_weight = choose_null_weight(
        counts.settings, word_post_counts, len(detector.list_segments(first_interval))
    )
    finder = SignalFinder(counts.settings, catalog, detector, volume, first_interval, null_weight)
    # A word with p posts in an average interval has a cell in about min(p, 1) of the intervals.
    cell_count = np.minimum(word_post_counts, np.count_nonzero(volume)).sum()
    runs = find_signal_runs(counts.cells, finder, choose_bucket_count(int(cell_count), context.core_count))
    top_runs = runs.orderBy(F.desc("evidence"), "series", "first", "is_null").limit(MAX_COLLECTED_SIGNALS)
    table = collect_table(top_runs, SIGNAL_RUNS_SCHEMA)
    signals, null_runs = table.filter(~pc.field("is_null")).to_pandas(), table.filter(pc.field("is_null"))
    # Multiple-testing correction: there are `pairs_per_word` times as many pairs as words.
    pairs_per_word = max(1, (counts.document_frequencies.sum() - 1) / 2)
    signals["evidence"] -= (catalog.get_kinds(signals["series"].to_numpy()) == PAIR_KIND) * np.log(
        pairs_per_word
    )
    return DetectedSignals(signals, to_numpy(null_runs["evidence"]), null_weight)

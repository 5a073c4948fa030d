"""Detect signals: runs of elevated counts in each series, and in samples of it from the null model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from burstspark.detection.detector import Detector
from burstspark.detection.fdr import sample_null_evidence
from burstspark.detection.grid import SeriesGrid, merge_cells_into_runs
from burstspark.detection.udf import map_series
from burstspark.settings import TopicSettings
from burstspark.spark.batch_store import ArrowBatchStore
from burstspark.storage.parquet import cast_to_schema
from burstspark.topics.series import GLOBAL_KIND, PAIR_KIND, TOPIC_KIND, WORD_KIND, SeriesCatalog

# Enough to estimate the tail of the null distribution. Above it, only one series in `null_weight` is permuted.
MAX_NULL_SERIES = 50_000
MIN_SIGNAL_EVIDENCE = 3.0  # nats: weaker runs are many, and far below any evidence threshold
SIGNAL_RUNS_SCHEMA = pa.schema(
    {
        "is_null": pa.bool_(),
        "series": pa.int64(),
        **dict.fromkeys(("first", "last", "peak"), pa.int64()),
        **dict.fromkeys(("evidence", "surprise", "posts"), pa.float64()),
    }
)
_TESTED_CELLS_SCHEMA = pa.schema({"key": pa.int64(), "interval": pa.int32(), "counted": pa.int64()})


class SignalFinder(NamedTuple):
    """Detects from `first_interval` on. `volume` and `detector` cover the whole timeline."""

    settings: TopicSettings
    catalog: SeriesCatalog
    detector: Detector
    volume: np.ndarray
    first_interval: int
    null_weight: int  # one series in this many is permuted, in each segment

    def find_signals(self, cells: pd.DataFrame) -> pa.Table:
        min_count, segments = self.settings.min_people or 1, self.detector.list_segments(self.first_interval)
        bursty_cells, null_evidence = [], [np.zeros(0)]
        for grid in SeriesGrid.iter_from_cells(cells, segments, min_count):
            counts = grid["counted"]
            bursty_cells.append(self._find_bursty_cells(grid, counts, min_count))
            if self.detector.is_adaptive:
                null_evidence.append(self._sample_null_evidence(grid, counts.sum(axis=1) >= min_count))
        evidence = np.concatenate(null_evidence)
        tables = [pa.table({"is_null": np.ones(len(evidence), bool), "evidence": evidence})]
        if bursty_cells:
            runs = merge_cells_into_runs(bursty_cells).rename(columns={"key": "series", "score": "surprise"})
            tables.append(pa.Table.from_pandas(runs[runs["posts"] >= min_count].assign(is_null=False)))
        min_evidence = (
            MIN_SIGNAL_EVIDENCE if self.settings.min_evidence is None else self.settings.min_evidence
        )
        table = pa.concat_tables(cast_to_schema(table, SIGNAL_RUNS_SCHEMA) for table in tables)
        return table.filter(pc.field("evidence") >= min(min_evidence, MIN_SIGNAL_EVIDENCE))

    def _find_bursty_cells(self, grid: SeriesGrid, counts: np.ndarray, min_count: int) -> pd.DataFrame:
        is_dense = self.detector.mark_dense_series(counts, min_count)
        grid, counts, span = grid.take(is_dense), counts[is_dense], grid.segment.span
        detection = self.detector.slice_span(span)(counts, self.volume[span])
        return grid.select_cells(
            detection.is_bursty, evidence=detection.evidence, score=detection.poisson_llr, posts=counts
        )

    def _sample_null_evidence(self, grid: SeriesGrid, is_tested: np.ndarray) -> np.ndarray:
        segment_index = (
            grid.segment.span.start - self.first_interval
        ) // self.detector.segmentation.core_length
        keys = grid.keys + segment_index * (self.catalog.kind_offsets[-1] * self.null_weight + 1)
        # Pairs were selected for their peaks, so they would bias the null sample.
        is_sampled = (keys % self.null_weight == 0) & (self.catalog.get_kinds(grid.keys) != PAIR_KIND)
        is_sampled &= is_tested
        return sample_null_evidence(
            self.detector, grid.take(is_sampled), self.volume, keys[is_sampled], self.settings
        )


def choose_null_weight(settings: TopicSettings, word_post_counts: np.ndarray, segment_count: int) -> int:
    """`word_post_counts` is `[words]`. A word is a series in each segment in which it can have `min_people` posts."""
    series_counts = np.clip(word_post_counts // (settings.min_people or 1), 1, segment_count)
    return -(-(int(series_counts.sum()) * settings.word_bursts + 1) // MAX_NULL_SERIES)


def find_signal_runs(cells: ArrowBatchStore, finder: SignalFinder, bucket_count: int) -> DataFrame:
    """Return SIGNAL_RUNS_SCHEMA rows. `cells` is the output of `count_series`."""
    offsets, series = finder.catalog.kind_offsets.tolist(), pc.field("series")
    first_series = offsets[WORD_KIND if finder.settings.word_bursts else TOPIC_KIND]
    is_tested = (series >= first_series) & (series < offsets[GLOBAL_KIND]) | (series >= offsets[PAIR_KIND])
    keyed = cells.map(
        lambda block: block.filter(is_tested).rename_columns({"series": "key"}), _TESTED_CELLS_SCHEMA
    )
    return map_series(keyed, bucket_count, finder.find_signals, SIGNAL_RUNS_SCHEMA)

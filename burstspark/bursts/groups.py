"""Bursts within one value of the group column that the pooled stream hides, for both jobs.

The detector runs on each group's word or tag series, against that group's volume. A signal becomes a row of
`group_bursts` if its posts are mostly in no pooled burst and the other groups do not rise too. Signals with the same
posts become one row.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from burstspark.bursts.status import add_status_columns, generate_ids
from burstspark.detection.detector import Detector, compute_poisson_llr
from burstspark.detection.expected import compute_window_curves
from burstspark.detection.grid import SeriesGrid, convert_cells_to_csr, merge_cells_into_runs
from burstspark.detection.udf import choose_bucket_count, map_series
from burstspark.query.edits import get_own_story_id
from burstspark.query.focus import count_group_volume
from burstspark.query.recount import describe_posts
from burstspark.spark.arrow import collect_table
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_table
from burstspark.storage.changes import add_notes, replace_tables
from burstspark.storage.manifest import Manifest
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import MEMBERS_SCHEMA, POST_TYPE, ROW_TABLES, TABLE_SCHEMAS
from burstspark.utils.arrays import to_array, to_numpy
from burstspark.utils.timeline import to_iso
from burstspark.utils.windows import RowWindows

MAX_GROUPS, MAX_SIGNALS = 200, 2000
HISTORY_WINDOWS = 6  # before the first changed interval: two for a burst, and the rest for its baseline
MIN_SHARED_POST_SHARE = 1 / 3  # of a signal's posts, for it to join a stronger signal's burst
MAX_REST_RATIO, MAX_REST_LLR = (
    1.25,
    3.0,
)  # the other groups rise too if they exceed this ratio by this many nats
_MAX_EXAMPLES, _MAX_TITLE_WORDS, _MAX_HEADLINE_CHARACTERS = 5, 3, 140
_SIGNALS_SCHEMA = pa.schema(
    {
        "key": pa.string(),  # the group's index, a space, and the tag or the word's index
        **dict.fromkeys(("first", "last"), pa.int64()),
        **dict.fromkeys(("evidence", "score", "counted", "expected"), pa.float64()),
    }
)


class _GroupSignalFinder(NamedTuple):
    detector: Detector
    volumes: sparse.csr_array  # [groups, intervals]
    first_interval: int
    min_evidence: float
    min_accounts: int

    def find_signals(self, cells: pd.DataFrame) -> pa.Table:
        segments = self.detector.list_segments(self.first_interval)
        grids = SeriesGrid.iter_from_cells(cells, segments, self.min_accounts)
        if not (bursty_cells := [frame for grid in grids for frame in self._iter_bursty_cells(grid)]):
            return _SIGNALS_SCHEMA.empty_table()
        runs = merge_cells_into_runs(bursty_cells)
        is_kept = (runs["evidence"] >= self.min_evidence) & (2 * runs["pooled"] < runs["counted"])
        return pa.Table.from_pandas(runs[is_kept])

    def _iter_bursty_cells(self, grid: SeriesGrid) -> Iterator[pd.DataFrame]:
        groups, span = np.array([int(key.partition(" ")[0]) for key in grid.keys]), grid.segment.span
        is_tested = (grid["counted"] - grid["pooled"]).sum(axis=1) >= self.min_accounts
        for group in np.unique(groups[is_tested]):
            own = grid.take(is_tested & (groups == group))
            detection = self.detector.slice_span(span)(
                own["counted"], self.volumes[[group], span].toarray()[0]
            )
            yield own.select_cells(
                detection.is_bursty,
                evidence=detection.evidence,
                score=detection.poisson_llr,
                counted=own["counted"],
                expected=detection.expected,
                pooled=own["pooled"],
            )


def store_group_bursts(context: RunContext, result: ResultReader, base: Manifest | None) -> Manifest:
    """Replace `group_bursts` and `group_members` from the first interval whose rows differ from those of `base`."""
    manifest, settings = result.manifest, result.settings
    if not settings.group_column or settings.baseline != "adaptive":
        return manifest
    schema = TABLE_SCHEMAS[result.job]["group_bursts"]
    old_bursts, old_members, first_changed = schema.empty_table(), MEMBERS_SCHEMA.empty_table(), 0
    if base and result.has_table("group_bursts"):
        old_bursts, old_members = result.read_table("group_bursts"), result.read_table("group_members")
        changed = (
            part for part in set(base.parts) ^ set(manifest.parts) if part.table == ROW_TABLES[result.job]
        )
        first_changed = min((part.first or 0 for part in changed), default=len(result.timeline))
    volume = count_group_volume(result)
    signals, posts, notes = _collect_signal_posts(context, result, volume, first_changed)
    bursts, members = _build_bursts(result, signals, posts, volume, old_bursts)
    is_final = (pc.field("last_interval") < first_changed - 1) & (
        pc.field("first_interval") >= manifest.first_kept
    )
    kept = old_bursts.filter(is_final & ~pc.field("id").isin(bursts["id"].combine_chunks()))
    tables = {
        "group_bursts": pa.concat_tables([kept, bursts]).sort_by(
            [("score", "descending"), ("id", "ascending")]
        ),
        "group_members": pa.concat_tables(
            [old_members.filter(pc.field("burst").isin(kept["id"].combine_chunks())), members]
        ),
    }
    return add_notes(replace_tables(manifest, context.writer, tables), *notes)


def _collect_signal_posts(
    context: RunContext, result: ResultReader, volume: pa.Table, first_changed: int
) -> tuple[pd.DataFrame, pa.Table, list[str]]:
    """Return the signals, strongest first; their posts in no pooled burst, by `signal` index; and notes on limits."""
    settings, interval_count = result.settings, len(result.timeline)
    detector = Detector.from_settings(settings, result.timeline.compute_phases())
    start = max(result.manifest.first_kept, first_changed - HISTORY_WINDOWS * detector.window)
    volume_cells = volume.rename_columns({"group": "key"}).to_pandas()
    totals = (volume_cells["posts"] * (volume_cells["interval"] >= start)).groupby(volume_cells["key"]).sum()
    largest = totals.nlargest(MAX_GROUPS)
    if len(largest) < 2:
        return _SIGNALS_SCHEMA.empty_table().to_pandas(), MEMBERS_SCHEMA.empty_table(), []
    finder = _GroupSignalFinder(
        detector,
        convert_cells_to_csr(volume_cells, largest.index, "posts", interval_count),
        start,
        (settings.min_evidence or 0) + math.log(len(largest)),  # each group is another set of tests
        settings.min_people or 1,
    )
    uses = _explode_keys(context, result, start, largest.index.tolist())
    accounts = uses.groupBy("key", "interval", "user_key").agg(
        F.least(F.count("*"), F.lit(settings.account_cap or 2**31)).alias("counted"),
        F.max("is_pooled").alias("is_pooled"),
    )
    cells = accounts.groupBy("key", "interval").agg(
        F.sum("counted").alias("counted"),
        F.sum(F.col("counted") * F.col("is_pooled").cast("int")).alias("pooled"),
    )
    bucket_count = choose_bucket_count(int(5 * largest.to_numpy().sum()), context.core_count)
    runs = map_series(cells, bucket_count, finder.find_signals, _SIGNALS_SCHEMA)
    strongest = runs.where(F.col("last") >= first_changed - 1).orderBy(F.desc("evidence"), "key", "first")
    candidates = collect_table(strongest.limit(MAX_SIGNALS), _SIGNALS_SCHEMA)
    signals = _select_specific_signals(result, detector, candidates)
    periods = context.spark.createDataFrame(
        signals.append_column("signal", pa.array(range(len(signals)), pa.int64()))
    )
    matches = uses.where("NOT is_pooled").join(F.broadcast(periods), "key", "inner")
    names = [name for name in MEMBERS_SCHEMA.names if name in matches.columns]
    posts = matches.where("interval BETWEEN first AND last").select(*names, "signal").toArrow()
    notes = [f"bursts within a group were sought in the {MAX_GROUPS} largest groups"] * (
        len(totals) > MAX_GROUPS
    )
    notes += [f"only the {MAX_SIGNALS:,} strongest signals within groups are kept"] * (
        len(candidates) == MAX_SIGNALS
    )
    return signals.to_pandas(), posts, notes


def _select_specific_signals(result: ResultReader, detector: Detector, signals: pa.Table) -> pa.Table:
    """Add each signal's `term`, and keep it if the rest of the stream stays near its baseline in that period."""
    terms = pa.array([key.partition(" ")[2] for key in signals["key"].to_pylist()], pa.string())
    kind, signal = ("word", "posts") if result.job == "topics" else ("tag", "frequency")
    if result.job == "topics":
        terms = to_array(result.read_table("vocabulary", ["word"])["word"].take(terms.cast(pa.int64())))
    signals = signals.append_column("term", terms)
    if not len(signals):
        return signals
    distinct, volume = terms.unique(), np.array(result.manifest.signal_volumes[signal])
    volume[: result.manifest.first_kept] = 0
    is_read = (pc.field("kind") == kind) & pc.field("key").isin(distinct)
    cells = result.read_table("counts", ["key", "interval", "counted"], is_read).to_pandas()
    all_counts = convert_cells_to_csr(cells, pd.Index(distinct.to_pylist()), "counted", len(volume))
    firsts, lasts = to_numpy(signals["first"]), to_numpy(signals["last"])
    windows = RowWindows.from_periods(firsts - detector.window, lasts, len(volume))
    rows = to_numpy(pc.index_in(terms, distinct))
    counts, expected = compute_window_curves(detector, all_counts, volume, rows, windows)
    during, before = (
        windows.mark_periods(firsts, lasts),
        windows.mark_periods(firsts - detector.window, firsts - 1),
    )
    volumes = volume[windows.intervals]
    # A rise that lasts becomes the pooled baseline, so the rate before the signal also limits it.
    prior_rate = ((counts * before).sum(axis=1) + 1) / ((volumes * before).sum(axis=1) + 1)
    pooled_expected = np.minimum((expected * during).sum(axis=1), prior_rate * (volumes * during).sum(axis=1))
    rest = np.maximum((counts * during).sum(axis=1) - to_numpy(signals["counted"]), 0)
    rest_expected = np.maximum(pooled_expected - to_numpy(signals["expected"]), 0)
    return signals.filter(compute_poisson_llr(rest, MAX_REST_RATIO * rest_expected) < MAX_REST_LLR)


def _explode_keys(context: RunContext, result: ResultReader, start: int, groups: list[str]) -> DataFrame:
    """Return a row for each post and word or tag, with its `key` and whether it `is_pooled`: in a pooled burst."""
    rows = read_table(context.spark, result, ROW_TABLES[result.job], start).where(F.col("group").isin(groups))
    if result.job == "topics":
        members = read_table(context.spark, result, "members", start).select(
            "post_key", F.lit(True).alias("is_pooled")
        )
        uses = rows.join(members, "post_key", "left").withColumn("term", F.explode(F.array_distinct("words")))
    else:
        bursts = read_table(context.spark, result, "bursts").select("tag", "first_interval", "last_interval")
        is_in_burst = F.expr("term = tag AND interval BETWEEN first_interval AND last_interval")
        uses = rows.withColumn("term", F.explode("tags")).join(F.broadcast(bursts), is_in_burst, "left")
        post_key = F.xxhash64("user_key", "resource_key", "time")
        uses = uses.withColumns(
            {"text": F.col("resource"), "post_key": post_key, "is_pooled": F.isnotnull("tag")}
        )
    key = F.concat_ws(" ", F.array_position(F.lit(groups), F.col("group")) - 1, "term")
    return uses.withColumn("key", key).fillna({"is_pooled": False})


def _build_bursts(
    result: ResultReader, signals: pd.DataFrame, posts: pa.Table, volume: pa.Table, old_bursts: pa.Table
) -> tuple[pa.Table, pa.Table]:
    """Return the rows of `group_bursts` and of `group_members`."""
    rows, members, unclaimed = list[dict[str, Any]](), [MEMBERS_SCHEMA.empty_table()], old_bursts.to_pylist()
    for indices in _cluster_signals(posts, should_merge=result.job == "topics"):
        matches = posts.filter(pc.field("signal").isin(indices)).sort_by(
            [("time", "ascending"), ("post_key", "ascending")]
        )
        _, firsts, match_counts = np.unique(
            to_numpy(matches["post_key"]), return_index=True, return_counts=True
        )
        order = np.argsort(firsts)
        own_posts, lead = (
            cast_to_schema(matches.take(firsts[order]), MEMBERS_SCHEMA),
            signals.iloc[indices[0]],
        )
        row = describe_posts(result, own_posts, volume)
        if row["users"] < (result.settings.min_people or 1):
            continue
        row |= _describe_terms(result, own_posts, signals["term"].iloc[indices].tolist(), match_counts[order])
        row |= {"score": lead["score"], "expected": lead["expected"] * row["observed"] / lead["counted"]}
        row["id"] = _choose_id(row, unclaimed, [other["id"] for other in rows])
        rows.append(row | {"story": get_own_story_id(row["id"])})
        ids = [pa.repeat(rows[-1][name], len(own_posts)) for name in ("id", "story")]
        members.append(pa.table([*own_posts.columns[:-2], *ids], schema=MEMBERS_SCHEMA))
    counts = sparse.lil_array((len(rows), len(result.timeline)))
    for index, row in enumerate(rows):
        counts[index, row["first_interval"] : row["last_interval"] + 1] = row["counts"]
    table = add_status_columns(
        result, pa.Table.from_pylist(rows, old_bursts.schema), counts.tocsr(), old_bursts
    )
    return cast_to_schema(table, old_bursts.schema), pa.concat_tables(members)


def _cluster_signals(posts: pa.Table, *, should_merge: bool) -> list[list[int]]:
    """Return lists of `signal` indices. Each signal joins the stronger cluster that has enough of its posts."""
    clusters: list[list[int]] = []
    cluster_by_post: dict[int, int] = {}
    by_signal = (
        posts.group_by("signal").aggregate([("post_key", "list")]).sort_by("signal") if len(posts) else posts
    )
    for signal, keys in map(dict.values, by_signal.to_pylist()):
        overlaps = Counter(cluster_by_post[key] for key in keys if key in cluster_by_post and should_merge)
        cluster, count = max(overlaps.items(), key=lambda item: item[::-1], default=(0, 0))
        if count < MIN_SHARED_POST_SHARE * len(keys):
            cluster = len(clusters)
            clusters.append([])
        clusters[cluster].append(signal)
        cluster_by_post.update((key, cluster) for key in keys if key not in cluster_by_post)
    return clusters


def _describe_terms(
    result: ResultReader, posts: pa.Table, terms: list[str], match_counts: np.ndarray
) -> dict[str, Any]:
    """`posts` are in order of time, and `match_counts` has the number of `terms` in each."""
    selected = posts.take([0, *np.argsort(-match_counts, kind="stable")[:_MAX_EXAMPLES]]).select(
        POST_TYPE.names
    )
    times = (to_iso(time, result.settings.timezone) for time in selected["time"].cast(pa.int64()).to_pylist())
    first_post, *examples = (
        post | {"time": time} for post, time in zip(selected.to_pylist(), times, strict=True)
    )
    texts = Counter(posts["text"].to_pylist())
    fields = {
        "title": " ".join(terms[:_MAX_TITLE_WORDS]),
        "first_post": first_post,
        "texts": len(texts),
        "minor": False,
    }
    fields |= {name: [] for name in ("flags", "top_links", "related", "topics", "early_adopters")}
    if result.job == "topics":
        headline = " ".join(examples[0]["text"].split())[:_MAX_HEADLINE_CHARACTERS]
        return fields | {
            "words": terms,
            "headline": headline,
            "examples": examples,
            "kind": "word",
            "key": terms[0],
        }
    resources = [{"resource": text, "count": count} for text, count in texts.most_common(_MAX_EXAMPLES)]
    return fields | {
        "tag": terms[0],
        "headline": terms[0],
        "examples": resources,
        "signals": {"frequency": 1.0},
    }


def _choose_id(row: dict[str, Any], unclaimed: list[dict[str, Any]], used_ids: list[str]) -> str:
    """Take the id of an overlapping earlier row of the group with a term in common, removing it from `unclaimed`."""
    group, terms = row["groups"][0]["group"], set(row.get("words") or [row["tag"]])
    for old in unclaimed:
        overlaps = (
            old["first_interval"] <= row["last_interval"] and row["first_interval"] <= old["last_interval"]
        )
        if overlaps and old["groups"][0]["group"] == group and terms & set(old.get("words") or [old["tag"]]):
            unclaimed.remove(old)
            return old["id"]
    return generate_ids([f"group {group} {row['title']} {row['start']}"], used_ids)[0]

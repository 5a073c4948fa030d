"""The size and score of bursts and stories within a period, a group, or both."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.errors import InputError
from burstspark.query.posts import drop_repeated_posts, iter_member_chunks
from burstspark.query.view import ID_COLUMNS, ResultRow, ResultView, open_view
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import GROUP_COUNTS_SCHEMA, ROW_TABLES, SERIES_SCHEMA
from burstspark.utils.arrays import compute_offsets, get_parent_indices, to_numpy
from burstspark.utils.timeline import parse_window

SeriesKey = tuple[str, str, str]  # kind, key and signal
_MAX_NAMED_GROUPS = 10


class Focus(NamedTuple):
    """The inclusive range of intervals that overlap a period, and a group or None."""

    first: int
    last: int
    group: str | None = None

    @classmethod
    def from_options(
        cls, result: ResultReader, since: str | None, until: str | None, group: str | None
    ) -> Focus:
        start, end = parse_window(since, until, result.settings.timezone)
        first, last = result.timeline.find_intervals(np.array([start, end - 1])).tolist()
        return cls(max(first, 0), min(last, len(result.timeline) - 1), resolve_group(result, group))


def resolve_group(result: ResultReader, group: str | None) -> str | None:
    """Return the stored value that `group` names, in any case."""
    if group is None:
        return None
    if not result.settings.group_column:
        raise InputError("--group needs a result that was made with --group-column")
    known = list(read_group_volumes(result))
    if matches := [name for name in known if name == group] or [
        n for n in known if n.casefold() == group.casefold()
    ]:
        return matches[0]
    raise InputError(
        f"this result has no group {group!r}; the largest are {', '.join(known[:_MAX_NAMED_GROUPS])}"
    )


def list_series_keys(row: ResultRow) -> list[SeriesKey]:
    """Return the series that may hold the counts of `row`, in order of preference."""
    if "bursts" in row:  # a story of one burst may have no series but that burst's
        own_keys = [("burst", row["bursts"][0], "posts"), ("tag", "".join(row["words"][:1]), "fused")]
        return [("story", row["id"], "posts"), *own_keys * (len(row["bursts"]) == 1)]
    signal = (
        ("tag", row["tag"], "fused") if "tag" in row else (row["kind"] or "", row["key"] or "", "intensity")
    )
    return [("burst", row["id"], "posts"), signal]


class RowCurves(NamedTuple):
    """Both fields are `[intervals]`, over the row's period."""

    counts: np.ndarray
    score_shares: np.ndarray  # as stored, or else in proportion to `counts`


def read_row_counts(
    view: ResultView, rows: Sequence[ResultRow], group: str | None = None
) -> list[np.ndarray]:
    """Return each row's counts in the intervals of its period: of all its posts, or of those in `group`."""
    if group is None:
        return [curves.counts for curves in read_row_curves(view, rows)]
    cells = read_group_counts(view).filter(pc.field("group") == group)
    offsets, [counts] = _sum_period_cells(rows, [row["id"] for row in rows], cells, "row", ["posts"])
    return [counts[start:end] for start, end in pairwise(offsets.tolist())]


def read_row_curves(view: ResultView, rows: Sequence[ResultRow]) -> list[RowCurves]:
    if not rows:
        return []
    candidates, values = list(map(list_series_keys, rows)), ["observed", "score"]
    names = sorted({key for keys in candidates for _, key, _ in keys})
    is_read = pc.field("key").isin(pa.array(names, pa.string())) & pc.field("bursty")
    is_read &= pc.field("signal").isin(["posts", "fused", "intensity"])
    empty = SERIES_SCHEMA.empty_table().select(["kind", "key", "signal", "interval", *values])
    cells = pa.concat_tables(
        [empty, *view.iter_series(empty.column_names, is_read)], promote_options="permissive"
    )
    cells = cells.append_column("series", pc.binary_join_element_wise(*cells.columns[:3], " "))
    stored = set(cells["series"].unique().to_pylist())
    series = [next((name for name in map(" ".join, keys) if name in stored), "") for keys in candidates]
    offsets, (counts, scores) = _sum_period_cells(rows, series, cells, "series", values)
    row_indices = get_parent_indices(offsets)

    def compute_shares(weights: np.ndarray, default: np.ndarray) -> np.ndarray:
        totals = np.bincount(row_indices, weights)[row_indices]
        return np.divide(weights, totals, default.copy(), where=totals != 0)

    # The paper's intensity is in another unit, and a row may have no series.
    count_shares = compute_shares(counts, 1 / np.diff(offsets)[row_indices])
    counts = count_shares * np.array([row["observed"] for row in rows])[row_indices]
    score_shares = compute_shares(scores, count_shares)
    return [
        RowCurves(counts[start:end], score_shares[start:end]) for start, end in pairwise(offsets.tolist())
    ]


def _sum_period_cells(
    rows: Sequence[ResultRow], keys: list[str], cells: pa.Table, key_column: str, value_columns: list[str]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Sum the `cells` of each row's key by `interval`. Return the offsets `[rows + 1]` of the concatenated periods."""
    firsts, lasts = (
        np.array([row[f"{end}_interval"] for row in rows], np.int64) for end in ("first", "last")
    )
    offsets = compute_offsets(lasts - firsts + 1)
    row_indices = get_parent_indices(offsets)
    intervals = np.arange(offsets[-1]) + (firsts - offsets[:-1])[row_indices]
    periods = pa.table(
        {
            key_column: pa.array(keys, pa.string()).take(row_indices),
            "interval": pa.array(intervals, cells["interval"].type),
            "index": np.arange(offsets[-1]),
        }
    )
    matches = cells.join(periods, [key_column, "interval"], join_type="inner")
    indices = to_numpy(matches["index"])
    return offsets, [
        np.bincount(indices, to_numpy(matches[name].fill_null(0)), offsets[-1]) for name in value_columns
    ]


def add_focus_columns(view: ResultView, rows: pa.Table, focus: Focus, prefixes: Sequence[str]) -> pa.Table:
    """Keep the `rows` with posts in `focus`, and add `observed` and `score` there, under each of `prefixes`."""
    names = (
        "id",
        "first_interval",
        "last_interval",
        "observed",
        "bursts",
        "words",
        "tag",
        "kind",
        "key",
    )
    records = rows.select([name for name in names if name in rows.column_names]).to_pylist()
    observed, scores = np.array([[row["observed"] for row in records], rows["score"].to_pylist()], float)
    is_whole = [focus.first <= r["first_interval"] and r["last_interval"] <= focus.last for r in records]
    indices = [index for index in range(len(records)) if focus.group is not None or not is_whole[index]]
    divided = [records[index] for index in indices]
    all_curves = read_row_curves(view, divided)
    all_counts = (
        read_row_counts(view, divided, focus.group)
        if focus.group is not None
        else [curves.counts for curves in all_curves]
    )
    for index, (totals, shares), counts in zip(indices, all_curves, all_counts, strict=True):
        offset = records[index]["first_interval"]
        period = slice(max(focus.first - offset, 0), focus.last - offset + 1)
        observed[index] = counts[period].sum()
        scores[index] *= (shares * counts / np.maximum(totals, 1e-9))[period].sum()
    for prefix in prefixes:
        rows = rows.append_column(f"{prefix}_observed", pa.array(np.rint(observed).astype(np.int64)))
        rows = rows.append_column(f"{prefix}_score", pa.array(scores))
    return rows.filter(observed > 0)


def read_group_volumes(result: ResultReader) -> dict[str, np.ndarray]:
    """Return each group's posts or bookmarks as `[intervals]`, largest group first."""
    volumes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(result.timeline), np.int64))
    totals = (
        read_group_counts(result).filter(pc.field("row").is_null()).select(["group", "interval", "posts"])
    )
    for group, interval, count in zip(*totals.to_pydict().values(), strict=True):
        volumes[group][interval] += count
    return dict(sorted(volumes.items(), key=lambda item: (-item[1].sum(), item[0])))


def read_group_counts(result: ResultReader) -> pa.Table:
    """Return `group_counts`, which a result of format 2 does not store."""
    if result.has_table("group_counts"):
        return result.read_table("group_counts")
    return count_group_posts(result, count_group_volume(result))


def count_group_volume(result: ResultReader) -> pa.Table:
    """Return the GROUP_COUNTS_SCHEMA rows of all posts. Without a group column there are none."""
    parts = result.get_parts(ROW_TABLES[result.job]) if result.settings.group_column else []
    chunks = (_count_cells(result.read_part(part, ["group", "interval"])) for part in parts)
    return pa.concat_tables([GROUP_COUNTS_SCHEMA.empty_table(), *chunks])


def count_group_posts(result: ResultReader, volume: pa.Table) -> pa.Table:
    """Return `volume`, and the GROUP_COUNTS_SCHEMA rows of every burst and story."""
    tables, view = [volume], open_view(result, has_group_bursts=True)
    for chunk in iter_member_chunks(view, ["group", "interval"]) if len(volume) else ():
        for column in ID_COLUMNS.values():
            posts = drop_repeated_posts(chunk, column).select([column, "group", "interval"])
            tables.append(_count_cells(posts.rename_columns({column: "row"})))
    return pa.concat_tables(tables)


def _count_cells(posts: pa.Table) -> pa.Table:
    cells = posts.drop_null().group_by(posts.column_names).aggregate([([], "count_all")])
    return cast_to_schema(cells.rename_columns({"count_all": "posts"}), GROUP_COUNTS_SCHEMA)

"""A result with its edits applied, behind the same interface as the stored one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.errors import InputError
from burstspark.query.edits import RowMapping, get_own_story_id
from burstspark.storage.manifest import Edit
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.ranks import rank_by_score, set_table_columns
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import SERIES_SCHEMA, TABLE_SCHEMAS

ResultRow = dict[str, Any]  # of the `bursts` or the `stories` table
ID_COLUMNS = {
    "bursts": "burst",
    "stories": "story",
}  # by table: the column of `members`, and the kind of `series`


@dataclass(frozen=True, kw_only=True)
class ResultView(ResultReader):
    """`tables` replaces `bursts` and `stories`, and `series` the series of the rows that were counted again."""

    stored: ResultReader
    has_group_bursts: bool
    mapping: RowMapping = field(default_factory=lambda: RowMapping({}, {}, {}))
    tables: dict[str, pa.Table] = field(default_factory=dict)
    series: pa.Table | None = None
    group_by_row: dict[str, str] = field(default_factory=dict)  # the rows that exist only within a group

    def read_table(
        self,
        table: str,
        columns: list[str] | None = None,
        where: Any = None,
        intervals: tuple[int, int] | None = None,
    ) -> pa.Table:
        if (rows := self.tables.get(table)) is None:
            return self.stored.read_table(table, columns, where, intervals)
        return (rows if where is None else rows.filter(where)).select(columns or rows.column_names)

    def iter_series(self, columns: list[str], where: Any) -> Iterator[pa.Table]:
        if self.series is None:
            yield from self.stored.iter_series(columns, where)
            return
        yield from self.stored.iter_series(
            columns, where & ~pc.field("key").isin(self.series["key"].unique())
        )
        yield self.series.filter(where).select(columns)


def open_view(result: ResultReader, *, has_group_bursts: bool = False) -> ResultView:
    """With `has_group_bursts`, the bursts that only one group shows follow the others, each as its own story."""
    if isinstance(result, ResultView):
        if result.has_group_bursts == has_group_bursts:
            return result
        result = result.stored
    manifest, changes = result.manifest, dict[str, Any]()
    group_bursts = _read_optional_table(result, "group_bursts") if has_group_bursts else None
    if manifest.edits or group_bursts:
        changes = _build_view_tables(result, group_bursts or _read_optional_table(result, "group_bursts")[:0])
        own_count = len(changes["group_by_row"]) // 2
        manifest = manifest.replace_fields(
            **{name: len(rows) - own_count for name, rows in changes["tables"].items()}
        )
    return ResultView(
        result.directory,
        manifest,
        result.path_overrides,
        stored=result,
        has_group_bursts=has_group_bursts,
        **changes,
    )


def find_row(result: ResultReader, table: str, id_or_rank: str | int) -> ResultRow:
    """Return the burst or story whose id, or else whose rank, is `id_or_rank`."""
    rows = open_view(result, has_group_bursts=True).read_table(table)
    for column in ("id", "rank"):
        keys = [str(key) for key in rows[column].to_pylist()]
        if str(id_or_rank) in keys:
            return rows.slice(keys.index(str(id_or_rank)), 1).to_pylist()[0]
    raise InputError(f"this result has no {ID_COLUMNS[table]} with the id or rank {id_or_rank!r}")


def read_row_mapping(result: ResultReader) -> RowMapping:
    bursts = [result.read_table("bursts", ["id", "story"]), _read_optional_table(result, "group_bursts")]
    pairs = (
        pair
        for rows in bursts
        for pair in zip(rows["id"].to_pylist(), rows["story"].to_pylist(), strict=True)
    )
    return RowMapping.from_edits(result.manifest.edits, dict(pairs))


def _read_optional_table(result: ResultReader, table: str) -> pa.Table:
    return (
        result.read_table(table)
        if result.has_table(table)
        else TABLE_SCHEMAS[result.job][table].empty_table()
    )


def _build_view_tables(result: ResultReader, group_bursts: pa.Table) -> dict[str, Any]:
    mapping, tables, series = read_row_mapping(result), {}, list[pa.Table]()
    group_bursts = group_bursts.filter(~pc.field("id").isin(pa.array(list(mapping.bursts), pa.string())))
    group_rows = {"bursts": group_bursts.to_pylist()}
    group_rows["stories"] = [
        {"words": [row.get("tag")]} | row | {"id": get_own_story_id(row["id"]), "bursts": [row["id"]]}
        for row in group_rows["bursts"]
    ]
    for table, removed in (("bursts", mapping.bursts), ("stories", mapping.stories)):
        stored, edited = result.read_table(table), _read_optional_table(result, f"edited_{table}")
        is_kept = ~pc.field("id").isin(pa.array([*removed, *edited["id"].to_pylist()], pa.string()))
        rows = pa.concat_tables([stored.filter(is_kept), cast_to_schema(edited, stored.schema)])
        if table == "bursts":
            pairs = zip(rows["id"].to_pylist(), rows["story"].to_pylist(), strict=True)
            rows = set_table_columns(rows, {"story": [mapping.burst_stories.get(*pair) for pair in pairs]})
        own_rows = [row | {"rank": rank} for rank, row in enumerate(group_rows[table], len(rows) + 1)]
        rows = rank_by_score(rows.cast(stored.schema))
        tables[table] = pa.concat_tables([rows, pa.Table.from_pylist(own_rows, stored.schema)])
        series += (_build_series(result, ID_COLUMNS[table], row) for row in [*edited.to_pylist(), *own_rows])
    return {
        "mapping": mapping,
        "tables": _apply_headlines(tables, result.manifest.edits),
        "series": pa.concat_tables(series) if series else None,
        "group_by_row": {
            row["id"]: row["groups"][0]["group"] for rows in group_rows.values() for row in rows
        },
    }


def _apply_headlines(tables: dict[str, pa.Table], edits: list[Edit]) -> dict[str, pa.Table]:
    """An edit sets `headline` and `title`. A story of one burst and that burst are shown as one, so they share it."""
    headlines = {edit.id: edit.headline for edit in edits if edit.headline}
    for story, bursts in zip(*tables["stories"].select(["id", "bursts"]).to_pydict().values(), strict=True):
        if len(bursts) == 1 and (headline := headlines.get(story) or headlines.get(bursts[0])):
            headlines = dict.fromkeys((story, bursts[0]), headline) | headlines
    renamed = {}
    for table, rows in tables.items():
        texts = pa.array(map(headlines.get, rows["id"].to_pylist()), pa.string())
        renamed[table] = set_table_columns(
            rows, {n: pc.coalesce(texts, rows[n]) for n in ("headline", "title")}
        )
    return renamed


def _build_series(result: ResultReader, kind: str, row: ResultRow) -> pa.Table:
    """The row's `expected` is distributed over its period by volume."""
    intervals = np.arange(row["first_interval"], row["last_interval"] + 1)
    volume, count = np.array(result.manifest.volume)[intervals], len(intervals)
    columns = {
        "kind": [kind] * count,
        "key": [row["id"]] * count,
        "signal": ["posts"] * count,
        "interval": intervals,
        "observed": row["counts"],
        "expected": row["expected"] * volume / max(volume.sum(), 1),
        "score": np.zeros(count),
        "bursty": [True] * count,
    }
    return cast_to_schema(pa.table(columns), SERIES_SCHEMA)

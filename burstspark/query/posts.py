"""Reading the posts of bursts and stories, one part at a time. In a tags result they are bookmarks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.errors import InputError
from burstspark.query.view import ID_COLUMNS, ResultView, find_row, open_view
from burstspark.storage.manifest import Part
from burstspark.storage.migration import require_member_posts
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import MAX_INTERVAL_INDEX, ResultReader
from burstspark.storage.schemas import MEMBERS_SCHEMA, TIMESTAMP_TYPE
from burstspark.tags.membership import TagMembership
from burstspark.utils.arrays import dictionary_encode, flatten_lists, get_parent_indices, to_numpy
from burstspark.utils.timeline import parse_window

MEMBER_POST_COLUMNS = ("id", "user", "time", "text", "burst", "story")
_OPTIONAL_POST_COLUMNS = ("name", "link", "group")
_MEMBER_TABLES = {"topics": "members", "tags": "bookmarks"}


def iter_member_posts(
    result: ResultReader,
    burst: str | int | None = None,
    story: str | int | None = None,
    since: str | None = None,
    until: str | None = None,
    group: str | None = None,
) -> Iterator[pa.Table]:
    """Yield at least one table. All have the same columns and are sorted by `time`, in the result's time zone."""
    require_member_posts(result.manifest)
    if burst is not None and story is not None:
        raise InputError("ask for the posts of a burst or of a story, not both")
    view = open_view(result, has_group_bursts=(burst, story, group) != (None, None, None))
    window = parse_window(since, until, view.settings.timezone)
    first, last = view.timeline.find_intervals(np.array(window)).tolist()
    start, end = (pa.scalar(time, TIMESTAMP_TYPE) for time in window)
    where, column = None, "burst"
    for table, id_or_rank in (("bursts", burst), ("stories", story)):
        if id_or_rank is not None:
            row, column = find_row(view, table, id_or_rank), ID_COLUMNS[table]
            where = pc.field(column) == row["id"]
            first, last = max(first, row["first_interval"]), min(last, row["last_interval"])
    is_selected = (pc.field("time") >= start) & (pc.field("time") < end)
    is_selected &= pc.scalar(True) if group is None else pc.field("group") == group
    parts = [
        part
        for table in (_MEMBER_TABLES[view.job], "group_members")
        for part in view.get_parts(table, first, last)
    ]
    optional = (name for name in _OPTIONAL_POST_COLUMNS if _has_column_values(view, parts, name))
    names = [*MEMBER_POST_COLUMNS, *optional]
    local_time = pa.field("time", pa.timestamp("us", view.settings.timezone))
    schema = pa.schema([local_time if name == "time" else MEMBERS_SCHEMA.field(name) for name in names])

    is_empty = True
    for chunk in iter_member_chunks(view, [*dict.fromkeys([*names, "group"])], where, (first, last)):
        if len(chunk := drop_repeated_posts(chunk, column).filter(is_selected)):
            is_empty = False
            yield cast_to_schema(chunk, schema).sort_by("time")
    if is_empty:
        yield schema.empty_table()


def iter_member_chunks(
    view: ResultView,
    names: list[str],
    where: pc.Expression | None = None,
    period: tuple[int, int] = (0, MAX_INTERVAL_INDEX),
) -> Iterator[pa.Table]:
    """Yield the columns `names`, `burst` and `story`, with the ids that are shown. `where` tests only those two.

    A bookmark has a row for each of its bursts, best first, and a `post` index: see `drop_repeated_posts`.
    """
    names = list(dict.fromkeys([*names, "burst", "story"]))
    parts = sorted(view.get_parts(_MEMBER_TABLES[view.job], *period), key=lambda part: part.first or 0)
    if view.job == "tags":
        yield from _iter_member_bookmarks(view, parts, names, where)
    stored_parts = (
        parts * (view.job == "topics") + view.get_parts("group_members", *period) * view.has_group_bursts
    )
    for part in stored_parts:
        chunk = view.mapping.apply(view.read_part(part, names, None if any(view.mapping) else where))
        yield chunk if where is None else chunk.filter(where)


def drop_repeated_posts(chunk: pa.Table, column: str) -> pa.Table:
    """Keep a bookmark once for each value of `column`, which is `burst` or `story`."""
    if "post" not in chunk.column_names:
        return chunk
    codes, distinct = dictionary_encode(chunk[column])
    _, indices = np.unique(to_numpy(chunk["post"]) * len(distinct) + codes, return_index=True)
    return chunk.take(np.sort(indices))


def _has_column_values(result: ResultReader, parts: list[Part], name: str) -> bool:
    columns = (column for part in parts for column in result.read_part(part, [name]).columns)
    return any(column.null_count < len(column) for column in columns)


def _iter_member_bookmarks(
    view: ResultView, parts: list[Part], names: list[str], where: pc.Expression | None
) -> Iterator[pa.Table]:
    bursts = view.stored.read_table("bursts", ["id", "story", "tag", "first_interval", "last_interval"])
    bursts = view.mapping.apply(bursts.append_column("burst", bursts["id"]))
    bursts = bursts if where is None else bursts.filter(where)
    membership = TagMembership.from_bursts(bursts)
    periods = bursts.select(["first_interval", "last_interval"]).to_pylist()
    for part in (part for part in parts if any(part.has_overlap(*period.values()) for period in periods)):
        bookmarks = view.read_part(part, ["tags", "interval"])
        offsets, tags = flatten_lists(bookmarks["tags"])
        rows = get_parent_indices(offsets)
        burst_indices = membership.find_burst_indices(tags, to_numpy(bookmarks["interval"])[rows])
        matches = np.flatnonzero(burst_indices >= 0)
        matches = matches[np.lexsort((burst_indices[matches], rows[matches]))]
        if len(matches):
            table = view.read_part(part, ["resource"] * ("text" in names) + names).take(rows[matches])
            table = table.rename_columns(
                ["text" if name == "resource" else name for name in table.column_names]
            )
            for name in ("burst", "story"):
                table = table.append_column(name, bursts[name].take(burst_indices[matches]))
            yield table.append_column("post", pa.array(rows[matches], pa.int64()))

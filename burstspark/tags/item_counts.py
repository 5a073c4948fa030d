"""Count the items of output rows per block of bookmarks, and build fields from them. A row is a burst or a story."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.schemas import ACCOUNT_TYPE, GROUP_TYPE, LINK_TYPE, POST_TYPE
from burstspark.utils.arrays import (
    build_list_array,
    dictionary_encode,
    filter_rows,
    select_top_per_group,
    to_array,
    to_numpy,
)
from burstspark.utils.hashing import compute_row_hashes, encode_keys, mark_first_occurrences
from burstspark.utils.timeline import to_iso

MAX_TAGS_PER_RESOURCE = 8  # only its most frequent bursting tags are paired: the cost is quadratic
MAX_TIE_ACCOUNTS = 20  # a resource that more accounts saved is popular, and ties none of them
MIN_TIE_RESOURCES = 2  # everyone saves an event's one page

ITEM_COUNTS_SCHEMA = pa.schema(
    {
        "row": pa.int32(),
        "item": pa.int8(),
        "key": pa.int64(),
        "text": pa.string(),
        "user": pa.string(),
        "name": pa.string(),
        "count": pa.int64(),
    }
)

TOP_ITEM_COUNT = 5


class ItemKind(IntEnum):
    """What an entry of `ITEM_COUNTS_SCHEMA` counts, which determines the meaning of its `key`."""

    ACCOUNT = 0
    RESOURCE = 1
    INTERVAL = 2
    GROUP = 3  # the key is 0, and the group is the `text`
    RELATED = 4  # another row. The count is of the resources that both have in one interval
    FIRST_BOOKMARK = 5  # the time of the row's first bookmark
    TIE = 6  # a pair of accounts, as the XOR of their keys. The count is of the resources that both saved


def count_block_items(members: pa.Table, placeholders: list[str]) -> pa.Table:
    """Return the partial item counts of a block of `members`. A bookmark counts once per `row`."""
    row = to_numpy(members["row"])
    is_distinct = mark_first_occurrences(compute_row_hashes(to_numpy(members["bookmark"]), row))
    tables = _iter_item_counts(filter_rows(members, is_distinct), row[is_distinct], placeholders)
    return pa.concat_tables(cast_to_schema(table, ITEM_COUNTS_SCHEMA) for table in tables)


def _iter_item_counts(bookmarks: pa.Table, row: np.ndarray, placeholders: list[str]) -> Iterator[pa.Table]:
    def count_items(item: ItemKind, keys: np.ndarray, **fields: str) -> pa.Table:
        codes, indices = encode_keys(compute_row_hashes(row, keys))
        columns = {
            "row": row[indices],
            "item": np.full(len(indices), item),
            "key": keys[indices],
            "count": np.bincount(codes),
        }
        return pa.table(columns | {name: bookmarks[column].take(indices) for name, column in fields.items()})

    accounts = count_items(ItemKind.ACCOUNT, to_numpy(bookmarks["user_key"]), user="user", name="name")
    is_anonymous = pc.or_(
        accounts["user"].is_null(), pc.is_in(accounts["user"], pa.array(placeholders, "string"))
    )
    yield accounts.filter(pc.invert(is_anonymous))
    # Anonymous accounts are counted, but are never among the top accounts.
    yield accounts.filter(is_anonymous).select(["row", "item", "key"])
    yield count_items(ItemKind.RESOURCE, to_numpy(bookmarks["resource_key"]), text="resource")
    yield count_items(ItemKind.INTERVAL, to_numpy(bookmarks["interval"]))
    if bookmarks["group"].null_count < len(bookmarks):
        groups = count_items(
            ItemKind.GROUP, dictionary_encode(bookmarks["group"].fill_null(""))[0], text="group"
        )
        groups = groups.filter(groups["text"].is_valid()).drop_columns("key")
        yield groups.append_column("key", pa.repeat(0, len(groups)))
    yield _count_shared_resources(
        row, compute_row_hashes(to_numpy(bookmarks["resource_key"]), to_numpy(bookmarks["interval"]))
    )
    yield _count_account_ties(row, to_numpy(bookmarks["resource_key"]), to_numpy(bookmarks["user_key"]))
    if not bookmarks["time"].null_count:  # see `migrate_bookmarks`
        yield _find_first_bookmarks(bookmarks, row)


def _count_account_ties(row: np.ndarray, resource_keys: np.ndarray, user_keys: np.ndarray) -> pa.Table:
    """Count, for each pair of a row's accounts, the resources that both saved."""
    _, saves = encode_keys(compute_row_hashes(row, resource_keys, user_keys))
    resource, _ = encode_keys(compute_row_hashes(row[saves], resource_keys[saves]))
    account, accounts = encode_keys(compute_row_hashes(row[saves], user_keys[saves]))
    is_tying = np.bincount(resource)[resource] <= MAX_TIE_ACCOUNTS
    incidence = sparse.csr_array((is_tying.astype(np.int64), (resource, account)))
    incidence.eliminate_zeros()
    pairs = sparse.triu(incidence.T @ incidence, 1)
    left, right = saves[accounts[pairs.row]], saves[accounts[pairs.col]]
    columns = {"row": row[left], "key": user_keys[left] ^ user_keys[right], "count": pairs.data}
    return pa.table(columns | {"item": np.full(pairs.nnz, ItemKind.TIE)})


def _find_first_bookmarks(bookmarks: pa.Table, row: np.ndarray) -> pa.Table:
    time = to_numpy(bookmarks["time"].cast(pa.int64()))
    indices = select_top_per_group(
        row, 1, time, to_numpy(bookmarks["resource_key"]), to_numpy(bookmarks["user_key"])
    )
    first = (
        bookmarks.select(["resource", "user", "name"]).take(indices).rename_columns(["text", "user", "name"])
    )
    columns = {
        "row": row[indices],
        "item": np.full(len(indices), ItemKind.FIRST_BOOKMARK),
        "key": time[indices],
    }
    return pa.table(columns | {name: first[name] for name in first.column_names})


def _count_shared_resources(row: np.ndarray, resource_intervals: np.ndarray) -> pa.Table:
    """Count, for each pair of rows, the (resource, interval) hashes in `resource_intervals` that both have."""
    codes, indices = encode_keys(compute_row_hashes(resource_intervals, row))
    resource, row = encode_keys(resource_intervals[indices])[0], row[indices]
    selected = select_top_per_group(resource, MAX_TAGS_PER_RESOURCE, -np.bincount(codes), row)
    incidence = sparse.csr_array((np.ones(len(selected), np.int64), (resource[selected], row[selected])))
    pairs = sparse.coo_array(incidence.T @ incidence)
    columns = {
        "row": pairs.row,
        "item": np.full(pairs.nnz, ItemKind.RELATED),
        "key": pairs.col,
        "count": pairs.data,
    }
    return pa.table(columns).filter(pairs.row != pairs.col)


# Entries kept per row and kind. `RELATED` has a margin, since not all related bursts will be listed.
ITEM_LIMITS = {
    ItemKind.ACCOUNT: TOP_ITEM_COUNT,
    ItemKind.RESOURCE: TOP_ITEM_COUNT,
    ItemKind.INTERVAL: 2**31 - 1,
    ItemKind.GROUP: 20,
    ItemKind.RELATED: 4 * TOP_ITEM_COUNT,
    ItemKind.FIRST_BOOKMARK: 1,
    ItemKind.TIE: 1,
}


class TopItemCounts(NamedTuple):
    """Each row's top item counts, sorted by `row` and `rank`. `distinct` is the item count before truncation."""

    table: pa.Table
    row_count: int

    def select_items(self, item: ItemKind) -> pa.Table:
        return self.table.filter(pc.field("item") == int(item))

    def get_distinct_counts(self, item: ItemKind) -> np.ndarray:
        items, counts = self.select_items(item), np.zeros(self.row_count, np.int64)
        counts[to_numpy(items["row"])] = to_numpy(items["distinct"])
        return counts

    def get_related_pairs(self) -> pd.DataFrame:
        """Return `row`, `other` and the `count` of their shared (resource, interval) pairs, largest first per row."""
        pairs = self.select_items(ItemKind.RELATED).select(["row", "key", "count"])
        return pairs.rename_columns(["row", "other", "count"]).to_pandas()

    def get_counts_by_interval(self, interval_count: int) -> sparse.csr_array:
        """Return the bookmark counts as `[rows, intervals]`."""
        row, interval, count = (
            to_numpy(self.select_items(ItemKind.INTERVAL)[name]) for name in ("row", "key", "count")
        )
        return sparse.csr_array((count, (row, interval)), (self.row_count, interval_count))

    def get_top_counts(self, item: ItemKind) -> np.ndarray:
        """Return the count of each row's most frequent `item`."""
        top = self.select_items(item).filter(pc.field("rank") == 1)
        return np.bincount(to_numpy(top["row"]), to_numpy(top["count"].fill_null(0)), self.row_count)

    def build_details(self, timezone: str) -> pa.Table:
        """Build the fields of each row."""
        accounts = self.select_items(ItemKind.ACCOUNT).filter(pc.field("user").is_valid())
        display_name = pc.coalesce(accounts["name"], accounts["user"])
        resources, groups = self.select_items(ItemKind.RESOURCE), self.select_items(ItemKind.GROUP)
        example_type = pa.struct({"resource": pa.string(), "count": pa.int64()})
        series = self.select_items(ItemKind.INTERVAL)
        columns = {
            "observed": np.bincount(
                to_numpy(series["row"]), to_numpy(series["count"]), self.row_count
            ).astype(np.int64),
            "users": self.get_distinct_counts(ItemKind.ACCOUNT),
            "texts": self.get_distinct_counts(ItemKind.RESOURCE),
            "top_accounts": self._build_struct_lists(
                accounts, ACCOUNT_TYPE, user="user", name=display_name, posts="count"
            ),
            "top_links": self._build_struct_lists(resources, LINK_TYPE, link="text", posts="count"),
            "examples": self._build_struct_lists(resources, example_type, resource="text", count="count"),
            "groups": self._build_struct_lists(
                groups,
                GROUP_TYPE,
                group="text",
                posts="count",
                share="share",
                words=pa.array([[]] * len(groups)),
            ),
            "first_post": self._build_first_posts(timezone),
        }
        return pa.table(columns)

    def _build_first_posts(self, timezone: str) -> pa.Array:
        first = self.select_items(ItemKind.FIRST_BOOKMARK)
        times = pa.array([to_iso(time, timezone) for time in first["key"].to_pylist()], pa.string())
        display_name = pc.coalesce(first["name"], first["user"])
        link = pc.if_else(pc.match_substring_regex(first["text"], "^https?://"), first["text"], None)
        posts = _build_item_structs(
            first, POST_TYPE, user="user", name=display_name, time=times, text="text", link=link
        )
        return posts.take(
            pc.index_in(pa.array(np.arange(self.row_count, dtype=np.int32)), to_array(first["row"]))
        )

    def _build_struct_lists(
        self, items: pa.Table, struct_type: pa.StructType, **fields: str | pa.Array
    ) -> pa.ListArray:
        offsets = np.searchsorted(to_numpy(items["row"]), np.arange(self.row_count + 1))
        return build_list_array(offsets, _build_item_structs(items, struct_type, **fields))


def _build_item_structs(
    items: pa.Table, struct_type: pa.StructType, **fields: str | pa.Array
) -> pa.StructArray:
    """Build one struct per item. Each of `fields` is a column name in `items`, or an array of values."""
    columns = {name: items[source] if isinstance(source, str) else source for name, source in fields.items()}
    table = cast_to_schema(pa.table(columns), pa.schema(list(struct_type)))
    return pa.StructArray.from_arrays(
        [to_array(column) for column in table.columns], fields=list(struct_type)
    )

"""Build the follower graph for HITS. The edges stay distributed; the driver holds only the accounts."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from burstspark.ingest.accounts import match_account, read_excluded_accounts
from burstspark.ingest.validation import store_unreadable_rows, translate_corrupt_file_errors
from burstspark.settings import TagSettings
from burstspark.spark.arrow import collect_table, map_groups
from burstspark.spark.tables import write_table
from burstspark.storage.manifest import Part
from burstspark.storage.parquet import FAST_PARQUET_OPTIONS, write_parquet
from burstspark.storage.path import StoragePath
from burstspark.storage.schemas import FOLLOWS_SCHEMA
from burstspark.storage.writer import ResultWriter
from burstspark.utils.arrays import to_array, to_numpy
from burstspark.utils.hashing import encode_keys, mark_first_occurrences

FOLLOW_COLUMNS = ("follower", "followee")
HUB_SIDE, AUTHORITY_SIDE = 0, 1  # the last bit of a vertex's id, and its column in `[accounts, 2]` arrays
EDGES_PER_TASK = 1_000_000
_ACCOUNT_DEGREES_SCHEMA = pa.schema(
    {"user": pa.string(), **dict.fromkeys(("id", "following", "followers", "digest"), pa.int64())}
)


class ValidatedFollows(NamedTuple):
    pairs: DataFrame  # the `FOLLOW_COLUMNS` of the usable rows
    max_pair_count: int  # upper bound on the row count of `pairs`
    row_counts: dict[str, object]  # the `read` count, and the `dropped` count by reason
    rejected_parts: list[Part]


class FollowerGraph(NamedTuple):
    """A bipartite graph with a hub vertex and an authority vertex per account, sorted by id."""

    users: pa.Array
    vertex_ids: np.ndarray  # [accounts, 2]
    degrees: np.ndarray  # [accounts, 2]: accounts followed, and followers
    edge_directory: StoragePath  # Parquet: each edge in both directions, as vertex ids `src` and `dst`
    digest: str  # hash of the edge set, independent of file layout and row order

    @property
    def edge_count(self) -> int:
        return int(self.degrees[:, HUB_SIDE].sum())


def validate_follows(rows: DataFrame, settings: TagSettings, writer: ResultWriter) -> ValidatedFollows:
    """Select the usable follows. Unreadable rows are handled like unreadable bookmarks."""
    with translate_corrupt_file_errors():
        row_counts = rows.groupBy("problem", F.col("raw").isNotNull()).count().collect()
    read_count = sum(count for _, _, count in row_counts)
    dropped = {problem: count for problem, _, count in row_counts if problem}
    unreadable = Counter({problem: count for problem, is_unreadable, count in row_counts if is_unreadable})
    rejected = (
        store_unreadable_rows(rows, unreadable, read_count, settings, writer, "follows: ")
        if unreadable
        else []
    )
    is_excluded = match_account(read_excluded_accounts(settings), columns=FOLLOW_COLUMNS).isNotNull()
    pairs = rows.where(F.col("problem").isNull() & ~is_excluded).select(*FOLLOW_COLUMNS)
    return ValidatedFollows(
        pairs, read_count, {"read": read_count, "dropped": dict(sorted(dropped.items()))}, rejected
    )


def store_follower_graph(pairs: DataFrame, max_pair_count: int, directory: StoragePath) -> FollowerGraph:
    """Write the edges of `pairs` to `directory`, without duplicates and self-follows."""

    def store_edges(block: pa.Table) -> pa.Table:
        block = block.filter(mark_first_occurrences(to_numpy(block["link"])))
        hubs, authorities = to_numpy(block["hub"]), to_numpy(block["authority"])
        edges = {"src": np.append(hubs, authorities), "dst": np.append(authorities, hubs)}
        write_parquet(directory / f"part-{block['task'][0]}.parquet", pa.table(edges), **FAST_PARQUET_OPTIONS)
        return _compute_account_degrees(block)

    task_count, edge_key = 1 + max_pair_count // EDGES_PER_TASK, F.xxhash64(*FOLLOW_COLUMNS)
    keyed = pairs.where("follower != followee").withColumns(
        {
            "hub": _compute_vertex_id("follower", HUB_SIDE),
            "authority": _compute_vertex_id("followee", AUTHORITY_SIDE),
            "link": edge_key,
            "task": F.pmod(edge_key, F.lit(task_count)),
        }
    )
    directory.create_directory()
    per_task = map_groups(keyed, F.col("task"), task_count, store_edges, _ACCOUNT_DEGREES_SCHEMA)
    sums = per_task.groupBy("id", "user").agg(
        F.sum("following").alias("following"),
        F.sum("followers").alias("followers"),
        F.bit_xor("digest").alias("digest"),
    )
    accounts = collect_table(sums, _ACCOUNT_DEGREES_SCHEMA).sort_by("id")
    ids = to_numpy(accounts["id"])[:, None] | [HUB_SIDE, AUTHORITY_SIDE]
    degrees = np.column_stack([to_numpy(accounts["following"]), to_numpy(accounts["followers"])])
    digest = np.bitwise_xor.reduce(to_numpy(accounts["digest"]).view(np.uint64))
    return FollowerGraph(to_array(accounts["user"]), ids, degrees, directory, f"{digest:016x}")


def store_follow_keys(pairs: DataFrame, writer: ResultWriter) -> list[Part]:
    """Write the `follows` table. It may repeat an edge."""
    keys = pairs.where("follower != followee").select(
        *(F.xxhash64(name).alias(f"{name}_key") for name in FOLLOW_COLUMNS)
    )
    return write_table(keys, writer, "follows", FOLLOWS_SCHEMA)


def _compute_account_degrees(edges: pa.Table) -> pa.Table:
    """Return each account's degrees and edge digest within `edges`, as `_ACCOUNT_DEGREES_SCHEMA`."""
    ids = np.append(to_numpy(edges["hub"]), to_numpy(edges["authority"]) - AUTHORITY_SIDE)
    account, rows = encode_keys(ids)
    users = pa.concat_arrays([to_array(edges[endpoint]) for endpoint in FOLLOW_COLUMNS]).take(rows)
    endpoints, digests = account.reshape(2, -1), np.zeros(len(rows), np.int64)
    np.bitwise_xor.at(digests, endpoints[AUTHORITY_SIDE], to_numpy(edges["link"]))
    degrees = [np.bincount(endpoint, minlength=len(rows)) for endpoint in endpoints]
    return pa.table([users, ids[rows], *degrees, digests], _ACCOUNT_DEGREES_SCHEMA.names)


def _compute_vertex_id(user: str, side: int) -> Column:
    return F.shiftleft(F.xxhash64(user), 1) + side

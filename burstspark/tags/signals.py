"""Yao et al.'s three signals per tag and interval: frequency, post coverage and user attractiveness."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.utils.arrays import (
    ArrowColumn,
    dictionary_encode,
    flatten_lists,
    get_parent_indices,
    to_array,
    to_numpy,
)
from burstspark.utils.hashing import compute_row_hashes, encode_keys
from burstspark.utils.jit import compile_kernel
from burstspark.utils.timeline import TimeBlocks

FIXED_POINT_SCALE = 2.0**20  # weights are multiples of its inverse, so sums are exact in any order

# The values of a (tag, interval) cell. `observed` is the frequency; `counted` values have the account cap.
TAG_VALUE_COLUMNS = (
    "observed",
    "counted",
    "coverage",
    "coverage_counted",
    "attractiveness",
    "attractiveness_squares",
)
CAPPED_COLUMN_BY_SIGNAL = {
    "frequency": "counted",
    "coverage": "coverage_counted",
    "attractiveness": "attractiveness",
}


class AuthorityScores(NamedTuple):
    users: pa.Array  # their names, or their keys
    values: np.ndarray  # one for each user, then that of an account outside the graph

    @classmethod
    def from_table(cls, scores: pa.Table, reset: float, scale: float = 1.0) -> AuthorityScores:
        """Scale `scores`. An account outside the graph gets the score of one without followers: `reset` / accounts."""
        authority = to_numpy(scores["authority"])
        return cls(to_array(scores["user"]), np.append(authority, reset / max(1, len(authority))) * scale)

    def lookup_users(self, users: ArrowColumn) -> np.ndarray:
        return self.values[to_numpy(pc.index_in(users, self.users).fill_null(len(self.users)))]


def compute_coverage_weights(beta: float, memory: int) -> np.ndarray:
    """Return equation 1's weights by age k, as `[memory + 2]`: β at 0, (1 - β)^k up to `memory`, then 0."""
    weights = np.array([beta, *((1 - beta) ** age for age in range(1, memory + 1)), 0.0])
    return np.rint(weights * FIXED_POINT_SCALE) / FIXED_POINT_SCALE


def compute_resource_ages(
    bookmarks: pa.Table, resource_tables: Iterable[pa.Table], memory: int
) -> np.ndarray:
    """Return, per bookmark, the intervals since its resource was first seen, capped at `memory + 1`.

    `resource_tables` hold rows of `resources`. They need only cover the last `memory` intervals: any other resource
    gets the cap.
    """
    keys, interval = to_numpy(bookmarks["resource_key"]), to_numpy(bookmarks["interval"])
    age = np.full(len(keys), memory + 1)
    for resources in resource_tables:
        first_seen = to_numpy(resources["interval"]) - to_numpy(resources["age"])
        codes, _ = encode_keys(np.concatenate([to_numpy(resources["resource_key"]), keys]))
        earliest = np.full(len(codes), np.iinfo(np.int32).max, np.int32)
        np.minimum.at(earliest, codes[: len(resources)], first_seen)
        table_age = interval - earliest[codes[len(resources) :]].astype(np.int64)
        age = np.where(table_age >= 0, np.where(age > memory, table_age, np.maximum(age, table_age)), age)
    return np.minimum(age, memory + 1)


class SignalCombiner(NamedTuple):
    """The map-side combiner: sums a block of bookmarks into (tag, interval) cells that add up across blocks."""

    coverage_weights: np.ndarray  # from `compute_coverage_weights`
    authorities: AuthorityScores
    account_cap: int  # 0 for none
    layout: TimeBlocks

    def combine(self, bookmarks: pa.Table, age: np.ndarray) -> pa.Table:
        """Return `key`, `interval` and `TAG_VALUE_COLUMNS`. `age` is `[bookmarks]`.

        A bookmark adds to `coverage` if its `block` is that of its resource, and to the other values if it is that
        of its account. So each resource and each account of a cell is counted in exactly one block.
        """
        offsets, tags = flatten_lists(bookmarks["tags"])
        user_key, resource_key, interval, block = (
            to_numpy(bookmarks[name]) for name in ("user_key", "resource_key", "interval", "block")
        )
        row, (tag, names) = get_parent_indices(offsets), dictionary_encode(tags)
        cell, cells = encode_keys(tag.astype(np.int64) << 32 | interval[row])
        user, users = encode_keys(user_key)
        sums = np.zeros((len(cells), len(TAG_VALUE_COLUMNS)))

        # Sorting one packed integer groups by cell and account several times faster than a hash table does.
        user_bits, age_bits = len(users).bit_length(), len(self.coverage_weights).bit_length()
        uses = (cell.astype(np.int64) << user_bits | user[row]) << age_bits | age[row]
        uses = np.sort(uses[(self.layout.get_block_indices(interval, user_key) == block)[row]])
        authorities = self.authorities.lookup_users(bookmarks["user_key"].take(users))
        _accumulate_account_signals(
            uses, user_bits, age_bits, self.coverage_weights, authorities, self.account_cap or len(uses), sums
        )

        # Equation 1 counts each resource once.
        weight = self.coverage_weights[age] * (self.layout.get_block_indices(interval, resource_key) == block)
        _, firsts = encode_keys(compute_row_hashes(resource_key)[row] + cell)
        sums[:, TAG_VALUE_COLUMNS.index("coverage")] = np.bincount(
            cell[firsts], weight[row[firsts]], len(cells)
        )
        columns = {"key": names.take(tag[cells]), "interval": interval[row[cells]]}
        return pa.table(columns | dict(zip(TAG_VALUE_COLUMNS, sums.T, strict=True)))


@compile_kernel
def _accumulate_account_signals(
    uses: np.ndarray,
    user_bits: int,
    age_bits: int,
    weights: np.ndarray,
    authorities: np.ndarray,
    cap: int,
    sums: np.ndarray,
) -> None:
    """Add to `sums` (`[cells, TAG_VALUE_COLUMNS]`). `uses` is sorted and packs cell, account and age, high to low."""
    max_coverage, count, coverage = cap * weights.max(), 0, 0.0
    for i, use in enumerate(uses):
        count, coverage = count + 1, coverage + weights[use & (1 << age_bits) - 1]
        if i + 1 < len(uses) and uses[i + 1] >> age_bits == use >> age_bits:
            continue
        cell, authority = use >> age_bits >> user_bits, authorities[use >> age_bits & (1 << user_bits) - 1]
        sums[cell, 0] += count
        sums[cell, 1] += min(count, cap)
        sums[cell, 3] += min(coverage, max_coverage)
        # Equation 2 counts each account once.
        sums[cell, 4] += np.rint(authority * FIXED_POINT_SCALE) / FIXED_POINT_SCALE
        sums[cell, 5] += np.rint(authority**2 * FIXED_POINT_SCALE) / FIXED_POINT_SCALE
        count, coverage = 0, 0.0

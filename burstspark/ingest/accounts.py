"""Account normalization, `--exclude-users` matching, and account statistics (count, top accounts, placeholders)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from burstspark.ingest.columns import ColumnMapping, FieldExpression
from burstspark.ingest.exports import normalize_name
from burstspark.ingest.side_files import read_lines
from burstspark.ingest.sql import build_coalesce_sql, quote_literal
from burstspark.settings import Settings

# Case-sensitive ids: YouTube channels, and alphanumeric strings too long to be a handle.
_OPAQUE_ID_PATTERN = r"^(UC[\w-]{22}|(?=.*\d)[A-Za-z\d]{22,})$"

# Accounts collected on the driver. Any other has under 1 / 5,000 of the rows, which fits in one task.
TOP_ACCOUNT_LIMIT = 5_000
PLACEHOLDER_ROW_THRESHOLD = 100  # up to this row count, a dominant account may be a real one
# Names that forums substitute for an anonymous author.
PLACEHOLDER_NAMES = (
    "anonymous",
    "anon",
    "anonymous coward",
    "guest",
    "unknown",
    "deleted user",
    "匿名",
    "名無しさん",
)


def build_account_sql(columns: ColumnMapping, role: str, *, trust_id_columns: bool = False) -> str:
    """Return SQL for the account in column `_{role}`: a lowercase handle without its @, or an unchanged id.

    With `trust_id_columns`, a column named like an id is left unchanged. Do not set it where accounts from two files
    must match.
    """
    column, fields = f"_{role}", columns.find_present_fields(role)
    if all(field.is_numeric or (trust_id_columns and _is_id_column(field)) for field in fields):
        return column
    is_opaque = f"octet_length({column}) >= 22 AND {column} RLIKE {quote_literal(_OPAQUE_ID_PATTERN)}"
    return f"if({is_opaque}, {column}, {_build_handle_sql(column)})"


def build_account_columns(columns: ColumnMapping, user: str, settings: Settings) -> dict[str, str]:
    """Return SQL for `user`, `name` and `display`. Only `match_account` uses `display`."""
    handles = [
        *columns.expressions["name"],
        *(f for f in columns.find_present_fields("user") if not _is_id_column(f)),
    ]
    displays = [field.sql for field in columns.expressions["display"]]
    names = [*(field.sql for field in handles), *displays]
    name = f"nullif({build_coalesce_sql(dict.fromkeys(names))}, {user})" if names else build_coalesce_sql([])
    return {
        "user": user,
        "name": name,
        "display": build_coalesce_sql(displays if settings.exclude_users else []),
    }


def read_excluded_accounts(settings: Settings) -> list[str]:
    """Return the lines of `--exclude-users`, lowercased and without a leading @."""
    lines = read_lines(settings.exclude_users, settings.encoding) if settings.exclude_users else []
    return normalize_accounts(lines)


def normalize_accounts(entries: Sequence[str]) -> list[str]:
    """Return the distinct account ids or names, in the form that `match_account` compares."""
    return list(dict.fromkeys(entry.lower().removeprefix("@") for entry in entries))


def normalize_account_column(name: str) -> Column:
    """Apply the normalization of `normalize_accounts` to the column `name`."""
    return F.expr(_build_handle_sql(name))


def match_account(entries: Sequence[str], columns: Sequence[str] = ("user", "name", "display")) -> Column:
    """Return the element of `entries` that one of a row's `columns` matches, or null."""
    accounts = [normalize_account_column(column) for column in columns]
    return F.coalesce(*(F.when(account.isin(list(entries)), account) for account in accounts))


def _is_id_column(field: FieldExpression) -> bool:
    return field.is_numeric or normalize_name(field.label).endswith(("id", "idstr"))


def _build_handle_sql(handle: str) -> str:
    return f"lower(if(startswith({handle}, '@'), substring({handle}, 2), {handle}))"


class AccountStatistics(NamedTuple):
    account_count: int  # each row with a placeholder or null `user` counts as a separate account
    placeholders: list[str]
    top_account_keys: np.ndarray  # `user_key` hashes, ascending
    top_account_row_counts: np.ndarray  # aligned with `top_account_keys`
    notes: list[str]


def compute_account_statistics(
    rows: DataFrame, placeholders: Sequence[str] | None = None
) -> AccountStatistics:
    """`rows` needs the columns `user` and `time`. An update passes the first run's `placeholders`."""
    return summarize_account_totals(count_rows_per_user(rows), placeholders)


def count_rows_per_user(rows: DataFrame) -> DataFrame:
    return rows.groupBy("user").agg(F.count("*").alias("rows"), F.min("time"), F.max("time"))


def summarize_account_totals(
    per_user: DataFrame, placeholders: Sequence[str] | None = None
) -> AccountStatistics:
    """`per_user` is from `count_rows_per_user`."""
    top = (
        per_user.withColumn("key", F.xxhash64("user"))
        .orderBy(F.desc("rows"), "user")
        .limit(TOP_ACCOUNT_LIMIT)
        .collect()
    )
    user_count, row_count = len(top), sum(row["rows"] for row in top)
    if user_count == TOP_ACCOUNT_LIMIT:
        [(user_count, row_count)] = per_user.agg(F.count("*"), F.sum("rows")).collect()

    notes = []
    if placeholders is None:
        placeholders = [row["user"] for row in top if row["user"] in PLACEHOLDER_NAMES]
        # Spam dominates a few days. An account that dominates the whole time span is an export artifact.
        span = max(row[3] for row in top) - min(row[2] for row in top)
        if (
            top[0]["user"]
            and top[0]["rows"] > max(row_count / 2, PLACEHOLDER_ROW_THRESHOLD)
            and top[0][3] - top[0][2] >= 0.9 * span
        ):
            placeholders = sorted({*placeholders, top[0]["user"]})
        notes = [
            f"{name!r} is treated as a placeholder: each of its rows counts as a separate account"
            for name in placeholders
        ]
        if any(row["user"] is None for row in top):
            notes.append(
                "the input has no accounts, so each row counts as a separate account: one account's spam can be "
                "reported as a burst, and no accounts are listed. Pass --user-column if a column contains them"
            )
    named = sorted((row["key"], row["rows"]) for row in top if row["user"] not in (None, *placeholders))
    anonymous_counts = [row["rows"] for row in top if row["user"] in (None, *placeholders)]
    keys, row_counts = np.array(named, np.int64).reshape(-1, 2).T
    account_count = user_count - len(anonymous_counts) + sum(anonymous_counts)
    return AccountStatistics(account_count, list(placeholders), keys, row_counts, notes)


def build_account_key(placeholders: Sequence[str], row_key: Column) -> Column:
    """Return a row's `user_key`: the hash of `user`, or `row_key` if `user` is null or a placeholder."""
    is_anonymous = F.col("user").isNull() | F.col("user").isin(*placeholders)
    return F.when(is_anonymous, row_key).otherwise(F.xxhash64("user"))


def choose_account_cap(account_count: int) -> int:
    """Return the rows counted per account: 1 for many accounts, more for a few, whose volume is the only signal."""
    return math.ceil(500 / account_count)


def choose_min_accounts(account_count: int) -> int:
    """Return 4, since one person may run three accounts, or less if `account_count` is small (3 for 16)."""
    return max(1, min(4, round(math.log(account_count))))

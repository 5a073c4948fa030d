"""Reading formats 1 and 2 as the current format. The stored files are not modified."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from burstspark.errors import InputError
from burstspark.storage.manifest import Manifest
from burstspark.storage.path import StoragePath
from burstspark.storage.schemas import TABLE_SCHEMAS

# Format 1 wrote a result to a directory with this prefix, and then moved the files out one by one.
STAGING_PREFIX = "_staging-"
MIGRATED_HEADLINE_WORD_COUNT = 6


def find_staging_directory(directory: StoragePath, names: list[str]) -> StoragePath | None:
    """Find among `names` the staging directory of a complete result whose writer was killed while moving it."""
    candidates = (directory / name for name in names if name.startswith(STAGING_PREFIX))
    return next((staging for staging in candidates if (staging / "manifest.json").exists()), None)


def migrate_manifest(content: dict[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    """Add the fields that the format of `content` lacks. `sizes` has each part's bytes; format 1 stored none."""
    if content["format_version"] == 1:
        names = [name for name in content.get("files", []) if "/" in name]
        settings = {**content.get("settings", {}), "word_rules": "paper"}
        content = content | {
            "parts": [{"name": name, "bytes": sizes.get(name, -1)} for name in names],
            "stories": content.get("bursts"),
            "settings": settings,
            "revision": int(bool(settings.get("previous"))),
        }
    return _add_format_3_fields(content) if content["format_version"] < 3 else content


def has_member_posts(manifest: Manifest) -> bool:
    """Whether a row's counts are those of its own posts. In format 1 they are those of its leading series."""
    return manifest.format_version > 1


def require_member_posts(manifest: Manifest) -> None:
    if not has_member_posts(manifest):
        raise InputError(
            "this result of format 1 does not list the posts of its bursts: `burstspark redetect` adds them"
        )


def require_status(manifest: Manifest) -> None:
    if manifest.format_version == 1 and not manifest.revision:
        raise InputError("this result of format 1 has no status: `burstspark redetect` adds it")


def require_model(directory: StoragePath, manifest: Manifest) -> None:
    """Refuse a result of format 1, and one that `redetect` made from it."""
    table = "model" if manifest.job == "topics" else "resources"
    if not any(part.table == table for part in manifest.parts):
        raise InputError(
            f"{directory} has no model to resume from, as format 1 stored none: "
            f"run `burstspark {manifest.job}` once on the rows so far, and use that result"
        )


def is_derived_table(manifest: Manifest, table: str) -> bool:
    """Whether `table` must be read through `derive_table`."""
    return manifest.format_version == 1 and table in ("bursts", "stories")


def derive_table(stored_bursts: pa.Table, job: str, table: str) -> pa.Table:
    """Return `bursts` or `stories`. Each burst is its own story, with its tag or its first words as the headline."""
    rows = stored_bursts.to_pylist()
    for row in rows:
        words = row["words"] if job == "topics" else [row["tag"]]
        row |= {name: [] for name in ("flags", "top_accounts", "top_links", "groups")}
        row |= {"story": row["id"], "bursts": [row["id"]], "words": words}
        row["headline"] = ", ".join(words[:MIGRATED_HEADLINE_WORD_COUNT])
    return pa.Table.from_pylist(rows, TABLE_SCHEMAS[job][table])


def get_update_count(content: dict[str, Any]) -> int:
    """Accepts any format. In format 2, `--previous` also incremented `revision`, and an update cleared `previous`."""
    is_updated = not content.get("settings", {}).get("previous")
    return content.get("update_count", content.get("revision", 0) if is_updated else 0)


def _add_format_3_fields(content: dict[str, Any]) -> dict[str, Any]:
    """Derive `layout` from the descriptions in `columns`, such as `title and text` or `tags split at ','`."""
    columns, separator = {}, None
    for role, description in content.get("columns", {}).items():
        if match := re.search(r" split at ('.+?')", description):
            description, separator = description.replace(match[0], ""), ast.literal_eval(match[1])
        if description.startswith("hashtags in "):
            role, description = "text", description.removeprefix("hashtags in ")
        if role != "group" and not description.startswith("first link in "):
            columns[role] = list(dict.fromkeys([*re.split("; | or | and ", description), description]))
    layout = {"columns": columns, "required_columns": [columns], "tag_separator": separator}
    return {"layout": layout, "update_count": get_update_count(content), **content}


def compute_legacy_account_keys(users: list[str]) -> pa.Array:
    """Compute format 1's `user_key` of each account: FNV-1a, mixed by SplitMix64's finaliser."""
    keys, mask = [], 2**64 - 1
    for user in users:
        key = 0xCBF29CE484222325
        for byte in user.encode():
            key = (key ^ byte) * 0x100000001B3 & mask
        key = key + 0x9E3779B97F4A7C15 & mask
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 & mask
        key = (key ^ key >> 27) * 0x94D049BB133111EB & mask
        keys.append((key ^ key >> 31) >> 1)
    return pa.array(keys, pa.int64())


def add_bookmark_users(table: pa.Table, users: pa.Array, keys: pa.Array) -> pa.Table:
    """Add `user`, which format 1 did not store, by matching `user_key` to `keys`, those of the graph's `users`."""
    return table.append_column("user", users.take(pc.index_in(table["user_key"], keys)))

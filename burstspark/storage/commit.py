"""Committing a result, and recovering from an interrupted commit.

Sidecar files (the report, the ranker) have fixed names, so unlike parts they cannot be written before the manifest.
They are written under pending names that contain the manifest's hash, where readers of that manifest find them.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from burstspark.errors import InputError
from burstspark.storage.manifest import MANIFEST_FILE, read_versioned_json
from burstspark.storage.path import TEMPORARY_SUFFIX_PATTERN, StoragePath

PENDING_PREFIX = "_waiting-"


def commit_manifest(
    directory: StoragePath,
    manifest: dict[str, Any],
    sidecar_files: Mapping[str, bytes],
    check: Callable[[], None],
) -> None:
    """Write the manifest and its `sidecar_files`. `check` runs just before the commit, and raises to abort it."""
    text = json.dumps(manifest, indent=1, allow_nan=False)
    pending = {name: directory / (_compute_pending_prefix(json.loads(text)) + name) for name in sidecar_files}
    for name, content in sidecar_files.items():
        pending[name].write_bytes(content)
    try:
        check()
    except InputError:
        for file in pending.values():
            file.remove()
        raise
    (directory / MANIFEST_FILE).write_bytes(text.encode())
    for name, file in pending.items():
        try:
            file.move(directory / name)
        except OSError:
            if file.exists():  # otherwise a run that has just started has moved it
                raise


def find_manifest_file(directory: StoragePath, names: list[str]) -> StoragePath | None:
    """Find the manifest among `names`. HDFS replaces a file in two steps; between them only the temporary exists."""
    if MANIFEST_FILE in names:
        return directory / MANIFEST_FILE
    for name in names:
        if name.startswith(MANIFEST_FILE) and TEMPORARY_SUFFIX_PATTERN.search(name):
            with suppress(InputError):  # an incomplete temporary file
                read_versioned_json(directory / name, "result")
                return directory / name
    return None


def find_pending_files(
    directory: StoragePath, names: list[str], manifest: dict[str, Any]
) -> dict[str, StoragePath]:
    """Find the sidecar files of `manifest` among `names` that still have pending names, keyed by final name."""
    names = [
        name
        for name in names
        if name.startswith(PENDING_PREFIX) and not TEMPORARY_SUFFIX_PATTERN.search(name)
    ]
    prefix = _compute_pending_prefix(manifest) if names else ""
    return {name.removeprefix(prefix): directory / name for name in names if name.startswith(prefix)}


def recover_commit(directory: StoragePath) -> None:
    """Finish a commit whose manifest was written, and delete the files of any other. Requires the claim."""
    names = directory.list_names()
    if file := find_manifest_file(directory, names):
        manifest = read_versioned_json(file, "result")
        if file.name != MANIFEST_FILE:
            file.move(directory / MANIFEST_FILE)
        for name, pending in find_pending_files(directory, names, manifest).items():
            pending.move(directory / name)
    for name in names:
        if name.startswith(PENDING_PREFIX) or (
            name.startswith(MANIFEST_FILE) and TEMPORARY_SUFFIX_PATTERN.search(name)
        ):
            (directory / name).remove()


def _compute_pending_prefix(manifest: dict[str, Any]) -> str:
    return f"{PENDING_PREFIX}{hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:12]}-"

"""Writing a result atomically, with one writer per directory.

A run adds uniquely named files, which nothing reads until the manifest lists them. Writing the manifest is the
commit. Only then does the run delete the files that the new manifest no longer lists.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from burstspark.errors import BusyResultError, InputError
from burstspark.storage import commit, migration
from burstspark.storage.manifest import (
    MANIFEST_FILE,
    Edit,
    Manifest,
    Part,
    compress_interval_lists,
    read_versioned_json,
)
from burstspark.storage.parquet import write_parquet
from burstspark.storage.path import StoragePath
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import TABLE_SCHEMAS

CHECKPOINT_DIRECTORY = "_checkpoints"
STREAM_DIRECTORY_PREFIX = f"{CHECKPOINT_DIRECTORY}-stream-"
CLAIM_PREFIX = "_claim-"
ROW_GROUP_SIZE = 50_000  # a reader that filters on one key or burst skips the other row groups
_PART_NAME_PATTERN = re.compile(r"part-(?P<run>[0-9a-f]{12})-[0-9a-f]{8}\.parquet(\.[0-9a-f]+\.part)?")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. On exit, remove the created directories that are empty."""
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create --out {directory}: {error.strerror}") from None
    descriptor = os.open(directory, os.O_RDONLY)  # the OS releases its lock if the run is killed
    try:
        with suppress(OSError):  # on a file system without locks, claim files still exclude a second run
            if not filelock.lock_descriptor(descriptor, blocking=False):
                raise BusyResultError(f"another run is writing to {directory}: wait, or name another --out")
        yield
    finally:
        for path in created:
            with suppress(OSError):  # the directory is not empty
                path.rmdir()
        os.close(descriptor)


@dataclass(frozen=True)
class ResultWriter:
    """A run's write access to its output directory. Executors write their parts through a copy."""

    directory: StoragePath
    run_id: str
    checkpoint_directory: StoragePath
    initial_manifest_bytes: bytes  # the manifest at the start of the run

    @property
    def claim_file(self) -> StoragePath:
        """The file that exists while this run has the right to publish."""
        return self.directory / f"{CLAIM_PREFIX}{self.run_id}"

    def _allocate_part_name(self, table: str) -> str:
        (self.directory / table).create_directory()
        return f"{table}/part-{self.run_id}-{uuid.uuid4().hex[:8]}.parquet"

    def write_part(self, table: str, rows: pa.Table, **options: Any) -> Part:
        """Write `rows` as a new part of `table`. If a task is retried, only the part that it returns is ever read."""
        name = self._allocate_part_name(table)
        size = write_parquet(self.directory / name, rows, **{"row_group_size": ROW_GROUP_SIZE, **options})
        bounds = pc.min_max(rows["interval"]).as_py() if "interval" in rows.column_names else {}
        return Part(name, size, bounds.get("min"), bounds.get("max"))

    def import_parts(self, source: ResultReader, parts: Iterable[Part]) -> list[Part]:
        """Add `parts` of `source` to this result: as the same files, as hard links, or else as copies."""
        if source.directory == self.directory and not source.path_overrides:
            return list(parts)
        imported = []
        for part in parts:
            name = self._allocate_part_name(part.table)
            _link_or_copy(source.get_path(part.name), self.directory / name)
            imported.append(Part(name, part.bytes, part.first, part.last))
        return imported

    def publish(self, manifest: Manifest, sidecar_files: Mapping[str, bytes]) -> ResultReader:
        """Commit `manifest` and its `sidecar_files`, such as the report, and delete the stale files."""
        old_files = _list_manifest_files(self.initial_manifest_bytes)
        for name in sidecar_files:
            if self.initial_manifest_bytes and name not in old_files and (self.directory / name).exists():
                raise InputError(f"{self.directory / name} is not burstspark's to replace: move it away")
        manifest = manifest.replace_fields(
            files=[part.name for part in manifest.parts] + sorted(sidecar_files)
        )
        # Listed while this run still holds the claim, so that no file of a later run is among them.
        stale = {*old_files, *_iter_part_names(self.directory)} - set(manifest.files)
        content = compress_interval_lists(manifest.as_dict())
        commit.commit_manifest(self.directory, content, sidecar_files, self._require_claim)

        _remove_result_files(self.directory, stale)
        for name in self.directory.list_names():
            if name.startswith(migration.STAGING_PREFIX):
                (self.directory / name).remove()
        if self.claim_file.exists():
            self.checkpoint_directory.remove()
        return ResultReader(self.directory, manifest)

    def check_overwrite(self, update_count: int, edits: Sequence[Edit], *, overwrite: bool) -> None:
        """Refuse to replace a result with one that lacks some of its updates or edits, which exist nowhere else."""
        stored_edits = json.loads(self.initial_manifest_bytes or b"{}").get("edits", [])
        if not (overwrite or set(msgspec.convert(stored_edits, list[Edit])) <= set(edits)):
            raise InputError(
                f"{self.directory} holds edits, which this command would discard: keep them with --previous, "
                "name another --out, or pass --overwrite"
            )
        stored_count = (
            migration.get_update_count(json.loads(self.initial_manifest_bytes))
            if self.initial_manifest_bytes
            else 0
        )
        if stored_count > update_count and not overwrite:
            raise InputError(
                f"{self.directory} holds rows from updates, which this command would discard: add rows with "
                "`burstspark update`, name another --out, or pass --overwrite"
            )

    def _require_claim(self) -> None:
        if (
            not self.claim_file.exists()
            or _read_manifest_bytes(self.directory) != self.initial_manifest_bytes
        ):
            raise BusyResultError(f"another run has taken over {self.directory}: give each run its own --out")


@contextmanager
def open_result_writer(directory: StoragePath, checkpoint_dir: str | None = None) -> Iterator[ResultWriter]:
    """Claim `directory`. A failed run leaves only its checkpoint, if it wrote one."""
    checkpoint_directory = directory / CHECKPOINT_DIRECTORY
    if checkpoint_dir:
        name = hashlib.sha256(directory.hadoop_uri.encode()).hexdigest()[:16]
        checkpoint_directory = StoragePath.from_path(checkpoint_dir) / f"burstspark-{name}"
    _validate_output_directory(directory)
    with ExitStack() as stack:
        if directory.is_local:
            stack.enter_context(lock_directory(Path(directory.key)))
        # Without locks the later run wins: the earlier one finds its claim file deleted, and stops.
        # Each lists the claims after writing its own, so at most one of two simultaneous runs continues.
        run_id = uuid.uuid4().hex[:12]
        directory.create_directory()
        (directory / f"{CLAIM_PREFIX}{run_id}").write_bytes(b"")
        other_claims = [
            name
            for name in directory.list_names()
            if name.startswith(CLAIM_PREFIX) and name != f"{CLAIM_PREFIX}{run_id}"
        ]
        for claim in other_claims:
            (directory / claim).remove()
        commit.recover_commit(directory)
        writer = ResultWriter(directory, run_id, checkpoint_directory, _read_manifest_bytes(directory))
        stack.callback(_release_claim, writer, had_other_claims=bool(other_claims))
        yield writer


def _validate_output_directory(directory: StoragePath) -> None:
    if directory.get_info().is_file:
        raise InputError(f"--out {directory} is a file, not a directory")
    names = directory.list_names()
    if MANIFEST_FILE in names:
        read_versioned_json(directory / MANIFEST_FILE, "result")
        return
    is_unfinished = any(name.startswith((CLAIM_PREFIX, migration.STAGING_PREFIX)) for name in names)
    other_names = [name for name in names if not name.startswith((CHECKPOINT_DIRECTORY, "."))]
    if other_names and not is_unfinished:
        raise InputError(
            f"--out {directory} holds {other_names[0]} and no burstspark result: name a new directory"
        )


def _release_claim(writer: ResultWriter, had_other_claims: bool) -> None:
    """Delete the files that the run did not publish. The claim file remains while a killed run's files do."""
    directory = writer.directory
    if writer.claim_file.exists():
        commit.recover_commit(directory)
        if not (writer.checkpoint_directory / "checkpoint.json").exists():
            writer.checkpoint_directory.remove()
    current = _read_manifest_bytes(directory)
    _remove_result_files(
        directory, set(_iter_part_names(directory, writer.run_id)) - set(_list_manifest_files(current))
    )
    if current or not had_other_claims:
        writer.claim_file.remove()


def _read_manifest_bytes(directory: StoragePath) -> bytes:
    names = directory.list_names()
    staging = migration.find_staging_directory(directory, names)
    file = staging / MANIFEST_FILE if staging else commit.find_manifest_file(directory, names)
    return file.read_bytes() if file else b""


def _list_manifest_files(manifest: bytes) -> list[str]:
    """Return the files that `manifest` lists, ignoring paths outside its directory."""
    names = json.loads(manifest).get("files", []) if manifest else []
    return [name for name in names if not name.startswith("/") and ".." not in name.split("/")]


def _iter_part_names(directory: StoragePath, run_id: str | None = None) -> Iterator[str]:
    table_names = {table for tables in TABLE_SCHEMAS.values() for table in tables}
    for entry in directory.list_entries():
        if entry.base_name in table_names and not entry.is_file:
            for name in (directory / entry.base_name).list_names():
                if (match := _PART_NAME_PATTERN.fullmatch(name)) and run_id in (None, match["run"]):
                    yield f"{entry.base_name}/{name}"


def _remove_result_files(directory: StoragePath, names: set[str]) -> None:
    for name in names:
        (directory / name).remove()
    for table in {name.partition("/")[0] for name in names if "/" in name}:
        if not (directory / table).list_entries():
            (directory / table).remove()


def _link_or_copy(source: StoragePath, target: StoragePath) -> None:
    if source.is_local and target.is_local:
        with suppress(OSError):  # a different file system, or one without hard links
            return os.link(source.key, target.key)
    if source.origin == target.origin and source.is_on_object_store:  # a server-side copy
        return source.filesystem.copy_file(source.filesystem_path, target.filesystem_path)
    return fs.copy_files(source.filesystem_path, target.filesystem_path, source.filesystem, target.filesystem)

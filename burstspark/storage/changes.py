"""Changes to the manifest of an uncommitted result: its settings, notes and parts."""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
import pyarrow as pa

from burstspark.progress import log
from burstspark.settings import Settings
from burstspark.storage.manifest import Manifest, Part
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.schemas import TABLE_SCHEMAS
from burstspark.storage.writer import ResultWriter

JobOutput = tuple[Manifest, dict[str, bytes]]  # the manifest, and sidecar files such as the ranker


def set_auto_settings(manifest: Manifest, **choices: object) -> Manifest:
    """Assign `choices` to the settings that are None, and record their names in `chosen`."""
    chosen = {name: value for name, value in choices.items() if manifest.settings.get(name) is None}
    return manifest.replace_fields(
        settings=manifest.settings | chosen, chosen=sorted({*manifest.chosen, *chosen})
    )


def reset_auto_settings(manifest: Manifest, *names: str) -> Manifest:
    """Reset to None those of `names` that were chosen automatically from the corpus."""
    chosen = {name: None for name in names if name in manifest.chosen}
    return manifest.replace_fields(settings=manifest.settings | chosen)


def add_notes(manifest: Manifest, *notes: str, is_input_note: bool = False) -> Manifest:
    """Log `notes` as warnings and store them in the manifest."""
    for note in notes:
        log.warning(note)
    input_notes = [*manifest.input_notes, *(notes if is_input_note else [])]
    return manifest.replace_fields(
        notes=list(dict.fromkeys([*manifest.notes, *notes])), input_notes=list(dict.fromkeys(input_notes))
    )


def replace_parts(manifest: Manifest, old: Iterable[Part], new: Iterable[Part]) -> Manifest:
    removed = set(old)
    parts = [part for part in manifest.parts if part not in removed] + list(new)
    return manifest.replace_fields(parts=sorted(parts, key=lambda part: (part.table, part.first or 0)))


def replace_tables(manifest: Manifest, writer: ResultWriter, tables: Mapping[str, pa.Table]) -> Manifest:
    """Replace stored tables with the driver's in-memory `tables`."""
    schemas = TABLE_SCHEMAS[manifest.job]
    written = [writer.write_part(name, cast_to_schema(rows, schemas[name])) for name, rows in tables.items()]
    return replace_parts(manifest, [part for part in manifest.parts if part.table in tables], written)


def count_parts_per_interval(parts: Iterable[Part], interval_count: int) -> np.ndarray:
    """Return the number of `parts` that span each interval, as `[interval_count]`."""
    counts = np.zeros(interval_count, np.int64)
    for part in parts:
        counts[part.interval_slice] += 1
    return counts


def serialize_settings(settings: Settings) -> dict[str, object]:
    return msgspec.structs.asdict(settings)

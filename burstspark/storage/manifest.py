"""The manifest: a result's file list and run metadata."""

import base64
import json
import zlib
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from burstspark.errors import InputError
from burstspark.storage.path import StoragePath
from burstspark.storage.schemas import FORMAT_VERSION
from burstspark.utils.timeline import MAX_INTERVALS

MANIFEST_FILE = "manifest.json"


class Part(Struct, frozen=True):
    """One immutable file of a table."""

    name: str  # relative to the result: `table/file`
    bytes: int
    first: int | None = None  # the inclusive interval range of its rows; None if they have no interval
    last: int | None = None

    @property
    def table(self) -> str:
        return self.name.partition("/")[0]

    @property
    def interval_slice(self) -> slice:
        """The part's interval range as a slice, which is empty if it has none."""
        return slice(0, 0) if self.first is None or self.last is None else slice(self.first, self.last + 1)

    def as_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def has_overlap(self, first: int, last: int) -> bool:
        return self.first is None or self.last is None or (self.first <= last and first <= self.last)


class RowCounts(Struct, frozen=True):
    """`read` is `used` plus all of `dropped`."""

    read: int
    used: int
    dropped: dict[str, int]

    def with_dropped_rows(self, reason: str, row_count: int) -> RowCounts:
        return self.add(RowCounts(0, -row_count, {reason: row_count}))

    def add(self, other: RowCounts) -> RowCounts:
        reasons = sorted(self.dropped | other.dropped)
        sums = {reason: self.dropped.get(reason, 0) + other.dropped.get(reason, 0) for reason in reasons}
        return RowCounts(self.read + other.read, self.used + other.used, {r: n for r, n in sums.items() if n})


class TracePoint(Struct, frozen=True):
    sweep: int
    log_joint_per_token: float


class ModelMetadata(Struct, frozen=True):
    tokens: int
    vocabulary: int
    samples: int
    trace: list[TracePoint]
    has_rare_words: bool = False  # whether `assignments` has `rare_words`, which format 3 added


class InputLayout(Struct, frozen=True):
    """How the first run read its input. An update reads its files in the same way."""

    columns: dict[str, list[str]] = {}  # by role, the input columns that were read
    # One entry for each file layout of the first run. A file matches if it has one listed column for each role.
    required_columns: list[dict[str, list[str]]] = []
    date_order: Literal["day_first", "month_first"] | None = None  # None until an unambiguous date is read
    tag_separator: str | None = None  # None until a cell with several tags is read
    splits_tag_column: bool = False  # a column with a singular name holds lists
    inferred_columns: dict[str, list[str]] = {}  # by role, the paths that were chosen by their values

    def drop_columns(self) -> InputLayout:
        """Return the layout without its columns, for the input of `label`, which may have different ones."""
        return InputLayout(date_order=self.date_order, tag_separator=self.tag_separator)


class GraphMetadata(Struct, frozen=True):
    columns: dict[str, str]
    rows: dict[str, Any]
    accounts: int
    edges: int
    iterations: int
    missing_share: float  # of the accounts that have bookmarks
    mean_authority: float  # of the accounts that have bookmarks
    digest: str = ""  # a hash of the edges, by which an update detects an unchanged graph


class FusionMetadata(Struct, frozen=True):
    source: str
    weights: dict[str, float]
    thresholds: int


class Edit(Struct, frozen=True, omit_defaults=True):
    """An analyst's corrections to one burst or story."""

    table: Literal["bursts", "stories"]
    id: str
    headline: str | None = None
    is_hidden: bool = False
    merge_into: str | None = None  # a story's id; for a burst, also another burst's
    is_detached: bool = False


class AddedRows(Struct, frozen=True):
    """What the latest update added. `start` and `end` are the first and last second of the intervals that grew."""

    rows: int
    start: str
    end: str


class Alert(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The latest alert of one rule on one story, or an earlier one that is not yet delivered."""

    id: str
    rule: str
    story: str
    level: int  # 1 when first raised, and one more with each escalation
    start: str
    watermark: int  # of the result, when the alert was raised
    observed: int
    reason: str
    title: str = ""  # this, `headline` and `words` are stored only while the alert is pending
    headline: str = ""
    words: list[str] = []
    is_pending: bool = False
    delivered_to: list[str] = []  # hashes of the id and each address that has taken a pending alert

    def remove_text(self) -> Alert:
        return msgspec.structs.replace(self, title="", headline="", words=[])


class Manifest(Struct, frozen=True, kw_only=True):
    """The fields with defaults are filled in during a run."""

    burstspark: Literal["result"] = "result"
    format_version: int = FORMAT_VERSION
    job: Literal["topics", "tags"]
    settings: dict[str, Any]
    columns: dict[str, str]
    first_time: str
    last_time: str
    borders: list[int]
    rows: RowCounts
    parts: list[Part]

    revision: int = 0  # the number of preceding updates and results given as `previous`
    update_count: int = 0  # the number of updates that have added rows since the last full run
    added: AddedRows | None = None
    edits: list[Edit] = []
    alerts: list[Alert] = []
    alerted_until: int | None = None  # the watermark when the alert rules last ran
    stream_batches: dict[str, int] = {}  # by stream, the id of the last micro-batch that the result holds
    is_generated: bool = False  # the input came from `generate` or `demo`
    layout: InputLayout = InputLayout()
    first_kept: int = 0  # the rows of earlier intervals have expired
    accounts: int = 0
    volume: list[int] = []
    signal_volumes: dict[str, list[float]] = {}  # per signal, the capped total of each interval
    bursts: int = 0
    stories: int = 0
    chosen: list[str] = []
    notes: list[str] = []
    input_notes: list[str] = []  # the notes that remain valid after `redetect`
    versions: dict[str, str] = {}
    seconds: dict[str, float] = {}
    files: list[str] = []  # the parts, and sidecar files such as the report

    model: ModelMetadata | None = None
    placeholders: list[str] = []  # names that identify no account, such as Anonymous

    tags: int | None = None
    graph: GraphMetadata | None = None
    fusion: FusionMetadata | None = None

    def replace_fields(self, **changes: Any) -> Manifest:
        return msgspec.structs.replace(self, **changes)

    @property
    def vocabulary_post_count(self) -> int:
        """The number of posts that `vocabulary` counts. Before format 3, that included the expired ones."""
        return (
            sum(self.volume[self.first_kept :])
            if self.model and self.model.has_rare_words
            else self.rows.used
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the JSON form, which omits the other job's fields."""
        return {name: value for name, value in msgspec.to_builtins(self).items() if value is not None}


def compress_interval_lists(content: dict[str, Any]) -> dict[str, Any]:
    """Replace the lists of a timeline over `MAX_INTERVALS` with strings: a year of minutes is 17 MB as JSON."""
    if len(content["volume"]) <= MAX_INTERVALS:
        return content

    def compress_array(values: Any, dtype: str) -> str:
        return base64.b64encode(zlib.compress(np.asarray(values, dtype).tobytes(), 1)).decode()

    return content | {
        "borders": compress_array(np.diff(content["borders"], prepend=0), "<i8"),
        "volume": compress_array(content["volume"], "<i8"),
        "signal_volumes": {
            name: compress_array(values, "<f8") for name, values in content["signal_volumes"].items()
        },
    }


def decompress_interval_lists(content: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `compress_interval_lists`."""
    if not isinstance(content.get("volume"), str):
        return content

    def decompress_array(text: str, dtype: str) -> np.ndarray:
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)

    return content | {
        "borders": decompress_array(content["borders"], "<i8").cumsum().tolist(),
        "volume": decompress_array(content["volume"], "<i8").tolist(),
        "signal_volumes": {
            name: decompress_array(text, "<f8").tolist() for name, text in content["signal_volumes"].items()
        },
    }


def read_versioned_json(file: StoragePath, kind: str) -> dict[str, Any]:
    """Read a burstspark JSON file of `kind` (result or ranker), and reject a format newer than `FORMAT_VERSION`."""
    try:
        content = json.loads(file.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{file} does not exist") from None
    except ValueError, IsADirectoryError:
        content = None
    is_valid = isinstance(content, dict) and content.get("burstspark") == kind
    if not is_valid or not isinstance(content.get("format_version"), int):
        raise InputError(f"{file} is damaged, or is not a burstspark {kind}")
    if (version := content["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{file} has format {version}, newer than this release's {FORMAT_VERSION}: upgrade burstspark"
        )
    return content

"""The rows of an earlier run, and the intervals in which this run may add to them. Both jobs extend this."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from burstspark.bursts.status import get_latest_interval
from burstspark.detection.detector import BASELINE_WINDOWS
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import TABLE_SCHEMAS


@dataclass(frozen=True)
class PreviousState:
    """In a first run the tables are empty, and every retained interval is open."""

    tables: dict[str, pa.Table]  # `bursts`, `stories`, and whatever else the job revises
    window_start: int  # the first interval that the detector sees
    is_open: np.ndarray  # `[intervals]`: a new burst must overlap one of those marked

    @property
    def first_open_interval(self) -> int:
        """The interval count if none is open."""
        return int(np.append(self.is_open, True).argmax())

    @property
    def ids(self) -> list[str]:
        return self.tables["bursts"]["id"].to_pylist() + self.tables["stories"]["id"].to_pylist()


def read_previous_tables(job: str, source: ResultReader | None, names: Iterable[str]) -> dict[str, pa.Table]:
    """Return the tables `names` of `source`, or empty ones if it is None."""
    return {
        name: source.read_table(name) if source else TABLE_SCHEMAS[job][name].empty_table() for name in names
    }


def mark_retained_intervals(result: ResultReader) -> np.ndarray:
    return np.arange(len(result.timeline)) >= result.manifest.first_kept


def mark_open_intervals(previous: ResultReader, added_counts: np.ndarray) -> np.ndarray:
    """Mark the intervals in which an update of `previous` detects new bursts. `added_counts` is `[intervals]`.

    An interval more than a window before the latest needs enough rows for a burst, so that an outlying old timestamp
    does not extend the detection window.
    """
    latest, settings = get_latest_interval(previous.timeline, previous.watermark), previous.settings
    is_recent = np.arange(len(added_counts)) >= latest - BASELINE_WINDOWS[settings.interval]
    return added_counts >= np.where(is_recent, 1, max(2, settings.min_people or 1))

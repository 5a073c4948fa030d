"""The stored detections of a result, and the intervals that an update may still change."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from burstspark.bursts.previous import PreviousState, read_previous_tables
from burstspark.detection.detector import BASELINE_WINDOWS
from burstspark.detection.grid import convert_cells_to_csr
from burstspark.storage.reader import ResultReader
from burstspark.topics.mixture.stories import get_max_story_gap
from burstspark.utils.arrays import to_array
from burstspark.utils.timeline import MINUTE_INTERVALS

# The tables that detection rewrites on the driver. Of `series`, the state holds the bursts' and stories' rows.
DETECTION_TABLES = ("bursts", "stories", "samples", "profiles", "series")
# In detector windows. With daily intervals it is three weeks, the minimum for estimating weekly seasonality.
LOOKBACK_WINDOW_RATIO = 1.5
# In a busy stream of `MINUTE_INTERVALS` the look-back shortens to this many posts, but not below this many windows.
MAX_LOOKBACK_POSTS, MIN_LOOKBACK_WINDOW_RATIO = 1_000_000, 0.5


def choose_window_start(volume: np.ndarray, interval: str) -> int:
    """Return the first interval that an update reads. `volume` has the posts of each interval before the open ones.

    Only nonempty intervals count toward the look-back, so that a gap in collection leaves a baseline.
    """
    window = BASELINE_WINDOWS[interval]
    recent = np.flatnonzero(volume)[::-1][: round(LOOKBACK_WINDOW_RATIO * window)]
    if interval in MINUTE_INTERVALS:
        count = int((np.cumsum(volume[recent]) <= MAX_LOOKBACK_POSTS).sum())
        recent = recent[: max(count, int(MIN_LOOKBACK_WINDOW_RATIO * window))]
    return int(recent.min(initial=len(volume)))


@dataclass(frozen=True)
class PreviousTopicState(PreviousState):
    max_story_gap: int = 0
    revised_ids: frozenset[str] = frozenset()  # ids of the stored bursts and stories whose posts have changed

    @classmethod
    def create_empty(cls, result: ResultReader, is_open: np.ndarray) -> PreviousTopicState:
        return cls(
            read_previous_tables("topics", None, DETECTION_TABLES), result.manifest.first_kept, is_open
        )

    @classmethod
    def from_result(cls, result: ResultReader, is_open: np.ndarray) -> PreviousTopicState:
        window = BASELINE_WINDOWS[result.settings.interval]
        tables = read_previous_tables(
            "topics", result, [name for name in DETECTION_TABLES if name != "series"]
        )
        tables["series"] = result.read_table("series", where=pc.field("kind").isin(["burst", "story"]))
        state = cls(tables, 0, is_open, get_max_story_gap(window))
        volume = np.array(result.manifest.volume[: state.first_open_interval], np.int64)
        start = choose_window_start(volume, result.settings.interval)
        return replace(state, window_start=max(result.manifest.first_kept, start))

    @property
    def bursts(self) -> pd.DataFrame:
        names = ["id", "story", "status", "kind", "key", "chance", "first_interval", "last_interval"]
        frame = self.tables["bursts"].select(names).to_pandas()
        return frame.rename(columns={"first_interval": "first", "last_interval": "last"})

    @property
    def active_bursts(self) -> pd.DataFrame:
        return self.bursts.query("status != 'ended'").reset_index(drop=True)

    @property
    def active_story_ids(self) -> list[str]:
        return self.tables["stories"].filter(pc.field("status") != "ended")["id"].to_pylist()

    @property
    def open_story_ids(self) -> list[str]:
        """The ids of the stories that a new burst could still join."""
        is_recent = pc.field("last_interval") >= self.first_open_interval - self.max_story_gap - 1
        return sorted({*self.tables["stories"].filter(is_recent)["id"].to_pylist(), *self.active_story_ids})

    def get_profiles(self, ids: pd.Series) -> pa.Table:
        rows = self.tables["profiles"]
        return rows.take(pc.index_in(pa.array(ids, pa.string()), to_array(rows["id"])))

    def read_curves(
        self, kind: str, ids: list[str], column: str, is_period_only: bool = False
    ) -> sparse.csr_array:
        """Return a column of the stored `series` of these bursts or stories, as `[ids, intervals]`."""
        is_selected = (pc.field("kind") == kind) & pc.field("key").isin(pa.array(ids, pa.string()))
        cells = self.tables["series"].filter(
            is_selected & pc.field("bursty") if is_period_only else is_selected
        )
        frame = cells.select(["key", "interval", column]).to_pandas()
        return convert_cells_to_csr(frame, pd.Index(ids), column, len(self.is_open))

    def get_baseline_rates(self, kind: str, ids: list[str], volume: np.ndarray) -> np.ndarray:
        """Return `[ids]`: the stored expected count of each period, over its `volume`."""
        expected, in_period = (self.read_curves(kind, ids, column, True) for column in ("expected", "bursty"))
        return expected.sum(axis=1) / np.maximum(in_period @ volume, 1)

import numpy as np
import pandas as pd

from burstspark.detection.grid import SeriesGrid
from burstspark.detection.segments import Segment
from burstspark.detection.signal import Signal
from burstspark.storage.schemas import SERIES_SCHEMA


def test_cells_round_trip_to_rows_of_the_series_table():
    cells = pd.DataFrame({"key": ["b", "a"], "interval": [2, 0], "observed": [7, 3]})
    [grid] = SeriesGrid.iter_from_cells(cells, [Segment(slice(0, 3), slice(0, 3))])
    rows = grid.to_series_table(
        "tag", Signal.from_observed("frequency", grid["observed"]), np.arange(4) * 1000
    )
    assert rows.schema == SERIES_SCHEMA
    assert rows.select(list(cells)).to_pydict() == {"key": ["a", "b"], "interval": [0, 2], "observed": [3, 7]}

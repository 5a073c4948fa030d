import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from burstspark.detection.periods import BurstPeriodIndex


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.integers(0, 3)), unique_by=lambda b: b[:2])
)
def test_find_matches_a_linear_search(spans):
    bursts = [(key, first, first + length) for key, first, length in spans]
    index = BurstPeriodIndex.from_bursts(*np.array(bursts, np.int64).reshape(-1, 3).T, 4)

    def find_linearly(key, interval):
        matches = [burst for burst in bursts if burst[0] == key and burst[1] <= interval <= burst[2]]
        return bursts.index(min(matches)) if matches else -1

    cells = [(key, interval) for key in range(-1, 4) for interval in range(-1, 10)]
    assert index.find(*np.array(cells).T).tolist() == [find_linearly(*cell) for cell in cells]

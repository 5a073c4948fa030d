import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from burstspark.utils.arrays import build_period_mask
from burstspark.utils.windows import RowWindows, find_nonzero_spans, sum_over_periods


@given(st.lists(st.lists(st.integers(0, 39), min_size=2, max_size=2).map(sorted)), st.integers(0, 25))
def test_windows_keep_every_value_in_a_period_and_its_margin(periods, margin):
    firsts, lasts = np.array(periods, int).reshape(-1, 2).T
    values = np.arange(1.0, 41) * np.ones((len(periods), 1))
    windows = RowWindows.from_periods(firsts, lasts, 40, margin)
    is_near = windows.mark_periods(firsts - margin, lasts + margin)
    restored = windows.to_sparse(windows.to_dense(sparse.csr_array(values)) * is_near)
    np.testing.assert_array_equal(
        restored.toarray(), values * build_period_mask(firsts - margin, lasts + margin, 40)
    )
    bounds = np.maximum(firsts - margin, 0), np.minimum(lasts + margin, 39)
    np.testing.assert_array_equal(find_nonzero_spans(restored), bounds)
    np.testing.assert_array_equal(sum_over_periods(np.arange(1.0, 41), *bounds), restored.sum(axis=1))

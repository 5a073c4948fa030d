import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from burstspark.utils.arrays import has_disallowed_bytes
from burstspark.utils.hashing import encode_keys, mark_first_occurrences


@given(st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)))
def test_keys_are_encoded_in_order_of_first_occurrence(keys):
    distinct = list(dict.fromkeys(keys))
    codes, first_indices = encode_keys(np.array(keys, np.int64))
    assert codes.tolist() == [distinct.index(key) for key in keys]
    assert first_indices.tolist() == [keys.index(key) for key in distinct]
    assert np.flatnonzero(mark_first_occurrences(np.array(keys, np.int64))).tolist() == first_indices.tolist()


@given(st.lists(st.text("abÉ ", max_size=3)), st.integers(0, 2))
def test_disallowed_bytes_are_detected_in_any_slice(texts, offset):
    mask = has_disallowed_bytes(pa.array(texts, pa.string())[offset:], b"ab")
    assert mask.tolist() == [bool(set(text) - set("ab")) for text in texts[offset:]]

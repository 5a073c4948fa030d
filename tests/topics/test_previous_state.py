import numpy as np
import pytest

from burstspark.topics.previous_state import choose_window_start


@pytest.mark.parametrize(
    ("interval", "volume", "expected_start"),
    [
        ("minute", [100] * 60, 38),
        ("minute", [100] * 30 + [0] * 1000, 8),
        ("minute", [100_000] * 60, 50),
        ("minute", [300_000] * 60, 53),
        ("day", [300_000] * 60, 39),
        ("day", [0, 0], 2),
    ],
)
def test_the_look_back_skips_gaps_and_shortens_only_in_a_busy_stream(interval, volume, expected_start):
    assert choose_window_start(np.array(volume), interval) == expected_start

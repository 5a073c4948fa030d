"""A year by the minute, and its update: generated rows in four busy periods of two hours."""

import numpy as np
import pandas as pd
import pytest

from burstspark import find_tags, find_topics, load

START = pd.Timestamp("2023-01-01T00:00Z")
BORDER_MINUTE = 90 + 720 * 200  # where the core of a segment starts
LAST_MINUTE = 525_600
BUSY_MINUTES = [0, BORDER_MINUTE - 60, 300_000, LAST_MINUTE - 120]
EVENT_WORDS = {BORDER_MINUTE - 2: "flood river levee rescue", LAST_MINUTE: "comet orbit telescope streak"}


def generate_rows(spark, minutes):
    rng, rows = np.random.default_rng(minutes[0]), []
    for minute in minutes:
        texts = [[f"word{chr(97 + n)}" for n in rng.choice(26, 4, replace=False)] for _ in range(20)]
        for onset, words in EVENT_WORDS.items():
            texts += [rng.choice(words.split(), 3, False) for _ in range(15 * (onset <= minute < onset + 4))]
        for index, text in enumerate(map(" ".join, texts)):
            time, user = (
                (START + pd.Timedelta(seconds=60 * minute + index)).isoformat(),
                f"u{rng.integers(900)}",
            )
            rows.append({"user": user, "time": time, "text": text, "tags": text, "url": f"{minute}/{index}"})
    return spark.createDataFrame(pd.DataFrame(rows))


@pytest.mark.parametrize("find_bursts", [find_topics, pytest.param(find_tags, marks=pytest.mark.slow)])
def test_a_year_of_minutes_lists_each_event_once_and_takes_an_update(spark, tmp_path, find_bursts):
    def list_periods(result):
        stories = result.stories.select("first_interval", "last_interval", "observed").collect()
        return sorted(map(tuple, stories))

    history = generate_rows(spark, [first + minute for first in BUSY_MINUTES for minute in range(120)])
    result = find_bursts(history, out=tmp_path / "result", interval="minute")
    first_event = (BORDER_MINUTE - 2, BORDER_MINUTE + 1, 60)
    assert list_periods(result) == [first_event]
    old_series = result.series.where(f"interval < {BUSY_MINUTES[-1] - 720}").toArrow()

    updated = result.update(generate_rows(spark, range(LAST_MINUTE, LAST_MINUTE + 4)))
    assert list_periods(updated) == [first_event, (LAST_MINUTE, LAST_MINUTE + 3, 60)]
    order = [(name, "ascending") for name in ("kind", "key", "signal", "interval")]
    kept_series = updated.series.where(f"interval < {BUSY_MINUTES[-1] - 720}").toArrow()
    assert len(old_series) and kept_series.sort_by(order) == old_series.sort_by(order)
    assert len(load(tmp_path / "result").manifest["borders"]) == LAST_MINUTE + 5
    assert (tmp_path / "result" / "report.html").stat().st_size < 2_000_000
    assert (tmp_path / "result" / "manifest.json").stat().st_size < 200_000

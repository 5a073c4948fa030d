from collections import defaultdict
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from burstspark import find_tags

MONDAY = datetime(2024, 1, 1)
SCHEMA = "user string, url string, time string, tags array<string>"


def compute_tag_series(spark, rows, follows=None, **settings):
    """Return the result and its nonzero series. `rows` are (user, url, week, tags); each gets a distinct minute."""
    dated = [(u, r, str(MONDAY + timedelta(weeks=w, minutes=i)), t) for i, (u, r, w, t) in enumerate(rows)]
    if follows is not None:
        follows = spark.createDataFrame(follows, "follower string, followee string")
    result = find_tags(
        spark.createDataFrame(dated, SCHEMA), follows, preset="paper", **{"tag_floor": 0, **settings}
    )
    series = result.to_pandas("series").query("observed > 0 and kind == 'tag'")
    return result, {(row.key, row.signal, row.interval): row.observed for row in series.itertuples()}


def test_the_three_signals_equal_a_worked_example(spark):
    rows = [
        ("ann", "old", 0, ["other"]),
        ("bob", "older", 0, ["", None, "#"]),
        ("ann", "old", 1, ["#Spark", "spark"]),
        ("ann", "new", 1, ["ＳＰＡＲＫ", "", None]),
        ("bob", "new", 1, ["spark"]),
        ("eve", "older", 2, ["spark"]),
        ("bob", "old", 5, ["spark"]),
    ]
    # Two accounts follow only ann, so she has all the authority: 3, for a mean of 1 over the three accounts.
    result, series = compute_tag_series(spark, rows, [("bob", "ann"), ("zed", "ann")])
    assert {
        key[1:]: value for key, value in series.items() if key[0] == "spark" and key[1] != "fused"
    } == pytest.approx(
        {
            ("frequency", 1): 3,
            ("frequency", 2): 1,
            ("frequency", 5): 1,
            ("coverage", 1): 0.7 + 0.3,
            ("coverage", 2): 0.3**2,
            ("attractiveness", 1): 3,
        },
        abs=1e-5,
    )
    assert result.manifest["graph"]["missing_share"] == pytest.approx(1 / 3)
    assert result.manifest["rows"] == {"read": 7, "used": 6, "dropped": {"no_tags": 1}}


def test_the_signals_equal_a_naive_count_with_small_and_large_intervals(spark, monkeypatch):
    """Weeks 3 and 7 have enough rows to be split over several parts, and the other weeks share parts."""
    monkeypatch.setattr("burstspark.tags.bookmarks.BOOKMARK_FILE_ROWS", 200)
    monkeypatch.setattr("burstspark.tags.bookmarks.INTERVAL_SPLIT_ROWS", 200)
    rng = np.random.default_rng(0)
    rows = [
        (
            f"u{rng.integers(30)}",
            f"r{rng.integers(400)}",
            int(rng.choice([*range(12), 3, 3, 3, 7, 7, 7])),
            [f"t{t}" for t in rng.zipf(1.4, 3) % 40],
        )
        for _ in range(1500)
    ]
    follows = [(f"u{rng.integers(40)}", f"u{rng.integers(20)}") for _ in range(100)]
    result, series = compute_tag_series(spark, rows, follows, since="2024-01-15", tag_floor=3)
    spans = [
        (part["first"], part["last"])
        for part in result.manifest["parts"]
        if part["name"].startswith("bookmarks")
    ]
    assert spans.count((1, 1)) == spans.count((5, 5)) == 2

    first_weeks = {url: min(week for _, other, week, _ in rows if other == url) for _, url, _, _ in rows}
    authority = defaultdict(float, result.to_pandas("authority").set_index("user")["authority"])
    scale = 1 / np.mean([authority[user] for user in {user for user, _, week, _ in rows if week >= 2}])
    cells = defaultdict(list)
    for user, url, week, tags in rows:
        for tag in set(tags) if week >= 2 else []:
            cells[tag, week].append((user, url))
    kept_tags, expected = {tag for (tag, _), uses in cells.items() if len(uses) > 3}, {}
    for (tag, week), uses in cells.items():
        ages = [week - first_weeks[url] for url in {url for _, url in uses}]
        values = {
            "frequency": len(uses),
            "fused": len(uses),
            "coverage": sum(0.7 if age == 0 else 0.3**age * (age <= 4) for age in ages),
            "attractiveness": scale * sum(authority[user] for user in {user for user, _ in uses}),
        }
        expected |= {
            (tag, name, week - 2): value
            for name, value in values.items()
            if value > 1e-6 and tag in kept_tags
        }
    assert series == pytest.approx(expected, abs=1e-4)
    counts = result.to_pandas("counts").set_index(["key", "interval"])["observed"]
    assert counts.to_dict() == {(tag, week - 2): len(uses) for (tag, week), uses in cells.items()}
    for burst in result.top(30).itertuples():
        weeks = range(burst.first_interval + 2, burst.last_interval + 3)
        uses = [use for week in weeks for use in cells[burst.tag, week]]
        assert (burst.observed, burst.users) == (len(uses), len({user for user, _ in uses}))
        urls = [url for _, url in uses]
        url_counts = sorted(map(urls.count, set(urls)))[::-1]
        assert [example["count"] for example in burst.examples] == url_counts[:5]


def test_a_series_of_one_interval_has_no_bursts(spark):
    result, series = compute_tag_series(spark, [(f"u{i}", f"r{i}", 0, ["tag"]) for i in range(30)])
    assert series["tag", "frequency", 0] == 30
    assert result.top().empty
    assert any("without --follows" in note for note in result.manifest["notes"])


def test_a_result_is_the_same_when_every_interval_is_split(spark, monkeypatch):
    rng = np.random.default_rng(1)
    rows = [
        (f"u{rng.integers(40)}", f"r{rng.integers(300)}", i % 8, [f"t{rng.integers(9)}"]) for i in range(800)
    ]
    rows += [(f"u{i % 40}", f"r{i % 25}", 5, ["quake", "news"][: 1 + i % 2]) for i in range(90)]

    def run_job():
        result, _ = compute_tag_series(spark, rows, account_cap=1)
        counts = result.to_pandas("counts").sort_values(["key", "interval"], ignore_index=True)
        part_count = sum(part["name"].startswith("bookmarks") for part in result.manifest["parts"])
        return counts, result.to_pandas("bursts"), part_count

    *whole, _ = run_job()
    monkeypatch.setattr("burstspark.tags.bookmarks.BOOKMARK_FILE_ROWS", 60)
    monkeypatch.setattr("burstspark.tags.bookmarks.INTERVAL_SPLIT_ROWS", 60)
    *split, part_count = run_job()
    assert part_count >= 2 * 8
    assert list(whole[1].set_index("tag")["related"]["quake"]) == ["news"]
    for expected, actual in zip(whole, split, strict=True):
        pd.testing.assert_frame_equal(actual, expected)

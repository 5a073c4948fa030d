"""One stream, run on its first 30 days and then updated."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from burstspark import find_tags
from burstspark.spark.context import RunContext
from burstspark.storage.reader import ResultReader
from burstspark.tags import pipeline as tags

START = datetime(2024, 3, 4)
FOLLOWS = pd.DataFrame(
    {"follower": [f"u{i}" for i in range(600)], "followee": [f"u{i % 50}" for i in range(600)]}
)


def generate_bookmarks():
    """Steady tags on repeated resources, and three bursts: before (flood), across (quake) and after (fire) day 30."""
    rng, rows = np.random.default_rng(0), []

    def add_bookmarks(days, count, *names):
        for day in days:
            for _ in range(count):
                time = START + timedelta(days=day, seconds=int(rng.integers(86_400)))
                row_tags = list(names) or [f"t{rng.integers(20)}"]
                user = int(rng.integers(600 + 3 * day))
                rows.append(
                    (f"u{user}", f"{row_tags[0]}/{rng.integers(400)}", time, row_tags, "ab"[user % 2])
                )

    add_bookmarks(range(36), 150)
    add_bookmarks([10, 11], 50, "flood")
    add_bookmarks(range(28, 33), 60, "quake", "tremor")
    add_bookmarks([34, 35], 40, "fire")
    return pd.DataFrame(rows, columns=["user", "url", "time", "tags", "side"])


@pytest.fixture(scope="module")
def daily_runs(spark, tmp_path_factory):
    """The rows, and each run's input frame and result. The first run ends mid-day, and the second has late rows."""
    rows, directory = generate_bookmarks(), tmp_path_factory.mktemp("daily")
    day = (rows["time"] - START) / timedelta(days=1)
    is_late = day.between(10, 11) & (rows.index % 10 == 0)
    batches = [(day < 29.4) & ~is_late, day.between(29, 32) | is_late, day > 32]
    frames = [spark.createDataFrame(rows[batch].astype({"time": str})) for batch in batches]
    follows = spark.createDataFrame(FOLLOWS)
    results = [find_tags(frames[0], follows, interval="day", group_column="side", out=directory / "0")]
    reordered_follows = spark.createDataFrame(FOLLOWS[::-1])
    results.append(results[0].update(frames[1], out=directory / "1", follows=reordered_follows))
    results.append(results[1].update(frames[2], out=directory / "2"))
    return rows, frames, results


def get_bursts_by_tag(result):
    return result.top(None).set_index("tag")


def test_bursts_keep_their_ids_grow_and_end(daily_runs):
    first, second, third = map(get_bursts_by_tag, daily_runs[2])
    assert first["status"].to_dict() == {"flood": "ended", "quake": "new", "tremor": "new"}
    assert second["status"].to_dict() == {"flood": "ended", "quake": "continuing", "tremor": "continuing"}
    assert third["status"].to_dict() == {"flood": "ended", "quake": "ended", "tremor": "ended", "fire": "new"}
    for column in ("id", "story", "start"):
        assert first[column].to_dict() == second[column].to_dict() == third[column].drop("fire").to_dict()
    assert first.loc["flood", "observed"] < second.loc["flood", "observed"] == 100
    assert third["observed"].to_dict() == {"flood": 100, "quake": 300, "tremor": 300, "fire": 80}


def test_updates_store_the_same_counts_as_a_single_run(daily_runs):
    rows, _, (*_, result) = daily_runs
    rows = rows.assign(interval=(rows["time"] - START).dt.days)
    tag_uses = rows.assign(age=rows["interval"] - rows.groupby("url")["interval"].transform("min")).explode(
        "tags"
    )
    counts = result.to_pandas("counts").set_index(["key", "interval"]).sort_index()
    assert counts["observed"].to_dict() == tag_uses.groupby(["tags", "interval"]).size().to_dict()
    # The late rows do not affect coverage after interval 16.
    resources = tag_uses.drop_duplicates(["tags", "interval", "url"]).query("interval > 16")
    weights = np.where(resources["age"] == 0, 0.7, 0.3 ** resources["age"] * (resources["age"] <= 4))
    coverage = resources.assign(weight=weights).groupby(["tags", "interval"])["weight"].sum()
    assert counts["coverage"][coverage.index].tolist() == pytest.approx(coverage.tolist(), abs=1e-3)
    assert (result.manifest["rows"]["used"], result.manifest["accounts"]) == (
        len(rows),
        rows["user"].nunique(),
    )

    series = result.to_pandas("series")
    assert not series.duplicated(["kind", "key", "signal", "interval"]).any()
    bursty_totals = series.query("signal == 'fused' and bursty").groupby("key")["observed"].sum()
    assert bursty_totals.to_dict() == get_bursts_by_tag(result)["observed"].to_dict()


def test_a_story_counts_each_bookmark_once_and_has_its_top_accounts_and_links(daily_runs):
    rows, _, (*_, result) = daily_runs
    quake = rows[rows["tags"].str[0] == "quake"]
    stories = result.top(None, stories=True)
    assert len(stories) == 3
    story = stories.iloc[0]
    assert sorted(story["words"]) == ["quake", "tremor"]
    assert story[["observed", "users", "texts"]].tolist() == [300, *quake[["user", "url"]].nunique()]
    assert story["first_post"]["text"] == quake.sort_values("time")["url"].iloc[0]
    assert story["top_accounts"][0]["posts"] == quake["user"].value_counts().max()
    assert story["top_links"][0]["posts"] == quake["url"].value_counts().max()
    period_rows = rows[(rows["time"] - START).dt.days.between(28, 32)]
    shares = quake["side"].value_counts() / period_rows["side"].value_counts()
    assert {group["group"]: group["share"] for group in story["groups"]} == pytest.approx(shares.to_dict())
    curve = result.to_pandas("series").query("kind == 'story'")
    assert (set(curve["key"]), curve["observed"].tolist()) == ({story["id"]}, [60] * 5)


def test_the_same_follows_and_the_same_rows_change_nothing(daily_runs):
    _, frames, (first, second, third) = daily_runs
    assert second.manifest["graph"] == first.manifest["graph"]
    before = third.manifest
    assert third.update(frames[1]).manifest == before


def test_label_gives_each_tag_of_a_bookmark_its_burst(daily_runs, spark):
    _, _, (*_, result) = daily_runs
    rows = [
        ("x", "p", "2024-04-02 10:00", ["#Quake", "quake", "t1"]),
        ("x", "p", "2024-05-02 10:00", ["quake"]),
    ]
    frame = spark.createDataFrame(
        [*rows, ("x", "p", "2024-04-02 11:00", [""])], ["user", "url", "time", "tags"]
    )
    reader = ResultReader.open(result.path)
    with RunContext(spark) as context:
        labelled = tags.label_rows(context, reader, reader.settings, frame.selectExpr("*", "'a' AS side"))
        labels = [tuple(row) for row in labelled.select("tag", "burst", "story", "problem").collect()]
    quake = get_bursts_by_tag(result).loc["quake"]
    assert labels == [
        ("quake", quake["id"], quake["story"], None),
        ("t1", None, None, None),
        ("quake", None, None, None),
        (None, None, None, "no_tags"),
    ]


def test_keep_days_expires_old_rows_and_new_follows_are_used(daily_runs, spark):
    _, frames, _ = daily_runs
    result = find_tags(frames[0].unionByName(frames[1]), interval="day", keep_days=20)
    boundaries = result.manifest["borders"]
    result.update(frames[2], follows=spark.createDataFrame(FOLLOWS))
    assert (result.manifest["first_kept"], result.manifest["borders"][: len(boundaries)]) == (16, boundaries)
    assert {result.to_pandas(table)["interval"].min() for table in ("bookmarks", "counts", "series")} == {16}
    assert set(get_bursts_by_tag(result).index) == {"quake", "tremor", "fire"}
    assert get_bursts_by_tag(result).loc["fire", "signals"]["attractiveness"] > 0
    assert not any("--follows" in note for note in result.manifest["notes"])

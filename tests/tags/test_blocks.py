"""Per-block bookmark processing, against naive implementations."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstspark.spark.arrow import compute_interval_index
from burstspark.storage.migration import compute_legacy_account_keys
from burstspark.storage.schemas import RESOURCES_SCHEMA
from burstspark.tags.bookmarks import deduplicate_bookmarks, normalize_tag_lists
from burstspark.tags.signals import (
    TAG_VALUE_COLUMNS,
    AuthorityScores,
    SignalCombiner,
    compute_coverage_weights,
    compute_resource_ages,
)
from burstspark.tags.stories import assign_tag_stories
from burstspark.utils.timeline import DAY, TimeBlocks, Timeline

SMALL_INTEGERS = st.integers(0, 3)
TAGS = st.lists(st.sampled_from(["a", "b", "é", "ab"]), max_size=3)


def test_tags_are_normalized_and_blank_ones_dropped():
    lists = pa.array([["#Spark", "", None, "ＳＰＡＲＫ"], None, ["#"], ["plain"]])
    assert normalize_tag_lists(lists).to_pylist() == [["spark", "spark"], [], [], ["plain"]]


@given(st.lists(st.tuples(SMALL_INTEGERS, TAGS, st.booleans()), min_size=1), st.randoms())
def test_a_bookmark_is_stored_once_with_all_its_tags_in_any_order_of_rows(rows, random):
    def deduplicate_rows(rows):
        keys, tags, is_new = zip(*rows, strict=True)
        nulls = pa.nulls(len(rows), pa.string())
        columns = {"bookmark_key": keys, "tags": pa.array(tags, pa.list_(pa.string())), "is_new": is_new}
        stored, has_added = deduplicate_bookmarks(
            pa.table(columns | {"interval": [0] * len(rows), "name": nulls, "group": nulls})
        )
        return stored.select(["bookmark_key", "tags"]).to_pylist(), (has_added & is_new).sum()

    stored, added_count = deduplicate_rows(rows)
    tag_uses = {(key, tag) for key, tags, _ in rows for tag in tags}
    assert sorted((row["bookmark_key"], tag) for row in stored for tag in row["tags"]) == sorted(tag_uses)
    assert len(stored) == len({key for key, _ in tag_uses})
    assert (added_count > 0) == (
        tag_uses != {(key, tag) for key, tags, is_new in rows for tag in tags if not is_new}
    )
    assert deduplicate_rows(random.sample(rows, len(rows))) == (stored, added_count)


@given(
    st.lists(st.tuples(SMALL_INTEGERS, SMALL_INTEGERS, SMALL_INTEGERS, TAGS.filter(bool)), min_size=1),
    st.integers(0, 2),
    st.integers(1, 3),
)
def test_cells_summed_over_blocks_equal_a_naive_count(rows, cap, split_count):
    rows = [(user, resource, interval, sorted(set(tags))) for user, resource, interval, tags in rows]
    block = pa.table(
        list(map(list, zip(*rows, strict=True))), ["user_key", "resource_key", "interval", "tags"]
    )
    first_intervals = {0: -1, 1: 0, 2: 0}  # resource 3 predates every first_seen row that is read
    first_seen = [
        {"resource_key": key, "interval": 0, "age": -first} for key, first in first_intervals.items()
    ]
    age = compute_resource_ages(
        block, [pa.Table.from_pylist([row], RESOURCES_SCHEMA) for row in first_seen], memory=2
    )
    authorities = AuthorityScores(pa.array([0, 1]), np.array([2.0, 0.5, 0.25]))
    layout = TimeBlocks(np.zeros(4, int), np.full(4, split_count))
    combiner = SignalCombiner(compute_coverage_weights(0.7, 2), authorities, cap, layout)
    partial_cells = []
    for index in range(split_count):
        is_routed = np.array(
            [index in (user % split_count, resource % split_count) for user, resource, *_ in rows]
        )
        if is_routed.any():
            routed = block.filter(is_routed).append_column("block", pa.repeat(index, is_routed.sum()))
            partial_cells.append(combiner.combine(routed, age[is_routed]).to_pandas())
    cells = pd.concat(partial_cells).groupby(["key", "interval"], as_index=False).sum().to_dict("records")

    counts, resources = defaultdict(lambda: defaultdict(int)), defaultdict(list)
    for user, resource, interval, tags in rows:
        for tag in tags:
            counts[tag, interval][user] += 1
            weight = {0: 0.7, 1: 0.3, 2: 0.09}.get(interval - first_intervals.get(resource, -9), 0)
            resources[tag, interval].append((resource, user, weight))
    assert [(cell["key"], cell["interval"]) for cell in cells] == sorted(counts)
    for cell in cells:
        users, uses = counts[cell["key"], cell["interval"]], resources[cell["key"], cell["interval"]]
        coverage = [sum(weight for _, other, weight in uses if other == user) for user in users]
        authority = np.array([authorities.values[min(user, 2)] for user in users])
        max_count = cap or len(rows)
        expected = [sum(users.values()), sum(min(count, max_count) for count in users.values())]
        expected += [
            sum({resource: weight for resource, _, weight in uses}.values()),
            np.minimum(coverage, 0.7 * max_count).sum(),
            authority.sum(),
            authority @ authority,
        ]
        assert [cell[name] for name in TAG_VALUE_COLUMNS] == pytest.approx(expected, abs=1e-4)


def test_a_small_burst_related_to_two_stories_does_not_merge_them():
    bursts = pd.DataFrame({"id": list("abcde"), "texts": [100, 90, 40, 10, 50], "score": 1.0, "story": None})
    shared = [(2, 0, 30), (3, 1, 6), (3, 0, 4), (4, 0, 5)]
    symmetric = [*shared, *((other, row, count) for row, other, count in shared)]
    related = pd.DataFrame(symmetric, columns=["row", "other", "count"]).sort_values("count", ascending=False)
    stories = assign_tag_stories(bursts, related, None).groupby("story")["id"].agg("".join)
    assert sorted(stories) == ["ac", "bd", "e"]


def test_legacy_account_keys_equal_those_of_format_1():
    assert compute_legacy_account_keys(["user7", "é"]).to_pylist() == [
        7535146070659593997,
        3968244073049376861,
    ]


def test_spark_finds_the_interval_that_the_timeline_does(spark):
    for interval, day_count in (("hour", 300), ("day", 9000), ("month", 30_000), ("year", 30_000)):
        timeline = Timeline.from_range(0, day_count * DAY, interval, "America/Sao_Paulo")
        times = np.concatenate([timeline.boundaries[:-1], timeline.boundaries[1:] - 1])
        frame = spark.createDataFrame(pd.DataFrame({"time": times})).coalesce(1)
        indices = (
            frame.select(compute_interval_index(frame["time"], timeline.boundaries)).toPandas().iloc[:, 0]
        )
        assert indices.tolist() == timeline.find_intervals(times).tolist()

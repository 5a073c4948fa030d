"""Group bursts of different tags into stories by the resources that they share in the same intervals."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.bursts.status import assign_previous_ids, generate_ids
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.schemas import SERIES_SCHEMA, STORIES_SCHEMA
from burstspark.tags.bursts import FLAGS, PERIOD_COLUMNS, build_flags, format_tag_headline
from burstspark.tags.item_counts import ItemKind, TopItemCounts
from burstspark.utils.arrays import build_list_array, compute_offsets, get_parent_indices, to_array, to_numpy
from burstspark.utils.windows import sum_over_periods

# Share of its resources that a burst needs in common with one that it joins. Larger ones overlap more by chance.
MIN_STORY_OVERLAP, LARGE_BURST_RATIO, MIN_LARGE_BURST_OVERLAP = 0.15, 10, 0.5
MIN_SHARED_RESOURCES = 3  # fewer may reflect a single account's tagging
MAX_TITLE_TAGS = 3
MIN_HEADLINE_BURST_SHARE = 0.1  # minimum size for a headline tag, relative to the story's largest burst
MAX_STORY_TAGS = 15


def assign_tag_stories(
    bursts: pd.DataFrame, related: pd.DataFrame, previous: pd.Series | None
) -> pd.DataFrame:
    """Fill each null `story`. `previous` maps burst ids to story ids in a previous result.

    In descending size, each burst joins the story of the burst with which it shares the most resources. Only the
    smaller joins the larger, so a small burst cannot merge two stories.
    """
    pairs = related[related["row"].isin(bursts.index) & related["other"].isin(bursts.index)]
    resource_counts = pairs["row"].map(bursts["texts"])
    is_much_larger = pairs["other"].map(bursts["texts"]) > LARGE_BURST_RATIO * resource_counts
    min_share = np.where(is_much_larger, MIN_LARGE_BURST_OVERLAP, MIN_STORY_OVERLAP)
    is_close = pairs["count"] >= np.maximum(
        min_share * resource_counts, np.minimum(MIN_SHARED_RESOURCES, resource_counts)
    )
    neighbors = pairs[is_close].groupby("row")["other"].agg(list).to_dict()

    new = bursts[bursts["story"].isna()].sort_values(["texts", "score", "id"], ascending=[False, False, True])
    roots = {row: row for row in bursts.index[bursts["story"].notna()]}
    for row in new.index:
        roots[row] = next((roots[other] for other in neighbors.get(row, ()) if other in roots), row)
    root = pd.Series(roots, bursts.index, np.int64)

    stories = bursts["story"].dropna().to_dict()
    if previous is not None:
        links = pd.DataFrame(
            {"row": root, "id": bursts["id"].map(previous), "strength": bursts["texts"]}
        ).dropna()
        # In format 1 a story has the id of its burst.
        stories |= assign_previous_ids(links[~links["id"].isin(bursts["id"])])
    new_roots = [row for row in new.index if roots[row] == row and row not in stories]
    names = (f"story of {burst}" for burst in bursts["id"][new_roots])
    stories |= zip(new_roots, generate_ids(names, [*stories.values(), *bursts["id"]]), strict=True)
    return bursts.assign(story=root.map(stories).astype(object))


def build_single_tag_stories(bursts: pa.Table) -> pa.Table:
    """Build a single-burst story from each of `bursts`."""
    offsets = np.arange(len(bursts) + 1)
    columns = {
        "id": bursts["story"],
        "words": build_list_array(offsets, to_array(bursts["tag"])),
        "bursts": build_list_array(offsets, to_array(bursts["id"])),
    }
    return cast_to_schema(
        pa.table({name: bursts[name] for name in bursts.column_names} | columns), STORIES_SCHEMA
    )


def build_tag_story_fields(members: pd.DataFrame, details: pa.Table) -> pa.Table:
    """Build the fields that item counts lack, sorted by story id. `members` are the bursts, by descending score.

    A bookmark or an account may be in several bursts of a story, so their sums are scaled to the `observed` and
    `users` of `details`, which count it once.
    """
    grouped = members.groupby("story")
    sums = grouped[["observed", "users", "expected", "score"]].sum()
    bookmark_share, account_share = (
        to_numpy(details[name]) / np.maximum(sums[name], 1) for name in ("observed", "users")
    )
    words = [list(dict.fromkeys(tags))[:MAX_STORY_TAGS] for tags in grouped["tag"].agg(list)]
    is_large = members["observed"] >= MIN_HEADLINE_BURST_SHARE * grouped["observed"].transform("max")
    headline_tags = members[is_large].groupby("story")["tag"].unique()
    flagged = members[[f"is_{flag}" for flag in FLAGS]].astype(bool).mul(members["observed"], axis=0)
    is_flagged = flagged.groupby(members["story"]).sum().gt(sums["observed"] / 2, axis=0)
    columns = {
        "id": pa.array(sums.index, pa.string()),
        "first_interval": grouped["first_interval"].min().to_numpy(),
        "last_interval": grouped["last_interval"].max().to_numpy(),
        "score": np.maximum(sums["score"] * account_share, grouped["score"].max()).to_numpy(),
        "expected": (sums["expected"] * bookmark_share).to_numpy(),
        "words": pa.array(words, pa.list_(pa.string())),
        "headline": pa.array(map(format_tag_headline, headline_tags), pa.string()),
        "title": pa.array((" ".join(tags[:MAX_TITLE_TAGS]) for tags in headline_tags), pa.string()),
        "bursts": pa.array(grouped["id"].agg(list), pa.list_(pa.string())),
        "flags": build_flags(is_flagged),
    }
    return pa.table(columns)


def build_tag_story_series(
    stories: pa.Table, item_counts: TopItemCounts, volume: np.ndarray, boundaries: np.ndarray
) -> pa.Table:
    """Build each story's bookmark counts per interval. `expected` is distributed over its period by `volume`."""
    firsts, lasts = (to_numpy(stories[name]).astype(np.int64) for name in PERIOD_COLUMNS)
    offsets = compute_offsets(lasts - firsts + 1)
    story, counts = get_parent_indices(offsets), item_counts.select_items(ItemKind.INTERVAL)
    interval, observed = np.arange(len(story)) + (firsts - offsets[:-1])[story], np.zeros(len(story))
    indices = (offsets[:-1] - firsts)[to_numpy(counts["row"])] + to_numpy(counts["key"])
    observed[indices] = to_numpy(counts["count"])
    rows = stories.select(["id", "expected"]).take(story)
    period_volume = sum_over_periods(volume, firsts, lasts)[story]
    columns = {
        "kind": pa.repeat("story", len(rows)),
        "key": rows["id"],
        "signal": pa.repeat("posts", len(rows)),
        "interval": interval,
        "start": boundaries[interval],
        "observed": observed,
        "counted": observed,
        "expected": pc.multiply(rows["expected"], volume[interval] / period_volume),
        "score": np.zeros(len(rows)),
        "bursty": pa.repeat(True, len(rows)),
    }
    return cast_to_schema(pa.table(columns), SERIES_SCHEMA)

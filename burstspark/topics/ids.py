"""Assign ids to new bursts and stories. One that matches a row of a previous result inherits that row's id."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from burstspark.bursts.status import assign_previous_ids, generate_ids
from burstspark.spark.arrow import map_blocks
from burstspark.spark.context import RunContext
from burstspark.spark.tables import read_table
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import MEMBERS_SCHEMA
from burstspark.topics.candidates import CandidateSet
from burstspark.topics.members import MemberTableBuilder
from burstspark.topics.mixture.assignment import MixtureAssigner, PostAssigner
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.utils.arrays import to_array
from burstspark.utils.timeline import SECOND

MIN_ID_INHERITANCE_OVERLAP = 0.5  # share of a previous burst's sampled posts in the new burst's period


def assign_candidate_ids(
    context: RunContext,
    result: ResultReader,
    candidates: CandidateSet,
    state: PreviousTopicState,
    previous: ResultReader | None,
) -> None:
    """Fill in the null values of `id` in the frames of `candidates`, by mutating them."""
    bursts, stories, used_ids = candidates.bursts.frame, candidates.stories.frame, state.ids
    bursts["id"], stories["id"] = bursts["id"].astype(object), stories["id"].astype(object)
    if previous:
        story_by_burst = previous.read_table("bursts", ["id", "story"]).to_pandas().set_index("id")["story"]
        links = _match_previous_bursts(context, result, candidates, previous)
        inherited = assign_previous_ids(links)
        bursts["id"] = [inherited.get(row) for row in range(len(bursts))]
        links = links.assign(row=links["row"].map(bursts["story"]), id=links["id"].map(story_by_burst))
        links = links[~links["id"].isin(story_by_burst.index)]  # in format 1 a story has its burst's id
        inherited = assign_previous_ids(links.groupby(["row", "id"], as_index=False)["strength"].sum())
        stories["id"] = [inherited.get(row) for row in range(len(stories))]
        used_ids = [*story_by_burst.index, *story_by_burst]

    boundaries, is_new = result.timeline.boundaries, bursts["id"].isna()
    names = (f"{row.kind} {row.key} {boundaries[row.first]}" for row in bursts[is_new].itertuples())
    bursts.loc[is_new, "id"] = generate_ids(names, used_ids)
    first_burst = bursts.sort_values(["first", "id"]).groupby("story")["id"].first()
    is_new = stories["id"].isna()
    stories.loc[is_new, "id"] = generate_ids(
        (f"story {first_burst[row]}" for row in stories.index[is_new]), [*used_ids, *bursts["id"]]
    )


def _match_previous_bursts(
    context: RunContext, result: ResultReader, candidates: CandidateSet, previous: ResultReader
) -> pd.DataFrame:
    """Link a candidate `row` to a previous `id` if it contains most of that burst's sampled posts in its period.

    Posts are matched by time in seconds and by text, which every release stores identically.
    """
    samples, bursts = previous.read_table("samples", ["burst", "time", "text"]), candidates.bursts.frame
    seconds = samples["time"].cast(pa.timestamp("s", "UTC")).cast(pa.int64())
    sample_keys = pa.table({"previous_id": samples["burst"], "second": seconds, "text": samples["text"]})
    posts = read_table(context.spark, result, "assignments").withColumn("second", F.unix_seconds("time"))
    matched_posts = posts.join(
        F.broadcast(context.spark.createDataFrame(sample_keys)), ["second", "text"], "inner"
    )
    burst_labels, story_labels = (
        pa.array(np.arange(len(rows.frame)).astype(str)) for rows in (candidates.bursts, candidates.stories)
    )
    vocabulary = to_array(result.read_table("vocabulary")["word"])
    builder = MemberTableBuilder(
        context.broadcast_value(_extend_period_starts(candidates.assigner)),
        burst_labels,
        story_labels,
        context.broadcast_value(vocabulary),
    )
    # MEMBERS_SCHEMA has no extra column, so the previous burst id is passed in the post's `id` column.
    members = map_blocks(
        matched_posts.withColumn("id", F.col("previous_id")), builder.build_members, MEMBERS_SCHEMA
    )
    overlaps = members.where("burst IS NOT NULL").groupBy(F.col("burst").cast("int"), "id").count().collect()

    grouped = pd.Series(result.timeline.find_intervals(seconds.to_numpy() * SECOND)).groupby(
        samples["burst"].to_numpy()
    )
    intervals = {previous_id: values.to_numpy() for previous_id, values in grouped}
    links = [
        (row, previous_id, count)
        for row, previous_id, count in overlaps
        if count
        >= MIN_ID_INHERITANCE_OVERLAP
        * np.sum(
            (bursts["first"][row] - 1 <= intervals[previous_id])
            & (intervals[previous_id] <= bursts["last"][row])
        )
    ]
    return pd.DataFrame(links, columns=["row", "id", "strength"])


def _extend_period_starts(assigner: PostAssigner) -> PostAssigner:
    """Start each period one interval earlier: a previous burst may now be only the weak onset just before it."""
    if not isinstance(assigner, MixtureAssigner):
        return assigner
    extended = np.maximum(assigner.bursts.first_intervals - 1, 0)
    return assigner._replace(bursts=assigner.bursts._replace(first_intervals=extended))

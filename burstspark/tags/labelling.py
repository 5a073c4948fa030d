"""Label bookmarks with their bursts and stories in a stored result."""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from burstspark.ingest.readers import read_bookmarks
from burstspark.ingest.sources import InputSource
from burstspark.ingest.validation import flag_excluded_rows
from burstspark.settings import TagSettings
from burstspark.spark.arrow import map_blocks
from burstspark.spark.context import RunContext
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import TIMESTAMP_TYPE
from burstspark.tags.bookmarks import normalize_tag_lists
from burstspark.tags.bursts import PERIOD_COLUMNS
from burstspark.tags.membership import TagMembership
from burstspark.utils.arrays import dictionary_encode, flatten_lists, get_parent_indices, to_numpy
from burstspark.utils.hashing import mark_first_occurrences

LABELLED_BOOKMARKS_SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "time": TIMESTAMP_TYPE,
        **dict.fromkeys(("resource", "tag", "burst", "story", "problem"), pa.string()),
    }
)


def label_rows(
    context: RunContext, result: ResultReader, settings: TagSettings, rows: InputSource
) -> DataFrame:
    """Return one row per bookmark and tag. An unusable bookmark has a `problem` and no burst."""
    bursts, timeline = result.read_table("bursts", ["id", "story", "tag", *PERIOD_COLUMNS]), result.timeline
    membership = TagMembership.from_bursts(bursts)

    def label_block(block: pa.Table) -> pa.Table:
        lists = normalize_tag_lists(block["tags"])
        is_blank = pc.equal(pc.list_value_length(lists), 0)
        problem = pc.coalesce(block["problem"], pc.if_else(is_blank, "no_tags", pa.scalar(None, pa.string())))
        offsets, tags = flatten_lists(pc.if_else(is_blank, pa.scalar([""]), lists))
        row, (tag, distinct) = get_parent_indices(offsets), dictionary_encode(tags)
        is_kept = mark_first_occurrences(row * len(distinct) + tag)
        row, tags = row[is_kept], tags.filter(is_kept)

        burst = membership.find_burst_indices(
            tags, timeline.find_intervals(to_numpy(block["time"].fill_null(0)))[row]
        )
        matched = bursts.take(pa.array(burst, mask=(burst < 0) | to_numpy(problem.is_valid())[row]))
        columns = {name: block[name].take(row) for name in ("user", "time", "resource")}
        tags = pc.if_else(is_blank.take(row), pa.scalar(None, pa.string()), tags)
        return pa.table(
            columns
            | {"tag": tags, "burst": matched["id"], "story": matched["story"], "problem": problem.take(row)}
        )

    frame = flag_excluded_rows(
        read_bookmarks(context.spark, rows, settings, result.manifest.layout.drop_columns()).frame, settings
    )
    return map_blocks(
        frame.select("user", "time", "resource", "tags", "problem"), label_block, LABELLED_BOOKMARKS_SCHEMA
    )

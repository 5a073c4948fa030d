"""Build the tables that the driver writes: `bursts`, `stories`, `samples`, `profiles` and `series`.

Each combines this run's candidates, described from their member aggregates, with the unchanged stored rows.
"""

from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.bursts import ranking
from burstspark.bursts.calendars import is_holiday
from burstspark.bursts.status import add_status_columns
from burstspark.detection.detector import compute_poisson_llr
from burstspark.detection.grid import convert_cells_to_csr
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.ranks import rank_by_score
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import (
    SAMPLES_SCHEMA,
    SERIES_SCHEMA,
    STORIES_SCHEMA,
    TOPIC_BURSTS_SCHEMA,
)
from burstspark.topics.aggregation import CorpusCounts
from burstspark.topics.candidates import CandidateRows, CandidateSet
from burstspark.topics.details import MemberAggregates
from burstspark.topics.mixture.assignment import SignalAssigner
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.topics.summarizer import MAX_SUMMARY_WORDS
from burstspark.utils.arrays import build_period_mask
from burstspark.utils.timeline import SECOND, Timeline, to_iso
from burstspark.utils.windows import RowWindows, find_nonzero_spans

MAX_GROUPS_PER_ROW = 20  # only the largest are listed: more would be unreadable


class DescribedRows(NamedTuple):
    """Rows that have posts. Arrays are `[rows, width]`, in `windows`."""

    rows: list[dict[str, Any]]
    windows: RowWindows
    effective_counts: np.ndarray  # post counts after the account cap, with copies and campaigns discounted
    observed: np.ndarray
    capped: np.ndarray
    expected: np.ndarray  # 0 outside the period
    series: pa.Table


class RowDescriber(NamedTuple):
    corpus_counts: CorpusCounts
    aggregates: MemberAggregates
    previous_state: PreviousTopicState
    timeline: Timeline
    is_per_signal: bool

    def describe(self, kind: str, candidates: CandidateRows) -> DescribedRows:
        """Compute the fields that bursts and stories have in common."""
        sources = candidates.frame["id"].map(lambda key: self.aggregates.single_burst_stories.get(key, key))
        kept = np.flatnonzero(sources.isin(self.aggregates.summaries))
        frame, sources = candidates.frame.iloc[kept], sources.iloc[kept].tolist()
        volume = self.corpus_counts.capped_volume
        cells = self.aggregates.interval_counts.rename(columns={"row": "key"})
        observed_counts, capped_counts = (
            convert_cells_to_csr(cells, pd.Index(sources), name, len(volume))
            for name in ("observed", "counted")
        )
        firsts, lasts = frame["first"].to_numpy(np.int64), frame["last"].to_numpy(np.int64)
        if not self.is_per_signal:
            firsts, lasts = find_nonzero_spans(observed_counts)
        windows = RowWindows.from_periods(firsts, lasts, len(volume), self.corpus_counts.detector.window)
        observed, capped, similar, fitted = map(
            windows.to_dense,
            (observed_counts, capped_counts, candidates.curves[kept], candidates.expected[kept]),
        )
        is_in_period = windows.mark_periods(firsts, lasts)
        if self.is_per_signal and self.corpus_counts.catalog.is_token_level:
            observed = capped = np.where(similar > 0, similar, observed) * is_in_period
        expected = self._compute_expected(kind, frame["id"].tolist(), windows, fitted, is_in_period)

        summaries = [self.aggregates.summaries[source] for source in sources]
        accounts = _group_records(self.aggregates.top_accounts.sort_by("rank").to_pylist())
        by_group = self.aggregates.interval_counts.groupby(["row", "group"], as_index=False)["observed"].sum()
        groups = _group_records(by_group.to_dict("records"))
        rows = []
        for index, (row, source, summary) in enumerate(
            zip(frame.to_dict("records"), sources, summaries, strict=True)
        ):
            first, last = int(firsts[index]), int(lasts[index])
            fields = {
                "first_interval": first,
                "last_interval": last,
                "observed": round(observed[index].sum()),
                "expected": float(expected[index, is_in_period[index]].sum()),
                "texts": min(summary["texts"], round(observed[index].sum())),  # estimated for large rows
                "users": accounts[source][0]["users"],
                "top_accounts": [account for account in accounts[source] if account["user"] is not None],
                "flags": ["campaign"] * summary["is_campaign"],
                "groups": self._describe_groups(groups.get(source, []), summary["group_words"], first, last),
            }
            rows.append(row | summary | fields)
        effective_share = np.array(
            [1.0 if self.is_per_signal else summary["effective_share"] for summary in summaries]
        )
        effective = capped * effective_share[:, None]
        series = self._build_series(
            kind, frame["id"], windows, is_in_period, observed, effective, similar, expected
        )
        return DescribedRows(rows, windows, effective, observed, capped, expected * is_in_period, series)

    def is_holiday_burst(self, burst: dict[str, Any]) -> bool:
        first, end = self.timeline.boundaries[[burst["first_interval"], burst["last_interval"] + 1]]
        days = (
            date.fromisoformat(to_iso(time, self.timeline.timezone)[:10]) for time in (first, end - SECOND)
        )
        texts = [post["text"] for post in burst["examples"]]
        return not self.is_per_signal and bool(burst["words"]) and is_holiday(burst["words"][0], texts, *days)

    def _compute_expected(
        self, kind: str, ids: list[str], windows: RowWindows, fitted: np.ndarray, is_in_period: np.ndarray
    ) -> np.ndarray:
        """For a stored row, the expected count is at least its stored baseline."""
        state, volume, intervals = self.previous_state, self.corpus_counts.capped_volume, windows.intervals
        stored, in_stored_period = (
            windows.to_dense(state.read_curves(kind, ids, column, True)) for column in ("expected", "bursty")
        )
        minimum = state.get_baseline_rates(kind, ids, volume)[:, None] * volume[intervals] * is_in_period
        is_kept = (in_stored_period > 0) & (intervals < state.first_open_interval)
        return np.where(is_kept, stored, np.maximum(fitted, minimum))

    def _describe_groups(
        self, sizes: list[dict[str, Any]], words: list[dict[str, Any]], first: int, last: int
    ) -> list[dict[str, Any]]:
        if not sizes:
            return []
        volume, by_group = self.aggregates.group_volume, {entry["group"]: entry["words"] for entry in words}
        totals = volume[volume["interval"].between(first, last)].groupby("group")["posts"].sum()
        return [
            {"group": group, "posts": posts, "share": posts / totals[group], "words": by_group.get(group, [])}
            for size in sorted(sizes, key=lambda size: -size["observed"])[:MAX_GROUPS_PER_ROW]
            for group, posts in [(size["group"], size["observed"])]
        ]

    def _build_series(
        self,
        kind: str,
        ids: pd.Series,
        windows: RowWindows,
        is_in_period: np.ndarray,
        observed: np.ndarray,
        effective: np.ndarray,
        similar: np.ndarray,
        expected: np.ndarray,
    ) -> pa.Table:
        """Return `series` rows: member counts within a row's period, and `similar` for one window on each side."""
        window, firsts = self.corpus_counts.detector.window, is_in_period.argmax(axis=1)
        is_near = build_period_mask(
            firsts - window, firsts + is_in_period.sum(axis=1) - 1 + window, windows.width
        )
        cells = np.nonzero(is_in_period | (is_near & (similar > 0)))
        intervals = windows.intervals[cells]
        columns = {
            "kind": pa.repeat(kind, len(cells[0])),
            "key": pa.array(ids, pa.string()).take(cells[0]),
            "signal": pa.repeat("posts", len(cells[0])),
            "interval": intervals,
            "start": self.timeline.boundaries[intervals],
            "observed": np.where(is_in_period, observed, similar)[cells],
            "counted": np.where(is_in_period, effective, similar)[cells],
            "expected": expected[cells],
            "score": compute_poisson_llr(effective[cells], expected[cells]),
            "bursty": is_in_period[cells],
        }
        return pa.table(columns).cast(SERIES_SCHEMA)


def describe_topic_bursts(
    describer: RowDescriber,
    candidates: CandidateSet,
    recurring_shares: dict[str, float],
    topic_words: list[list[str]],
) -> DescribedRows:
    """`recurring_shares` maps the id of each burst that recurs on a calendar period to its recurring excess share."""
    settings, described = describer.corpus_counts.settings, describer.describe("burst", candidates.bursts)
    shares = np.array([recurring_shares.get(row["id"], 0.0) for row in described.rows])
    window = describer.corpus_counts.detector.window
    scores = ranking.compute_burst_scores(described.effective_counts, described.expected, shares, window)
    story_ids = candidates.stories.frame["id"].tolist()
    for row, score in zip(described.rows, scores.tolist(), strict=True):
        row["story"] = story_ids[row["story"]]
        row["score"] = score if settings.rank_by == "surprise" else row["observed"]
        row["flags"] += ["recurring"] * (row["id"] in recurring_shares or describer.is_holiday_burst(row))
        row["topics"] = (
            list(dict.fromkeys([int(row["key"])] + row["topics"]))
            if row["kind"] == "topic"
            else row["topics"]
        )
        post_words = row["words"] if settings.naming == "posts" else []
        row["words"] = post_words or topic_words[row["topics"][0]][:MAX_SUMMARY_WORDS]
        row["chance"] = None if np.isnan(row["chance"]) else row["chance"]
        row["global_share"] = row["global_share"] if settings.model == "time-user" else None
    return described


def describe_topic_stories(
    describer: RowDescriber, candidates: CandidateSet, bursts: pa.Table, recurring_shares: dict[str, float]
) -> DescribedRows:
    """`bursts` is the final table of all bursts in the result."""
    described = describer.describe("story", candidates.stories)
    members = bursts.sort_by([("first_interval", "ascending"), ("rank", "ascending")])
    names = [
        "id",
        "story",
        "observed",
        "flags",
        "score",
        "words",
        "examples",
        "first_interval",
        "last_interval",
    ]
    by_story = _group_records(members.select(names).to_pylist(), "story")
    shares = np.zeros(len(described.rows))
    for index, row in enumerate(described.rows):
        story_bursts = by_story.get(row["id"], [])
        row["bursts"] = [burst["id"] for burst in story_bursts]
        post_count = sum(burst["observed"] for burst in story_bursts)
        recurring = [burst for burst in story_bursts if "recurring" in burst["flags"]]
        # A burst that only a calendar marks as recurring keeps its score.
        recurring_count = sum(
            burst["observed"] * recurring_shares.get(burst["id"], not describer.is_holiday_burst(burst))
            for burst in recurring
        )
        shares[index] = recurring_count / max(post_count, 1)
        row["flags"] += ["recurring"] * (2 * sum(burst["observed"] for burst in recurring) > post_count)
    # Scale `effective_counts` by sqrt(`observed` / `capped`), so that an account's repeated posts add sublinearly.
    size = described.effective_counts * np.sqrt(
        np.maximum(1, described.observed / np.maximum(described.capped, 1))
    )
    scores = ranking.compute_story_scores(
        size, described.expected, shares, describer.corpus_counts.detector.window
    )
    for row, score in zip(described.rows, scores.tolist(), strict=True):
        row["score"] = score
        if isinstance(candidates.assigner, SignalAssigner):
            [burst] = by_story[row["id"]]
            row |= {"score": burst["score"], "words": burst["words"]}
    kept = [index for index, row in enumerate(described.rows) if row["bursts"]]
    return described._replace(
        rows=[described.rows[index] for index in kept],
        windows=described.windows._replace(starts=described.windows.starts[kept]),
        observed=described.observed[kept],
    )


def _group_records(records: list[dict[str, Any]], key: str = "row") -> dict[str, list[dict[str, Any]]]:
    grouped: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        grouped.setdefault(record[key], []).append(record)
    return grouped


def build_detection_tables(
    result: ResultReader,
    describer: RowDescriber,
    candidates: CandidateSet,
    recurring_shares: dict[str, float],
    previous: ResultReader | None,
) -> dict[str, pa.Table]:
    """Return whole tables, and the `series` rows of `candidates`. A candidate with no posts left is removed."""
    state = describer.previous_state
    unchanged = _drop_candidate_rows(state, candidates).tables
    bursts = describe_topic_bursts(
        describer, candidates, recurring_shares, result.read_table("topics")["words"].to_pylist()
    )
    burst_table = _merge_with_stored_rows(
        result, bursts, "bursts", TOPIC_BURSTS_SCHEMA, state, unchanged["bursts"], previous
    )
    stories = describe_topic_stories(describer, candidates, burst_table, recurring_shares)
    samples = [{**post, "burst": row["id"]} for row in bursts.rows for post in row["sample"]]
    story_table = _merge_with_stored_rows(
        result, stories, "stories", STORIES_SCHEMA, state, unchanged["stories"], previous
    )
    ids = pa.chunked_array(
        [*burst_table["id"].chunks, *story_table["id"].chunks], pa.string()
    ).combine_chunks()
    profiles = candidates.get_profiles()
    kept_profiles = unchanged["profiles"].filter(~pc.field("id").isin(profiles["id"].combine_chunks()))
    return {
        "bursts": burst_table,
        "stories": story_table,
        "samples": pa.concat_tables([unchanged["samples"], pa.Table.from_pylist(samples, SAMPLES_SCHEMA)]),
        "profiles": pa.concat_tables([kept_profiles, profiles]).filter(pc.field("id").isin(ids)),
        "series": pa.concat_tables([bursts.series, stories.series]),
    }


def _drop_candidate_rows(state: PreviousTopicState, candidates: CandidateSet) -> PreviousTopicState:
    """Return `state` without the rows that belong to `candidates`, in `bursts`, `stories` and `samples`."""
    ids = candidates.get_ids()
    id_columns = {"bursts": "id", "stories": "id", "samples": "burst"}
    kept = {
        name: state.tables[name].filter(~pc.field(column).isin(ids)) for name, column in id_columns.items()
    }
    return replace(state, tables=state.tables | kept)


def _merge_with_stored_rows(
    result: ResultReader,
    described: DescribedRows,
    table: str,
    schema: pa.Schema,
    state: PreviousTopicState,
    stored: pa.Table,
    previous: ResultReader | None,
) -> pa.Table:
    """Add the date and status columns to `described`, and rank its rows together with the unchanged `stored` rows."""
    previous_rows = previous.read_table(table) if previous else state.tables[table]
    rows, counts = (
        pa.Table.from_pylist(described.rows, schema),
        described.windows.to_sparse(described.observed),
    )
    changed = add_status_columns(result, rows, counts, previous_rows)
    return cast_to_schema(rank_by_score(pa.concat_tables([stored, cast_to_schema(changed, schema)])), schema)

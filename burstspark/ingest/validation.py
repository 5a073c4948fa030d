"""Input validation: each row is either usable or counted under a drop reason."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from burstspark.errors import EmptyInputError, InputError
from burstspark.ingest.accounts import match_account, read_excluded_accounts
from burstspark.ingest.problems import FATAL_PARSE_ERRORS, format_parse_error
from burstspark.progress import INPUT_ACCEPTED, log
from burstspark.settings import Settings
from burstspark.spark.tables import read_table, write_table
from burstspark.storage.manifest import Part, RowCounts
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import REJECTED_SCHEMA
from burstspark.storage.writer import ResultWriter
from burstspark.utils.outliers import mark_plausible_days
from burstspark.utils.timeline import CLOCK_INTERVALS, DAY, SECOND, Timeline, parse_timestamp, parse_window

_EMPTY_ROW_REASONS = ("empty_text", "too_few_words", "no_tags")


class NoNewRowsError(Exception):
    """An update was given only rows that the result already has. The message counts the rows by reason."""


class ValidationSummary(NamedTuple):
    """The result of `validate_rows`. Timestamps are epoch microseconds."""

    row_counts: RowCounts
    first_timestamp: int
    last_timestamp: int
    timeline: Timeline  # in an update, the stored one, extended at either end
    interval_row_counts: np.ndarray  # shape (interval_count,): approximate count of usable rows
    rejected_parts: list[Part]
    notes: list[str]
    is_all_usable: bool

    @property
    def is_usable(self) -> Column:
        """The filter for usable rows. It is a constant if no row was dropped, to avoid checking rows twice."""
        is_usable = F.col("problem").isNull() & F.col("time").between(
            self.first_timestamp, self.last_timestamp
        )
        return F.lit(True) if self.is_all_usable else is_usable

    def mark_intervals_with_rows(self) -> np.ndarray:
        """Return a mask that includes every interval with a usable row. A row may be counted in an adjacent one."""
        mask = np.convolve(np.pad(self.interval_row_counts, 1), np.ones(3), "valid") > 0
        first, last = self.timeline.find_intervals(np.array([self.first_timestamp, self.last_timestamp]))
        mask[:first] = mask[last + 1 :] = False
        return mask


def flag_rows(frame: DataFrame, is_bad: Column, problem: str) -> DataFrame:
    """Set `problem` on rows that match `is_bad` and have no problem yet."""
    return frame.withColumn("problem", F.coalesce("problem", F.when(is_bad, problem)))


def flag_excluded_rows(
    rows: DataFrame, settings: Settings, previous: ResultReader | None = None
) -> DataFrame:
    """Flag the rows that `settings` exclude, and add `excluded_by`: the matching `--exclude-users` entry."""
    entries = read_excluded_accounts(settings)
    rows = rows.withColumn("excluded_by", match_account(entries) if entries else F.lit(None).cast("string"))
    rows = flag_rows(rows, F.col("excluded_by").isNotNull(), "excluded_user")
    if settings.since or settings.until:
        since, until = parse_window(settings.since, settings.until, settings.timezone)
        rows = flag_rows(rows, ~F.col("time").between(since, until - 1), "outside_window")
    if previous and previous.manifest.first_kept:
        oldest = previous.manifest.borders[previous.manifest.first_kept]
        rows = flag_rows(rows, F.col("time") < oldest, "before_history")
    return rows


def flag_erased_rows(rows: DataFrame, row_key: Column, previous: ResultReader | None) -> DataFrame:
    """Flag the rows that `erase` removed from `previous`, so that repeated input does not restore them."""
    if not (previous and previous.has_table("erased")):
        return rows
    erased = read_table(rows.sparkSession, previous, "erased").distinct()
    joined = rows.join(erased, row_key == erased["row_key"], "left")
    return flag_rows(joined, F.col("row_key").isNotNull(), "erased").drop("row_key")


def validate_rows(
    rows: DataFrame,
    settings: Settings,
    writer: ResultWriter,
    previous: ResultReader | None,
    notes: Sequence[str],
) -> ValidationSummary:
    """Count flagged `rows` by problem and time, and store the unreadable ones. An update passes `previous`."""
    bucket_width = CLOCK_INTERVALS.get(settings.interval, DAY)
    bucket = F.when(F.col("problem").isNull(), F.floor(F.col("time") / bucket_width))
    grouped = rows.groupBy("problem", F.col("raw").isNotNull().alias("is_unreadable"), "excluded_by", bucket)
    with translate_corrupt_file_errors():
        aggregates = F.count("*").alias("rows"), F.min("time").alias("first"), F.max("time")
        totals = grouped.agg(*aggregates).collect()

    dropped: Counter[str] = Counter()
    for row in totals:
        dropped[row["problem"]] += row["rows"]
    # Rows of earlier partitions are read only to date resources; they are outside the time window.
    read_count = dropped.total() - dropped.pop("earlier_partition", 0)
    unreadable = Counter({row["problem"]: dropped[row["problem"]] for row in totals if row["is_unreadable"]})
    rejected = store_unreadable_rows(rows, unreadable, read_count, settings, writer)

    buckets = np.array(sorted(row[-3:] for row in totals if row["problem"] is None), np.int64).reshape(-1, 3)
    sizes, starts, ends = buckets[np.argsort(buckets[:, 1])].T
    stored_days = (
        (get_first_timestamp(previous) // DAY, get_last_timestamp(previous) // DAY) if previous else None
    )
    today = int(time.time()) * SECOND // DAY
    is_plausible = mark_plausible_days(starts // DAY, sizes, today, stored_days, DAY // bucket_width)
    sizes, starts, ends = sizes[is_plausible], starts[is_plausible], ends[is_plausible]
    dropped["absurd_date"] = dropped.pop(None, 0) - int(sizes.sum())  # type: ignore[call-overload]
    counts = RowCounts(read_count, int(sizes.sum()), dict(sorted((+dropped).items())))
    if previous and (dropped["duplicate"] or dropped["erased"]) and not counts.used:
        raise NoNewRowsError(format_drop_reasons(counts))
    require_usable_rows(counts)

    first, last = int(starts[0]), int(ends[-1])
    origin, end = first, last
    if previous:
        origin, end = min(first, previous.manifest.borders[0]), max(last, previous.manifest.borders[-1] - 1)
    timeline = Timeline.from_range(origin, end, settings.interval, settings.timezone)
    sizes = np.bincount(timeline.find_intervals((starts + ends) // 2), sizes, len(timeline))
    unmatched = set(read_excluded_accounts(settings)) - {row["excluded_by"] for row in totals}
    notes = [*notes, *([_format_unmatched_note(sorted(unmatched))] if unmatched and not previous else [])]
    if (empty_count := sum(dropped[reason] for reason in _EMPTY_ROW_REASONS)) > counts.used:
        content, option = ("words", "--text-column") if settings.job == "topics" else ("tags", "--tag-column")
        notes.append(f"{empty_count:,} of {read_count:,} rows have no {content} to count: check {option}")
    is_all_usable = counts.used == sum(row["rows"] for row in totals)
    return ValidationSummary(counts, first, last, timeline, sizes, rejected, notes, is_all_usable)


def get_first_timestamp(result: ResultReader) -> int:
    return parse_timestamp(result.manifest.first_time, result.settings.timezone)


def get_last_timestamp(result: ResultReader) -> int:
    return parse_timestamp(result.manifest.last_time, result.settings.timezone)


def store_unreadable_rows(
    rows: DataFrame,
    unreadable: Counter[str],
    read_count: int,
    settings: Settings,
    writer: ResultWriter,
    prefix: str = "",
) -> list[Part]:
    """Store the raw unreadable rows. Raise `InputError` if any is fatal or they exceed `max_unreadable`."""
    if not unreadable:
        return [writer.write_part("rejected", REJECTED_SCHEMA.empty_table())]
    fatal = sorted(FATAL_PARSE_ERRORS & unreadable.keys())
    if fatal or unreadable.total() > settings.max_unreadable * read_count:
        problem = fatal[0] if fatal else unreadable.most_common(1)[0][0]
        [[example]] = rows.where(F.col("problem") == problem).agg(F.min("raw")).collect()
        summary = f"{unreadable.total():,} of {read_count:,} rows are unreadable, over --max-unreadable "
        summary += f"{settings.max_unreadable:g}: "
        raise InputError(prefix + ("" if fatal else summary) + format_parse_error(problem, example))
    reason = F.concat(F.lit(prefix), "problem").alias("reason")
    return write_table(
        rows.where("raw IS NOT NULL").select(reason, "raw"), writer, "rejected", REJECTED_SCHEMA
    )


def require_usable_rows(counts: RowCounts) -> RowCounts:
    if not counts.read:
        raise EmptyInputError("the input has no rows")
    if not counts.used:
        raise InputError(f"no usable rows in the input ({format_drop_reasons(counts)})")
    return counts


def log_row_counts(counts: RowCounts) -> None:
    """Log that the input is accepted, with its used and dropped row counts."""
    dropped = f"; dropped: {format_drop_reasons(counts)}" if counts.dropped else ""
    log.info("using %s of %s rows%s", f"{counts.used:,}", f"{counts.read:,}", dropped, extra=INPUT_ACCEPTED)


@contextmanager
def translate_corrupt_file_errors() -> Iterator[None]:
    """Raise `InputError` for a truncated or corrupt file, which Spark reports only inside a stack trace."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        trace = str(error)
        file = re.search(r"Encountered error while reading file (\S+?)\.\s", trace)
        causes = re.findall(r"^Caused by: \S+: (.+)", trace, re.MULTILINE)
        if not file:
            raise
        raise InputError(f"cannot read {file[1]}: {causes[-1] if causes else 'it is damaged'}") from None


def format_drop_reasons(counts: RowCounts) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in Counter(counts.dropped).most_common())


def _format_unmatched_note(entries: list[str]) -> str:
    suffix = f" and {len(entries) - 5:,} more" if len(entries) > 5 else ""
    return f"--exclude-users: no account matched {', '.join(map(repr, entries[:5]))}{suffix}"

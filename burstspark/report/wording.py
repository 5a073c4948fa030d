"""Format numbers, periods and rows as text. A row is a burst or a story."""

import calendar
import math
import re
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from burstspark.report.printing import RowDict, sanitize_line
from burstspark.storage.manifest import Manifest
from burstspark.storage.migration import has_member_posts
from burstspark.utils.timeline import CLOCK_INTERVALS, get_interval_noun

# What an update changed, in the order in which it is reported: see `get_change`.
CHANGE_HEADINGS = {"new": "New", "growing": "Growing", "ended": "Just ended", "fading": "Steady or fading"}
_IRREGULAR_SINGULARS = {"stories": "story"}
_MAX_URL_LENGTH = 2000  # the length that browsers and servers reliably accept


def format_number(value: float) -> str:
    """Round to an integer from 10 up, and to two significant digits below."""
    return f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:.2g}"


def format_expected(value: float) -> str:
    return "under 1" if value < 1 else format_number(value)


def format_percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{format_number(round(100 * share, 1))}%"


def format_count(count: int, plural: str) -> str:
    return f"{count:,} {_IRREGULAR_SINGULARS.get(plural, plural.removesuffix('s')) if count == 1 else plural}"


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _format_date_parts(time: datetime) -> list[str]:
    return [str(time.day), calendar.month_abbr[time.month], str(time.year)]


def format_timestamp(iso: str) -> str:
    time = datetime.fromisoformat(iso)
    return f"{' '.join(_format_date_parts(time))}, {time:%H:%M}"


@lru_cache(maxsize=4096)  # most rows of a page share their period with another
def format_period(start: str, end: str, interval: str = "day") -> str:
    """Such as `3–5 Mar 2024`: date parts common to `start` and `end` appear once."""
    since, until = datetime.fromisoformat(start), datetime.fromisoformat(end)
    if interval in CLOCK_INTERVALS:
        if start[:16] == end[:16]:
            return format_timestamp(start)
        return format_timestamp(start) + (
            f"–{until:%H:%M}" if since.date() == until.date() else f" – {format_timestamp(end)}"
        )
    first, last = (
        _format_date_parts(time)[{"month": 1, "year": 2}.get(interval, 0) :] for time in (since, until)
    )
    if first == last:
        return " ".join(last)
    if since.year == until.year:
        first = first[: 1 if since.month == until.month else -1]
    return " ".join(first) + ("–" if len(first) == 1 else " – ") + " ".join(last)


def format_row_period(manifest: Manifest, row: RowDict) -> str:
    return format_period(row["start"], row["end"], manifest.settings["interval"])


def format_row_title(row: RowDict, max_length: int = 160) -> str:
    return truncate_text(
        sanitize_line(row["headline"] or row.get("tag") or ", ".join(row["words"])).strip(), max_length
    )


def format_account(record: dict[str, Any]) -> str:
    """The display name in a post or top account `record`. Empty in a corpus without accounts."""
    return truncate_text(sanitize_line(record["name"] or record["user"] or ""), 60)


def get_link_host(url: str | None) -> str | None:
    """The host of an HTTP(S) URL. None for anything else, which must not be rendered as a link."""
    if not url or len(url) > _MAX_URL_LENGTH or not url.lower().startswith(("http://", "https://")):
        return None
    try:
        parts = urlsplit(url.replace("\\", "/"))  # browsers read a backslash as a slash
    except ValueError:
        return None
    return None if "@" in parts.netloc else parts.hostname  # bank.example@other.example spoofs a host


def format_link(url: str) -> str:
    """A link or resource for display, without its scheme and `www.`."""
    return truncate_text(re.sub(r"(?i)^https?://(www\.)?", "", url), 120)


def format_interval_noun(manifest: Manifest) -> str:
    return get_interval_noun(manifest.settings["interval"])


def get_time_length(manifest: Manifest) -> int:
    """The characters of an ISO 8601 time that distinguish the result's intervals."""
    return 16 if manifest.settings["interval"] in CLOCK_INTERVALS else 10


def get_input_row_unit(manifest: Manifest) -> str:
    return "bookmarks" if manifest.job == "tags" else "posts"


def _has_member_post_counts(manifest: Manifest) -> bool:
    """False for the paper preset and format 1, where a row has the counts of its leading series."""
    return has_member_posts(manifest) and manifest.settings["preset"] != "paper"


def get_series_unit(manifest: Manifest) -> str:
    """The unit of `observed` and `expected`."""
    settings = manifest.settings
    if manifest.job == "tags":
        return "uses"
    if _has_member_post_counts(manifest):
        return "posts"
    if settings["model"] == "time-user" and settings["intensity"] == "global":
        return "global posts"
    return "words" if settings["model"] == "lda" else "posts"


def get_volume_unit(manifest: Manifest) -> str:
    """The unit of `manifest.volume`."""
    return "tag uses" if manifest.job == "tags" else get_series_unit(manifest).removeprefix("global ")


def compute_volume_share(manifest: Manifest, row: RowDict) -> float | None:
    """A row's share of the volume in its period. None if it has no posts, or is counted in another unit."""
    total = sum(manifest.volume[row["first_interval"] : row["last_interval"] + 1])
    return row["observed"] / total if 0 < row["observed"] <= total else None


def format_row_size(manifest: Manifest, row: RowDict) -> str:
    """Such as `1,204 posts from 310 accounts`."""
    accounts = (
        f" from {format_count(row['users'], 'accounts')}" if has_accounts(manifest) and row["users"] else ""
    )
    return format_count(row["observed"], get_series_unit(manifest)) + accounts


def has_accounts(manifest: Manifest) -> bool:
    return bool(manifest.columns.get("user"))


def format_run_summary(manifest: Manifest) -> str:
    """Such as `84 stories and 277 bursts in 131,128 posts from 1,053 accounts`."""
    totals = format_count(manifest.bursts, "bursts") if manifest.bursts else "No bursts"
    if manifest.stories != manifest.bursts:
        totals = f"{format_count(manifest.stories, 'stories')} and {totals}"
    accounts = f" from {format_count(manifest.accounts, 'accounts')}" if has_accounts(manifest) else ""
    return f"{totals} in {format_count(manifest.rows.used, get_input_row_unit(manifest))}{accounts}"


def has_previous_result(manifest: Manifest) -> bool:
    """Whether there was an earlier result. Without one, `status` is uninformative."""
    return manifest.revision > 0


def get_changed_status(manifest: Manifest, row: RowDict) -> str | None:
    """The row's `status` if it changed since the previous result, else None."""
    return (
        row["status"]
        if has_previous_result(manifest) and row["revision"] in (None, manifest.revision)
        else None
    )


def get_change(row: RowDict) -> str | None:
    """The row's `status` or, if it is continuing, its `direction`."""
    return (row["direction"] or "fading") if row["status"] == "continuing" else row["status"]


def describe_update(manifest: Manifest) -> str | None:
    """Such as `The last update added 2,950 posts, for 14 Nov 2020.`"""
    if not (added := manifest.added):
        return None
    period = format_period(added.start, added.end, manifest.settings["interval"])
    return f"The last update added {format_count(added.rows, get_input_row_unit(manifest))}, for {period}."


def format_interval(manifest: Manifest, start: str) -> str:
    """The interval that begins at `start`, such as a row's `peak`."""
    interval = manifest.settings["interval"]
    text = format_timestamp(start) if interval in CLOCK_INTERVALS else format_period(start, start, interval)
    return f"week of {text}" if interval == "week" else text


def compute_share_lower_bound(group: RowDict) -> float:
    """The lower end of the 95% Wilson interval of a group's `share`, less the part that one post contributes."""
    share, total, z_squared = group["share"], group["posts"] / max(group["share"], 1e-9), 1.96**2
    spread = math.sqrt(z_squared * (max(share * (1 - share), 0) / total + z_squared / (4 * total**2)))
    return (share + z_squared / (2 * total) - spread) / (1 + z_squared / total) * (1 - 1 / group["posts"])


def describe_score(manifest: Manifest, table: str = "bursts") -> str:
    """The rest of the sentence "The score ...", for `bursts` or `stories`."""
    if table == "stories" and manifest.job == "tags" and manifest.stories != manifest.bursts:
        return "combines those of its bursts. A burst's score " + describe_score(manifest)
    if table == "stories" and manifest.job == "topics" and _has_member_post_counts(manifest):
        return (
            "is how many more posts than usual it drew, with each account capped and pasted copies discounted"
        )
    if manifest.settings.get("rank_by") == "intensity":
        return f"is the number of {get_series_unit(manifest)} in the burst"
    if manifest.settings.get("signal_score") == "confidence":
        return "is how sure the signals are that the tag is bursting, added up over the burst"
    return "says how surprising the count is: it grows with size, and with how far that exceeds the usual"


def describe_local_fdr(fdr: float) -> str:
    """Explain a burst's `chance` column, its local false discovery rate."""
    frequency = "fewer than 1" if fdr < 0.01 else f"about {100 * fdr:.0f}"
    return f"Chance alone would give {frequency} in 100 of the bursts that are this strong."

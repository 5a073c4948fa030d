"""`report.html`: a self-contained page that works offline."""

import base64
import hashlib
from collections.abc import Collection
from importlib import resources
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from burstspark.query.view import open_view
from burstspark.report import brief, wording
from burstspark.report.entries import ReportEntries
from burstspark.report.markdown import format_report_title
from burstspark.report.templating import TEMPLATE_ENVIRONMENT, encode_json
from burstspark.settings import SETTINGS_BY_JOB, list_setting_fields
from burstspark.storage.reader import ResultReader
from burstspark.text import phrases
from burstspark.utils.arrays import mark_run_starts
from burstspark.utils.timeline import CLOCK_INTERVALS, Timeline

MAX_REPORT_BYTES = 9_800_000  # mail servers commonly refuse more than 10 MB
_REPORT_SCRIPT_FILES = (
    "time.js",
    "charts.js",
    "search.js",
    "focus.js",
    "list.js",
    "brief.js",
    "detail.js",
    "page.js",
)


def render_report(result: ResultReader, old_page: str = "", stale_ids: Collection[str] = ()) -> str:
    """The page, with the details of as many stories and bursts as fit in `MAX_REPORT_BYTES`.

    Details take most of the time, so after an edit those of `old_page` are reused, except for `stale_ids`.
    """
    result = open_view(result, has_group_bursts=True)
    manifest, entries = result.manifest, ReportEntries(result)
    items = entries.build_list_items()
    data = {
        "interval": result.settings.interval,
        "intervalNoun": wording.format_interval_noun(manifest),
        "hasClockTimes": result.settings.interval in CLOCK_INTERVALS,
        "boundarySteps": _encode_boundaries(result.timeline),
        "firstRetained": manifest.first_kept,
        "volume": manifest.volume,
        "unit": wording.get_series_unit(manifest),
        "hasPreviousResult": wording.has_previous_result(manifest),
        "scores": {name: wording.describe_score(manifest, name) for name in ("stories", "bursts")},
        "changes": wording.CHANGE_HEADINGS,
        "groups": entries.build_groups(),
        "plurals": {"rules": phrases.PLURAL_RULES, "exceptions": phrases.UNINFLECTED_WORDS},
        "brief": {
            "title": format_report_title(manifest),
            "notice": brief.GENERATED_NOTICE if manifest.is_generated else "",
            "stories": brief.MAX_BRIEF_STORIES,
            "turns": brief.MAX_BRIEF_TURNS,
        },
        "totals": {"stories": manifest.stories, "bursts": manifest.bursts},
        **{
            name: [item for (table, _), item in items.items() if table == name]
            for name in ("stories", "bursts")
        },
    }
    script = Markup("\n").join(map(_read_asset, _REPORT_SCRIPT_FILES))
    variables = {
        "manifest": manifest,
        "data": data,
        "brief": _encode_base64(brief.render_brief(result).encode()),
        "descriptions": {
            field.name: text for field, text, _ in list_setting_fields(SETTINGS_BY_JOB[result.job])
        },
        "style": _read_asset("page.css"),
        "script": script,
        "script_hash": _encode_base64(hashlib.sha256(script.encode()).digest()),
    }
    page = TEMPLATE_ENVIRONMENT.get_template("page.html")
    macros: Any = TEMPLATE_ENVIRONMENT.get_template("detail.html").make_module({"manifest": manifest})
    reused = _extract_details(old_page, stale_ids) if str(variables["script_hash"]) in old_page else {}
    remaining_bytes, details = MAX_REPORT_BYTES - len(page.render(variables, details=[]).encode()), []
    rendered = (
        (d.table, d.row["id"], macros.render_detail(d), d.charts) for d in entries.iter_details(reused)
    )
    kept = ((*key, *reused[key]) for key in items if key in reused)
    # A stale row precedes the reused ones, which may fill the page.
    stale_count = sum(entry.row["id"] in stale_ids for entry in entries.listed_entries)
    for table, row_id, markup, charts in chain(islice(rendered, stale_count), kept, rendered):
        remaining_bytes -= len(markup.encode()) + len(htmlsafe_json_dumps(charts, encode_json))
        if remaining_bytes < 0:
            break
        details.append(markup)
        items[table, row_id] |= charts
    return page.render(variables, details=details)


def _encode_boundaries(timeline: Timeline) -> list[list[int]]:
    """Run-length encode the differences between the wall-clock boundaries, in minutes from the epoch."""
    steps = np.diff(timeline.compute_local_times().astype(np.int64), prepend=0)
    starts = np.flatnonzero(mark_run_starts(steps))
    return np.column_stack([steps[starts], np.diff(starts, append=len(steps))]).tolist()


def _extract_details(
    page: str, stale_ids: Collection[str]
) -> dict[tuple[str, str], tuple[Markup, dict[str, Any]]]:
    """Return the markup and the charts of each detail by table and id. User text in `page` has no unescaped tag."""
    data = msgspec.json.decode(page.partition('id="data">')[2].partition("</script>")[0])
    parts = (part.partition("</template>\n") for part in page.split('<template id="')[1:])
    templates = {body.partition('"')[0]: Markup(f'<template id="{body}{end}') for body, end, _ in parts}
    return {
        (table, item["id"]): (
            templates[f"{table}-{item['id']}"],
            {name: item[name] for name in ("span", "curves")},
        )
        for table in ("stories", "bursts")
        for item in data[table]
        if "curves" in item and item["id"] not in stale_ids
    }


def _read_asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath("templates", name).read_text("utf-8"))


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()

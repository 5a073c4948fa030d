"""The HTML report: escaping, narrow viewports, printing, and empty or very large results."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from burstspark.report import entries
from burstspark.report import page as page_module
from burstspark.report.brief import render_brief
from burstspark.report.page import render_report
from burstspark.storage.reader import ResultReader
from tests.report.browsing import EARTHQUAKE_FIELDS, FIRST_POST, SAMPLE_BURSTS, expect_detail_open
from tests.report.results import make_burst, write_result

MARKUP = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    '<a href="javascript:alert(3)">x</a>',
    "\"'></template><!--<b>$x$ &amp;",
    "javascript:alert(4)",
]


@pytest.mark.parametrize("job", ["topics", "tags"])
def test_user_text_is_escaped(open_report, tmp_path, job):
    def make_text_fields(text):
        return {
            "related": MARKUP,
            "first_post": FIRST_POST | {"name": text, "link": text, "id": text},
            "top_accounts": [{"user": text, "posts": 1}],
            "top_links": [{"link": text, "posts": 1}],
            "groups": [{"group": text, "posts": 1, "share": 0.5, "words": [text]}],
        }

    bursts = [
        make_burst(text, 5 + 10 * n, text=text, story="all", **make_text_fields(text))
        for n, text in enumerate(MARKUP)
    ]
    manifest = {"notes": MARKUP, "columns": {"user": MARKUP[0]}}
    page = open_report(write_result(tmp_path, job, bursts, manifest=manifest, exclude_users=MARKUP[1]))
    views = [(f"b{rank}", "#detail .columns", text) for rank, text in enumerate(MARKUP, 1)]
    views += [
        ("story=all", "#detail", MARKUP[3]),
        ("run", "#about", MARKUP[0]),
        (f"q={MARKUP[1]}", "#count", MARKUP[1]),
    ]
    for fragment, selector, text in views:
        page.evaluate("address => { location.hash = address }", fragment)
        expect(page.locator(selector)).to_contain_text(text)
        assert page.locator("main :is(img, script, a[href]:not([href^='#']))").count() == 0


def test_a_narrow_viewport_opens_the_details_without_horizontal_scrolling(open_report, tmp_path):
    url = "https://example.org/" + "a" * 300
    wide_burst = make_burst(
        "w" * 300, 3, text=url, related=["r" * 300], groups=EARTHQUAKE_FIELDS["groups"], story="quake"
    )
    result = write_result(tmp_path, "tags", [wide_burst, *SAMPLE_BURSTS], previous="p" * 300)
    page = open_report(result, width=340, fragment="#b1")
    expect_detail_open(page, "www")
    expect(page.locator("#detail td a").first).to_have_attribute("href", url)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    for view in ("b1", "story=quake", "run", "q=w"):
        page.evaluate("view => { location.hash = view; handleNavigation() }", view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, view


@pytest.mark.skipif("TEST_FIREFOX" in os.environ, reason="WebDriver BiDi cannot emulate print media")
def test_the_print_layout_has_the_timeline_and_the_row_count(open_report, tmp_path):
    page = open_report(
        write_result(tmp_path, "tags", [make_burst(f"tag{n}", n) for n in range(1, 41)]), width=690
    )
    page.emulate_media(media="print")  # 690 pixels are A4 without its margins
    expect(page.get_by_role("status")).to_have_text("25 of the 40 bursts, best first")
    expect(page.locator("#rows .spark:visible")).to_have_count(25)
    expect(page.locator("#volume .plot")).to_be_in_viewport(ratio=1)
    expect(page.locator("#filters")).to_be_hidden()
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 2


def test_the_brief_is_saved_from_the_page(open_report, tmp_path):
    result = write_result(tmp_path, "topics", SAMPLE_BURSTS)
    page = open_report(result)
    with page.expect_download() as download:
        page.get_by_role("link", name="Save a brief").click()
    assert Path(download.value.path()).read_text("utf-8") == render_brief(result)
    page.get_by_role("link", name="About this run").click()
    expect(page.locator("#about")).to_contain_text("Dropped: too few words77")
    expect(page.locator("#convergence")).to_be_visible()


def test_no_bursts_in_one_interval(open_report, tmp_path):
    page = open_report(write_result(tmp_path, "topics", [], interval_count=1))
    expect(page.locator("header")).to_contain_text("No bursts")
    expect(page.locator("#no-bursts")).to_be_visible()
    expect(page.locator("#volume .axis")).to_have_text("1 Mar")


def test_a_large_result_is_truncated_with_a_notice(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "MAX_LISTED_ENTRIES", 140)
    monkeypatch.setattr(page_module, "MAX_REPORT_BYTES", 200_000)
    bursts = [make_burst(f"w{rank}", rank % 50, text="&" * 5000) for rank in range(1, 151)]
    page = open_report(write_result(tmp_path, "topics", bursts))
    assert 190_000 < (tmp_path / "report.html").stat().st_size <= 200_000
    expect(page.locator("#left-out")).to_contain_text("140 of 150 bursts")
    page.get_by_role("button", name="Show 100 more").click()
    page.locator("#rows .row").nth(120).click()
    expect(page.locator("#detail")).to_contain_text("burstspark posts DIR --burst b121")
    expect(page.locator("#detail")).to_contain_text("only the stronger rows")
    page.evaluate("history.back()")  # in Firefox, `go_back` waits here for a load event that never comes
    expect(page.locator("#rows .row").nth(120)).to_be_in_viewport()
    page.get_by_label("Search").fill("w145")
    expect(page.get_by_role("alert")).to_contain_text("No bursts on this page match")


@pytest.mark.parametrize("job", ["topics", "tags"])
def test_format_1_curves_sum_to_the_burst_totals(open_report, job):
    result = ResultReader.open(Path(__file__).parents[1] / "storage" / "format1" / job)
    page_bursts = open_report(result).evaluate("data.bursts")
    for row, page_burst in zip(result.read_table("bursts").to_pylist(), page_bursts, strict=True):
        curve = page_burst["curves"][0]
        indices = [
            n
            for n, interval in enumerate(curve["at"])
            if row["first_interval"] <= interval <= row["last_interval"]
        ]
        for name in ("observed", "expected"):
            assert sum(curve[name][n] for n in indices) == pytest.approx(
                row[name], rel=0.01, abs=0.005 * len(indices)
            )


@pytest.mark.parametrize(
    ("job", "settings", "expected"),
    [
        ("topics", {}, "how surprising the count is"),
        (
            "topics",
            {"preset": "paper", "rank_by": "intensity", "intensity": "global"},
            "the number of global posts",
        ),
        ("topics", {"preset": "paper", "rank_by": "intensity", "model": "lda"}, "the number of words"),
        ("tags", {"signal_score": "confidence"}, "how sure the signals are"),
    ],
)
def test_the_page_describes_the_score(tmp_path, job, settings, expected):
    assert expected in render_report(write_result(tmp_path, job, SAMPLE_BURSTS, **settings))

"""Sample bursts and browser actions shared by the tests of the HTML report."""

from playwright.sync_api import expect

from tests.report.results import make_burst

FIRST_POST = {"user": "17", "name": "Ada", "time": "2024-03-21T09:30:00+00:00", "text": "the ground shook"}
EARTHQUAKE_FIELDS = {
    "first_post": FIRST_POST | {"link": "https://example.org/ada/1"},
    "top_accounts": [{"user": "17", "name": "Ada", "posts": 9}, {"user": "bo", "posts": 4}],
    "top_links": [{"link": "https://example.org/map", "posts": 12}],
    "groups": [{"group": "North", "posts": 90, "share": 0.25, "words": ["tremor"]}],
    "chance": 0.03,
}
SAMPLE_BURSTS = [
    make_burst(
        "earthquake",
        20,
        22,
        story="quake",
        headline="A strong earthquake hits the coast",
        **EARTHQUAKE_FIELDS,
    ),
    make_burst(
        "élection", 5, text="polls are open", flags=["campaign"], words=["élection", "vice", "service"]
    ),
    make_burst("東京地震", 40, 45, text="東京で大きな地震がありました。" * 20, flags=["recurring"]),
    make_burst("aftershock", 26, story="quake", words=["aftershock", "covid19", "ice"]),
    make_burst("زلزال", 50, text="زلزال قوي يضرب المدينة!"),
]


def expect_ranks(page, *ranks):
    expect(page.locator("#rows .row:visible:not(.under) .rank")).to_have_text([str(rank) for rank in ranks])


def expect_detail_open(page, headline):
    expect(page.locator("#detail h2")).to_contain_text(headline)
    expect(page.locator("#detail h2")).to_be_in_viewport()


def get_interval_coordinates(page, chart_selector, interval):
    plot = page.locator(f"{chart_selector} .plot").first
    first, _, length, _ = map(float, plot.locator("svg").get_attribute("viewBox").split())
    box = plot.bounding_box()
    return box["x"] + box["width"] * (interval - first) / length, box["y"] + box["height"] / 2


def select_interval_range(page, first_interval, last_interval):
    page.mouse.move(*get_interval_coordinates(page, "#volume", first_interval))
    page.mouse.down()
    page.mouse.move(*get_interval_coordinates(page, "#volume", last_interval))
    page.mouse.up()

"""`show`, `posts` and `trend`, on the command line and in Python."""

import csv
import io
import json
from collections import Counter
from pathlib import Path

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from burstspark import InputError, load
from burstspark.storage.reader import ResultReader
from burstspark.text import phrases
from tests.report.results import make_burst, make_post, write_result

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "storage" / "format1"
BURSTS = [
    make_burst(
        "vote", 30, story="court", headline="The Senate confirms her", text="On to the Supreme Court!"
    ),
    make_burst("storm", 5, 9, words=["storm", "hurricane", "service"], status="new"),
    make_burst("hearings", 20, 21, story="court"),
    make_burst("禽流感疫情", 40, words=["禽流感疫情", "ice"]),
]
IDS = ["007", "1311111111111111111", "-5", 'a,"b"', " x", "=1+1", "-x"]
TEXTS = ["two\nlines", "@ada \x1b[2Jhello", "東京"]
MEMBERS = [
    make_post(TEXTS[n % 3], [30, 20, 25][n % 3], n, id=name, story="court", burst=["b1", "b3", None][n % 3])
    for n, name in enumerate(IDS)
]
BACKGROUND_POSTS = [
    *(make_post("Ice on the road", day, user) for day in range(60) for user in range(2)),
    *(make_post("the SUPREME  #Court rules", 33, user // 2) for user in range(80)),
    *(
        make_post(text, 3, 1)
        for text in ("a court supreme", "nice service", "Fracking!", "人感染禽流感", "流感 禽流", "禽流感")
    ),
]


@pytest.fixture(scope="module")
def stored_topics(tmp_path_factory):
    posts = [
        *MEMBERS,
        make_post("rain", 5, id="last", burst="b2", story="s2", group="North"),
        *BACKGROUND_POSTS,
    ]
    return write_result(
        tmp_path_factory.mktemp("result"), "topics", BURSTS, posts=posts, timezone="Asia/Tokyo"
    )


@pytest.fixture(scope="module")
def stored_tags(tmp_path_factory):
    bursts = [
        make_burst("quake", 3, 4, story="s"),
        make_burst("aid", 4, 5, story="s"),
        make_burst("quake", 40),
    ]
    tags_by_day = [
        (2, "quake"),
        (3, "quake x"),
        (4, "aid quake"),
        (5, "quake"),
        (5, "x"),
        (40, "quake"),
        (41, "aid"),
    ]
    posts = [make_post(f"page{day}", day, tags=tags.split()) for day, tags in tags_by_day]
    return write_result(tmp_path_factory.mktemp("tags"), "tags", bursts, posts=posts)


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--sort time", "b2 b3 b1 b4"),
        ("--sort size --top 2", "b2 b3"),
        ("--stories", "court s2 s4"),
        ("--stories --word Hearings", "court"),
        ("--story court", "b3 b1"),
        ("--story 1 --sort score", "b1 b3"),
        ("--status new", "b2"),
        ("--since 2024-03-22 --until 2024-04-10", "b1 b3"),
        ("--word ice", "b4"),
        ("--word 流感", "b4"),
        ("--word senate", "b1"),
        ("--word supreme_court", "b1"),
        ("--word hurricane,_storm", "b2"),
        ("--word court_supreme", ""),
    ],
)
def test_show(run_query, stored_topics, options, ids):
    arguments = [option.replace("_", " ") for option in options.split()]
    rows = json.loads(run_query("show", stored_topics, "--format", "json", *arguments))
    assert [row["id"] for row in rows] == ids.split()
    lines = run_query("show", stored_topics, *arguments).splitlines()[1:]
    assert [line.split()[1] for line in lines] == ids.split()


def test_python_selects_as_show_does(stored_topics, stored_tags):
    result = load(stored_topics.directory)
    assert result.top(0).empty
    assert list(result.top(stories=True, sort="size")["id"]) == ["s2", "court", "s4"]
    assert list(result.top(story="court")["id"]) == ["b3", "b1"]
    assert list(load(stored_tags.directory).top(stories=True, tag="#Aid")["id"]) == ["s"]
    for invalid_options in (
        {"count": -1},
        {"sort": "colour"},
        {"status": "old"},
        {"story": "b9"},
        {"word": " "},
    ):
        with pytest.raises(InputError):
            result.top(**invalid_options)


def test_posts_keep_their_ids_and_text(run_query, stored_topics):
    stdout = run_query("posts", stored_topics, "--format", "csv")
    assert stdout.startswith("id,user,time,text,burst,story,group\n")
    rows = list(csv.DictReader(io.StringIO(stdout)))
    assert sorted(row["id"] for row in rows) == sorted([*IDS[:5], "'=1+1", "'-x", "last"])
    assert {row["text"] for row in rows} == {"two\nlines", "'@ada  [2Jhello", "東京", "rain"}
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    assert (rows[0]["time"], rows[0]["group"]) == ("2024-03-06T00:00:00+09:00", "North")

    story_posts = json.loads(run_query("posts", stored_topics, "--story", "court", "--format", "json"))
    assert {(post["id"], post["text"], post["burst"]) for post in story_posts} == {
        (post["id"], post["text"], post["burst"]) for post in MEMBERS
    }
    assert sorted(load(stored_topics.directory).posts(burst=1)["id"]) == sorted(IDS[::3])
    table = run_query("posts", stored_topics, "--burst", "b3")
    assert (table.count("\n"), "\x1b" in table) == (3, False)
    assert json.loads(run_query("posts", stored_topics, "--burst", "b4", "--format", "json")) == []
    assert "no burst with the id or rank 'b9'" in run_query("posts", stored_topics, "--burst", "b9", status=2)


def test_the_posts_of_a_tag_burst_are_its_bookmarks(stored_tags):
    def list_posts(**selection):
        rows = load(stored_tags.directory).posts(**selection)
        return sorted(zip(rows["burst"], rows["text"], strict=True))

    assert list_posts() == [("b1", "page3"), ("b1", "page4"), ("b2", "page4"), ("b3", "page40")]
    assert list_posts(burst="b2") == [("b2", "page4")]
    assert list_posts(story="s") == list_posts()[:2]


@pytest.mark.parametrize(
    ("term", "counts"),
    [
        ("#ICE", dict.fromkeys(range(60), 2)),
        ("Supreme Court", {33: 80}),
        ("the road", dict.fromkeys(range(60), 2)),
        ("the ice", {}),
        ("the", dict.fromkeys(range(60), 2) | {33: 82}),
        ("fracking", {3: 1}),
        ("frack", {}),
        ("流感", {3: 3}),
        ("禽流感", {3: 2}),
        ("禽", {3: 3}),
        ("(", {}),
    ],
)
def test_trend_counts_any_word_or_phrase(stored_topics, term, counts):
    rows = load(stored_topics.directory).trend(term)
    assert list(rows["observed"]) == [counts.get(day, 0) for day in range(60)]
    assert list(rows.index[rows["bursty"]]) == ([33] if counts.get(33, 0) > 2 else [])


def test_trend_gives_the_baseline_and_omits_expired_intervals(run_query, tmp_path):
    result = write_result(tmp_path, "topics", [], posts=BACKGROUND_POSTS, manifest={"first_kept": 10})
    rows = list(csv.DictReader(io.StringIO(run_query("trend", result, "ice", "court", "--format", "csv"))))
    assert Counter(row["term"] for row in rows) == {"ice": 50, "court": 50}
    assert (list(rows[0]), rows[0]["start"][:10]) == (
        ["term", "start", "observed", "expected", "bursty"],
        "2024-03-11",
    )
    assert [float(row["expected"]) for row in rows[:50]] == pytest.approx([2] * 50, rel=0.15)


@pytest.mark.parametrize("job", ["topics", "tags"])
def test_format_1_has_trends_but_no_posts(run_query, job):
    result = ResultReader.open(FORMAT_1_DIRECTORY / job)
    best = result.read_table("bursts").to_pylist()[0]
    rows = load(result.directory).trend(best.get("tag") or best["words"][0])
    burst_rows = rows[best["first_interval"] : best["last_interval"] + 1]
    assert burst_rows["bursty"].all()
    assert 0.3 * best["observed"] < burst_rows["observed"].sum() <= best["observed"]
    assert "redetect" in run_query("posts", result, status=2)


def test_a_result_that_is_replaced_while_it_is_read_is_read_again(run_query, tmp_path, monkeypatch):
    stale = [write_result(tmp_path, "tags", [make_burst("old", 3)])]
    fresh = write_result(tmp_path, "tags", [make_burst("fresh", 3)])
    monkeypatch.setattr(ResultReader, "open", lambda _: stale.pop() if stale else fresh)
    assert "fresh" in run_query("show", fresh)
    assert not stale


@given(st.lists(st.sampled_from(["ab", "a", "é", "b+", "(a)", "A"]), min_size=1, max_size=8), st.data())
def test_a_phrase_matches_only_at_word_boundaries(words, data):
    first = data.draw(st.integers(0, len(words) - 1))
    phrase = " ".join(words[first : first + 2])
    pattern = phrases.build_whole_word_pattern(phrase)
    assert regex.search(pattern, " ".join(words).upper())
    assert bool(regex.search(pattern, f"x{phrase}")) == phrase.startswith("(")

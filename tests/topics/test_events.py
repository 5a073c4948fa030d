"""Expected bursts and stories of one stream with many kinds of planted event."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from burstspark.topics.summarizer import find_first_post
from tests.topics.streams import (
    COMET_WORDS,
    FLOOD_WORDS,
    HEIST_WORDS,
    STRIKE_WORDS,
    PostStreamBuilder,
    find_matching_rows,
    format_day,
    get_single_match,
    run_find_topics,
)

VIRUS_WORDS = "virus outbreak quarantine hospital infection masks cases vaccine"
MONTHLY_WORDS = "rabbits month pinch punch luck calendar"
ADVERT_WORDS = "claim free crypto airdrop bonus wallet today"
NEWS_WORDS = "harbour ferry capsized passengers coastguard survivors"
CASINO_WORDS = "casino jackpot slots poker roulette"
BRIDGE_WORDS = "bridge collapse girder engineers detour rubble"
STEADY_WORDS = "chess gambit rook endgame bishop checkmate blitz"


@pytest.fixture(scope="module")
def stream():
    builder = PostStreamBuilder(day_count=125, posts_per_day=80)
    builder.add_event(range(125), 25, STEADY_WORDS)
    builder.add_event(10, 45, FLOOD_WORDS).add_event(10, 40, STRIKE_WORDS + " river")
    for day in range(95, 125):
        builder.add_event(day, min(40, 3 * (day - 94)), VIRUS_WORDS)
    builder.add_event([28, 58, 89, 119], 60, MONTHLY_WORDS)  # the first of each month
    builder.add_posts(
        20, 200, lambda: f"{ADVERT_WORDS} {len(builder.rows)}", lambda: f"bot{builder.rng.integers(30)}"
    )
    builder.add_posts(35, 120, lambda: f"RT @desk: The {NEWS_WORDS}!")
    builder.add_posts(42, 300, lambda: builder.generate_event_text(CASINO_WORDS), lambda: "spammer")
    builder.add_posts(
        48, 90, lambda: builder.rng.choice(["Earthquake!!", "big earthquake", "was that an earthquake?"])
    )
    builder.add_event(65, 70, BRIDGE_WORDS).add_event(
        68, 50, "bridge collapse inquiry minister resigns negligence"
    )
    builder.add_posts(67, 3, lambda: f"bridge collapse {builder.generate_background_text()}")
    builder.add_event(75, 30, COMET_WORDS).add_posts(
        75,
        1,
        lambda: "Wow. The Comet Oda streak is in every telescope and observatory! https://sky.example/a",
    )
    builder.add_event(80, 30, HEIST_WORDS).add_posts(
        80,
        5,
        lambda: f"{builder.generate_event_text(HEIST_WORDS)} https://news.example/heist",
        lambda: "Newsdesk",
    )
    return builder


@pytest.fixture(scope="module")
def result(spark, stream):
    rows = stream.to_frame()
    return run_find_topics(
        spark, rows.assign(side=rows["user"].str[-1].isin(list("01234"))), group_column="side"
    )


def test_two_events_of_one_day_that_share_a_word_are_separate_bursts_with_exact_counts(result):
    flood, strike = (
        get_single_match(result.top(None), FLOOD_WORDS.replace("river", "")),
        get_single_match(result.top(None), STRIKE_WORDS),
    )
    assert (flood["observed"], strike["observed"]) == (45, 40)
    assert (
        str(flood["start"].date()) == str(flood["end"].date()) == str(flood["peak"].date()) == format_day(10)
    )
    assert flood["expected"] < 2
    assert flood["chance"] < 0.01


def test_a_ramp_is_one_burst_and_a_steady_topic_or_spam_is_none(result):
    bursts = result.top(None)
    ramp = get_single_match(bursts, VIRUS_WORDS)
    assert (ramp["rank"], str(ramp["end"].date()), ramp["status"]) == (
        1,
        format_day(122),
        "ended",
    )  # two windows
    assert ramp["observed"] > 820 > 20 * ramp["expected"]
    assert find_matching_rows(bursts, STEADY_WORDS) == find_matching_rows(bursts, CASINO_WORDS) == []


def test_a_campaign_ranks_below_real_events_but_reposted_news_does_not(result):
    advert, news, comet = (
        get_single_match(result.top(None), words) for words in (ADVERT_WORDS, NEWS_WORDS, COMET_WORDS)
    )
    assert (list(advert["flags"]), advert["texts"], advert["observed"]) == (["campaign"], 1, 200)
    assert (list(news["flags"]), news["headline"]) == ([], f"The {NEWS_WORDS}!")
    assert news["rank"] < comet["rank"] < advert["rank"]


def test_a_recurring_burst_is_flagged_and_ranks_below_a_smaller_event(result):
    recurring, comet = (
        find_matching_rows(result.top(None), MONTHLY_WORDS),
        get_single_match(result.top(None), COMET_WORDS),
    )
    assert [list(row["flags"]) for row in recurring] == [["recurring"]] * 4
    assert comet["rank"] < min(row["rank"] for row in recurring)


def test_short_posts_are_an_event_and_no_campaign(result):
    [quake] = result.top(word="earthquake").to_dict("records")
    assert (quake["observed"], list(quake["flags"])) == (90, [])


def test_a_story_joins_its_bursts_and_the_posts_between_them(result, stream):
    [story] = result.top(stories=True, word="bridge").to_dict("records")
    posts = result.posts(story=story["id"])
    assert len(story["bursts"]) == 2
    bridge_post_ids = set(stream.to_frame().query("text.str.contains('bridge')")["id"])
    assert bridge_post_ids <= set(posts["id"])
    assert len(posts) <= 70 + 50 + 3 + 5


def test_a_burst_has_its_first_post_top_accounts_and_top_links(result, stream):
    heist = get_single_match(result.top(None), HEIST_WORDS)
    posts = result.posts(burst=heist["id"])
    assert heist["first_post"]["id"] == posts.sort_values("time")["id"].iloc[0]
    assert heist["top_accounts"][0] == {"user": "newsdesk", "name": "Newsdesk", "posts": 5}
    assert list(heist["top_links"]) == [{"link": "https://news.example/heist", "posts": 5}]
    assert sum(group["posts"] for group in heist["groups"]) == heist["observed"]
    texts = stream.to_frame()["text"]
    assert all(texts.str.contains(line, regex=False).any() for line in result.top(None)["headline"])


def test_the_first_post_is_the_earliest_that_clearly_belongs_even_beyond_the_sample(spark, monkeypatch):
    rows = PostStreamBuilder(day_count=20).add_event(10, 300, FLOOD_WORDS).to_frame()
    first_id = rows.iloc[-300:].sort_values("time")["id"].iloc[0]
    rows.loc[len(rows)] = ["stray", "reader1", f"{format_day(10)} 00:00:00", "river"]
    monkeypatch.setattr("burstspark.topics.members.SUMMARY_SAMPLE_SIZE", 30)
    result = run_find_topics(spark, rows, min_words=1)
    flood = get_single_match(result.top(None), FLOOD_WORDS)
    assert "stray" in set(result.posts(burst=flood["id"])["id"])
    assert flood["first_post"]["id"] == first_id


@pytest.mark.parametrize(("words", "hours_before", "is_first"), [(3, 9, False), (3, 0, True), (4, 9, True)])
def test_an_isolated_first_post_must_cover_more_words(words, hours_before, is_first):
    seconds = [-3600 * hours_before - 60, *range(0, 3000, 60)]
    posts = pa.table(
        {
            "words": [list(range(words)), *[[0, 1, 2, 3]] * 50],
            "time": pa.array([second * 10**6 for second in seconds], pa.timestamp("us")),
            "post_key": range(51),
            "is_sampled": [True] * 51,
        }
    )
    assert find_first_post(posts, np.arange(4), np.ones(4)) == (0 if is_first else 1)


def test_the_counts_of_every_burst_and_story_match_its_posts(result):
    posts, series = result.posts(), result.to_pandas("series").query("bursty")
    bursts, stories = result.top(None), result.top(None, stories=True)
    assert posts["id"].is_unique
    assert pd.concat([bursts["id"], stories["id"]]).is_unique
    assert sorted(stories["bursts"].explode()) == sorted(bursts["id"])
    for kind, rows in (("burst", bursts), ("story", stories)):
        members, reported = posts.groupby(kind), rows.set_index("id").sort_index()
        assert members.size().tolist() == reported["observed"].tolist()
        assert members["user"].nunique().tolist() == reported["users"].tolist()
        curves = series[series["kind"] == kind].groupby("key")[["observed", "expected"]].sum()
        assert curves.to_numpy() == pytest.approx(reported[["observed", "expected"]].to_numpy())


def test_a_volume_burst_is_listed_without_a_user_column(spark):
    rows = PostStreamBuilder(posts_per_day=100).add_posts(20, 900, lambda: "").to_frame().drop(columns="user")
    builder = PostStreamBuilder(day_count=0)
    result = run_find_topics(
        spark, rows.assign(text=[f"quake {builder.generate_background_text()}" for _ in range(len(rows))])
    )
    [burst] = result.top(None).to_dict("records")
    assert (burst["kind"], str(burst["start"].date()), burst["observed"]) == ("volume", format_day(20), 1000)
    assert any("no accounts" in note for note in result.manifest["notes"])


def test_a_placeholder_account_is_not_capped_and_a_full_vocabulary_keeps_bursty_words(spark):
    rows = PostStreamBuilder().add_event(20, 24, COMET_WORDS).to_frame()
    rows.loc[rows.index % 20 > 0, "user"] = "Someone"
    result = run_find_topics(spark, rows, max_vocabulary=100)
    assert get_single_match(result.top(None), COMET_WORDS)["observed"] == 24
    assert len(result.to_pandas("vocabulary")) == 100


def test_intervals_that_are_all_split_over_several_blocks_give_the_same_counts_and_bursts(spark, monkeypatch):
    unsplit = run_find_topics(
        spark, PostStreamBuilder(day_count=20).add_event(10, 200, FLOOD_WORDS).to_frame()
    )
    monkeypatch.setattr("burstspark.topics.aggregation.BLOCK_ROWS", 100)
    split = unsplit.redetect()
    order = ["kind", "key", "interval"]
    counts = [result.to_pandas("counts").sort_values(order, ignore_index=True) for result in (unsplit, split)]
    assert counts[0].equals(counts[1])
    observed = [get_single_match(result.top(None), FLOOD_WORDS)["observed"] for result in (unsplit, split)]
    assert observed == [200, 200]


def test_steady_collocations_do_not_hide_a_word_pair_when_each_block_holds_one_interval(spark, monkeypatch):
    stream = PostStreamBuilder(day_count=0, account_count=100_000)
    collocations = [f"{word}a {word}o" for word in stream.vocabulary[100:140]]
    common_words = ["red", "bridge", *stream.vocabulary[10:18]]

    def generate_text(*words):
        return " ".join([*stream.rng.choice(collocations, 2), *words])

    stream.add_posts(range(10), 800, lambda: generate_text(stream.rng.choice(common_words)))
    stream.add_posts(6, 45, lambda: generate_text("red", "bridge"))
    monkeypatch.setattr("burstspark.topics.aggregation.BLOCK_ROWS", 1000)
    monkeypatch.setattr("burstspark.topics.aggregation.MAX_PAIRS_PER_INTERVAL", 20)
    bursts = run_find_topics(spark, stream.to_frame()).top(None)
    assert [set(words[:2]) for words in bursts["words"]] == [{"red", "bridge"}]

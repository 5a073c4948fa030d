"""Headlines, titles, duplicates and campaigns, without Spark."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from burstspark.text.tokenizer import WordRules, find_word_spans
from burstspark.topics.campaigns import find_near_duplicates, is_campaign
from burstspark.topics.headline import MAX_HEADLINE_WIDTH, expand_to_phrases, extract_headline
from burstspark.topics.title import MAX_TITLE_WORDS, build_title
from burstspark.utils.timeline import DAY
from tests.topics.streams import FLOOD_WORDS, PostStreamBuilder

NEWS_HEADLINE = "Harbour ferry capsizes with forty passengers on board"
FOOTER = "All rights reserved. Subscribe to our newsletter."


def test_copies_count_as_their_square_root_and_reposts_by_authors_count_in_full():
    words = sparse.csr_array(np.hstack([np.ones((25, 8), int), np.eye(25, dtype=int)]))
    all_true, all_false = np.ones(25, bool), np.zeros(25, bool)
    assert find_near_duplicates(words, all_false, all_true, all_true, 1)[1:] == (1, 5 / 25)
    assert find_near_duplicates(words, all_true, all_false, all_true, 1)[1:] == (1, 5 / 25)
    assert find_near_duplicates(words, all_true, all_true, all_true, 1)[1:] == (1, 1)


@pytest.mark.parametrize(
    ("template", "day_count", "account_count", "expected"),
    [
        (NEWS_HEADLINE + " https://news.example/{n}", 2, 60, False),
        (NEWS_HEADLINE, 1, 10, True),
        ("Great research on $T{n} and #{word} see our picks now", 10, 60, True),
        ("{text} {text} " + FOOTER, 10, 60, True),
        ("{event}", 10, 10, False),
        ("{shuffled}", 10, 10, False),
        ("Earthquake!!", 10, 10, False),
    ],
)
def test_a_campaign_is_wording_that_lasts_or_that_accounts_repeat(
    template, day_count, account_count, expected
):
    stream, indices = PostStreamBuilder(day_count=0), np.arange(60)
    texts = [
        template.format(
            n=n,
            shuffled=" ".join(stream.rng.permutation(FLOOD_WORDS.split()[:4])),
            word=stream.vocabulary[n],
            text=stream.generate_background_text(),
            event=stream.generate_event_text(FLOOD_WORDS),
        )
        for n in indices
    ]
    days = indices % day_count
    columns = {
        "text": texts,
        "time": days * DAY,
        "interval": days,
        "user_key": indices // (60 // account_count),
    }
    assert is_campaign(pa.table(columns | {"is_repost": [False] * 60})) == expected


def build_title_of(texts, words):
    spans = find_word_spans(texts, WordRules(stop_words=frozenset(["of", "the", "is", "at"])))
    weights = {word: 1 / (rank + 2) for rank, word in enumerate(words)}
    return build_title(list(zip(texts, spans, strict=True)), weights, words, texts)


def test_a_title_is_made_of_the_phrases_that_the_posts_share():
    texts = [
        "Shame! The Port of Brindle is closed #portstrike",
        "strike at the Port of Brindle",
        "Port of Brindle: strike",
    ]
    assert build_title_of(texts, ["portstrike", "brindle", "port", "strike"]) == "Port of Brindle"
    assert (
        build_title_of(["FLOODING!!", "so much flooding, levee gone"], ["flooding", "levee"])
        == "Flooding levee"
    )


@given(st.lists(st.text("ab #@'-ßİ\n", max_size=40), min_size=1, max_size=5))
def test_a_title_has_two_to_five_words_for_any_texts(texts):
    title = build_title_of([f"{text} bridge {text}" for text in texts], ["bridge", "aab", "abb", "bab"])
    assert 2 <= len(title.split()) <= MAX_TITLE_WORDS
    assert "bridge" in title.lower()


def build_headline(text, *words):
    return extract_headline(
        [(text, find_word_spans([text], WordRules(stop_words=frozenset(["at", "the"])))[0])],
        dict.fromkeys(words, 1.0),
    )


def test_a_headline_is_the_highest_weighted_sentence_verbatim():
    text = "RT @desk: Wow! Sen. Ames shuts the Harbour Bridge at https://t.example/a #bridge #harbour"
    assert build_headline(text, "harbour", "bridge") == "Sen. Ames shuts the Harbour Bridge"
    assert build_headline("太可怕了。雅安发生七级地震！大家小心", "雅安", "地震") == "雅安发生七级地震！"


@given(st.text(max_size=400), st.text(max_size=400))
def test_a_headline_is_a_short_substring_of_any_text(before, after):
    headline = build_headline(text := f"{before} bridge {after}", "bridge")
    assert headline in text
    assert len(headline) <= MAX_HEADLINE_WIDTH


def test_overlapping_bigrams_merge_into_a_phrase():
    texts = ["中国红十字会的账目", "不信红十字会了", "红十字会道歉"]
    phrases = expand_to_phrases(["十字", "红十", "字会", "账目", "audit"], texts, 5)
    assert phrases == ["红十字会", "账目", "audit"]

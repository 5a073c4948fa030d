import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstspark import InputError
from burstspark.settings import TopicSettings, resolve_settings
from burstspark.text.normalization import normalize_tag
from burstspark.text.stop_words import build_word_rules
from burstspark.text.terms import extract_terms
from burstspark.text.tokenizer import WordRules, find_word_spans, tokenize_texts

DEFAULT_RULES = build_word_rules(TopicSettings())
PAPER_RULES = WordRules(paper=True)


def tokenize_text(text, rules=DEFAULT_RULES):
    return tokenize_texts(pa.array([text]), rules).to_pylist()[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The U.S. Senate's COVID-19 vote, in 2020!", "the us senate covid vote in"),
        ("see https://t.co/Ab1 (www.example.org/x) pic.twitter.com/q now", "see now"),
        (".@alice: ask @bob@example.org or bob@example.org #Help", "ask or help"),
        ("fish &amp; chips &amp;amp; caf&eacute; &#8217;tis", "fish chips café tis"),
        ("𝗕𝗼𝗹𝗱 ＦＵＬＬ fire🔥works ❤️ 👨‍👩‍👧", "bold full fire works"),
        ("don’t Straße İstanbul cafe\u0301", "don't strasse istanbul café"),
        ("it was cut sho…", "it was cut"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        ("مرحبا بالعالم Привет 안녕하세요", "مرحبا بالعالم привет 안녕하세요"),
        ("东京地震了。iPhone发布", "东京 京地 地震 震了 iphone 发布"),
        ("東京でオリンピックがｽﾀｰﾄ", "東京 オリンピック スタート"),
        ("น้ำท่วมใหญ่", "น้ำท่ว ท่วม วมใ มให ใหญ่"),
    ],
)
def test_words_under_the_papers_rules(text, expected):
    assert tokenize_text(text, PAPER_RULES) == expected.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Earthquake!!", "earthquake"),
        ("C++, C#, AT&T, 9/11, a 737 and the F-35's 7.2 in the U.S.", "c++ c# at&t 9/11 737 f-35 7.2 us"),
        ("at 10:30 or 8pm on 2024-03-01, 12 of 1,500 in 2024", ""),
        ("who told us? WHO told the US, NOT #who", "told who told us who"),
        ("WHO ARE THOSE PEOPLE", "people"),
        ("RT @Ann: ask .@Bob, @cy@social.example or di@example.org via @ed", "ask @bob @cy@social.example"),
        ("(https://www.Example.com/a/?utm_source=x#top). http://t.co/Ab1", "example.com/a t.co/ab1"),
        ("https://youtube.com/watch?v=a&si=b", "youtube.com/watch?v=a"),
        ("floo… http://t.c http://t.co http://t.co/A… http:/ http://t.co/A... @an…", ""),
        ("wait…what next", "wait next"),
        ("soldiers die, war son hat fire", "soldiers die war son hat fire"),
        ("El Paso and the fire", "el paso fire"),
        ("el hijo de la reina y los que son", "hijo reina"),
        ("Die Feuerwehr war nicht da und hat kein Wasser", "feuerwehr wasser"),
        ("c'est qu’il l’incendie d'Orléans et les pompiers", "incendie orléans pompiers"),
        ("il crollo dell'ospedale a L'Aquila", "crollo ospedale aquila"),
        ("baha sa mga kalye, please help the kids", "baha kalye please help kids"),
        ("DİYARBAKIR Diyarbakır'da", "diyarbakir diyarbakir"),
        ("지진이 지진은 지진으로 지진에서도 지진 국가 민주주의", "지진 지진 지진 지진 지진 국가 민주주의"),
        ("支持转发微博 来自话题 话题详情:http://t.cn", "支持"),
        ("我们的雅安地震了[泪]//@某人:转发微博", "雅安 安地 地震"),
        ("𝗕𝗼𝗹𝗱 ＦＵＬＬ fire🔥works ❤️ co\u00adoperate ｽﾀｰﾄ", "bold full fire works cooperate スタート"),
    ],
)
def test_words_of_a_post(text, expected):
    assert tokenize_text(text) == expected.split()


def test_spans_index_the_original_text():
    text = "RT @a:  l'Incendie, Straße's #Quake 雅安地震 지진이"
    substrings = [text[start:end] for _, start, end in find_word_spans([text], DEFAULT_RULES)[0]]
    assert substrings == ["Incendie", "Straße", "Quake", "雅安", "安地", "地震", "지진"]


FRAGMENTS = st.sampled_from(
    ["RT", "@a", "WHO", "WE DO", "de la", "die", "the", "l'été", "地震", "http://t.co/a…"]
)


@given(
    st.lists(st.none() | st.lists(FRAGMENTS | st.text()).map(" ".join), max_size=6),
    st.sampled_from([DEFAULT_RULES, PAPER_RULES]),
)
def test_batch_tokenization_equals_per_post_tokenization(texts, rules):
    batch_words = tokenize_texts(pa.array(texts, pa.string()), rules).to_pylist()
    post_spans = [find_word_spans([text or ""], rules)[0] for text in texts]
    assert find_word_spans([text or "" for text in texts], rules) == post_spans
    assert batch_words == [[word for word, _, _ in spans] for spans in post_spans]
    for text, spans in zip(texts, post_spans, strict=True):
        assert all(word and " " not in word and 0 <= start < end <= len(text) for word, start, end in spans)


@given(
    st.lists(st.from_regex(r"[a-zéñ]{6,9}", fullmatch=True)),
    st.sampled_from([" ", ", ", "\r\n", " 🎉 ", "\u00a0"]),
)
def test_case_and_separators_change_nothing(words, separator):
    assert tokenize_text(separator.join(words).upper(), WordRules()) == words


def test_overlong_tokens_are_dropped():
    assert extract_terms("a" * 100) == extract_terms("a1" * 50_000) == []


def test_tag_normalization_ignores_case_width_and_hash_but_not_accents():
    assert {normalize_tag(tag) for tag in ("Café", "#CAFÉ", " ＃ｃａｆé", "cafe\u0301")} == {"café"}
    assert normalize_tag("cafe") != normalize_tag("café")
    assert normalize_tag("#DİYARBAKIR") == normalize_tag("Diyarbakır")
    assert normalize_tag("C#") == "c#"


def test_stop_words_follow_the_language_and_the_file(tmp_path):
    (tmp_path / "stop.txt").write_text("Gracias\n")
    spanish = build_word_rules(TopicSettings(language="es,ja", stop_words=str(tmp_path / "stop.txt")))
    assert tokenize_text("RT gracias por el fuego, the end", spanish) == ["fuego", "the", "end"]
    default = build_word_rules(TopicSettings())
    assert tokenize_text("Don’t fire the president", default) == ["fire", "president"]
    paper = build_word_rules(resolve_settings(TopicSettings, {"preset": "paper"}))
    assert tokenize_text("WHO told us of el C++ @ann Diyarbakır", paper) == ["told", "us", "el", "diyarbakır"]
    with pytest.raises(InputError, match="choose from"):
        build_word_rules(TopicSettings(language="xx"))

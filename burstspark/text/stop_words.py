"""Construction of `WordRules` (stop words and function words) from settings. Needs no Spark or JVM."""

import tomllib
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib import resources

import pyarrow as pa
import stopwordsiso

from burstspark.errors import InputError
from burstspark.ingest.side_files import read_lines
from burstspark.settings import Settings
from burstspark.text.normalization import normalize_text
from burstspark.text.tokenizer import WordRules, tokenize_texts

_PLATFORM_STOP_WORDS = ["rt", "qt", "via", "http", "https"]


def build_word_rules(settings: Settings) -> WordRules:
    is_paper = settings.word_rules == "paper"
    custom_words = read_lines(settings.stop_words, settings.encoding) if settings.stop_words else []
    languages = (settings.language or "").lower().replace(",", " ").split()
    if is_paper:
        words = [word for code in languages or ["en"] for word in _get_language_stop_words(code)]
        stop_words = _tokenize_stop_words([*_PLATFORM_STOP_WORDS, *custom_words, *words], is_paper)
        return WordRules(is_paper, stop_words)
    snowball, extra, english = (_load_function_words()[name] for name in ("snowball", "more", "english"))
    codes = languages or list(dict.fromkeys(["en", *snowball, *extra]))
    function_words: dict[str, int] = defaultdict(int)
    for bit, code in enumerate(codes):
        words = list(_get_language_stop_words(code)) if languages or code in snowball else []
        for word in map(normalize_text, words + extra.get(code, "").split()):
            # Explicit languages share `ENGLISH_BIT`, so they apply to every post.
            function_words[word] |= 1 if languages else 1 << bit
    emphasis_words = english["never_names"].split() if "en" in codes else []
    stop_words = _tokenize_stop_words([*_PLATFORM_STOP_WORDS, *custom_words], is_paper).union(emphasis_words)
    return WordRules(is_paper, stop_words, dict(function_words), frozenset(english["lookalikes"].split()))


@cache
def _load_function_words() -> dict[str, dict[str, str]]:
    return tomllib.loads(resources.files(__package__).joinpath("function_words.toml").read_text("utf-8"))


def _get_language_stop_words(code: str) -> Iterable[str]:
    """Return the Snowball list for `code`, which has only function words, or else the Stopwords ISO list.

    Stopwords ISO covers more languages, but some of its lists include content words such as "fire" and "president".
    """
    if code in _load_function_words()["snowball"]:
        return _load_function_words()["snowball"][code].split()
    if code != "none" and not stopwordsiso.has_lang(code):
        choices = ", ".join(sorted(stopwordsiso.langs()))
        raise InputError(f"--language {code}: choose from auto, none, {choices}")
    return stopwordsiso.stopwords(code)


def _tokenize_stop_words(lines: list[str], is_paper: bool) -> frozenset[str]:
    """Return the words in `lines`, normalized by the tokenizer."""
    return frozenset(tokenize_texts(pa.array(lines), WordRules(is_paper)).flatten().to_pylist())

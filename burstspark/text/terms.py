"""Term extraction from a chunk (text without whitespace), before stop words and function words are removed.

`extract_terms` implements the default rules, and `extract_paper_terms` those of `--preset paper`.
"""

import html
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate

import regex

from burstspark.text.normalization import normalize_case, normalize_text

MAX_WORD_LENGTH = 60
MAX_LINK_LENGTH = 120

SOUTHEAST_ASIAN_SCRIPTS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER_CLASS = rf"[[\p{{L}}\p{{N}}]--[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}ー{SOUTHEAST_ASIAN_SCRIPTS}]]"
SPACED_WORD_PATTERN = rf"{_LETTER_CLASS}[{_LETTER_CLASS}\p{{M}}]*+"

# Hangul is split from other letters. A soft hyphen or a joiner does not end a word.
_WORD_START_CLASS = rf"[{_LETTER_CLASS}--[\p{{Hangul}}\p{{No}}ｰﾞﾟʼℹ]]"
_LETTER_RUN_PATTERN = rf"{_WORD_START_CLASS}[{_WORD_START_CLASS}\p{{M}}\u00ad\u200c\u200d\u2060]*+"
_URL_CHARACTER_CLASS = r"""[[!-~]--["<>]]"""
_TERM_PATTERN = regex.compile(
    rf"""
      (?P<link>(?i:https?:/*|www\.|(?:[a-z0-9-]{{1,40}}\.){{1,4}}[a-z]{{2,6}}/){_URL_CHARACTER_CLASS}*+…?)
    | (?://|回复|回覆)@[\w-]*                          # whom a Weibo post forwards or answers
    | \[(?:\p{{Han}}{{1,4}}|good|ok|[a-z]{{2,4}}\p{{Han}}{{1,4}})\]  # a Weibo emoticon
    | [A-Za-z0-9_.+-]{{1,64}}@[\w-]+\.[A-Za-z.]{{2,}}  # an e-mail address
    | [0-9]{{1,2}}(?i:[ap]m)\b                        # a time
    | (?P<mention>[@＠](?:[A-Za-z0-9_]++(?:[.@-][A-Za-z0-9_]++)*+(?!\p{{Han}})|[\w-]{{2,30}}+)…?)
    | (?P<initials>(?:[A-Za-z]\.){{2,8}}+(?![a-z])|(?:[A-Z]\.){{1,7}}[A-Z]\b)
    | (?P<symbols>[A-Za-z]{{1,12}}\+\+|[A-Za-z]\#(?!\w)|[A-Z]{{1,3}}&[A-Z]{{1,2}}\b  # C++, C#, AT&T
        | [A-Za-z]{{1,7}}[-‑][0-9]{{1,3}}(?:\.[0-9])?[A-Za-z]?(?![A-Za-z0-9]|[-.,][0-9]))  # F-35
    | (?P<number>[0-9]++(?:[.,:/-][0-9]++)*+(?![{_WORD_START_CLASS}_])|[0-9]++(?:[.,:][0-9]++)++[A-Za-z]*)
    | (?P<word>{_LETTER_RUN_PATTERN}(?:['’ʼ_]{_LETTER_RUN_PATTERN})*+…?)
    | (?P<katakana>[\p{{Katakana}}ーｰﾞﾟ]{{2,}})
    | (?P<hangul>\p{{Hangul}}{{2,}})
    | (?P<han>\p{{Han}}+)
    | (?P<thai>[{SOUTHEAST_ASIAN_SCRIPTS}]+)
    """,
    regex.VERBOSE | regex.V1,
)
# Numbers that can be names: 737, 9/11, 7.2. Shorter or round numbers, times and long dates are too frequent,
# and a recent year would burst when it begins.
_NUMERIC_NAME_PATTERN = regex.compile(
    r"(?!199\d$|20[0-3]\d$)[1-9]\d{2,4}(?<!00)|\d\d?/\d\d|\d\d?(\.\d\d?){1,2}"
)
_URL_COMPONENTS_PATTERN = regex.compile(
    r"(?:https?://)?(?:www\.)?((?:[a-z0-9-]+\.)+[a-z]{2,})(?::\d+)?([/?][^#]*)?(?:#.*)?"
)
_SHORT_URL_PATTERN = re.compile(r"https?://(?!www)[a-z]{1,20}\.[a-z]{2,3}/[A-Za-z0-9]{1,40}")
_TRACKING_PARAMETER_PATTERN = regex.compile(
    r"(?<=[?&])(utm_\w+|fbclid|gclid|igshid|si|ref|ref_src|feature)=[^&]*&?"
)
_MAX_SHORTENER_HOST_LENGTH = 6  # a bare t.co or bit.ly is the remainder of a truncated link
_ELISION_PATTERN = regex.compile(
    r"(?:[cdjlmnst]|(?:jus|lors|puis|quoi)?qu|(?:a|da|de|ne|su|co|que)ll|un|quest)'(?=[aeiouyhàáâèéêìíîïòóôùúœ])"
)
# English contractions, and Turkish case suffixes on a name.
_APOSTROPHE_SUFFIX_PATTERN = regex.compile(
    r"'(?:[sdm]|ll|[rv]e|n?[dt][ae](?:n|ki)?|[ny]?[iuü]n?|[ny]?[ae]|y?l[ae]|l[iuü])$"
)
_KOREAN_PARTICLE_PATTERN = regex.compile(
    r"(?<=..)들?(?:(?:에서|에게|한테|께서|으로|부터|까지|처럼|보다|[에로과와])[는도의만]?"
    r"|이?라[고는]|이[다나랑며고야]|이었다|입니다|이에요|예요|마다|조차|[이가은는을를도만]|(?<![주회])의)$"
)
# Text that Weibo inserts: "forwarded", "from the topic" and, before a link, "details".
_WEIBO_BOILERPLATE_PATTERN = "[转轉][发發]微[博薄]|来自话题|(?:话题)?详情$"
# Chinese pronouns and particles rarely occur inside longer words, so no bigram spans one.
_HAN_UNIT_PATTERN = "[終完]了|也[门門]|[^也的了是我你他她它们們这這吗嗎呢啊呀吧么麼啦哦嘛]"
_HAN_RUN_PATTERN = regex.compile(
    rf"(?:{_WEIBO_BOILERPLATE_PATTERN})(*SKIP)(*FAIL)|(?:(?!{_WEIBO_BOILERPLATE_PATTERN})(?:{_HAN_UNIT_PATTERN}))+"
)
# These occur in many words, such as 首都 or 就业, but a bigram of two of them is a function word.
_HAN_FUNCTION_CHARACTERS = frozenset(
    "就都不还還又很在有没沒和与與要来來去个個一好那些太才再能可被把给給让讓说說得着"
)

_PAPER_TERM_PATTERN = regex.compile(
    rf"""
      (?:https?://|www\.|[a-z0-9.-]{{1,60}}\.[a-z]{{2,6}}/)[!-~]*  # a link
    | [a-z0-9_.+-]{{0,64}}@[a-z0-9_.@-]+                           # a mention or an address
    | (?P<initials>(?:[a-z]\.){{2,8}}+)
    | (?P<word>{SPACED_WORD_PATTERN}(?:['_]{SPACED_WORD_PATTERN})*|[\p{{Katakana}}ー]+)
    | (?P<han>\p{{Han}}+)
    | (?P<thai>[{SOUTHEAST_ASIAN_SCRIPTS}]+)
    """,
    regex.VERBOSE | regex.V1,
)
# Platforms end a truncated text with an ellipsis.
_TRUNCATED_WORD_PATTERN = regex.compile(rf"{SPACED_WORD_PATTERN}…$", regex.V1)


class TermKind(IntEnum):
    """The surface form of a term."""

    PLAIN = 0
    UPPERCASE = 1
    NAME = 2  # marked by a hash, a dollar sign or dots: #who, $ALL, U.S.
    MENTION = 3


Term = tuple[str, int, int, TermKind]  # normalized word, start and end offsets in the chunk, kind


def build_ngrams(units: Sequence[str], size: int) -> list[tuple[str, int, int]]:
    """Return (n-gram, start, end) for each `size` consecutive `units`, in characters. Fewer units give one n-gram."""
    offsets = [0, *accumulate(map(len, units))]
    spans = [(i, min(i + size, len(units))) for i in range(max(1, len(units) - size + 1))]
    return [("".join(units[i:j]), offsets[i], offsets[j]) for i, j in spans]


def extract_terms(chunk: str) -> list[Term]:
    """Return the terms of `chunk` under the default rules.

    Unspaced scripts yield overlapping n-grams: bigrams of Han characters, and trigrams of Thai, Lao, Khmer or Burmese
    graphemes. Hiragana, which is mostly grammatical, yields none.
    """
    if (word := chunk.rstrip(".,:;!?")).isascii() and word.isalpha():  # fast path for most chunks
        kind = TermKind.UPPERCASE if word.isupper() else TermKind.PLAIN
        return [(word.lower(), 0, len(word), kind)] if len(word) <= MAX_WORD_LENGTH else []
    if _SHORT_URL_PATTERN.fullmatch(chunk):  # fast path for most distinct chunks
        return [(chunk.partition("//")[2].lower(), 0, len(chunk), TermKind.NAME)]
    return [term for match in _TERM_PATTERN.finditer(chunk) for term in _iter_match_terms(match, chunk)]


def _iter_match_terms(match: regex.Match[str], chunk: str) -> Iterator[Term]:
    text, (start, end) = match[0], match.span()
    if text.endswith("…") and end == len(chunk):  # the platform truncated this term
        return
    text = text.removesuffix("…")
    end = start + len(text)
    match match.lastgroup:
        case "link":
            if not text.endswith("...") and (link := _normalize_url(text := text.rstrip(".,;:!?)]'"))):
                yield link, start, start + len(text), TermKind.NAME
        case "mention":
            yield normalize_text(text)[:MAX_WORD_LENGTH], start, end, TermKind.MENTION
        case "initials":
            yield text.lower().replace(".", ""), start, end, TermKind.NAME
        case "symbols":
            yield text.lower().replace("‑", "-"), start, end, TermKind.NAME
        case "number" if _NUMERIC_NAME_PATTERN.fullmatch(text):
            yield text, start, end, TermKind.PLAIN
        case "word" | "katakana" if len(text) <= MAX_WORD_LENGTH:
            yield from _iter_word_terms(
                text, start, has_name_prefix=chunk[start - 1 : start] in ("#", "＃", "$")
            )
        case "hangul" if len(text) <= MAX_WORD_LENGTH:
            noun = _KOREAN_PARTICLE_PATTERN.sub("", normalize_text(text))
            yield noun, start, min(start + len(noun), end), TermKind.PLAIN
        case "han":
            for run in (run for run in _HAN_RUN_PATTERN.finditer(text) if len(run[0]) > 1 or len(text) == 1):
                yield from _iter_han_bigrams(run[0], start + run.start())
        case "thai":
            ngrams = build_ngrams(regex.findall(r"\X", text), 3)
            yield from ((normalize_text(p), start + i, start + j, TermKind.PLAIN) for p, i, j in ngrams)


def _iter_han_bigrams(run: str, start: int) -> Iterator[Term]:
    run = normalized if len(normalized := normalize_text(run)) == len(run) else run
    for index in range(max(1, len(run) - 1)):
        if not _HAN_FUNCTION_CHARACTERS.issuperset(bigram := run[index : index + 2]):
            yield bigram, start + index, start + index + len(bigram), TermKind.PLAIN


def _iter_word_terms(text: str, start: int, *, has_name_prefix: bool) -> Iterator[Term]:
    """Yield the word in `text` without an elided article or an apostrophe suffix."""
    word, end = normalize_text(text), start + len(text)
    if not word.isalnum():
        word = word.replace("ʼ", "'").replace(" ", "")  # some ligatures expand to several words
        if elision := _ELISION_PATTERN.match(word):
            word, start = word[elision.end() :], start + elision.end()
        if suffix := _APOSTROPHE_SUFFIX_PATTERN.search(word):
            word, end = word[: suffix.start()], end - len(suffix[0])
    if word and not word.isdigit() and start < end:
        kind = TermKind.NAME if has_name_prefix else TermKind.UPPERCASE if text.isupper() else TermKind.PLAIN
        yield word, start, end, kind


def _normalize_url(text: str) -> str | None:
    """Return the host and path without tracking parameters, or None if `text` is not a complete URL."""
    match = _URL_COMPONENTS_PATTERN.fullmatch(text.lower())
    if not match:
        return None
    host, path = match[1], match[2] or ""
    path = (_TRACKING_PARAMETER_PATTERN.sub("", path) if "?" in path else path).rstrip("/?&")
    return (host + path)[:MAX_LINK_LENGTH] if path or len(host) > _MAX_SHORTENER_HOST_LENGTH else None


def extract_paper_terms(chunk: str) -> list[str]:
    """Return the words of `chunk` under `--preset paper`: no mentions, links, numbers or symbols."""
    if chunk.isascii() and chunk.isalpha():
        return [chunk.lower()] if 1 < len(chunk) <= MAX_WORD_LENGTH else []
    if "&" in chunk:
        chunk = html.unescape(html.unescape(chunk))  # exports often escape twice
    if chunk.endswith("…") and len(chunk) <= MAX_WORD_LENGTH:
        chunk = _TRUNCATED_WORD_PATTERN.sub("", chunk)
    words = []
    for match in _PAPER_TERM_PATTERN.finditer(normalize_case(chunk)):
        if match.lastgroup == "word":
            word = match[0].removesuffix("'s")
            if 1 < len(word) <= MAX_WORD_LENGTH and not word.isdigit():
                words.append(word)
        elif match.lastgroup == "initials":
            words.append(match[0].replace(".", ""))
        elif match.lastgroup == "han":
            words += [ngram for ngram, _, _ in build_ngrams(match[0], 2)]
        elif match.lastgroup == "thai":
            words += [ngram for ngram, _, _ in build_ngrams(regex.findall(r"\X", match[0]), 3)]
    return words

"""Extractive headlines, and the expansion of character n-grams to phrases in scripts without spaces."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import regex

from burstspark.text.tokenizer import WordSpan

MAX_HEADLINE_WIDTH = 110  # columns (2 per Chinese character): one line of a table or a digest
UNPENALIZED_HEADLINE_WIDTH = 70  # columns up to which there is no length penalty
FRAGMENT_SCORE_FACTOR = 0.7  # applies to questions and to excerpts that lack their start or end

# Posts are split at links, repost attributions, line breaks and sentence ends, but not after abbreviations ("Sen.").
_SENTENCE_BOUNDARY = re.compile(
    r"""
      https?(?::\S*|$) | \bwww\.\S+ | (?<!\w)[RQM]T:?\s+@[\w.-]+:? | //@[^\s:：]+[:：]? | \bvia\s+@\w+
    | \s*[\n\r|]+\s* | \w*… | (?<=[!?])\s+ | (?<=[。！？；】])(?![。！？；】])
    | (?<=\.)(?<!\b\w\.)(?<!\b[A-Zv][a-z]\.)(?<!\b[A-Z][a-z]{2}\.)\s+
    """,
    re.VERBOSE,
)
_CLAUSE_BOUNDARY = re.compile(r"[,:;–—]\s+|[，、：]")
_SENTENCE_PREFIX = re.compile(r"(?:[\s.]*@[\w.-]+[:,]?\s+)+(?=[A-Z])|[^\w#@$\"“'‘¿¡【《(\[]*")
_TAG_OR_MENTION = re.compile(r"[#@$]\w+")
_WIDE_CHARACTER = regex.compile(r"[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]")
_SENTENCE_TERMINATORS = '.!?。！？】"”)'

MIN_PHRASE_SUPPORT = 0.7  # share of an n-gram's texts that must contain the extended phrase
MAX_PHRASE_LENGTH = 7  # characters: enough for a name or an idiom, but not for a reposted sentence
_UNSPACED_SCRIPT_RUN = regex.compile(r"[\p{Han}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+")


def extract_headline(posts: Sequence[tuple[str, list[WordSpan]]], weights: Mapping[str, float]) -> str:
    """Return the verbatim excerpt with the highest sum of word `weights` times readability, or "" if all are 0."""
    best, best_score = "", 0.0
    for text, words in posts:
        for start, end, is_complete in _iter_headline_spans(text, words):
            excerpt = text[start:end].rstrip(" \t-–—:;,，、：")
            span_words = dict.fromkeys(word for word, first, _ in words if start <= first < end)
            score = sum(weights.get(word, 0) for word in span_words)
            score *= _score_readability(excerpt, is_complete) if score > best_score else 0
            best, best_score = (excerpt, score) if score > best_score else (best, best_score)
    return best


def _iter_headline_spans(text: str, words: list[WordSpan]) -> Iterator[tuple[int, int, bool]]:
    """Yield (start, end, is_complete) for each sentence. One that is too wide is truncated, once from each clause."""
    boundaries = [
        (0, 0),
        *(match.span() for match in _SENTENCE_BOUNDARY.finditer(text)),
        (len(text), len(text)),
    ]
    for (_, start), (end, _) in itertools.pairwise(boundaries):
        prefix = _SENTENCE_PREFIX.match(text, start, max(start, end))
        start = prefix.end() if prefix else start
        sentence = text[start:end].rstrip()
        if not sentence:
            continue
        max_length = MAX_HEADLINE_WIDTH * len(sentence) // _measure_display_width(sentence)
        if len(sentence) <= max_length and sentence[-1] in _SENTENCE_TERMINATORS:
            yield start, end, True
            continue
        clauses = (
            []
            if len(sentence) <= max_length
            else [clause.end() for clause in _CLAUSE_BOUNDARY.finditer(text, start, end)]
        )
        for first in [start, *clauses]:
            # End on a content word, not on a stop word such as the "at" before a link.
            ends = [
                word_end
                for _, word_start, word_end in words
                if first <= word_start and word_end <= min(end, first + max_length)
            ]
            if ends and len(sentence) <= max_length:
                yield first, end if re.search(r"\d", text[ends[-1] : end]) else ends[-1], True
            elif ends:
                yield first, ends[-1], False


def _score_readability(excerpt: str, is_complete: bool) -> float:
    """Score `excerpt` from 0 to 1, highest for a short, complete statement without tags or mentions."""
    if not excerpt:
        return 0.0
    is_fragment = not is_complete or excerpt[0].islower() or excerpt.endswith(("?", "？"))
    plain_share = 1 - sum(map(len, _TAG_OR_MENTION.findall(excerpt))) / len(excerpt)
    return (
        (FRAGMENT_SCORE_FACTOR if is_fragment else 1)
        * min(1, 0.1 + plain_share / 0.8)
        * (UNPENALIZED_HEADLINE_WIDTH / max(_measure_display_width(excerpt), UNPENALIZED_HEADLINE_WIDTH))
        ** 0.5
    )


def _measure_display_width(text: str) -> int:
    return len(text) if text.isascii() else len(text) + len(_WIDE_CHARACTER.findall(text))


def expand_to_phrases(words: Sequence[str], texts: Sequence[str], max_count: int) -> list[str]:
    """Return up to `max_count` of `words`, with n-grams extended to phrases, skipping those that overlap a phrase."""
    phrases: list[str] = []
    vocabulary = set(words)
    for word in words:
        if len(phrases) == max_count:
            break
        if not _UNSPACED_SCRIPT_RUN.fullmatch(word):
            phrases.append(word)
        elif not any(word in phrase or word[0] == phrase[-1] or word[-1] == phrase[0] for phrase in phrases):
            phrases.append(_extend_ngram(word, [text for text in texts if word in text], vocabulary))
    return list(dict.fromkeys(phrases))


def _extend_ngram(ngram: str, texts: list[str], vocabulary: set[str]) -> str:
    """Extend `ngram` only by n-grams in `vocabulary` (the top-weighted words), so that it stops at a particle."""
    phrase, size = ngram, len(ngram)
    while texts and len(phrase) < MAX_PHRASE_LENGTH:
        extensions: Counter[str] = Counter()
        for text in texts:
            if (index := text.find(phrase)) >= 0:
                extensions.update(
                    [text[index : index + len(phrase) + 1], text[max(index - 1, 0) : index + len(phrase)]]
                )
        candidates = (
            (extension, count)
            for extension, count in extensions.most_common()
            if extension != phrase and extension[:size] in vocabulary and extension[-size:] in vocabulary
        )
        candidate, count = next(candidates, ("", 0))
        if count < MIN_PHRASE_SUPPORT * len(texts):
            break
        phrase = candidate
    return phrase

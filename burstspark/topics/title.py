"""A row's title: a neutral label of two to five words, built from the phrases that its posts share."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from burstspark.text.phrases import has_unspaced_script
from burstspark.text.tokenizer import WordSpan

TARGET_TITLE_WORDS, MAX_TITLE_WORDS = 3, 5
# A title is built from this many top words, if they have this share of the top weight.
CANDIDATE_WORDS, MIN_CANDIDATE_WEIGHT_RATIO = 7, 0.1
MAX_SUPPORT_TEXTS = 40  # texts that are searched for each phrase
TAG_WEIGHT_FACTOR = 0.2  # a hashtag or a mention is used only if the plain words say little
_WORD_GAP = re.compile(r"[ -]|['’]s | [^\W\d]{1,3} ")  # within a phrase: a space, or one short function word


class _Phrase(NamedTuple):
    score: float
    text: str
    words: frozenset[str]
    is_tag: bool


def build_title(
    posts: Sequence[tuple[str, list[WordSpan]]],
    weights: Mapping[str, float],
    top_words: Sequence[str],
    texts: Sequence[str],
) -> str:
    """Join the best phrases of `posts` that consist of `top_words`. A phrase is better the more of `texts` have it."""
    if top_words and has_unspaced_script(top_words[0]):
        return " ".join(top_words[:2])
    step = -(-len(texts) // MAX_SUPPORT_TEXTS)
    lowered, phrases = [text.lower() for text in texts[::step]], {}
    word_counts = {
        word: sum(word in text for text in lowered)
        for word in top_words[:CANDIDATE_WORDS]
        if weights.get(word, 0) >= MIN_CANDIDATE_WEIGHT_RATIO * weights.get(top_words[0], 0)
    }
    for text, spans in posts:
        for excerpt, words, is_tag in _iter_phrases(text, [span for span in spans if span[0] in word_counts]):
            if (key := excerpt.lower()) not in phrases:
                # The share of the texts with its rarest word that have the whole phrase; once is a coincidence.
                rarest_count = min(word_counts[word] for word in words)
                support = max(0.5, sum(key in other for other in lowered) - 0.5) / max(
                    0.5, rarest_count - 0.5
                )
                score = (
                    (TAG_WEIGHT_FACTOR if is_tag else 1)
                    * sum(weights[word] for word in words)
                    * min(1, support) ** 0.5
                )
                phrases[key] = _Phrase(score, excerpt, frozenset(words), is_tag)
    # The title starts with a phrase that has the top word, unless that is only ever a hashtag or a mention.
    plain_words = {word for phrase in phrases.values() if not phrase.is_tag for word in phrase.words}
    main_word = next((word for word in top_words if word in plain_words), None)
    parts: list[str] = []
    covered: set[str] = set()
    for phrase in sorted(phrases.values(), key=lambda phrase: (main_word not in phrase.words, -phrase.score)):
        title = " ".join(parts).lower()
        is_repeat = any(
            word in title.replace(" ", "") or any(other in word for other in covered if len(other) > 3)
            for word in phrase.words
        )
        if (
            len(title.split()) < TARGET_TITLE_WORDS
            and len(f"{title} {phrase.text}".split()) <= MAX_TITLE_WORDS
            and not is_repeat
        ):
            parts.append(phrase.text)
            covered |= phrase.words
    title = " ".join(parts)
    spare_words = [word for word in top_words if word not in covered]
    title = " ".join([*parts, *spare_words[: max(0, 2 - len(title.split()))]])
    return title[:1].upper() + title[1:] if title.split()[:1] == title.lower().split()[:1] else title


def _iter_phrases(text: str, spans: list[WordSpan]) -> Iterator[tuple[str, list[str], bool]]:
    """Yield each run of adjacent `spans`: its excerpt, its words, and whether it has a hashtag, mention or link."""
    for first, (_, start, _) in enumerate(spans):
        for last in range(first, min(first + MAX_TITLE_WORDS - 1, len(spans))):
            if last > first and not _WORD_GAP.fullmatch(text, spans[last - 1][2], spans[last][1]):
                break
            if len({span[0] for span in spans[first : last + 1]}) <= last - first:
                break
            excerpt = text[start : spans[last][2]]
            is_tag = any(mark in text[max(start - 1, 0) : spans[last][2]] for mark in "#@/")
            # Capitals for emphasis are dropped, and those of a short acronym are kept.
            words = [
                word.capitalize() if word.isupper() and len(word) > 5 else word for word in excerpt.split(" ")
            ]
            yield (
                " ".join(words),
                [span[0] for span in spans[first : last + 1]],
                is_tag,
            )

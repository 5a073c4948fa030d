"""Tokenization. A post's words depend only on its text and the `WordRules`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.text.terms import Term, TermKind, extract_paper_terms, extract_terms
from burstspark.utils.arrays import (
    ArrowColumn,
    build_list_array,
    compute_offsets,
    dictionary_encode,
    flatten_lists,
)

WordSpan = tuple[str, int, int]  # a word, with its start and end offsets in a text

ENGLISH_BIT = 1  # the first language's bit; its function words are removed from every post
_ATTRIBUTION_WORDS = ("rt", "mt", "qt", "via")  # a mention after one of these is an attribution
_MAX_ACRONYM_LENGTH = 3  # longer uppercase function words are emphasis: THIS, NEVER


@dataclass(frozen=True)
class WordRules:
    """Which terms to remove. `stop_words` are removed from every post.

    `function_words` maps a word to a bitmask of languages, and the word is removed from posts in those languages.
    `english_homographs` are the function words of other languages that are also English words.
    """

    paper: bool = False
    stop_words: frozenset[str] = frozenset()
    function_words: Mapping[str, int] = field(default_factory=dict)
    english_homographs: frozenset[str] = frozenset()


def tokenize_texts(texts: ArrowColumn, rules: WordRules) -> pa.ListArray:
    """Return the words of each text, in order. Python processes each distinct chunk only once."""
    chunk_offsets, chunks = flatten_lists(pc.utf8_split_whitespace(texts))
    chunk_ids, distinct_chunks = dictionary_encode(chunks)
    term_index = _TermIndex(rules)
    chunk_terms = [_extract_chunk_terms(chunk, rules) for chunk in distinct_chunks.to_pylist()]
    ids = [term_index.setdefault((t[0], t[3]), len(term_index)) for terms in chunk_terms for t in terms]
    ids_by_chunk = build_list_array(
        compute_offsets(np.fromiter(map(len, chunk_terms), int)), np.array(ids, np.int32)
    )
    term_offsets, flat_ids = flatten_lists(ids_by_chunk.take(chunk_ids))
    offsets, term_ids = term_offsets[chunk_offsets], flat_ids.to_numpy().astype(np.intp)
    is_kept = term_index.mark_retained(term_ids, offsets)
    words = pa.array([word for word, _ in term_index], pa.string()).take(term_ids[is_kept])
    return build_list_array(compute_offsets(is_kept)[offsets], words)


def find_word_spans(texts: Sequence[str], rules: WordRules) -> list[list[WordSpan]]:
    """Return the words that `tokenize_texts` finds in each text, with their character offsets."""
    term_index, offsets = _TermIndex(rules), [0]
    spans, term_ids = [], []
    for text, chunks in zip(
        texts, pc.utf8_split_whitespace(pa.array(texts, "string")).to_pylist(), strict=True
    ):
        position = 0
        for chunk in chunks:
            position = text.index(chunk, position)
            for word, start, end, kind in _extract_chunk_terms(chunk, rules):
                spans.append((word, position + start, position + end))
                term_ids.append(term_index.setdefault((word, kind), len(term_index)))
            position += len(chunk)
        offsets.append(len(term_ids))
    is_kept = term_index.mark_retained(np.array(term_ids, np.int32), np.array(offsets)).tolist()
    return [list(compress(spans[first:end], is_kept[first:end])) for first, end in pairwise(offsets)]


def _extract_chunk_terms(chunk: str, rules: WordRules) -> list[Term]:
    if not rules.paper:
        return extract_terms(chunk)
    if chunk.isascii() and chunk.startswith(("http://", "https://", "@")):
        return []
    # The paper rules normalize before splitting, so a word changed by normalization gets the whole chunk's span.
    lower = chunk.lower() if len(chunk.lower()) == len(chunk) else chunk
    terms = []
    start = -1
    for word in extract_paper_terms(chunk):
        start = lower.find(word, start + 1)
        terms.append((word, max(start, 0), len(chunk) if start < 0 else start + len(word), TermKind.NAME))
    return terms


class _TermIndex(dict[tuple[str, TermKind], int]):
    """An id for each distinct (word, kind), so that filtering can be vectorized over a block of posts."""

    def __init__(self, rules: WordRules) -> None:
        self.rules = rules

    def mark_retained(self, term_ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return a mask over `term_ids` (term_count,) of the terms to keep.

        `offsets` has shape (post_count + 1,): post `i` has `term_ids[offsets[i] : offsets[i + 1]]`.
        """
        rules = self.rules
        words = [word for word, _ in self]
        is_stop_word = np.array([word in rules.stop_words for word in words], bool)
        if rules.paper:
            return ~is_stop_word[term_ids]
        kinds = np.fromiter((kind for _, kind in self), np.int8)
        lengths = np.array([len(word) for word in words], np.int32)
        languages = np.array([rules.function_words.get(word, 0) for word in words], np.int64)
        languages[kinds == TermKind.NAME] = 0
        is_homograph = np.array([word in rules.english_homographs for word in words], bool)
        is_attribution = np.array([word in _ATTRIBUTION_WORDS for word in words], bool)

        # Single characters from U+2E80 on (Han) can be words.
        is_letter = (lengths == 1) & np.array([word < "\u2e80" for word in words], bool)
        is_kept = ~(is_stop_word | is_letter)[term_ids]

        post_indices = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
        is_mention = (kinds == TermKind.MENTION)[term_ids]
        is_kept &= ~(is_mention & _mark_successors(is_attribution[term_ids], post_indices))
        is_uppercase = (kinds == TermKind.UPPERCASE)[term_ids]
        is_short = (lengths <= _MAX_ACRONYM_LENGTH)[term_ids]
        is_acronym = is_uppercase & is_short & ~_mark_uppercase_runs(is_uppercase, post_indices)
        candidates = np.flatnonzero((languages != 0)[term_ids] & ~is_acronym)
        term_ids, post_indices = term_ids[candidates], post_indices[candidates]
        votes = np.where(is_homograph, 0, languages)[term_ids]
        post_languages = ENGLISH_BIT | _detect_languages(votes, post_indices, len(offsets) - 1)
        is_kept[candidates] &= languages[term_ids] & post_languages[post_indices] == 0
        return is_kept


def _mark_successors(is_marked: np.ndarray, post_indices: np.ndarray) -> np.ndarray:
    """Mark each term that directly follows a marked term of the same post. All shapes are (term_count,)."""
    mask = np.zeros(len(post_indices), bool)
    mask[1:] = is_marked[:-1] & (post_indices[1:] == post_indices[:-1])
    return mask


def _mark_uppercase_runs(is_uppercase: np.ndarray, post_indices: np.ndarray) -> np.ndarray:
    """Mark each term in a run of three or more uppercase terms. All shapes are (term_count,)."""
    is_second = is_uppercase & _mark_successors(is_uppercase, post_indices)
    is_third = is_uppercase & _mark_successors(is_second, post_indices)
    padded = np.append(is_third, [False, False])
    return is_third | padded[1:-1] | padded[2:]


def _detect_languages(votes: np.ndarray, post_indices: np.ndarray, post_count: int) -> np.ndarray:
    """Return a bitmask per post, shape (post_count,), of the languages with most non-English function words.

    `votes` (language bitmasks) and `post_indices` have shape (term_count,). A language needs two such words, or one
    and no English ones, so that the El of El Paso does not make a post Spanish.
    """
    languages = np.zeros(post_count, np.int64)
    is_english = votes & ENGLISH_BIT != 0
    non_english = np.flatnonzero((votes != 0) & ~is_english)
    if len(non_english):
        posts, starts = np.unique(post_indices[non_english], return_index=True)
        bits = np.unpackbits(votes[non_english].view(np.uint8), bitorder="little").reshape(-1, 64)
        counts = np.add.reduceat(bits, starts, dtype=np.int32)
        has_english = np.bincount(post_indices[votes == ENGLISH_BIT], minlength=post_count)[posts] > 0
        is_best = (counts == counts.max(axis=1, keepdims=True)) & (counts > has_english[:, None])
        languages[posts] = np.packbits(is_best, bitorder="little").view(np.int64)
    return languages

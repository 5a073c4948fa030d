"""The observed and expected counts per interval of any word, phrase or tag, bursty or not."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from burstspark.detection.detector import Detector, compute_poisson_llr, filter_runs_by_score
from burstspark.detection.signal import Signal, estimate_uncapping_factor
from burstspark.errors import InputError
from burstspark.query.focus import Focus, read_group_volumes
from burstspark.report.curves import Curve
from burstspark.report.printing import RowDict
from burstspark.storage.manifest import Part
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import ROW_TABLES
from burstspark.text import phrases
from burstspark.text.normalization import normalize_tag
from burstspark.text.stop_words import build_word_rules
from burstspark.text.tokenizer import find_word_spans
from burstspark.utils.arrays import dictionary_encode, flatten_lists, get_parent_indices, to_array, to_numpy
from burstspark.utils.timeline import to_iso

_ACCOUNT_INTERVAL_COLUMNS = ["interval", "user_key"]
_MAX_SCAN_THREADS = 4  # each holds the text of one file

TREND_SCHEMA = pa.schema(
    {
        "term": pa.string(),
        "start": pa.string(),
        "observed": pa.int64(),
        "expected": pa.float64(),
        "bursty": pa.bool_(),
    }
)
TREND_COLUMNS = TREND_SCHEMA.names


class TrendCounts(NamedTuple):
    """Both fields are `[intervals]`, and are named after columns of the `counts` table."""

    observed: np.ndarray
    counted: np.ndarray  # after the per-account cap


def count_term_occurrences(result: ResultReader, query: str, group: str | None = None) -> TrendCounts:
    """Count the posts that match `query`, or the uses of the tags that do. Use the `counts` table if it suffices."""
    texts = phrases.split_alternatives(query)
    if not all(terms := list(map(normalize_tag, texts))):
        raise InputError(f"{query!r} is no word, phrase or tag")
    is_stored = result.has_table("counts") and group is None
    if result.job == "tags":
        pattern = phrases.build_key_pattern(terms)
        if not is_stored:
            return _count_matching_rows(
                result, group, ["tags"], lambda rows: _find_tags(rows["tags"], pattern)
            )
        key, prefixes = pc.field("key"), map(phrases.get_key_prefix, terms)
        in_range = reduce(
            or_, ((key >= prefix) & (key < prefix + chr(sys.maxunicode)) for prefix in prefixes)
        )
        return _read_stored_counts(result, in_range & pc.match_substring_regex(key, pattern))

    vocabulary = to_array(result.read_table("vocabulary", ["word"])["word"])
    if not (words := _find_vocabulary_words(result, texts, vocabulary)):
        return _count_matching_rows(result, group, ["text"], lambda rows: _find_texts(rows["text"], texts))
    if is_stored and len(words) == 1:
        return _read_stored_counts(
            result, (pc.field("kind") == "word") & (pc.field("key") == words[0].as_py())
        )
    values = {"words": pc.index_in(words, vocabulary), "rare_words": words}
    return _count_matching_rows(result, group, list(values), partial(_find_list_values, values))


def _find_vocabulary_words(
    result: ResultReader, texts: Sequence[str], vocabulary: pa.Array
) -> pa.Array | None:
    """Return the forms of `texts` in `vocabulary`, or None unless each text is exactly one of its words."""
    # Custom stop words are not in the vocabulary, and their file may no longer exist.
    rules, terms = build_word_rules(msgspec.structs.replace(result.settings, stop_words=None)), []
    for text, spans in zip(texts, find_word_spans(list(texts), rules), strict=True):
        if len(spans) != 1:
            return None
        [(word, start, end)] = spans
        is_whole = not regex.search(r"[\w*]", text[:start] + text[end:])
        if not (is_whole and _is_always_tokenized(word) and pc.index(vocabulary, word).as_py() >= 0):
            return None
        terms.append(f'"{word}"' if text.startswith('"') else word)
    return vocabulary.filter(pc.match_substring_regex(vocabulary, phrases.build_key_pattern(terms)))


def _is_always_tokenized(word: str) -> bool:
    """Whether the tokenizer emits `word` for every text that contains it. In Chinese it emits every bigram."""
    return not phrases.has_unspaced_script(word) or bool(regex.fullmatch(r"\p{Han}{2}", word))


def _read_stored_counts(result: ResultReader, where: pc.Expression) -> TrendCounts:
    rows = result.read_table("counts", ["interval", *TrendCounts._fields], where)
    intervals, interval_count = to_numpy(rows["interval"]), len(result.timeline)
    return TrendCounts(
        *(np.bincount(intervals, to_numpy(rows[name]), interval_count) for name in TrendCounts._fields)
    )


def _count_matching_rows(
    result: ResultReader,
    group: str | None,
    columns: list[str],
    find_matches: Callable[[pa.Table], np.ndarray],
) -> TrendCounts:
    """`find_matches` returns the row indices of the matches in a table of those `columns` that a part has."""

    def read_matches(part: Part) -> pa.Table:
        rows = result.read_part(
            part, [*columns, *_ACCOUNT_INTERVAL_COLUMNS, *["group"] * (group is not None)]
        )
        rows = rows if group is None else rows.filter(pc.field("group") == group)
        return rows.select(_ACCOUNT_INTERVAL_COLUMNS).take(find_matches(rows))

    interval_count = len(result.timeline)
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_SCAN_THREADS)) as pool:
        matches = [rows for rows in pool.map(read_matches, result.get_parts(ROW_TABLES[result.job])) if rows]
    if not matches:
        return TrendCounts(np.zeros(interval_count), np.zeros(interval_count))
    by_account = pa.concat_tables(matches).group_by(_ACCOUNT_INTERVAL_COLUMNS).aggregate([([], "count_all")])
    intervals, uses = to_numpy(by_account["interval"]), to_numpy(by_account["count_all"])
    capped = np.minimum(uses, result.settings.account_cap or uses)
    return TrendCounts(
        np.bincount(intervals, uses, interval_count), np.bincount(intervals, capped, interval_count)
    )


def _find_tags(lists: pa.ChunkedArray, pattern: str) -> np.ndarray:
    offsets, tags = flatten_lists(lists)
    codes, distinct = dictionary_encode(tags)
    return get_parent_indices(offsets)[to_numpy(pc.match_substring_regex(distinct, pattern))[codes]]


def _find_list_values(values: dict[str, pa.Array], rows: pa.Table) -> np.ndarray:
    """Return the indices of the `rows` in which a list column has one of its `values`."""
    indices = [np.zeros(0, np.int64)]
    for name in values.keys() & set(rows.column_names):
        offsets, elements = flatten_lists(rows[name])
        matches = np.flatnonzero(to_numpy(pc.is_in(elements, values[name])))
        indices.append(np.searchsorted(offsets, matches, side="right") - 1)
    return np.unique(np.concatenate(indices))


def _find_texts(texts: pa.ChunkedArray, terms: Sequence[str]) -> np.ndarray:
    indices = np.arange(len(texts))
    for build_pattern in (phrases.build_substring_pattern, phrases.build_whole_word_pattern):
        is_match = pc.match_substring_regex(
            texts, "|".join(build_pattern(term.lstrip("#")) for term in terms)
        )
        texts, indices = texts.filter(is_match), indices[to_numpy(is_match)]
    return indices


def compute_trend_rows(
    result: ResultReader,
    terms: Sequence[str],
    since: str | None = None,
    until: str | None = None,
    group: str | None = None,
) -> list[RowDict]:
    """A row for each term and each interval of the period. The baseline uses every interval."""
    rows, focus = [], Focus.from_options(result, since, until, group)
    for term in terms:
        curve = compute_trend_curve(result, term, focus.group)
        in_period = (focus.first <= curve.intervals) & (curve.intervals <= focus.last)
        curve = Curve(curve.signal, *(array[in_period] for array in curve[1:]))
        starts = [
            to_iso(boundary, result.settings.timezone)
            for boundary in result.timeline.boundaries[curve.intervals]
        ]
        values = (curve.observed.astype(int), curve.expected.round(3), curve.is_bursty)
        cells = zip(starts, *(column.tolist() for column in values), strict=True)
        rows += [dict(zip(TREND_COLUMNS, (term, *interval), strict=True)) for interval in cells]
    return rows


def compute_trend_curve(result: ResultReader, term: str, group: str | None = None) -> Curve:
    """Run the result's detector on the counts of `term` in the retained intervals."""
    manifest, settings = result.manifest, result.settings
    retained = slice(manifest.first_kept, None)
    signal = "frequency" if result.job == "tags" else "posts"
    observed, capped = (values[None, retained] for values in count_term_occurrences(result, term, group))
    totals = (
        manifest.signal_volumes.get(signal, manifest.volume)
        if group is None
        else read_group_volumes(result)[group]
    )
    volume = np.array(totals, float)[retained]
    detector = Detector.from_settings(settings, result.timeline.compute_phases()).slice_span(retained)
    detection, min_evidence = detector(capped, volume), settings.min_evidence or 0
    is_bursty = filter_runs_by_score(detection.is_bursty, detection.evidence, min_evidence)
    if result.job == "tags" and group is None:
        is_bursty |= _build_tag_burst_mask(result, normalize_tag(term))[retained]
    if detector.is_adaptive:  # a run may bridge an empty interval, and omit a high one next to its peak
        is_high = (capped > settings.burst_ratio * detection.expected) & (
            capped >= (settings.min_people or 1)
        )
        is_bursty |= is_high & (compute_poisson_llr(capped, detection.expected) > min_evidence)
        is_bursty &= capped > detection.expected
    uncapping = estimate_uncapping_factor(
        Signal(signal, observed, capped, detection.expected, detection.evidence, is_bursty)
    )
    intervals = np.arange(len(result.timeline))[retained]
    return Curve(signal, intervals, observed[0], (detection.expected * uncapping)[0], is_bursty[0])


def _build_tag_burst_mask(result: ResultReader, tag: str) -> np.ndarray:
    """Mark the intervals of the stored bursts of `tag`, which an update may have measured against a shorter history."""
    is_listed = np.zeros(len(result.timeline), bool)
    bursts = result.read_table("bursts", ["first_interval", "last_interval"], pc.field("tag") == tag)
    for burst in bursts.to_pylist():
        is_listed[burst["first_interval"] : burst["last_interval"] + 1] = True
    return is_listed

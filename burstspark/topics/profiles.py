"""The mixture of events as a result stores it: words in `profiles`, and posts per interval in `series`."""

from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.settings import TopicSettings
from burstspark.storage.parquet import cast_to_schema
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import PROFILES_SCHEMA
from burstspark.topics.mixture.assignment import MixtureAssigner, PostAssigner, SignalAssigner
from burstspark.topics.mixture.background import Background
from burstspark.topics.mixture.counts import EventCounts, convert_csr_to_lists, convert_lists_to_csr
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.topics.series import SeriesCatalog, SignalPeriods
from burstspark.utils.arrays import build_list_array, to_array, to_numpy


def build_profiles(counts: EventCounts, evidence: np.ndarray, background: Background) -> pa.Table:
    """Return PROFILES_SCHEMA rows with a null `id`."""
    own = counts.select_event_words(background.word_shares)
    columns = {
        "words": convert_csr_to_lists(own.word_counts)[0],
        "weights": build_list_array(own.word_counts.indptr, own.compute_word_llr(background.word_shares)),
        "evidence": evidence,
    }
    stored = counts.to_table()
    return cast_to_schema(
        pa.table(dict(zip(stored.column_names, stored.columns, strict=True)) | columns), PROFILES_SCHEMA
    )


def load_event_counts(state: PreviousTopicState, ids: pd.Series, background: Background) -> EventCounts:
    rows = state.get_profiles(ids)
    words = convert_lists_to_csr(rows["used_words"], rows["uses"], len(background.word_shares))
    # Format 2 stored a count of texts, and only a part of their words.
    estimated_tokens = np.maximum(
        to_numpy(rows["texts"].fill_null(0)) * background.mean_length, words.sum(axis=1)
    )
    tokens = to_numpy(pc.coalesce(rows["tokens"], pa.array(estimated_tokens)))
    return EventCounts(words, tokens, state.read_curves("burst", ids.tolist(), "observed", True))


def load_post_assigner(
    result: ResultReader, state: PreviousTopicState
) -> tuple[PostAssigner, pa.Array, pa.Array]:
    """Return the PostAssigner of the rows in `state`, and the burst and story ids that its indices refer to."""
    bursts = state.bursts
    if not cast(TopicSettings, result.settings).merge:
        words = to_array(result.read_table("vocabulary")["word"])
        catalog = SeriesCatalog(
            len(words), len(result.read_table("topics", ["topic"])), np.zeros(0, np.int64), False, False
        )
        series = catalog.get_indices(bursts["kind"], bursts["key"], words)
        signals = SignalPeriods(catalog, series, *bursts[["first", "last"]].to_numpy(np.int64).T)
        return (
            SignalAssigner(signals),
            pa.array(bursts["id"], pa.string()),
            pa.array(bursts["story"], pa.string()),
        )

    bursts = bursts.sort_values("kind", key=lambda kinds: kinds == "volume", kind="stable")
    background, story_ids = Background.from_result(result), to_array(state.tables["stories"]["id"])
    events = load_event_counts(state, bursts["id"][bursts["kind"] != "volume"], background)
    stories = pd.Index(story_ids.to_pylist()).get_indexer(bursts["story"])
    firsts, lasts = bursts[["first", "last"]].to_numpy(np.int64).T
    assigner = MixtureAssigner.from_counts(
        events,
        events.aggregate(stories[: len(events.token_counts)], len(story_ids)),
        background,
        np.array(result.manifest.volume),
        firsts,
        lasts,
        stories,
    )
    return assigner, pa.array(bursts["id"], pa.string()), story_ids

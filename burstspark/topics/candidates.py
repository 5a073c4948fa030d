"""The bursts and stories of a run, before they are described, and those of the paper: one for each signal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from burstspark.detection.expected import compute_window_curves
from burstspark.detection.fdr import LocalFdr
from burstspark.detection.grid import convert_cells_to_csr
from burstspark.storage.schemas import PROFILES_SCHEMA
from burstspark.topics.aggregation import SERIES_CELLS_SCHEMA, CorpusCounts, DetectedSignals
from burstspark.topics.mixture.assignment import PostAssigner, SignalAssigner
from burstspark.topics.previous_state import PreviousTopicState
from burstspark.topics.sampling import count_signal_accounts
from burstspark.topics.series import SERIES_KINDS, SignalPeriods
from burstspark.utils.arrays import get_index_in_run, mark_run_starts, to_numpy
from burstspark.utils.windows import RowWindows

CANDIDATE_BURST_COLUMNS = ["id", "kind", "key", "first", "last", "chance"]

MAX_SIGNALS = 30_000
MAX_SIGNAL_CELLS = 20_000_000  # signals × a segment's intervals; the driver holds several arrays of this size
# Relative to `min_people`: four accounts with 4, 2, 1 and 1 posts just pass.
MIN_EFFECTIVE_ACCOUNT_RATIO = 0.7


class CandidateRows(NamedTuple):
    """Bursts or stories. The `id` of a new one is null.

    Matrices are `[rows, intervals]`, and have values at least in each period and a window on each side of it.
    """

    frame: pd.DataFrame  # `id`, `first`, `last`; for bursts, CANDIDATE_BURST_COLUMNS and the `story` index
    curves: sparse.csr_array  # counts of each row's similar posts, or of its signal's series
    expected: sparse.csr_array

    def concat(self, other: CandidateRows) -> CandidateRows:
        frame = pd.concat([self.frame, other.frame], ignore_index=True) if len(other.frame) else self.frame
        matrices = zip(self[1:], other[1:], strict=True)
        return CandidateRows(frame, *(sparse.csr_array(sparse.vstack(pair)) for pair in matrices))


class CandidateSet(NamedTuple):
    """The rows that are new, or that may have changed."""

    bursts: CandidateRows
    stories: CandidateRows
    assigner: PostAssigner
    evidence_threshold: float
    # Of the bursts that are events of the mixture, which come first. `id` is null until ids are assigned.
    profiles: pa.Table = PROFILES_SCHEMA.empty_table()
    notes: Sequence[str] = ()

    def get_ids(self) -> pa.Array:
        return pa.array([*self.bursts.frame["id"], *self.stories.frame["id"]], pa.string())

    def get_profiles(self) -> pa.Table:
        return self.profiles.set_column(
            0, "id", pa.array(self.bursts.frame["id"][: len(self.profiles)], pa.string())
        )


def create_empty_candidates(counts: CorpusCounts, assigner: PostAssigner) -> CandidateSet:
    """Create the set for a run without detection, to which only stored rows are added."""
    frame = pd.DataFrame(dict.fromkeys(("id", "kind", "key"), pd.Series(dtype=object)))
    frame = frame.assign(**dict.fromkeys(("first", "last", "story", "series"), 0), chance=0.0)
    bursts = CandidateRows(frame, *[sparse.csr_array((0, len(counts.capped_volume)))] * 2)
    stories = bursts._replace(frame=frame[["id", "first", "last"]])
    return CandidateSet(bursts, stories, assigner, counts.settings.min_evidence or 0)


def select_top_signals(counts: CorpusCounts, signals: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Limit `signals` to fit the driver, round-robin over peak intervals so that a large event displaces no other.

    Also return a note if any is left out.
    """
    ordered = signals.sort_values(["peak", "surprise", "series"], ascending=[True, False, True])
    ranks = get_index_in_run(mark_run_starts(ordered["peak"].to_numpy()))
    width = counts.detector.get_segment_width()
    max_count = min(MAX_SIGNALS, MAX_SIGNAL_CELLS // width)
    kept = ordered.iloc[np.lexsort((-ordered["surprise"].to_numpy(), ranks))[:max_count]]
    kept = kept.sort_values(["surprise", "series", "first"], ascending=[False, True, True], ignore_index=True)
    note = (
        f"only {max_count:,} of {len(signals):,} signals were examined, the strongest of each interval: "
        "a longer --interval or a shorter period examines more"
    )
    return kept, [note] * (len(signals) > max_count)


def has_enough_accounts(accounts: pd.DataFrame, min_accounts: int) -> np.ndarray:
    """`accounts` is from `summarize_accounts`."""
    min_effective = min(MIN_EFFECTIVE_ACCOUNT_RATIO * min_accounts, min_accounts - 1)
    return (
        (accounts["accounts"] >= min_accounts) & (accounts["effective_accounts"] >= min_effective)
    ).to_numpy()


def get_evidence_threshold(counts: CorpusCounts, local_fdr: LocalFdr) -> float:
    min_evidence = counts.settings.min_evidence
    return local_fdr.evidence_threshold if min_evidence is None else min_evidence


def build_single_burst_stories(bursts: CandidateRows, state: PreviousTopicState) -> CandidateRows:
    """Return one story per burst, with the stored story id if there is one."""
    ids = bursts.frame["id"].map(state.bursts.set_index("id")["story"])
    return bursts._replace(frame=bursts.frame[["first", "last"]].assign(id=ids))


def to_signal_periods(counts: CorpusCounts, frame: pd.DataFrame) -> SignalPeriods:
    return SignalPeriods(
        counts.catalog, *(frame[name].to_numpy(np.int64) for name in ("series", "first", "last"))
    )


def add_series_keys(counts: CorpusCounts, signals: pd.DataFrame) -> pd.DataFrame:
    """Add `kind`, `key` and a null `id`. The key of a pair is its rarer word."""
    series = counts.catalog.map_pairs_to_words(signals["series"].to_numpy(), counts.document_frequencies)
    keys = counts.catalog.get_keys(series, counts.vocabulary).to_pylist()
    return signals.assign(id=None, kind=np.array(SERIES_KINDS)[counts.catalog.get_kinds(series)], key=keys)


def extend_active_bursts(
    signals: pd.DataFrame, stored: pd.DataFrame, first_open_interval: int
) -> pd.DataFrame:
    """Return the active `stored` bursts, extended by the signals of their series, followed by the new signals."""
    signals = signals[signals["last"] >= first_open_interval]
    active = stored.query("status != 'ended'")[CANDIDATE_BURST_COLUMNS].to_dict("records")
    by_series = {(row["kind"], row["key"]): row for row in active}
    last_intervals = stored.groupby(["kind", "key"])["last"].max().to_dict()
    new = []
    for signal in signals[CANDIDATE_BURST_COLUMNS].to_dict("records"):
        series = signal["kind"], signal["key"]
        if series in by_series and signal["first"] - 1 <= by_series[series]["last"] <= signal["last"]:
            by_series[series]["last"] = signal["last"]
        elif signal["last"] > last_intervals.get(series, -1):
            new.append(signal | {"first": max(signal["first"], last_intervals.get(series, -1) + 1)})
    return pd.DataFrame(active + new, columns=CANDIDATE_BURST_COLUMNS).astype(
        {"first": np.int64, "last": np.int64}
    )


def build_signal_candidates(
    counts: CorpusCounts, detected: DetectedSignals, state: PreviousTopicState
) -> CandidateSet:
    signals, min_accounts = detected.signals, counts.settings.min_people or 1
    local_fdr = detected.fit_local_fdr(signals["evidence"].to_numpy())
    threshold = get_evidence_threshold(counts, local_fdr)
    signals, notes = select_top_signals(counts, signals[signals["evidence"] >= threshold])
    if min_accounts > 1:
        signals = signals[
            has_enough_accounts(
                count_signal_accounts(counts, to_signal_periods(counts, signals)), min_accounts
            )
        ]
    fdr_values = local_fdr.estimate(signals["evidence"]) if counts.detector.is_adaptive else np.nan
    frame = extend_active_bursts(
        add_series_keys(counts, signals).assign(chance=fdr_values), state.bursts, state.first_open_interval
    )
    frame["series"] = counts.catalog.get_indices(frame["kind"], frame["key"], counts.vocabulary)
    frame["story"] = np.arange(len(frame))
    bursts = CandidateRows(frame, *_compute_signal_curves(counts, frame))
    return CandidateSet(
        bursts,
        build_single_burst_stories(bursts, state),
        SignalAssigner(to_signal_periods(counts, frame)),
        threshold,
        notes=notes,
    )


def _compute_signal_curves(
    counts: CorpusCounts, bursts: pd.DataFrame
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the observed and the expected counts of each burst's series."""
    series, firsts, lasts = bursts[["series", "first", "last"]].to_numpy(np.int64).T
    (distinct, rows), volume = np.unique(series, return_inverse=True), counts.scanned_volume
    cells = counts.cells.collect(
        lambda block: block.filter(np.isin(to_numpy(block["series"]), distinct)), SERIES_CELLS_SCHEMA
    )
    frame = cells.rename_columns({"series": "key"}).to_pandas()
    observed, capped = (
        convert_cells_to_csr(frame, pd.Index(distinct), name, len(volume)) for name in ("observed", "counted")
    )
    windows = RowWindows.from_periods(firsts, lasts, len(volume), counts.detector.window)
    _, expected = compute_window_curves(counts.detector, capped, volume, rows, windows)
    return windows.to_sparse(windows.to_dense(observed[rows])), windows.to_sparse(expected)

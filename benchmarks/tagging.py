"""Measure the tags job on real corpora: known events, burst lengths, and what each signal adds."""

from pathlib import Path
from typing import Any

from benchmarks.bench import Measurements, QualityRunner, measure_recall
from burstspark.evaluation.events import compute_event_recall
from burstspark.evaluation.fusion import compare_fusion_methods
from burstspark.ingest.side_files import TagLabels
from burstspark.result import Result
from burstspark.storage.ranker import serialize_ranker
from burstspark.storage.reader import ResultReader
from burstspark.storage.schemas import SIGNALS
from burstspark.tags.rankboost import Ranker

# The input file, the settings that name other files, and the other settings.
TAG_CORPORA: dict[str, tuple[str, dict[str, str], dict[str, Any]]] = {
    "delicious": ("taggings.csv.gz", {"follows": "follows.csv"}, {}),
    "congress-hashtags": ("taggings.tsv.gz", {"follows": "follows.tsv"}, {"interval": "day"}),
    "lobsters": ("taggings.csv.gz", {}, {}),
    "lastfm-2k": (
        "user_taggedartists.dat",
        {"follows": "user_friends.dat", "tag_names": "tags.dat"},
        {"encoding": "latin-1", "interval": "month"},
    ),
}
CORPORA_WITH_EVENTS = ("delicious", "congress-hashtags")
SIGNAL_SUBSETS = (SIGNALS[:1], SIGNALS[:2], SIGNALS[::2], SIGNALS)


def run_tag_corpus(runner: QualityRunner, name: str, **changes: Any) -> Result:
    (file, side_files, settings), directory = TAG_CORPORA[name], runner.data / name
    paths = {setting: directory / side_file for setting, side_file in side_files.items()}
    return runner.run_job("tags", directory / file, **paths, **settings, **changes)


def measure_tags(runner: QualityRunner) -> Measurements:
    for name in TAG_CORPORA:
        for preset in ("default", "paper") if name in CORPORA_WITH_EVENTS else ("default",):
            result = run_tag_corpus(runner, name, preset=preset)
            lengths = result.top(30).eval("last_interval - first_interval + 1")
            row: dict[str, float] = {"bursts": result.manifest["bursts"], "longest of 30": int(lengths.max())}
            if name in CORPORA_WITH_EVENTS:
                events = runner.read_events(name)
                found = compute_event_recall(result.top(None).to_dict("records"), events).found
                row |= measure_recall(result, events) | {"at any rank": len(found)}
            yield f"{name}, {preset}", row


def measure_signals(runner: QualityRunner) -> Measurements:
    """Rank Delicious by subsets of the signals, and compute Yao's Table 1 with its known events as the labels."""
    results = {preset: run_tag_corpus(runner, "delicious", preset=preset) for preset in ("default", "paper")}
    events, labels = runner.read_events("delicious"), TagLabels()
    for signals in SIGNAL_SUBSETS:
        ranker = Ranker({name: (name in signals) / len(signals) for name in SIGNALS}, "surprise")
        (file := Path(runner.work, "ranker.json")).write_bytes(serialize_ranker(ranker))
        yield " and ".join(signals), measure_recall(results["default"].redetect(ranker=file), events)
    for event in events:
        for tag in event.keywords:
            labels.setdefault(tag, []).append((event.start, event.end))
    for preset, result in results.items():
        for row in compare_fusion_methods(ResultReader.open(result.path), labels):
            yield f"Table 1, {preset}, {row.pop('method')}", row

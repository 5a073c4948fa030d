"""The real corpora, and a runner for the jobs on them in one Spark session."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from burstspark.commands.run import run_job_on_files
from burstspark.datasets.write import generate_corpus
from burstspark.evaluation.events import KnownEvent, compute_event_recall, read_known_events
from burstspark.evaluation.membership import evaluate_post_membership, read_post_labels
from burstspark.result import Result
from burstspark.settings import SETTINGS_BY_JOB, resolve_settings
from burstspark.spark import jars, session
from burstspark.storage.reader import ResultReader

# The defaults were chosen while reading the results on these. Keep new corpora out of this list.
CORPORA: dict[str, tuple[str, dict[str, Any]]] = {
    "congress-oct2020": ("posts", {"timezone": "America/New_York"}),
    "health-news": ("posts.csv.gz", {"interval": "week"}),
    "spain-leaders": ("posts.csv.gz", {"interval": "week"}),
    "lobsters": ("posts.csv.gz", {"interval": "week"}),
    "stocks-2014": ("posts.csv.gz", {}),
    "trec-2011": ("posts.csv.gz", {}),
    "trec-2013": ("posts.csv.gz", {}),
    "crisis-three": ("posts.csv.gz", {}),
    "crisis-world": ("posts.csv.gz", {}),
}
Measurements = Iterator[tuple[str, dict[str, float]]]


class QualityRunner:
    def __init__(self, data: Path, work: Path, seed: int) -> None:
        self.data, self.work, self.seed = data, work, seed
        self.spark = session.start_session(extra_properties=jars.build_graphframes_properties())
        self._default_results: dict[str, Result] = {}

    def run_job(self, job: str, source: Any, **settings: Any) -> Result:
        """`source` is a path or a pandas DataFrame."""
        path = self.save_rows(source) if isinstance(source, pd.DataFrame) else source
        resolved = resolve_settings(SETTINGS_BY_JOB[job], {"seed": self.seed}, settings)
        return Result(
            run_job_on_files(resolved, [str(path)], tempfile.mkdtemp(dir=self.work), self.spark), self.spark
        )

    def save_rows(self, rows: pd.DataFrame) -> Path:
        rows.to_parquet(path := Path(tempfile.mkdtemp(dir=self.work), "rows.parquet"), index=False)
        return path

    def run_corpus(self, name: str, **settings: Any) -> Result:
        if settings or name not in self._default_results:
            file, corpus_settings = CORPORA[name]
            result = self.run_job("topics", self.data / name / file, **corpus_settings, **settings)
            return result if settings else self._default_results.setdefault(name, result)
        return self._default_results[name]

    def read_posts(self, name: str) -> pd.DataFrame:
        """The posts of a corpus that the job used."""
        posts = self.run_corpus(name).to_pandas("assignments")[["id", "user", "time", "text"]]
        return posts.dropna(axis="columns", how="all")

    def generate_dataset(self, rows: str, size: int, events: int | None = None) -> Path:
        directory = Path(tempfile.mkdtemp(dir=self.work))
        generate_corpus(rows, size, str(directory), self.seed, events, self.spark)
        return directory

    def list_corpora_with(self, file: str) -> list[str]:
        return [name for name in CORPORA if (self.data / name / file).exists()]

    def read_events(self, name: str) -> list[KnownEvent]:
        return read_known_events(str(self.data / name / "events.tsv"))

    def compute_f1(self, name: str, result: Result) -> dict[str, float]:
        """Best-matching F1 against the corpus's human-labelled posts."""
        labels = read_post_labels(str(self.data / name / "labels.csv"), "utf-8")
        rows = evaluate_post_membership(ResultReader.open(result.path), labels)
        return {
            f"{row['level']}, {kind}": row[f"f1_{kind}"] for row in rows for kind in ("labelled", "strict")
        }


def measure_recall(result: Result, events: list[KnownEvent]) -> dict[str, float]:
    bursts = result.top(60).to_dict("records")
    counts = {f"top {top}": len(compute_event_recall(bursts[:top], events).found) for top in (30, 40, 60)}
    return {
        "events": len(events),
        **counts,
        "repeats": compute_event_recall(bursts, events).repeat_count,
        "bursts": result.manifest["bursts"],
    }

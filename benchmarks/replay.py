"""Benchmarks of `benchmarks.quality` that feed a corpus one day at a time, as the daily DAG does."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.bench import CORPORA, Measurements, QualityRunner, measure_recall
from benchmarks.planting import shuffle_times
from burstspark.evaluation.events import compute_event_recall, read_known_events
from burstspark.result import Result

UPDATE_COUNT = 30
DAYS_PER_YEAR = 365


def iter_daily_updates(
    runner: QualityRunner, posts: pd.DataFrame, update_count: int, **settings: Any
) -> Iterator[tuple[date, Result]]:
    """Fit on all but the last `update_count` days, then yield each of those days with the updated result."""
    days = posts["time"].dt.tz_convert(settings.get("timezone", "UTC")).dt.date
    replayed = sorted(set(days))[-update_count:]
    result = runner.run_job("topics", posts[days < replayed[0]], **settings)
    for day in replayed:
        yield day, result.update(runner.save_rows(posts[days == day]))


def measure_replay(runner: QualityRunner) -> Measurements:
    name = "congress-oct2020"
    events, started_count, same_day_count = runner.read_events(name), 0, 0
    for day, result in iter_daily_updates(runner, runner.read_posts(name), UPDATE_COUNT, **CORPORA[name][1]):
        new_events = [event for event in events if event.start == day]
        active = result.top(None).query("status != 'ended'")
        started_count += len(new_events)
        same_day_count += (
            len(compute_event_recall(active.to_dict("records"), new_events).found) if new_events else 0
        )
    yield f"{name}, whole run", measure_recall(runner.run_corpus(name), events)
    yield (
        f"{name}, {UPDATE_COUNT} updates",
        measure_recall(result, events)
        | {"begin in them": started_count, "on the first night": same_day_count},
    )


def measure_replay_labelled(runner: QualityRunner) -> Measurements:
    *_, (_, result) = iter_daily_updates(runner, runner.read_posts("trec-2013"), UPDATE_COUNT)
    yield "trec-2013, whole run", runner.compute_f1("trec-2013", runner.run_corpus("trec-2013"))
    yield f"trec-2013, {UPDATE_COUNT} updates", runner.compute_f1("trec-2013", result)


def measure_replay_shuffled(runner: QualityRunner) -> Measurements:
    posts = shuffle_times(runner.read_posts("congress-oct2020"), runner.seed)
    alert_count = sum(
        len(result.top(None, status="new")) for _, result in iter_daily_updates(runner, posts, UPDATE_COUNT)
    )
    yield f"congress-oct2020 shuffled, {UPDATE_COUNT} updates", {"alerts": alert_count}


def measure_year(runner: QualityRunner) -> Measurements:
    """Generated quarters, one after another. Each quarter's events are made of the same words at other times."""
    quarters, events = [], []
    for index in range(5):
        quarter_runner = QualityRunner(runner.data, runner.work, runner.seed + 1000 * index)
        directory, shift = quarter_runner.generate_dataset("posts", 20_000), pd.Timedelta(days=91 * index)
        posts = pd.read_parquet(directory / "posts")
        quarters.append(posts.assign(time=posts["time"] + shift, id=f"{index}-" + posts["id"]))
        events.append(
            [
                e._replace(start=e.start + shift, end=e.end + shift)
                for e in read_known_events(str(directory / "labels.csv"))
            ]
        )
    seconds = []
    for _, result in iter_daily_updates(runner, pd.concat(quarters), DAYS_PER_YEAR):
        seconds.append(sum(result.manifest["seconds"].values()))
    bursts = result.top(None).to_dict("records")
    for index, quarter_seconds in enumerate(np.array_split(seconds, 4), 1):
        counts = {
            "events": len(events[index]),
            "found": len(compute_event_recall(bursts, events[index]).found),
        }
        yield (
            f"quarter {index} of updates",
            counts
            | {
                "seconds an update": np.median(quarter_seconds),
                "files at the end": len(result.manifest["files"]),
            },
        )

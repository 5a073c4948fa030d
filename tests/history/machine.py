"""A state machine that applies updates and erasures to a stored result and to a plain reference model."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from burstspark import load
from tests.history.results import (
    ROW_TABLE_BY_JOB,
    assert_rows_match_posts,
    run_job_on_posts,
    to_job_input,
    write_input_csv,
)
from tests.topics.streams import COMET_WORDS, FLOOD_WORDS, PostStreamBuilder, format_day

MIN_WORD_POSTS = 3
FIRST_RUN_DAYS = 16
OUTLIER_TIME = "2099-01-01 00:00:00"
TIMEZONE = "Asia/Kolkata"  # its days are not those of UTC


def generate_reference_posts():
    """Days -3 to 23, and strays after them. Each `rare` word is in a few posts, on different days."""
    stream = PostStreamBuilder(day_count=0, account_count=60)
    stream.add_posts(
        range(-3, 24), 25, lambda: f"{stream.generate_background_text()} rare{stream.rng.integers(200)}x"
    )
    stream.add_event(8, 40, FLOOD_WORDS).add_event([17, 18], 30, COMET_WORDS).add_posts(
        [40, 200], 1, stream.generate_background_text
    )
    posts = stream.to_frame(-3).reset_index(drop=True)
    return posts.assign(resource=(posts.index * 7 % 300).astype(str), id=posts["id"].astype(int) % 500)


REFERENCE_POSTS = generate_reference_posts().astype({"id": str})
POST_DAYS = (pd.to_datetime(REFERENCE_POSTS["time"]) - pd.Timestamp(format_day(0))).dt.days
IS_IN_FIRST_RUN = POST_DAYS.between(0, FIRST_RUN_DAYS - 1) & (REFERENCE_POSTS.index % 5 > 0)


def select_input(job, posts):
    if job == "topics":
        return posts.drop(columns="resource")
    return to_job_input(job, posts.drop(columns="resource")).assign(url=posts["resource"])


class UpdateStateMachine(RuleBasedStateMachine):
    """The reference model is two sets of indices of `POSTS`: those received, and those erased."""

    def __init__(self, spark, job, first_result):
        super().__init__()
        self.job, self.directory = job, Path(tempfile.mkdtemp(dir=Path(first_result).parent))
        self.result = load(shutil.copytree(first_result, self.directory / "result"), spark)
        self.received_indices, self.erased_indices = set(REFERENCE_POSTS.index[IS_IN_FIRST_RUN]), set()

    @property
    def expected_posts(self):
        return REFERENCE_POSTS.loc[sorted(self.received_indices - self.erased_indices)]

    def update(self, posts, has_absurd_date):
        repeated = self.expected_posts[:1]
        absurd = repeated.assign(id="absurd", time=OUTLIER_TIME)[: int(has_absurd_date)]
        rows = select_input(self.job, pd.concat([posts, repeated, absurd]))
        self.result.update(write_input_csv(self.job, rows, self.directory))
        self.received_indices |= set(posts.index)

    @rule(
        first=st.integers(-3, 23),
        length=st.integers(1, 4),
        step=st.integers(1, 3),
        has_absurd_date=st.booleans(),
    )
    def add_days(self, first, length, step, has_absurd_date):
        self.update(REFERENCE_POSTS[POST_DAYS.between(first, first + length - 1)][::step], has_absurd_date)

    @rule(
        indices=st.lists(st.sampled_from(list(REFERENCE_POSTS.index)), min_size=3, max_size=40),
        stray_count=st.integers(0, 2),
    )
    def add_scattered_rows(self, indices, stray_count):
        self.update(REFERENCE_POSTS.loc[[*indices, *REFERENCE_POSTS.index[::-1][:stray_count]]], False)

    @rule(numbers=st.sets(st.integers(0, 59), min_size=1, max_size=3), is_by_id=st.booleans())
    def erase_rows(self, numbers, is_by_id):
        posts = self.expected_posts
        if is_by_id and self.job == "topics":
            self.result.erase(posts=(ids := [str(7 * number) for number in numbers]))
            self.erased_indices |= set(posts.index[posts["id"].isin(ids)])
        else:
            self.result.erase(users=(users := [f"reader{number}" for number in numbers]))
            self.erased_indices |= set(posts.index[posts["user"].isin(users)])

    @invariant()
    def check_stored_rows(self):
        rows, expected = self.result.to_pandas(ROW_TABLE_BY_JOB[self.job]), self.expected_posts
        times = rows["time"].dt.tz_convert(TIMEZONE).dt.strftime("%Y-%m-%d %H:%M:%S")
        column = "text" if self.job == "topics" else "resource"
        assert sorted(zip(rows["user"], times, rows[column], strict=True)) == sorted(
            zip(expected["user"], expected["time"], expected[column], strict=True)
        )
        counts = self.result.manifest["rows"]
        assert counts["used"] == len(expected) == counts["read"] - sum(counts["dropped"].values())
        assert_rows_match_posts(self.result)

    @invariant()
    def check_word_counts(self):
        posts = self.expected_posts
        uses = posts.assign(word=posts["text"].str.split().map(set).map(list), day=POST_DAYS).explode("word")
        cells = self.result.to_pandas("counts").query("kind in ('word', 'tag')")
        cells["day"] = (cells["start"] - pd.Timestamp(format_day(0), tz=TIMEZONE)).dt.days
        if self.job == "topics":
            vocabulary = self.result.to_pandas("vocabulary").dropna().set_index("word")["posts"]
            post_counts = Counter(uses["word"])
            assert {word for word, count in post_counts.items() if count >= MIN_WORD_POSTS} <= set(
                vocabulary.index
            )
            assert vocabulary.to_dict() == {word: post_counts.get(word) for word in vocabulary.index}
            uses = uses[uses["word"].isin(vocabulary.index)]
        expected = uses.groupby(["word", "day"]).size()
        assert sorted(zip(cells["key"], cells["day"], cells["observed"], strict=True)) == [
            (*cell, count) for cell, count in expected.items()
        ]
        if self.job == "tags":
            ages = uses["day"] - uses.groupby("resource")["day"].transform("min")
            uses["weight"] = (0.3**ages * (ages <= 4)).where(ages > 0, 0.7)
            coverage = (
                uses.drop_duplicates(["word", "day", "resource"]).groupby(["word", "day"])["weight"].sum()
            )
            assert cells.sort_values(["key", "day"])["coverage"].tolist() == pytest.approx(
                coverage.tolist(), abs=1e-3
            )


def run_state_machine(spark, job, directory, random_seed, example_count, step_count):
    first = run_job_on_posts(
        spark, job, select_input(job, REFERENCE_POSTS[IS_IN_FIRST_RUN]), directory, timezone=TIMEZONE
    )
    run_state_machine_as_test(
        seed(random_seed)(lambda: UpdateStateMachine(spark, job, first.path)),
        settings=settings(
            max_examples=example_count,
            stateful_step_count=step_count,
            derandomize=False,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )

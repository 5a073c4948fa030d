"""One generated stream as the input of either job, and a stored result that tests change through the CLI."""

import itertools
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from burstspark import load
from burstspark.commands.run import run_job_on_files
from burstspark.settings import SETTINGS_BY_JOB, resolve_settings
from tests.topics.streams import PostStreamBuilder

ROW_TABLE_BY_JOB = {"topics": "assignments", "tags": "bookmarks"}
_input_file_counter = itertools.count()


def generate_stream(seed, days=(), posts_per_day=100):
    """A stream with ordinary posts on `days`, whose ids differ from those of any other `seed`."""
    stream = PostStreamBuilder(day_count=0, seed=seed, first_id=seed * 100_000)
    return stream.add_posts(days, posts_per_day, stream.generate_background_text)


def to_job_input(job, posts):
    """For tags, each post is a bookmark of its own resource, and its words are the tags."""
    if job == "topics" or "text" not in posts:
        return posts
    bookmarks = posts.assign(
        url="https://example.com/" + posts["id"], tags=posts["text"].str.replace(" ", ",")
    )
    return bookmarks.drop(columns=["id", "text"])


def write_input_csv(job, posts, directory):
    to_job_input(job, posts).to_csv(
        path := Path(directory, f"input-{next(_input_file_counter)}.csv"), index=False
    )
    return path


def run_job_on_posts(spark, job, posts, directory, **settings):
    settings = {"interval": "day", **({"sweeps": 20} if job == "topics" else {}), **settings}
    path = write_input_csv(job, posts, directory)
    run_job_on_files(
        resolve_settings(SETTINGS_BY_JOB[job], settings), [str(path)], str(directory / "result"), spark
    )
    return load(directory / "result", spark)


def read_all_text(directory):
    """The decoded content of every file in `directory`."""
    return "".join(
        str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text()
        for file in Path(directory).rglob("*")
        if file.is_file()
    )


def find_matching_bursts(result, words):
    """The topic bursts that are named by `words`, or the tag bursts of the first of them."""
    bursts = result.top(None).to_dict("records")
    if result.manifest["job"] == "tags":
        return [burst for burst in bursts if burst["tag"] == words.split()[0]]
    return [burst for burst in bursts if set(burst["words"][:2]) & set(words.split())]


def count_matching_posts(job, posts, words):
    """How many of the `posts` about `words` belong to the burst that `find_bursts` returns."""
    keys = words.split() if job == "topics" else words.split()[:1]
    return int(posts["text"].str.split().map(lambda own: bool(set(own) & set(keys))).sum())


def assert_rows_match_posts(result):
    """Each burst and story has as many posts as it says, and its first post is the earliest of them."""
    for level in ("burst", "story"):
        for row in result.top(None, stories=level == "story").to_dict("records"):
            posts = result.posts(**{level: row["id"]})
            assert len(posts) == row["observed"] > 0
            assert pd.Timestamp(row["first_post"]["time"]) == posts["time"].min()


class UpdateHarness:
    def __init__(self, job, directory, cli):
        self.job, self.directory, self.cli = job, directory, cli

    @property
    def result(self):
        return load(self.directory)

    def write_input_file(self, posts):
        return write_input_csv(self.job, posts, self.directory.parent)

    def try_update(self, posts, *options):
        """Returns the exit status and stderr."""
        status, _, stderr = self.cli("update", self.directory, self.write_input_file(posts), *options)
        return status, stderr

    def update(self, posts, *options):
        status, stderr = self.try_update(posts, *options)
        assert status == 0, stderr
        return self.result

    def erase(self, option, entries):
        (path := self.directory.parent / "entries.txt").write_text("\n".join(entries))
        status, _, stderr = self.cli("erase", self.directory, option, path)
        assert status == 0, stderr
        return stderr

    def count_rows(self):
        return len(self.result.to_pandas(ROW_TABLE_BY_JOB[self.job]))

    def read_files(self):
        return {file: file.read_bytes() for file in self.directory.rglob("*") if file.is_file()}

"""Commands that the slow tests run, and assertions on their results."""

import json
import sys
from contextlib import suppress
from datetime import timedelta

from burstspark.datasets import bookmarks as generated_bookmarks
from burstspark.datasets import posts as generated_posts
from burstspark.storage.reader import ResultReader

BURSTSPARK_COMMAND = [sys.executable, "-m", "burstspark"]
SWEEP_COUNT = 40
# A first run reads the rows before these days, and an update the rest.
POSTS_CUTOFF_DATE = generated_posts.POST_START_DATE + timedelta(70)
BOOKMARKS_CUTOFF_DATE = generated_bookmarks.BOOKMARK_START_DATE + timedelta(300)


def build_topics_command(posts, output_directory):
    """Two shards make each sweep a checkpointed round. The evidence threshold is lowered for the small corpus."""
    model_options = ["--topics", "12", "--shards", "2", "--sweeps", str(SWEEP_COUNT), "--min-evidence", "8"]
    return ["topics", posts, "--out", output_directory, "--until", POSTS_CUTOFF_DATE, *model_options]


def build_tags_command(bookmarks, output_directory, side_inputs):
    file_options = ["--follows", f"{side_inputs}/follows.csv", "--labels", f"{side_inputs}/labels.csv"]
    return [
        "tags",
        bookmarks,
        "--out",
        output_directory,
        "--until",
        BOOKMARKS_CUTOFF_DATE,
        "--hits-tolerance",
        "0.01",
        *file_options,
    ]


def build_update_command(result, posts):
    return ["update", result, posts, "--since", POSTS_CUTOFF_DATE]


def read_result_content(directory):
    """Return the tables and manifest fields that two results of one job must share, independent of part order."""
    result = ResultReader.open(directory)
    names = {part.table for part in result.manifest.parts}
    tables = {name: sorted(map(repr, result.read_table(name).to_pylist())) for name in names}
    assert tables["bursts"]
    return tables | {name: getattr(result.manifest, name) for name in ("rows", "model", "graph", "fusion")}


def assert_results_equal(directory, reference):
    actual, expected = read_result_content(directory), read_result_content(reference)
    assert [name for name in expected if actual.get(name) != expected[name]] == []


def assert_no_extra_files(directory):
    result = ResultReader.open(directory)
    entries = result.directory.list_entries(recursive=True)
    names = {entry.path.partition(f"{result.directory.key}/")[2] for entry in entries if entry.is_file}
    assert names == {"manifest.json", *result.manifest.files}
    if not result.directory.is_on_object_store:  # object stores delete empty directories asynchronously
        assert not [entry for entry in entries if entry.base_name.startswith("_")]


def read_checkpoint_sweep(checkpoints):
    """Return the last checkpointed sweep, or 0. `checkpoints` is a local result or checkpoint directory."""
    for file in checkpoints.glob("*/checkpoint.json"):
        with suppress(FileNotFoundError):
            return json.loads(file.read_text())["sweep"]
    return 0

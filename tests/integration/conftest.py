import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from burstspark.spark import jvm
from tests.integration import processes, results

# Runs the commands in one local session, and prints the number of persisted RDDs after each.
SINGLE_SESSION_SCRIPT = """
import ast, sys, pyspark
from burstspark import cli
from burstspark.spark import jars
from burstspark.spark import session

spark = session.start_session(extra_properties=jars.build_graphframes_properties())
for command in ast.literal_eval(sys.argv[1]):
    assert cli.main(command) == 0
    print("cached:", len(spark.sparkContext._jsc.getPersistentRDDs()))
"""


def run_in_single_session(python, commands, directory, **variables):
    script = [python, "-c", SINGLE_SESSION_SCRIPT, [list(map(str, command)) for command in commands]]
    return processes.ManagedProcess(script, directory, **variables).wait_for_exit()


class ReferenceRuns(NamedTuple):
    """Generated data, and the results of fault-free local runs on it."""

    posts: Path
    bookmarks: Path
    side_input_directory: Path
    topics: Path
    tags: Path
    updated: Path  # `topics` after an update
    temporary_directory: Path
    stdout: str


@pytest.fixture(scope="session", autouse=True)
def java_home():
    """Pass JAVA_HOME to subprocesses, so that Spark's scripts find a Java that `make` installed."""
    jvm.require_java()
    if "JAVA_HOME" in os.environ:
        processes.SUBPROCESS_ENVIRONMENT["JAVA_HOME"] = os.environ["JAVA_HOME"]


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    stream, side_inputs, topics, tags, temporary = (
        directory / name for name in ("stream", "side", "topics", "tags", "tmp")
    )
    temporary.mkdir()
    commands = [
        ["generate", "posts", "--size", 10_000, "--out", stream],
        ["generate", "bookmarks", "--size", 20_000, "--out", side_inputs],
        results.build_topics_command(stream / "posts", topics),
        results.build_tags_command(side_inputs / "bookmarks", tags, side_inputs),
        [*results.build_update_command(topics, stream / "posts"), "--out", directory / "updated"],
    ]
    java_options = f"-Djava.io.tmpdir={temporary}"
    process = run_in_single_session(
        sys.executable, commands, directory, TMPDIR=temporary, SPARK_SUBMIT_OPTS=java_options
    )
    return ReferenceRuns(
        stream / "posts",
        side_inputs / "bookmarks",
        side_inputs,
        topics,
        tags,
        directory / "updated",
        temporary,
        process.stdout,
    )

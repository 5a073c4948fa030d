"""Both jobs and an update on YARN, with their files on HDFS, in each deploy mode."""

import sys

import pytest

from tests.integration import results
from tests.integration.hadoop import start_hadoop_cluster
from tests.integration.processes import ManagedProcess, kill_processes
from tests.integration.results import (
    SWEEP_COUNT,
    assert_no_extra_files,
    assert_results_equal,
    read_checkpoint_sweep,
)
from tests.integration.standalone import EXECUTOR_PATTERN, INSTALLED_PYTHON_OPTIONS

pytestmark = [pytest.mark.slow, pytest.mark.matrix, pytest.mark.parametrize("mode", ["client", "cluster"])]

# Runs in a subprocess, because libhdfs starts a JVM that reads its settings only once.
COPY_SCRIPT = """
import sys
from burstspark.storage.path import StoragePath

for source, target in zip(map(StoragePath.from_path, sys.argv[1::2]), map(StoragePath.from_path, sys.argv[2::2])):
    target.create_directory()
    for entry in source.list_entries(recursive=True):
        name = entry.path.partition(source.key + "/")[2]
        if entry.is_file:
            (target / name).write_bytes((source / name).read_bytes())
        else:
            (target / name).create_directory()
"""


def copy_directories(cluster, directory, *pairs):
    ManagedProcess(
        [sys.executable, "-c", COPY_SCRIPT, *pairs], directory, **cluster.client_environment
    ).wait_for_exit()


@pytest.fixture(scope="module")
def cluster(reference, tmp_path_factory):
    with start_hadoop_cluster(tmp_path_factory.mktemp("hadoop")) as started:
        hdfs = started.hdfs_url
        copy_directories(
            started,
            started.directory,
            reference.posts,
            f"{hdfs}/posts",
            reference.bookmarks,
            f"{hdfs}/bookmarks",
        )
        yield started


def test_topics_survives_a_killed_container_and_is_updated(cluster, reference, tmp_path, mode):
    posts, output_directory = f"{cluster.hdfs_url}/posts", f"{cluster.hdfs_url}/topics-{mode}"
    checkpoints = tmp_path / "checkpoints"  # local, so that this test can poll them
    arguments = [*results.build_topics_command(posts, output_directory), "--checkpoint-dir", checkpoints]
    with cluster.submit(tmp_path, mode, arguments, *INSTALLED_PYTHON_OPTIONS) as job:
        job.wait_until(lambda: read_checkpoint_sweep(checkpoints) >= 2)
        kill_processes(
            [
                process
                for process in cluster.daemons.list_process_tree(EXECUTOR_PATTERN)
                if process.name() == "java"
            ][:1]
        )
        assert read_checkpoint_sweep(checkpoints) < SWEEP_COUNT
        assert cluster.daemons.is_loopback_only()
        job.wait_for_exit()
    assert job.stdout == f"{output_directory}/report.html\n"
    copy_directories(cluster, tmp_path, output_directory, tmp_path / "first")
    assert_results_equal(tmp_path / "first", reference.topics)

    cluster.submit(
        tmp_path, mode, results.build_update_command(output_directory, posts), *INSTALLED_PYTHON_OPTIONS
    ).wait_for_exit()
    copy_directories(cluster, tmp_path, output_directory, tmp_path / "updated")
    assert_results_equal(tmp_path / "updated", reference.updated)
    assert_no_extra_files(tmp_path / "updated")


def test_tags_runs_in_the_shipped_environment_with_local_side_files(cluster, reference, tmp_path, mode):
    output_directory = f"{cluster.hdfs_url}/tags-{mode}"
    cluster.submit(
        tmp_path,
        mode,
        results.build_tags_command(
            f"{cluster.hdfs_url}/bookmarks", output_directory, reference.side_input_directory
        ),
    ).wait_for_exit()
    copy_directories(cluster, tmp_path, output_directory, tmp_path / "copy")
    assert_results_equal(tmp_path / "copy", reference.tags)
    assert_no_extra_files(tmp_path / "copy")

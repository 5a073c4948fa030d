"""A full disk while a result is written. tests/storage kills a writer at every line."""

import subprocess

import pytest

from burstspark.storage.reader import ResultReader
from tests.integration import results
from tests.integration.processes import ManagedProcess

pytestmark = [pytest.mark.slow, pytest.mark.matrix]

# Runs a command on a tmpfs of a given size, mounted only in that command's mount namespace.
SMALL_DISK_SCRIPT = """
size=$1 old=$2; shift 2
mkdir -p disk && mount -t tmpfs -o "size=$size" tmpfs disk && cp -r "$old" disk/out || exit 99
"$@"; status=$?
cp -r disk/out after; exit $status
"""
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]


def read_result_files(directory):
    """Return the manifest of the result in `directory`, and the content of each of its files."""
    result = ResultReader.open(directory)
    return result.manifest, {name: result.get_path(name).read_bytes() for name in result.manifest.files}


def count_disk_pages(directory):
    return sum(-(-file.stat().st_size // 4096) for file in directory.rglob("*") if file.is_file())


@pytest.mark.parametrize("free_fraction", [0.0, 0.9], ids=["executors' tables", "driver's report"])
def test_a_full_disk_keeps_the_earlier_result(reference, tmp_path, free_fraction):
    if subprocess.run([*UNSHARE_COMMAND, "mount", "-t", "tmpfs", "tmpfs", tmp_path]).returncode:
        pytest.skip("this system lets no user mount a small disk")
    size = 4096 * (
        count_disk_pages(reference.tags) + 3 + int(free_fraction * count_disk_pages(reference.topics))
    )
    arguments = [
        *results.build_topics_command(reference.posts, "disk/out"),
        "--checkpoint-dir",
        "checkpoints",
    ]
    command = [
        *UNSHARE_COMMAND,
        "sh",
        "-c",
        SMALL_DISK_SCRIPT,
        "sh",
        size,
        reference.tags,
        *results.BURSTSPARK_COMMAND,
        *arguments,
    ]
    job = ManagedProcess(command, tmp_path).wait_for_exit(1)
    assert "No space left on device" in job.stderr
    assert (read_result_files(tmp_path / "after") == read_result_files(reference.tags)) is True
    results.assert_no_extra_files(tmp_path / "after")
    if free_fraction:  # the sampler's checkpoint survives too
        assert results.read_checkpoint_sweep(tmp_path / "checkpoints") == results.SWEEP_COUNT

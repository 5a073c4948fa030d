"""Commits are atomic: a directory holds the complete old or new result, even if writers crash or race."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pytest

from burstspark import InputError
from burstspark.storage import commit
from burstspark.storage import writer as writer_module
from burstspark.storage.manifest import Manifest, RowCounts
from burstspark.storage.path import StoragePath
from burstspark.storage.reader import ResultReader
from burstspark.storage.writer import open_result_writer


def publish_with_writer(writer, word, tables=("bursts",)):
    """Publish a result in which every file contains `word`."""
    parts = [writer.write_part(table, pa.table({"word": [word]})) for table in tables]
    fields = {"settings": {}, "columns": {}, "first_time": "", "last_time": "", "borders": []}
    manifest = Manifest(job="topics", rows=RowCounts(0, 0, {}), parts=parts, **fields)
    return writer.publish(manifest, {"report.html": word.encode(), "ranker.json": word.encode()})


def publish_result(directory, word, tables=("bursts",)):
    with open_result_writer(StoragePath.from_path(directory)) as writer:
        return publish_with_writer(writer, word, tables)


def read_words(directory):
    result = ResultReader.open(directory)
    table_words = {result.read_part(part)["word"][0].as_py() for part in result.manifest.parts}
    return table_words | {content.decode() for content in result.read_sidecar_files().values()}


def list_extra_files(directory):
    files = {str(file.relative_to(directory)) for file in directory.rglob("*") if file.is_file()}
    return files - {"manifest.json", *ResultReader.open(directory).manifest.files}


@pytest.fixture
def no_locks(monkeypatch):
    """Disable directory locks, as on an object store or HDFS."""
    monkeypatch.setattr(writer_module, "lock_directory", lambda _: nullcontext())


def test_a_result_replaces_the_old_one_and_nothing_else(tmp_path):
    publish_result(tmp_path, "old", ("bursts", "topics"))
    (tmp_path / "notes.txt").write_text("mine")
    publish_result(tmp_path, "new")
    assert read_words(tmp_path) == {"new"}
    assert list_extra_files(tmp_path) == {"notes.txt"}
    assert not (tmp_path / "topics").exists()


@pytest.mark.parametrize("name", ["thesis.docx", "manifest.json"])
def test_a_directory_with_unrelated_files_is_refused(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="burstspark result"):
        publish_result(tmp_path, "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_newer_format_is_neither_read_nor_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"burstspark": "result", "format_version": 99}))
    for attempt in (ResultReader.open, lambda directory: publish_result(directory, "new")):
        with pytest.raises(InputError, match="upgrade burstspark"):
            attempt(tmp_path)


def test_a_second_run_into_a_locked_directory_is_refused(tmp_path):
    with open_result_writer(StoragePath.from_path(tmp_path)), pytest.raises(InputError, match="another run"):
        publish_result(tmp_path, "second")


def test_without_locks_only_the_later_run_commits(tmp_path, no_locks):
    publish_result(tmp_path, "old")
    with (
        open_result_writer(StoragePath.from_path(tmp_path)) as earlier,
        open_result_writer(StoragePath.from_path(tmp_path)) as later,
    ):
        with pytest.raises(InputError, match="another run has taken over"):
            publish_with_writer(earlier, "earlier")
        assert read_words(tmp_path) == {"old"}
        assert not list(tmp_path.glob(f"{commit.PENDING_PREFIX}*"))
        publish_with_writer(later, "later")
    assert (read_words(tmp_path), list_extra_files(tmp_path)) == ({"later"}, set())


def test_cleanup_keeps_the_files_of_a_run_that_started_after_the_commit(tmp_path, no_locks, monkeypatch):
    commit_manifest, later_run = commit.commit_manifest, []

    def commit_and_start_run(*arguments):
        commit_manifest(*arguments)
        later_run.append(open_result_writer(StoragePath.from_path(tmp_path)))
        later_run.append(later_run[0].__enter__().write_part("bursts", pa.table({"word": ["later"]})))

    monkeypatch.setattr(commit, "commit_manifest", commit_and_start_run)
    publish_result(tmp_path, "earlier")
    assert (tmp_path / later_run[1].name).exists()


def publish_and_crash(directory, line_count):
    """Publish in a child that exits without cleanup after `line_count` storage lines. Return whether it crashed."""
    if os.fork() == 0:
        line_counter = itertools.count()

        def count_line(frame, event, _):
            code, traced_files = frame.f_code, (writer_module.__file__, commit.__file__)
            if code.co_name in ("write_bytes", "move") or code.co_filename in traced_files:
                if event == "line" and "<" not in code.co_name and next(line_counter) == line_count:
                    os._exit(9)
                return count_line
            return None

        try:
            sys.settrace(count_line)
            publish_result(directory, "new")
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.wait()[1]) == 9


def run_crash_sweep(root, initial_state):
    outcomes = []
    for line_count in itertools.count():
        directory = Path(root, str(line_count))
        if initial_state == "old":
            publish_result(directory, "old", ("bursts", "topics"))
        has_crashed = publish_and_crash(directory, line_count)
        has_result = initial_state == "old" or commit.find_manifest_file(
            StoragePath.from_path(directory), StoragePath.from_path(directory).list_names()
        )
        outcomes.append("+".join(sorted(read_words(directory))) if has_result else "none")
        publish_result(directory, "next")
        assert (read_words(directory), list_extra_files(directory)) == ({"next"}, set()), line_count
        if not has_crashed:
            return print(*(outcome for outcome, _ in itertools.groupby(outcomes)))
    return None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("initial_state", ["old", "none"])
def test_a_crash_at_any_line_leaves_the_old_or_new_result_and_the_next_run_cleans_up(tmp_path, initial_state):
    program = f"import sys, {__name__} as tests; tests.run_crash_sweep(*sys.argv[1:])"
    command = [sys.executable, "-c", program, tmp_path, initial_state]  # fork needs a single-threaded process
    assert (
        subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == f"{initial_state} new\n"
    )


def test_a_crash_between_the_two_steps_of_a_move_on_hdfs_leaves_the_new_result(tmp_path):
    publish_result(tmp_path, "new")
    (tmp_path / "manifest.json").rename(tmp_path / f"manifest.json.{'f' * 32}.part")
    (tmp_path / f"manifest.json.{'0' * 32}.part").write_text('{"burstspark": "res')
    (tmp_path / "_claim-killed").touch()
    assert read_words(tmp_path) == {"new"}
    with open_result_writer(StoragePath.from_path(tmp_path)):
        pass
    assert (read_words(tmp_path), list_extra_files(tmp_path)) == ({"new"}, set())

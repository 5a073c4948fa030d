"""Commands that replace or erase stored rows, and what a run may leave on disk or in a message."""

import stat
from pathlib import Path

import pandas as pd
import pytest

from burstspark import InputError, load
from burstspark.commands import erase
from burstspark.errors import redact_credentials
from burstspark.spark import jvm
from burstspark.storage.path import StoragePath
from tests.history.results import (
    UpdateHarness,
    assert_rows_match_posts,
    find_matching_bursts,
    generate_stream,
    read_all_text,
    run_job_on_posts,
)
from tests.topics.streams import COMET_WORDS, FLOOD_WORDS


@pytest.mark.slow
def test_a_result_with_updates_is_replaced_only_with_overwrite(history, base_result, cli):
    rows = history.write_input_file(generate_stream(1, [30]).to_frame())
    rerun = ("update", base_result.path, rows, "--out", history.directory)
    assert [cli(*rerun)[0] for _ in range(2)] == [0, 0]
    files, whole_run = history.read_files(), (history.job, rows, "--out", history.directory)
    for command in (whole_run, ("redetect", base_result.path, "--out", history.directory)):
        status, _, stderr = cli(*command)
        assert (status, stderr.count("\n"), "--overwrite" in stderr) == (2, 1, True)
    with pytest.raises(InputError, match="rows from updates"):
        base_result.save(history.directory)
    assert history.read_files() == files
    assert cli(*whole_run, "--overwrite")[0] == 0
    assert history.count_rows() == 100


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_erase_removes_an_account_from_every_file_and_no_update_restores_it(
    spark, job, cli, tmp_path, preset
):
    stream = (
        generate_stream(1, range(22), posts_per_day=60)
        .add_event(12, 60, FLOOD_WORDS)
        .add_event(21, 60, COMET_WORDS)
    )
    rows = stream.add_posts(12, 30, lambda: f"{FLOOD_WORDS} privateword", lambda: "ErasedPerson").to_frame()
    rows.loc[rows.index[-2], "time"] = "2024-03-16 00:00:00"  # the burst's first post
    rows.loc[rows.index[-1], "time"] = "unreadable"
    settings = {"topics": 12, "alpha": 0.1} if job == "topics" else {}
    if job == "tags" and preset == "default":
        pairs = {"follower": [f"reader{index}" for index in range(50)], "followee": "erasedperson"}
        pd.DataFrame(pairs).to_csv(tmp_path / "follows.csv", index=False)
        settings = {"follows": tmp_path / "follows.csv", "hits_tolerance": 0.1}
    (directory := tmp_path / "run[1] {a,b}").mkdir()
    before = run_job_on_posts(spark, job, rows, directory, preset=preset, **settings)
    [flood], [comet] = find_matching_bursts(before, FLOOD_WORDS), find_matching_bursts(before, COMET_WORDS)
    history = UpdateHarness(job, directory / "result", cli)
    assert "privateword" in read_all_text(history.directory)

    assert "'nobody'" in history.erase("--users", ["@erasedPerson", "nobody"])
    stored_text = read_all_text(history.directory).lower()
    assert ("erasedperson" in stored_text, "privateword" in stored_text) == (False, False)
    [after] = find_matching_bursts(history.result, FLOOD_WORDS)
    assert (after["id"], after["users"]) == (flood["id"], flood["users"] - 1)
    assert after["observed"] < flood["observed"]
    assert [
        (burst["id"], burst["status"]) for burst in find_matching_bursts(history.result, COMET_WORDS)
    ] == [(comet["id"], "new")]
    if preset == "default":
        assert_rows_match_posts(history.result)
    history.update(rows[:-1])
    assert history.count_rows() == history.result.manifest["rows"]["used"] == len(rows) - 30


@pytest.mark.slow
def test_erasing_all_rows_of_a_burst_removes_it(history, base_stream, cli, tmp_path):
    posts = base_stream.to_frame(20, 20)[100:]
    [burst] = find_matching_bursts(history.result, FLOOD_WORDS)
    if history.job == "tags":
        (tmp_path / "ids.txt").write_text("1")
        assert cli("erase", history.directory, "--posts", tmp_path / "ids.txt")[0] == 2
    result = history.result.erase(
        **({"posts": posts["id"]} if history.job == "topics" else {"users": posts["user"]})
    )
    stored_text = read_all_text(history.directory)
    assert [text in stored_text for text in (burst["id"], burst["story"], "levee")] == [False] * 3
    assert_rows_match_posts(result)
    assert find_matching_bursts(
        history.update(generate_stream(1, [30]).add_event(30, 60, FLOOD_WORDS).to_frame()), FLOOD_WORDS
    )


@pytest.mark.slow
def test_an_erase_that_fails_changes_nothing(history, monkeypatch):
    def fail_publish(*_):
        raise OSError("No space left on device")

    files = history.read_files()
    monkeypatch.setattr(erase, "publish_result", fail_publish)
    with pytest.raises(OSError, match="No space"):
        history.result.erase(users=["reader1"])
    assert history.read_files() == files


def test_scratch_directories_are_private(spark, tmp_path, monkeypatch):
    [in_use] = Path(spark.sparkContext.getConf().get("spark.local.dir")).glob("blockmgr-*")
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path}/a,{tmp_path}/b")
    created = list(map(Path, jvm.create_scratch_environment()["SPARK_LOCAL_DIRS"].split(",")))
    assert [directory.parent.name for directory in created] == ["a", "b"]
    assert {stat.S_IMODE(directory.stat().st_mode) for directory in (in_use.parent, *created)} == {0o700}


@pytest.mark.parametrize(
    "url",
    ["s3a://key:hunter/2@127.0.0.1:1/a", "s3:/key:hunter2@bucket", "abfs://127.0.0.1:1/a?sv=1&sig=hunter2"],
)
def test_a_url_with_credentials_is_refused_without_repeating_them(cli, tmp_path, url):
    posts, out = tmp_path / "posts.csv", tmp_path / "out"
    generate_stream(1, [0]).to_frame().to_csv(posts, index=False)
    for arguments in ([url, "--out", out], [posts, "--out", url], [posts, "--out", out, "--stop-words", url]):
        status, stdout, stderr = cli("topics", *arguments)
        assert (status, "credentials" in stderr, "hunter" in stdout + stderr) == (2, True, False)
    assert not out.exists()


@pytest.mark.parametrize(
    "url", ["hdfs://me@host:8020/a@b", "abfs://container@account/a", "s3://bucket/api_key=1/part-?.csv"]
)
def test_a_url_without_credentials_is_unchanged(url):
    assert redact_credentials(url) == url


def test_a_url_with_one_slash_is_not_a_local_path():
    assert StoragePath.from_path("hdfs:/a/b") == StoragePath.from_path("hdfs:///a/b")
    assert StoragePath.from_path("file:/a/b") == StoragePath.from_path("/a/b")
    with pytest.raises(InputError, match="s3://bucket/a"):
        StoragePath.from_path("s3:/bucket/a")


def test_labels_can_be_written_to_a_path_with_glob_characters(spark, topics_result, tmp_path):
    rows = spark.createDataFrame(generate_stream(1, [0], posts_per_day=5).to_frame())
    assert load(topics_result, spark).label(rows, out=tmp_path / "labels[1]").count() == 5

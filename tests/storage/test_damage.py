"""Every command that opens a damaged result reports it in one line, before any work starts."""

import json
import shutil

import pytest

from burstspark.spark import session


def truncate_table(directory):
    part = next((directory / "bursts").iterdir())
    part.write_bytes(part.read_bytes()[:-10])


def delete_table(directory):
    shutil.rmtree(directory / "vocabulary")


def truncate_manifest(directory):
    manifest = directory / "manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:200])


def delete_manifest_field(directory):
    manifest = json.loads((directory / "manifest.json").read_text())
    del manifest["borders"]
    (directory / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("damage", [truncate_table, delete_table, truncate_manifest, delete_manifest_field])
def test_a_damaged_result_is_refused_before_spark_starts(
    cli, topics_result, posts, tmp_path, monkeypatch, damage
):
    directory = shutil.copytree(topics_result, tmp_path / "result")
    damage(directory)
    monkeypatch.setattr(session, "start_session", lambda *_: pytest.fail("Spark was started"))
    for command in (
        ["show", directory],
        ["update", directory, posts / "posts"],
        ["topics", posts / "posts", "--previous", directory, "--out", tmp_path / "next"],
    ):
        status, stdout, stderr = cli(*command)
        assert (status, stdout, stderr.count("\n"), "is damaged" in stderr) == (2, "", 1, True), (
            command,
            stderr,
        )

"""Format 1 fixtures, made from generated data and without the report. Never regenerate them."""

import json
from pathlib import Path

import pytest

from burstspark import load
from burstspark.storage.path import StoragePath
from burstspark.storage.ranker import read_ranker

FIXTURE_DIRECTORY = Path(__file__).with_name("format1")


@pytest.mark.parametrize("job", ["topics", "tags"])
def test_every_table_of_a_format_1_result_is_readable(spark, cli, job):
    result = load(FIXTURE_DIRECTORY / job, spark)
    tables = {name.partition("/")[0] for name in result.manifest["files"] if "/" in name}
    assert {table for table in tables if result.to_pandas(table).empty} == {"rejected"}
    bursts = json.loads(cli("show", FIXTURE_DIRECTORY / job, "--format", "json")[1])
    assert len(bursts) == result.manifest["bursts"] > 0
    assert result.plot(burst=bursts[0]["id"]).data
    assert result.stories.count() == result.bursts.count() == len(bursts)

    redetected = result.redetect(previous=FIXTURE_DIRECTORY / job)
    best = redetected.top(1).iloc[0]
    assert best["id"] in [burst["id"] for burst in bursts]
    assert redetected.manifest["format_version"] == 3
    assert not set(redetected.top(None)["id"]) & set(redetected.top(None, stories=True)["id"])
    if job == "topics":
        assert len(redetected.posts(burst=best["id"])) == best["observed"]


def test_an_update_of_format_1_is_refused_with_instructions(cli, tmp_path):
    status, _, stderr = cli("update", FIXTURE_DIRECTORY / "topics", tmp_path)
    assert (status, stderr.count("\n"), "run `burstspark topics` once" in stderr) == (2, 1, True)


def test_a_ranker_of_format_1_is_read():
    ranker = read_ranker(StoragePath.from_path(FIXTURE_DIRECTORY / "tags" / "ranker.json"))
    assert set(ranker.weights) == {"frequency", "coverage", "attractiveness"}
    assert ranker.steps

"""Format 2 fixtures, made from generated data, after one update and without the report. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

from burstspark import load
from tests.history.results import UpdateHarness, assert_rows_match_posts, generate_stream

FIXTURE_DIRECTORY = Path(__file__).with_name("format2")


@pytest.mark.parametrize("job", ["topics", "tags"])
def test_a_format_2_result_is_readable_and_accepts_an_update(cli, tmp_path, job):
    before = load(FIXTURE_DIRECTORY / job)
    tables = {name.partition("/")[0] for name in before.manifest["files"] if "/" in name}
    assert {table for table in tables if before.to_pandas(table).empty} == {"rejected"}
    assert_rows_match_posts(before)

    harness = UpdateHarness(job, shutil.copytree(FIXTURE_DIRECTORY / job, tmp_path / "result"), cli)
    stream = generate_stream(1, [24], posts_per_day=40)
    rows = stream.add_posts(24, 1, lambda: "geyser tsunami").to_frame()
    assert cli(job, harness.write_input_file(rows), "--out", harness.directory)[0] == 2
    assert harness.try_update(rows.drop(columns="user"))[0] == 2
    after = harness.update(rows)
    assert (after.manifest["format_version"], after.manifest["update_count"]) == (3, 2)
    assert after.manifest["rows"]["used"] == before.manifest["rows"]["used"] + len(rows)
    columns = ["id", "start", "observed", "score"]
    assert len(before.top(None)[columns].merge(after.top(None)[columns])) == before.manifest["bursts"]
    if job == "topics":  # the format 2 fixture has two uncounted posts for each word
        counts = after.to_pandas("counts").groupby("key")["observed"].sum()
        assert counts[["tsunami", "geyser"]].tolist() == [6, 3]

import csv
import gzip
import io
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from burstspark.datasets.posts import PostGenerator
from burstspark.report.printing import print_rows


@pytest.fixture
def posts_file(tmp_path):
    PostGenerator(300, seed=0).generate_part(0).to_pandas().to_csv(tmp_path / "posts.csv", index=False)
    return tmp_path / "posts.csv"


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, [], "missing.csv"),
        ("user,time,colour\na,2024-01-01,red\n", [], "colour"),
        ("user,time,text\na,2024-01-01,too short\n", [], "no word is in 3 or more posts"),
        ("user,time,text\na,2024-01-01,of the\n", [], "no usable rows"),
        ("user,time,text\n" + "a,2024-01-01,one two three\nb,never,one two three\n" * 9, [], "unreadable"),
        ("", ["--topics", 400], "more than the 300 usable posts"),
        ("", ["--topics", 0], "topics"),
        ("", ["--timezone", "Mars/Olympus"], "time zone"),
        ("", ["--since", "last week"], "last week"),
        ("", ["--nonsense"], "--nonsense"),
    ],
)
def test_bad_input_gives_a_one_line_error_and_writes_nothing(
    cli, posts_file, tmp_path, content, options, cause
):
    if content:
        posts_file.write_text(content)
    source = tmp_path / "missing.csv" if content is None else posts_file
    status, stdout, stderr = cli("topics", source, "--out", tmp_path / "new" / "out", *options)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert cause in stderr
    assert not (tmp_path / "new").exists()


def test_a_truncated_file_is_named_in_the_error(cli, tmp_path):
    compressed = gzip.compress(
        PostGenerator(30_000, seed=0).generate_part(0).to_pandas().to_csv(index=False).encode()
    )
    (tmp_path / "cut.csv.gz").write_bytes(compressed[: len(compressed) // 2])
    status, _, stderr = cli("topics", tmp_path / "cut.csv.gz", "--out", tmp_path / "out")
    assert (status, stderr.count("\n"), "cut.csv.gz" in stderr) == (2, 1, True)


def test_an_option_overrides_the_config_file_and_the_file_overrides_the_preset(cli, posts_file, tmp_path):
    config, output_directory = tmp_path / "job.toml", tmp_path / "out"
    config.write_text('preset = "paper"\ntopics = 7\nsweeps = 9\nburst-ratio = 4\nsince = 2024-09-05\n')
    assert cli("topics", posts_file, "--out", output_directory, "--config", config, "--sweeps", 3)[0] == 0
    settings = json.loads((output_directory / "manifest.json").read_text())["settings"]
    names = ("topics", "sweeps", "burst_ratio", "baseline", "since")
    assert [settings[name] for name in names] == [7, 3, 4, "mean", "2024-09-05"]
    config.write_text("topicz = 7\n")
    status, _, stderr = cli("topics", posts_file, "--out", output_directory, "--config", config)
    assert (status, "topicz" in stderr) == (2, True)


def test_show_selects_by_word_tag_and_period(cli, topics_result, tags_result):
    def run_show(result, *options):
        return json.loads(cli("show", result, "--format", "json", *options)[1])

    bursts = run_show(tags_result)
    assert [burst["rank"] for burst in bursts] == list(range(1, len(bursts) + 1))
    tag, start, end = (bursts[3][name] for name in ("tag", "start", "end"))
    assert run_show(tags_result, "--tag", "#" + tag.upper()) == [
        burst for burst in bursts if burst["tag"] == tag
    ]
    for option, time, expected in (
        ("--since", end, [burst for burst in bursts if burst["end"] >= end]),
        ("--until", start, [burst for burst in bursts if burst["start"] < start]),
    ):
        rows = run_show(tags_result, option, time)
        assert run_show(tags_result, option, time, "--top", 2) == rows[:2]
        scores = [row.pop("period_score") for row in rows]
        assert scores == sorted(scores, reverse=True)
        assert all(row.pop("period_observed") <= row["observed"] for row in rows)
        assert sorted(rows, key=lambda row: row["rank"]) == expected
    assert run_show(tags_result, "--tag", "unheard-of") == []
    second = run_show(topics_result)[1]
    assert run_show(topics_result, "--word", second["words"][0].title()) == [second]
    assert second["words"][0] in cli("show", topics_result)[1].splitlines()[2]


@pytest.mark.parametrize("job", ["topics", "tags"])
def test_posts_and_trend_agree_with_the_rows(cli, request, job):
    result = request.getfixturevalue(f"{job}_result")

    def run_query(command, *options):
        return json.loads(cli(command, result, "--format", "json", *options)[1])

    [burst], [story] = run_query("show", "--top", 1), run_query("show", "--stories", "--top", 1)
    assert len(run_query("posts", "--burst", burst["id"])) == burst["observed"]
    assert len(run_query("posts", "--story", story["id"])) == story["observed"]
    trend = run_query("trend", burst.get("tag") or burst["words"][0])
    assert [row["bursty"] for row in trend if row["start"] == burst["peak"]] == [True]


@pytest.mark.parametrize("job", ["topics", "tags"])
def test_standalone_queries_import_no_slow_libraries(cli, request, tmp_path, job):
    result = shutil.copytree(request.getfixturevalue(f"{job}_result"), tmp_path / "result")
    [burst] = json.loads(cli("show", result, "--format", "json", "--top", 1)[1])
    term = burst.get("tag") or burst["words"][0]
    queries = [
        ["edit", result, "--story", "1", "--merge-into", "2"],
        ["show", result, "--stories", "--word", term, "--since", burst["peak"]],
        ["posts", result, "--story", "1", "--format", "csv"],
        ["brief", result],
        ["trend", result, f"{term} OR other*"],
    ]
    for query in queries:
        slow = {"pyspark", "pandas", "scipy", *["numba"] * (query[0] != "trend")}
        script = (
            f"import sys, burstspark.cli as c; assert c.main() == 0; assert not {slow} & set(sys.modules)"
        )
        process = subprocess.run([sys.executable, "-c", script, *query], capture_output=True)
        assert process.returncode == 0, process.stderr
        assert process.stdout.decode() == cli(*query[: 2 if query[0] == "edit" else None])[1]


def test_a_judgment_sheet_is_blind_and_yields_the_papers_tables(cli, topics_result, posts, tmp_path):
    paper, sheet = tmp_path / "paper", tmp_path / "sheet.csv"
    assert cli("redetect", topics_result, "--out", paper, "--preset", "paper")[0] == 0
    assert cli("evaluate", topics_result, paper, "--sheet", sheet)[0] == 0
    assert str(paper) not in sheet.read_text()
    assert cli("evaluate", topics_result, "--sheet", sheet)[0] == 2
    assert "not 0 or 1" in cli("evaluate", topics_result, "--judgments", sheet)[2]

    rows = pd.read_csv(sheet, dtype=str)
    assert rows.groupby(rows["item"].ffill())["post"].count().max() == 100
    top = json.loads(cli("show", topics_result, "--format", "json")[1])
    is_item, is_best = (
        rows["item"].notna(),
        (rows["start"] == top[0]["start"]) & (rows["end"] == top[0]["end"]),
    )
    rows.loc[is_item, ["judge_1", "judge_2", "event"]] = ["1", "1", "all the same"]
    rows.loc[is_best, ["judge_1", "judge_2"]] = "0"
    rows.to_csv(sheet, index=False, sep=";")
    tables = json.loads(cli("evaluate", topics_result, paper, "--judgments", sheet, "--format", "json")[1])
    result_rows = [row for row in tables if row["result"] == str(topics_result)]
    assert [(row["table"], row["p_at_5"], row["p_at_30"], row["kappa"]) for row in result_rows] == [
        (1, 0.8, None, 1),
        (2, 0.2, None, 1),
    ]
    [recall] = json.loads(
        cli("evaluate", topics_result, "--labels", posts / "labels.csv", "--format", "json")[1]
    )
    assert (recall["found"], recall["repeats"]) == (recall["events"], 0)


def test_generate_is_seeded_and_overwrites_only_its_own_output(cli, tmp_path):
    def generate_json(kind, seed):
        assert cli("generate", kind, "--size", 777, "--out", tmp_path / kind, "--seed", seed)[0] == 0
        return pd.read_parquet(tmp_path / kind / kind).to_json(orient="records", date_format="iso")

    for kind in ("posts", "bookmarks"):
        first = generate_json(kind, 1)
        assert len(json.loads(first)) == 777
        assert first == generate_json(kind, 1) != generate_json(kind, 2)
    assert cli("generate", "posts", "--size", 5, "--out", tmp_path)[0] == 2


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_user_text_is_escaped(capsys, output_format):
    texts = ["=HYPERLINK(1)", " @SUM(A1)", "-2+3", "\x1b[2J\x9b31m\x07red"]
    print_rows([{"tag": text, "score": -1.5} for text in texts], output_format)
    stdout = capsys.readouterr().out
    assert not set(stdout) & set("\x1b\x9b\x07")
    if output_format == "csv":
        assert list(csv.reader(io.StringIO(stdout)))[1:4] == [["'" + text, "-1.5"] for text in texts[:3]]
    if output_format == "json":
        assert [row["tag"] for row in json.loads(stdout)] == texts

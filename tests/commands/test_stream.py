"""`stream --once` by the minute, in this process. tests/integration has kills, signals and Kafka."""

import numpy as np
import pandas as pd
import pytest

from burstspark import load

EVENT_WORDS = ["goal", "header", "corner", "net", "cheers"]
START = pd.Timestamp("2024-03-01T23:30Z")


def generate_rows(minutes, event_size=0):
    rng, rows = np.random.default_rng(minutes[0]), []
    for minute in minutes:
        texts = [" ".join(f"word{chr(97 + n)}" for n in rng.choice(26, 4, replace=False)) for _ in range(40)]
        texts += [" ".join(rng.choice(EVENT_WORDS, 3, False)) for _ in range(event_size)]
        for index, text in enumerate(texts):
            time = (START + pd.Timedelta(seconds=60 * minute + index // 2)).isoformat()
            rows.append(
                {"user": f"u{index}", "time": time, "text": text, "tags": text, "url": f"{minute}/{index}"}
            )
    return pd.DataFrame(rows)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["topics", pytest.param("tags", marks=pytest.mark.matrix)])
def test_a_stream_starts_from_one_row_and_alerts_on_the_minute_of_an_event(cli, tmp_path, job):
    def add_batch(name, rows):
        rows.to_json(source / f"{name}.jsonl", orient="records", lines=True)
        return cli("stream", tmp_path / "result", source, "--once", "--job", job, "--interval", "minute")

    (source := tmp_path / "source").mkdir()
    history, event = generate_rows(range(40)), generate_rows([40], event_size=50)
    status, _, stderr = add_batch("first", history[:1])
    assert (status, "no word is in" in stderr) == ((2, True) if job == "topics" else (0, False))
    assert add_batch("history%20[1] *", history[1:])[:2] == (0, "")
    # One is far before the stream, and one has a clock that is hours ahead.
    stray = history[:2].assign(time=["2023-11-05T10:00:00Z", "2024-03-02T05:00:00Z"])
    status, stdout, _ = add_batch("event", pd.concat([event, stray]))
    assert status == 0
    [_, alert] = stdout.splitlines()
    assert "2024-03-02T00:10:00" in alert
    assert load(tmp_path / "result").manifest["rows"] == {
        "read": 1692,
        "used": 1691,
        "dropped": {"absurd_date": 1},
    }

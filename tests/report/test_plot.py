import numpy as np
import pytest

from burstspark.errors import InputError
from burstspark.report.curves import round_chart_values
from burstspark.report.plot import plot_result
from burstspark.report.templating import render_summary_html
from burstspark.report.wording import format_period
from tests.report.results import BASELINE_COUNT, PEAK_COUNT, make_burst, make_post, write_result

BURSTS = [make_burst("quake", 3, 4), make_burst("0", 7), make_burst("quake", 15)]


def get_curve_points(figure, curve):
    [trace] = figure.select_traces({"meta": curve})
    return {int(x[8:10]): y for x, y in zip(trace.x, trace.y, strict=True) if x.startswith("2024-03")}


def get_shaded_ranges(figure):
    return [(shape.x0, shape.x1) for shape in figure.layout.shapes]


def test_empty_intervals_are_zero_and_the_expected_line_skips_them(tmp_path):
    result = write_result(tmp_path, "topics", BURSTS, interval_count=20, preset="paper")
    figure = plot_result(result, burst=1)
    observed = {
        1: BASELINE_COUNT,
        2: 0,
        3: 0,
        4: PEAK_COUNT,
        5: PEAK_COUNT,
        6: 0,
        10: 0,
        11: BASELINE_COUNT,
        12: 0,
        15: 0,
        16: PEAK_COUNT,
        17: 0,
    }
    assert get_curve_points(figure, "intensity") == observed
    assert get_curve_points(figure, "intensity expected") == dict.fromkeys([1, 4, 5, 11, 16], BASELINE_COUNT)
    assert get_shaded_ranges(figure) == [("2024-03-03T12:00", "2024-03-05T12:00")]
    assert figure == plot_result(result, burst="b1")


def test_a_word_is_not_confused_with_the_topic_of_the_same_name(tmp_path):
    result = write_result(
        tmp_path, "topics", [*BURSTS, make_burst("rain", 15, kind="topic", key="0")], preset="paper"
    )
    word, topic = plot_result(result, burst=2), plot_result(result, topic=0)
    assert [day for day, count in get_curve_points(word, "intensity bursty").items() if count] == [8]
    bursty_days = [day for day, count in get_curve_points(topic, "intensity bursty").items() if count]
    assert bursty_days == [4, 5, 8, 16]
    assert get_curve_points(word, "global") == get_curve_points(topic, "global")
    assert "weather" in topic.layout.title.text
    assert len(get_shaded_ranges(topic)) == 1


def test_a_story_and_any_word_have_a_curve(tmp_path):
    bursts = [make_burst("quake", 3, 4, story="s"), make_burst("aid", 7, story="s"), make_burst("rain", 15)]
    result = write_result(tmp_path, "topics", bursts, posts=[make_post("no more fracking", 8)])
    story = plot_result(result, story="s")
    assert [day for day, count in get_curve_points(story, "posts bursty").items() if count] == [4, 5, 8]
    assert get_shaded_ranges(story) == [("2024-03-03T12:00", "2024-03-08T12:00")]
    assert get_curve_points(plot_result(result, story=2), "posts") == get_curve_points(
        plot_result(result, burst=3), "posts"
    )
    word_points = get_curve_points(plot_result(result, word="Fracking"), "posts")
    assert {day: count for day, count in word_points.items() if count} == {9: 1}


def test_only_the_full_model_splits_global_from_personal(tmp_path):
    figure = plot_result(write_result(tmp_path, "topics", BURSTS, model="user"), burst=1)
    assert [trace.name for trace in figure.data] == ["Observed", "Bursting", "Expected"]


def test_tag_lookup_is_normalized(tmp_path):
    figure = plot_result(write_result(tmp_path, "tags", BURSTS), tag="#ＱＵＡＫＥ")
    assert len(get_shaded_ranges(figure)) == 2
    assert get_curve_points(figure, "fused")[4] == 9.5
    assert {trace.meta.split()[0] for trace in figure.data} == {"frequency", "coverage", "fused"}


def test_small_scores_keep_their_significant_digits(tmp_path):
    bursts = [make_burst("quake", 3, score=0.0123), make_burst("calm", 9, score=0.00045)]
    assert plot_result(write_result(tmp_path, "tags", bursts)).data[0].y == (0.0123, 0.00045)
    assert round_chart_values(np.array([0, 0.00123, np.nan])) == [0, 0.00123, None]


def test_hours_follow_the_wall_clock_across_a_dst_transition(tmp_path):
    settings = {"interval": "hour", "timezone": "Europe/Paris", "start": "2024-03-31"}
    [volume] = plot_result(write_result(tmp_path, "tags", [], interval_count=3, **settings)).data
    assert [x[11:] for x in volume.x[1:-1]] == ["00:00", "01:00", "03:00"]


@pytest.mark.parametrize(
    ("job", "selection", "message"),
    [
        ("tags", {"burst": 4}, "no burst with the id or rank 4"),
        ("tags", {"burst": "b4"}, "no burst with the id or rank 'b4'"),
        ("tags", {"tag": "calm"}, "no tag 'calm'"),
        ("tags", {"story": "b1"}, "no story"),
        ("tags", {"topic": 0}, "this is a tags result"),
        ("tags", {"tag": "quake", "burst": 1}, "at a time"),
        ("topics", {"tag": "quake"}, "this is a topics result"),
        ("topics", {"topic": 2}, "no topic 2"),
    ],
)
def test_an_invalid_selection_is_refused(tmp_path, job, selection, message):
    with pytest.raises(InputError, match=message):
        plot_result(write_result(tmp_path, job, BURSTS), **selection)


def test_the_notebook_summary_is_short_and_escaped(tmp_path):
    bursts = [make_burst(f"<i>{day}", day) for day in range(12)]
    summary = render_summary_html(write_result(tmp_path, "tags", bursts, manifest={"notes": ["<i>"]}))
    assert "12 bursts" in summary
    assert "2 more" in summary
    assert summary.count("&lt;i&gt;") == 11
    assert "<i>" not in summary


@pytest.mark.parametrize(
    ("start", "end", "interval", "expected"),
    [
        ("2024-03-05", "2024-03-05T23:59:59", "day", "5 Mar 2024"),
        ("2024-03-05", "2024-03-07", "day", "5–7 Mar 2024"),
        ("2024-03-25", "2024-04-07", "week", "25 Mar – 7 Apr 2024"),
        ("2023-12-25", "2024-12-25", "day", "25 Dec 2023 – 25 Dec 2024"),
        ("2024-03-01", "2024-05-31", "month", "Mar–May 2024"),
        ("2020-01-01", "2022-12-31", "year", "2020–2022"),
        ("2024-03-05T09:00+09:00", "2024-03-05T11:59:59+09:00", "hour", "5 Mar 2024, 09:00–11:59"),
    ],
)
def test_period_formatting(start, end, interval, expected):
    assert format_period(start, end, interval) == expected

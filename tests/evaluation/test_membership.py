import json

import pytest

from burstspark.cli import main
from tests.report.results import make_burst, make_post, write_result


@pytest.fixture
def evaluate(tmp_path, capsys):
    burst_by_post = {"01": "b1", "02": "b1", "03": "b2", "04": "b1", "05": None}
    posts = [
        make_post("rain", 3, id=post_id, burst=burst_id, story="s")
        for post_id, burst_id in burst_by_post.items()
    ]
    write_result(
        tmp_path / "result", "topics", [make_burst("a", 3)], posts=[*posts, make_post("sun", 50, id="06")]
    )

    def run_evaluate(labels):
        labels_file = tmp_path / "labels.csv"
        labels_file.write_text(labels)
        main(["evaluate", str(tmp_path / "result"), "--labels", str(labels_file), "--format", "json"])
        stdout, stderr = capsys.readouterr()
        return (
            {row["level"]: (row["f1_labelled"], row["f1_strict"]) for row in json.loads(stdout)}
            if stdout
            else stderr
        )

    return run_evaluate


def test_each_event_is_scored_against_its_best_matching_cluster(evaluate):
    scores = evaluate("id,label\n01,flood\n02,flood\n02,flood\n03,flood\n06,heat\n04,\n")
    # "flood" has 3 posts: b1 contains 2 of them and one unlabelled post. No cluster contains the "heat" post.
    assert scores["burst"] == pytest.approx((4 / (3 + 2) / 2, 4 / (3 + 3) / 2))
    assert scores["story"] == pytest.approx((6 / (3 + 3) / 2, 6 / (3 + 5) / 2))


def test_unmatched_labels_score_zero_and_unknown_post_ids_are_refused(evaluate):
    assert evaluate("id,label\n06,heat\n") == {"burst": (0, 0), "story": (0, 0)}
    assert "no labelled id, such as '1.3e+18'" in evaluate("id,label\n1.3e+18,flood\n")
    assert "labels no post" in evaluate("id,label\n01,\n")

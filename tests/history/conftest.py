import shutil

import pytest

from tests.history.results import UpdateHarness, run_job_on_posts
from tests.topics.streams import FLOOD_WORDS, STRIKE_WORDS, PostStreamBuilder


@pytest.fixture(scope="session", params=["topics", "tags"])
def job(request):
    return request.param


@pytest.fixture(scope="session")
def base_stream():
    """Days 0 to 29, with a burst that has ended and one that spans several days."""
    return (
        PostStreamBuilder(day_count=30, posts_per_day=100)
        .add_event(20, 60, FLOOD_WORDS)
        .add_event([3, 4, 5, 6], 40, STRIKE_WORDS)
    )


@pytest.fixture(scope="session")
def base_result(spark, job, base_stream, tmp_path_factory):
    """The stream's result, which keeps 32 days."""
    return run_job_on_posts(spark, job, base_stream.to_frame(), tmp_path_factory.mktemp("base"), keep_days=32)


@pytest.fixture
def history(job, base_result, cli, tmp_path):
    return UpdateHarness(job, shutil.copytree(base_result.path, tmp_path / "result"), cli)

import pytest

import burstspark


def test_a_job_leaves_the_callers_session_unchanged(spark, bookmarks):
    rows = spark.read.parquet(str(bookmarks / "bookmarks")).limit(5000).cache()
    follows = spark.read.csv(str(bookmarks / "follows.csv"), header=True).limit(200)
    rows.count()
    spark_context = spark.sparkContext

    def get_session_state():
        return (
            sorted(spark.sql("SET").collect()),
            set(spark_context._jsc.getPersistentRDDs()),
            spark_context.getCheckpointDir(),
        )

    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        before = get_session_state()
        result = burstspark.find_tags(rows, follows=follows)
        assert get_session_state() == before
        assert rows.is_cached
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
        rows.unpersist()
    assert result.authority.columns == ["user", "authority", "hub"]
    assert result.bursts.count() == result.manifest["bursts"]


def test_a_result_saves_loads_displays_and_plots(spark, topics_result, tmp_path):
    original = burstspark.load(topics_result)
    original.save(tmp_path / "copy")
    copy = burstspark.load(tmp_path / "copy")
    assert copy.top().to_json() == original.top().to_json()
    assert copy.assignments.count() == 20_000
    assert copy.top(1)["words"][0][0] in copy._repr_html_()
    assert all(figure.data for figure in (copy.plot(), copy.plot(burst=1), copy.plot(topic=0)))
    with pytest.raises(burstspark.InputError, match="no authority table"):
        copy.table("authority")


def test_redetect_with_no_changes_gives_the_same_bursts(spark, topics_result):
    original = burstspark.load(topics_result, spark)
    redetected = original.redetect()
    assert redetected.top(None).to_json() == original.top(None).to_json()
    assert "sample" not in redetected.manifest["seconds"]
    assert original.redetect(merge=False).manifest["bursts"] > 3 * original.manifest["bursts"]


def test_an_unknown_setting_is_refused(spark):
    with pytest.raises(burstspark.InputError, match="topicz"):
        burstspark.find_topics(spark.range(1), topicz=3)

"""Tables without their jars. tests/integration/test_tables.py reads real ones."""

import pytest

from burstspark.errors import InputError
from burstspark.ingest.files import list_input_files
from burstspark.ingest.readers import read_posts
from burstspark.settings import TopicSettings


def test_a_table_of_the_catalog_is_read_within_the_window(spark):
    rows = "('ann', '2024-03-01', 'old'), ('bob', '2024-03-10', 'new')"
    spark.sql(f"SELECT * FROM VALUES {rows} AS t(user, date, text)").createOrReplaceTempView("chat")
    settings = TopicSettings(partition_column="date", since="2024-03-09")
    frame = read_posts(spark, list_input_files(["table:chat"], settings), settings).frame
    assert [row.text for row in frame.collect()] == ["new"]
    with pytest.raises(InputError, match=r"cannot read table:chats: .*cannot be found"):
        read_posts(spark, list_input_files(["table:chats"], settings), settings)


@pytest.mark.parametrize(
    ("marker_files", "jar"),
    [
        (["_delta_log/0.json"], "io.delta:delta-spark"),
        (["metadata/v1.metadata.json", "metadata/version-hint.text"], "iceberg-spark-runtime"),
        ([".hoodie/hoodie.properties"], "hudi-spark-bundle"),
    ],
)
def test_a_table_directory_without_its_reader_names_the_missing_jar(reader, marker_files, jar):
    for name in [*marker_files, "a.parquet"]:
        reader.write(name, "x")
    with pytest.raises(InputError, match=jar) as caught:
        reader.read_posts()
    assert "\n" not in str(caught.value)

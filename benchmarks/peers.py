"""Alternative implementations to compare with, one per process: python -m benchmarks.peers NAME DIRECTORY"""

import sys
import time
from pathlib import Path

import duckdb
from pyspark.ml.clustering import LDA
from pyspark.ml.feature import CountVectorizer
from pyspark.sql import SparkSession
from pyspark.sql import functions as F


def _start_plain_session() -> SparkSession:
    properties = {
        "spark.driver.memory": "8g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master("local[*]").config(map=dict(properties)).getOrCreate()


def run_plain_tags(directory: Path) -> None:
    """The three weekly series alone, in straightforward DataFrame code, with follower counts instead of HITS."""
    spark = _start_plain_session()
    bookmarks = spark.read.parquet(str(directory / "bookmarks")).withColumn(
        "week", F.date_trunc("week", "time")
    )
    first_weeks = bookmarks.groupBy("url").agg(F.min("week").alias("first_week"))
    follows = spark.read.csv(str(directory / "follows.csv"), header=True)
    followers = follows.groupBy(F.col("followee").alias("user")).agg(F.count("*").alias("followers"))
    uses = bookmarks.join(first_weeks, "url", "inner").withColumn("tag", F.explode("tags"))
    per_user = uses.groupBy("tag", "week", "user").count().join(followers, "user", "left")
    user_signals = per_user.groupBy("tag", "week").agg(F.sum("count"), F.sum("followers"))
    weight = F.pow(0.5, F.datediff("week", "first_week") / 7)
    coverage = (
        uses.select("tag", "week", "url", "first_week").distinct().groupBy("tag", "week").agg(F.sum(weight))
    )
    user_signals.join(coverage, ["tag", "week"], "inner").write.format("noop").mode("overwrite").save()


def run_duckdb_tags(directory: Path) -> None:
    """The same three series in DuckDB, as a single-machine baseline. Names are hashed, as in burstspark."""
    database = duckdb.connect(config={"memory_limit": "12GB", "preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false")
    database.read_parquet(str(directory / "bookmarks" / "*.parquet")).create_view("source")
    database.read_csv(str(directory / "follows.csv")).create_view("follows")
    database.execute("""
        CREATE TABLE series AS
        WITH bookmarks AS MATERIALIZED (
            SELECT hash(user) AS account, hash(url) AS resource, date_trunc('week', time)::DATE AS week, tags
            FROM source
        ), follower_counts AS (
            SELECT hash(followee) AS account, count(*) AS followers FROM follows GROUP BY account
        ), first_seen AS (
            SELECT resource, min(week) AS first_week FROM bookmarks GROUP BY resource
        ), per_account AS (
            SELECT tag, week, account, count(*) AS uses
            FROM (SELECT hash(unnest(tags)) AS tag, week, account FROM bookmarks) GROUP BY tag, week, account
        ), pages AS (
            SELECT DISTINCT tag, week, resource, age FROM (
                SELECT hash(unnest(tags)) AS tag, week, resource, (week - first_week) // 7 AS age
                FROM bookmarks JOIN first_seen USING (resource)
            )
        ), account_signals AS (
            SELECT tag, week, sum(uses) AS frequency, sum(followers) AS attractiveness
            FROM per_account LEFT JOIN follower_counts USING (account) GROUP BY tag, week
        ), resource_signals AS (
            SELECT tag, week, sum(0.5 ** age) AS coverage FROM pages GROUP BY tag, week
        )
        SELECT * FROM account_signals JOIN resource_signals USING (tag, week)
    """)


def run_mllib(directory: Path) -> None:
    """Write to `_rate` the tokens per second of MLlib's LDA (EM, 80 topics) on 100,000 posts, excluding set-up."""
    posts = _start_plain_session().read.parquet(str(directory / "posts")).limit(100_000).repartition(2)
    words = posts.select(F.split("text", " ").alias("words")).cache()
    counts = CountVectorizer(inputCol="words", outputCol="features").fit(words).transform(words).cache()
    token_count, seconds = words.agg(F.sum(F.size("words"))).collect()[0][0], []
    for iterations in (1, 1, 5):  # the first warms the JVM up
        start_time = time.perf_counter()
        LDA(k=80, maxIter=iterations, optimizer="em", seed=0).fit(counts)
        seconds.append(time.perf_counter() - start_time)
    (directory / "_rate").write_text(str(token_count * 4 / (seconds[2] - seconds[1])))


if __name__ == "__main__":
    peers = {"plain_tags": run_plain_tags, "duckdb_tags": run_duckdb_tags, "mllib": run_mllib}
    peers[sys.argv[1]](Path(sys.argv[2]))

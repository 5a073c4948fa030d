"""HITS on real follower graphs, against a plain power iteration, and with a clique added."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from scipy import sparse

from burstspark.storage.path import StoragePath
from burstspark.tags.follows import store_follower_graph
from burstspark.tags.hits import run_hits

GRAPHS = (
    "delicious/user_contacts-timestamps.dat",
    "lastfm-2k/user_friends.dat",
    "congress-hashtags/follows.tsv",
)


def _compute_authority(
    spark: SparkSession, edges: pd.DataFrame, reset: float, tolerance: float
) -> tuple[pd.Series, int]:
    with tempfile.TemporaryDirectory() as directory:
        graph = store_follower_graph(
            spark.createDataFrame(edges), len(edges), StoragePath.from_path(directory) / "links"
        )
        hits = run_hits(spark, graph, reset, tolerance, StoragePath.from_path(directory))
    return hits.scores.to_pandas().set_index("user")["authority"], hits.iterations


def compare_hits(spark: SparkSession, data: Path) -> Iterator[tuple[str, dict[str, float]]]:
    for name in GRAPHS:
        edges = pd.read_csv(
            data / name, sep="\t", dtype=str, usecols=[0, 1], header=0, names=["follower", "followee"]
        )
        edges = edges[edges["follower"] != edges["followee"]].drop_duplicates()
        endpoints, users = pd.factorize(edges.to_numpy().ravel())
        adjacency = sparse.csr_array(
            (np.ones(len(edges)), (endpoints[::2], endpoints[1::2])), (len(users),) * 2
        )
        exact = np.ones(len(users))
        for _ in range(1000):
            exact = adjacency.T @ (adjacency @ exact)
            exact /= exact.sum()
        authority, iterations = _compute_authority(spark, edges, 0.0, 1e-6)
        yield (
            f"{name}, plain",
            {"iterations": iterations, "total error": np.abs(authority[users] - exact).sum()},
        )
        if "lastfm" in name:
            clique = [f"clique{index}" for index in range(60)]
            with_clique = pd.concat(
                [edges, pd.DataFrame(itertools.permutations(clique, 2), columns=edges.columns)]
            )
            authority, iterations = _compute_authority(spark, with_clique, 0.2, 1e-4)
            yield (
                f"{name} and a clique of 60, randomized",
                {"iterations": iterations, "its share": authority[clique].sum()},
            )

"""Ranking metrics. With tied scores, each metric is its expected value over all orders of the ties."""

from typing import NamedTuple

import numpy as np


class RankingMetrics(NamedTuple):
    p_at_10: float
    r_precision: float
    map: float


def compute_ranking_metrics(scores: np.ndarray, is_relevant: np.ndarray) -> RankingMetrics:
    """P@10, R-precision and average precision of one ranking with at least one relevant item."""
    _, tie_group, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    hits = np.bincount(tie_group, is_relevant)
    tie_size, tie_hits = np.repeat(sizes, sizes), np.repeat(hits, sizes)
    hits_above = np.repeat(np.cumsum(hits) - hits, sizes)
    rank = np.arange(1, len(scores) + 1)
    tied_above = rank - 1 - np.repeat(np.cumsum(sizes) - sizes, sizes)
    relevance, relevant_count = tie_hits / tie_size, int(is_relevant.sum())
    precision = (hits_above + 1 + tied_above * (tie_hits - 1) / np.maximum(tie_size - 1, 1)) / rank
    return RankingMetrics(
        float(relevance[:10].sum() / 10),
        float(relevance[:relevant_count].mean()),
        float(relevance @ precision / relevant_count),
    )


def compute_cohen_kappa(first: np.ndarray, second: np.ndarray) -> float | None:
    """Cohen's kappa of two judges' binary votes; None if all votes are identical, where it is undefined."""
    expected = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    return None if expected == 1 else float(((first == second).mean() - expected) / (1 - expected))

"""How many independent accounts a tag burst has, and whether it is a campaign.

The detector treats each use as an independent draw. The uses of one account are not, and neither are those of
accounts with a tie: one follows the other, or they saved several of the same resources.
"""

from typing import NamedTuple

import numpy as np

from burstspark.storage.manifest import Manifest
from burstspark.tags.item_counts import ItemKind, TopItemCounts

MAX_GROUP_SIZE = 10  # an account is assumed to act together with at most this many others
MIN_CAMPAIGN_COHESION = 0.25
MIN_CAMPAIGN_CORPUS_ACCOUNTS = 30  # among fewer, one account or one group is the whole audience


class Independence(NamedTuple):
    """One value per row."""

    account_count: np.ndarray  # the accounts divided by the design effect
    is_campaign: np.ndarray  # the accounts are a group, or one of them has most of the bookmarks


def estimate_independence(
    item_counts: TopItemCounts, observed: np.ndarray, manifest: Manifest
) -> Independence:
    """`observed` is each row's bookmark count.

    The design effect is Kish's. Its correlation is the cohesion: the share of pairs with a tie, less one standard
    error and the graph's density.
    """
    users, graph = item_counts.get_distinct_counts(ItemKind.ACCOUNT), manifest.graph
    density = graph.edges / max(1, graph.accounts * (graph.accounts - 1)) if graph else 0.0
    ties = item_counts.get_distinct_counts(ItemKind.TIE)
    cohesion = np.maximum((ties - np.sqrt(ties)) / np.maximum(users * (users - 1) / 2, 1) - density, 0)
    design_effect = 1 + cohesion * np.clip(users - 1, 0, MAX_GROUP_SIZE)
    is_dominated = item_counts.get_top_counts(ItemKind.ACCOUNT) > observed / 2
    is_campaign = (cohesion >= MIN_CAMPAIGN_COHESION) | is_dominated
    return Independence(
        users / design_effect, is_campaign & (manifest.accounts >= MIN_CAMPAIGN_CORPUS_ACCOUNTS)
    )

"""First-story detection with tf-idf (Allan et al. 2000), the usual baseline for clustering posts into events."""

import numpy as np
import pandas as pd
from scipy import sparse

HISTORY_POSTS, BATCH_POSTS = 10_000, 1_000
COSINE_THRESHOLDS = (0.4, 0.5, 0.6)


def cluster_by_first_story(posts: pd.DataFrame) -> dict[float, pd.Series]:
    """Return the cluster of each post by `id`, for each threshold. `posts` has `id`, `time` and `words`.

    A post joins the cluster of its nearest earlier post if their cosine reaches the threshold.
    """
    posts = posts.sort_values("time", ignore_index=True)
    words = posts["words"].explode().dropna().astype(int)
    vectors = sparse.csr_array((np.ones(len(words)), (words.index, words)), (len(posts), words.max() + 1))
    vectors = vectors * np.log(len(posts) / np.maximum((vectors > 0).sum(axis=0), 1))
    vectors = sparse.csr_array(vectors / np.maximum(np.sqrt((vectors**2).sum(axis=1)), 1e-9)[:, None])
    nearest, cosines = np.zeros(len(posts), int), np.zeros(len(posts))
    for start in range(0, len(posts), BATCH_POSTS):
        batch, first = slice(start, start + BATCH_POSTS), max(0, start - HISTORY_POSTS)
        products = np.tril((vectors[batch] @ vectors[first : batch.stop].T).toarray(), start - first - 1)
        nearest[batch], cosines[batch] = first + products.argmax(axis=1), products.max(axis=1)

    def find_clusters(threshold: float) -> pd.Series:
        clusters = np.arange(len(posts))
        for post in np.flatnonzero(cosines >= threshold):
            clusters[post] = clusters[nearest[post]]
        return pd.Series(clusters, posts["id"])

    return {threshold: find_clusters(threshold) for threshold in COSINE_THRESHOLDS}

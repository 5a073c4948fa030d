"""Real posts with their times shuffled, and synthetic events and floods planted among them."""

from datetime import timedelta

import numpy as np
import pandas as pd

from burstspark.datasets.lexicon import generate_pseudowords
from burstspark.evaluation.events import KnownEvent


def shuffle_times(posts: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Permute `time`, which keeps the volume over time and removes any dependence of content on the date."""
    return posts.assign(time=np.random.default_rng(seed).permutation(posts["time"].to_numpy()))


def plant_events(
    posts: pd.DataFrame, seed: int, author_counts: list[int], copies: int | None = None
) -> tuple[pd.DataFrame, list[KnownEvent]]:
    """Return posts and events: one event of one or two days for each of `author_counts`.

    Each author writes once, or for a flood the authors write `copies` posts in total. A post has four of its
    event's eight words, then part of a real post. Four of the eight are new, and four already occur in `posts`.
    """
    rng = np.random.default_rng([seed, copies or 0])
    word_counts = posts["text"].str.lower().str.findall(r"\b[a-z]{6,}\b(?![./])").explode().value_counts()
    existing_words = rng.permutation(word_counts[(word_counts >= 10) & (word_counts <= 200)].index.to_numpy())
    days = pd.date_range(posts["time"].min().ceil("D"), posts["time"].max().floor("D"))[:-2]
    users, texts = posts["user"].unique(), posts["text"].to_numpy()
    rows, events = [], []
    for index, count in enumerate(author_counts):
        words = [
            *existing_words[4 * index : 4 * index + 4],
            *generate_pseudowords(1000 * bool(copies) + 4 * index, 4),
        ]
        start, length = days[rng.integers(len(days))], int(rng.integers(1, 3))
        for user in np.resize(rng.choice(users, count, replace=False), copies or count):
            text = " ".join([*rng.choice(words, 4, replace=False), *rng.choice(texts).split()[:12]])
            rows.append({"user": user, "time": start + timedelta(rng.uniform(0, length)), "text": text})
        end = (start + timedelta(length - 1)).date()
        events.append(KnownEvent(f"{count} authors", frozenset(words), start.date(), end))
    return pd.DataFrame(rows), events

"""Small generated post streams: stationary background topics of pseudowords, plus the events that a test adds."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from burstspark import find_topics
from burstspark.datasets.lexicon import generate_pseudowords

START_DATE = date(2024, 3, 4)
FLOOD_WORDS = "flood river levee sandbags evacuation rescue downpour overflow"
STRIKE_WORDS = "strike drivers picket union walkout buses stranded transit"
COMET_WORDS = "comet telescope skywatchers nucleus observatory streak orbit tail"
HEIST_WORDS = "heist museum painting stolen gallery thieves alarm masterpiece"


def format_day(day_offset):
    return str(START_DATE + timedelta(day_offset))


class PostStreamBuilder:
    def __init__(self, day_count=42, posts_per_day=150, account_count=400, seed=0, first_id=0):
        self.first_id = first_id
        self.rng, self.account_count, self.rows = np.random.default_rng(seed), account_count, []
        self.vocabulary = np.array(generate_pseudowords(0, 700))
        self.add_posts(range(day_count), posts_per_day, self.generate_background_text)

    def _draw_words(self, offset, size, count):
        """Draw `count` words, log-uniformly by rank, from the `size` words that start at `offset`."""
        return self.vocabulary[offset + (size ** self.rng.random(count)).astype(int) - 1].tolist()

    def generate_background_text(self):
        return " ".join(self._draw_words(60 * self.rng.integers(8), 60, 5) + self._draw_words(480, 200, 3))

    def generate_event_text(self, words):
        return " ".join([*self.rng.choice(words.split(), 4, replace=False), *self._draw_words(480, 200, 3)])

    def add_posts(self, days, count, make_text, make_user=None):
        for day in [days] if isinstance(days, int) else days:
            for _ in range(count):
                time = pd.Timestamp(format_day(day)) + pd.Timedelta(seconds=int(self.rng.integers(86_400)))
                account = make_user() if make_user else f"reader{self.rng.integers(self.account_count)}"
                self.rows.append(
                    {
                        "id": str(self.first_id + len(self.rows)),
                        "user": account,
                        "time": str(time),
                        "text": make_text(),
                    }
                )
        return self

    def add_event(self, days, count, words):
        return self.add_posts(days, count, lambda: self.generate_event_text(words))

    def to_frame(self, first=0, last=10**4):
        rows = pd.DataFrame(self.rows)
        return rows[(rows["time"] >= format_day(first)) & (rows["time"] < format_day(last + 1))]


def run_find_topics(spark, rows, **settings):
    return find_topics(spark.createDataFrame(rows), **{"sweeps": 20, **settings})


def find_matching_rows(rows, words):
    """Return the rows with at least two of their top three words in `words`."""
    return [row for row in rows.to_dict("records") if len(set(row["words"][:3]) & set(words.split())) >= 2]


def get_single_match(rows, words):
    [row] = find_matching_rows(rows, words)
    return row

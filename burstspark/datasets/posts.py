"""Generated posts: accounts with personal interests, drifting topics, and planted events."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.datasets import lexicon
from burstspark.datasets.lexicon import build_word_lists, format_prefixed_ids, sample_zipf
from burstspark.utils.arrays import build_list_array, compute_offsets, get_parent_indices
from burstspark.utils.timeline import DAY, SECOND

POST_START_DATE = date(2024, 9, 1)
DAY_COUNT = 91
POSTS_PER_PART = 250_000


class PostGenerator:
    """Generates the parts of one corpus. At 3,967,927 posts it has the shape of Diao's corpus.

    Each topic has its own weekly seasonality, slow drift and day-to-day noise, none of which is an event.
    """

    def __init__(
        self, size: int, seed: int, event_count: int | None = None, words_per_post: float = 6.12
    ) -> None:
        rng = np.random.default_rng([seed, 0])
        self.row_count, self.seed, self.words_per_post = size, seed, words_per_post
        self.part_count = -(-size // POSTS_PER_PART)
        self.user_count = max(min(max(size // 40, 50), 2892), size // 1372)
        self.topic_count = int(np.clip(size**0.5 / 12, 4, 80))
        event_count = int(np.clip(size**0.5 / 20, 2, 40)) if event_count is None else event_count
        self.background_word_count = int(np.clip(size // 10, 200, 100_000))
        interests = build_word_lists(
            lexicon.INTEREST_KEYWORDS, self.topic_count, 10, self.background_word_count
        )
        event_words = build_word_lists(
            lexicon.EVENT_KEYWORDS, event_count, 8, self.background_word_count + 1000
        )
        word_lists = interests + event_words
        self.topic_word_offsets = self.background_word_count + compute_offsets(
            np.array([len(words) for words in word_lists])
        )
        background_words = lexicon.COMMON_WORDS + lexicon.generate_pseudowords(
            0, self.background_word_count - len(lexicon.COMMON_WORDS)
        )
        self.vocabulary = pa.array(background_words + [word for words in word_lists for word in words])
        self.background_shifts = rng.integers(self.background_word_count, size=len(word_lists))

        day = np.arange(DAY_COUNT)
        seasonality = rng.lognormal(0, 0.25, (self.topic_count, 7))[:, day % 7]
        drift = np.exp(
            rng.normal(0, 0.35, (self.topic_count, 1))
            * np.sin(day / 30 + rng.uniform(0, 7, (self.topic_count, 1)))
        )
        noise = rng.gamma(16, 1 / 16, (self.topic_count, DAY_COUNT))
        baseline = (
            rng.lognormal(0, 0.5, (self.topic_count, 1))
            * seasonality
            * drift
            * noise
            * np.linspace(1, 1.3, DAY_COUNT)
        )
        intensity = np.vstack([baseline / baseline.sum(), np.zeros((event_count, DAY_COUNT))])
        self.labels = []
        for event, keywords in enumerate(event_words):
            length = int(rng.integers(1, 4))
            first_day = int(rng.integers(2, DAY_COUNT - length + 1))
            post_count = max(40, size / DAY_COUNT * 0.01) * 8 ** rng.random()
            decay = 0.6 ** np.arange(length)
            intensity[self.topic_count + event, first_day : first_day + length] = (
                min(post_count / size, 0.03) * decay / decay.sum()
            )
            start, end = (POST_START_DATE + timedelta(days) for days in (first_day, first_day + length - 1))
            self.labels.append({"keywords": " ".join(keywords), "start": str(start), "end": str(end)})
        self.topic_day_probabilities = (intensity / intensity.sum()).ravel()

    def generate_part(self, index: int) -> pa.Table:
        rng = np.random.default_rng([self.seed, 1, index])
        first = index * POSTS_PER_PART
        count = min(POSTS_PER_PART, self.row_count - first)
        topic, day = np.divmod(
            rng.choice(len(self.topic_day_probabilities), count, p=self.topic_day_probabilities), DAY_COUNT
        )

        # Each account prefers two topics, and those accounts write most of a topic's posts.
        user = sample_zipf(rng, self.user_count, count, offset=self.user_count / 20)
        interested_user = (
            user - user % self.topic_count + (topic + rng.integers(2, size=count)) % self.topic_count
        )
        user = np.where(
            (topic < self.topic_count) & (rng.random(count) < 0.65), interested_user % self.user_count, user
        )

        offsets = compute_offsets(3 + rng.poisson(self.words_per_post - 3, count))
        token_topics, token_count = topic[get_parent_indices(offsets)], offsets[-1]
        topic_words = self.topic_word_offsets[token_topics] + sample_zipf(
            rng, np.diff(self.topic_word_offsets)[token_topics], token_count, offset=4
        )
        niche_words = (
            self.background_shifts[token_topics]
            + sample_zipf(rng, self.background_word_count // 8, token_count, offset=8)
        ) % self.background_word_count
        source_draw = rng.random(token_count) - 0.25 * (token_topics >= self.topic_count)
        words = np.select(
            [source_draw < 0.35, (source_draw < 0.72) & (token_topics < self.topic_count)],
            [topic_words, niche_words],
            sample_zipf(rng, self.background_word_count, token_count, 4),
        )
        seconds = (
            (POST_START_DATE - date(1970, 1, 1)).days * (DAY // SECOND)
            + day * 86_400
            + rng.integers(86_400, size=count)
        )
        return pa.table(
            {
                "id": format_prefixed_ids("", first + 1 + np.arange(count)),
                "user": format_prefixed_ids("user", user),
                "time": pa.array(seconds * SECOND, pa.timestamp("us", "UTC")),
                "text": pc.binary_join(build_list_array(offsets, self.vocabulary.take(words)), " "),
            }
        )

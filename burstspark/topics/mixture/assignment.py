"""The final assignment of each post to a burst and a story."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from burstspark.topics.bags import BagsOfWords
from burstspark.topics.mixture.background import Background
from burstspark.topics.mixture.counts import EventCounts
from burstspark.topics.mixture.model import EventMixture, build_post_tokens
from burstspark.topics.series import SignalPeriods
from burstspark.utils.arrays import mark_run_starts


class MixtureAssigner(NamedTuple):
    """Assigns a post to its most probable burst, else to its most probable story, else to a volume burst.

    Volume bursts, which are not in the mixture, are indexed after those that are.
    """

    bursts: EventMixture
    stories: EventMixture
    background: Background
    story_indices: np.ndarray  # [bursts]
    volume_burst_indices: np.ndarray  # [intervals], -1 where there is none

    @classmethod
    def from_counts(
        cls,
        bursts: EventCounts,
        stories: EventCounts,
        background: Background,
        volume: np.ndarray,
        firsts: np.ndarray,
        lasts: np.ndarray,
        story_indices: np.ndarray,
    ) -> MixtureAssigner:
        """The last three arrays have an entry for each of `bursts`, and then for each volume burst."""
        event_count, volume_bursts = len(bursts.token_counts), np.full(len(volume), -1)
        for index in range(event_count, len(firsts)):
            volume_bursts[firsts[index] : lasts[index] + 1] = index
        return cls(
            EventMixture.from_counts(bursts, background, volume, (firsts[:event_count], lasts[:event_count])),
            EventMixture.from_counts(stories, background, volume, stories.find_spans()),
            background,
            story_indices,
            volume_bursts,
        )

    def assign(self, block: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return each post's burst index and story index, -1 for none."""
        posts = build_post_tokens(block, BagsOfWords.from_block(block), self.background)
        burst, story = self.bursts.assign_posts(posts), self.stories.assign_posts(posts, is_residual=True)
        burst = np.where((burst < 0) & (story < 0), self.volume_burst_indices[posts.intervals], burst)
        return burst, np.where(burst < 0, story, np.append(self.story_indices, -1)[burst])


class SignalAssigner(NamedTuple):
    """Treats each signal as a burst and a story. A post that matches several is assigned to the first."""

    signals: SignalPeriods

    def assign(self, block: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        matches = self.signals.match_posts(block, BagsOfWords.from_block(block))
        first = matches.filter(mark_run_starts(matches.post_indices))
        burst = np.full(len(block), -1)
        burst[first.post_indices] = first.series_indices
        return burst, burst


PostAssigner = MixtureAssigner | SignalAssigner

"""Generated bookmarks modelled on Delicious, with labelled bursts and decoys."""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from burstspark.datasets import lexicon
from burstspark.datasets.lexicon import format_prefixed_ids, sample_zipf
from burstspark.utils.arrays import build_list_array, compute_offsets, get_parent_indices
from burstspark.utils.hashing import compute_row_hashes, mark_first_occurrences
from burstspark.utils.timeline import DAY, SECOND

BOOKMARK_START_DATE = date(2008, 1, 7)  # a Monday
WEEK_COUNT = 104
VOLUME_GROWTH_FACTOR = 2.5
BOOKMARKS_PER_PART = 400_000
FOLLOWS_PER_USER = 8


class PlantedSpike(NamedTuple):
    """Extra bookmarks of one tag in one week."""

    tag: int
    week: int
    size: int
    new_resource_share: float  # share on previously unsaved resources; at 0, all are on a few old ones
    account_kind: str  # "anyone", "authorities", or for a decoy "few" or "strangers"


class BookmarkArrays(NamedTuple):
    tag: np.ndarray  # the primary tag
    first_week: np.ndarray  # the resource's first week
    resource_index: np.ndarray  # index among the resources of that tag and week
    user: np.ndarray


class BookmarkGenerator:
    """Generates the parts of one corpus. At 51 million bookmarks it has 200,000 accounts.

    Each tag has its own weekly seasonality, slow drift and week-to-week noise, none of which is a burst. A real
    burst adds new resources or well-followed accounts, or both. A decoy raises frequency alone: a few accounts,
    or many accounts without followers, save old resources.
    """

    def __init__(self, size: int, seed: int, event_count: int | None = None) -> None:
        rng = np.random.default_rng([seed, 0])
        self.row_count, self.seed = size, seed
        self.user_count = max(min(max(size // 50, 50), 5000), size // 255)
        self.tag_count = int(np.clip(size // 25, 100, 1_000_000))
        popularity = 1 / (np.arange(self.tag_count) + 8.0)
        self.popularity = popularity / popularity.sum()
        volume = np.linspace(1, VOLUME_GROWTH_FACTOR, WEEK_COUNT)
        self.baseline_volume = size * volume / volume.sum()
        self.labels: list[dict[str, str]] = []
        self.spikes: list[PlantedSpike] = []

        event_count = int(np.clip(size**0.5 / 12, 2, 50)) if event_count is None else event_count
        candidate_count = int(
            np.clip((self.popularity * size / WEEK_COUNT >= 4).sum(), 4 * event_count, 3000)
        )
        labelled_tags = 5 + rng.choice(candidate_count, event_count, replace=False)
        self.tag_count = max(self.tag_count, candidate_count + 5)
        self.popularity = np.resize(self.popularity, self.tag_count)
        event_words = [keywords.split()[index] for index in range(8) for keywords in lexicon.EVENT_KEYWORDS]
        self.labelled_tag_names = dict(zip(labelled_tags.tolist(), event_words, strict=False))
        names = self._build_tag_names()
        for index, tag in enumerate(labelled_tags.tolist()):
            self._plant_spikes(
                rng, tag, names[tag], burst_count=0 if index % 10 == 9 else int(rng.integers(1, 4))
            )
        planted_count = sum(spike.size for spike in self.spikes)
        if planted_count > size // 4:  # a tiny corpus must still be mostly background
            self.spikes = [
                spike._replace(size=spike.size * (size // 4) // planted_count) for spike in self.spikes
            ]
        background_count = size - sum(spike.size for spike in self.spikes)
        self.background_counts = np.diff(
            np.rint(compute_offsets(np.rint(volume * 1e6)) / np.rint(volume * 1e6).sum() * background_count)
        ).astype(int)
        self.part_count = min(WEEK_COUNT, -(-size // BOOKMARKS_PER_PART))

    def _build_tag_names(self) -> list[str]:
        words = [keywords.split()[index] for index in range(10) for keywords in lexicon.INTEREST_KEYWORDS]
        names = (words + lexicon.generate_pseudowords(0, self.tag_count))[: self.tag_count]
        for tag, name in self.labelled_tag_names.items():
            names[tag] = name
        return names

    def _plant_spikes(self, rng: np.random.Generator, tag: int, name: str, burst_count: int) -> None:
        slot_weeks = 6 + 6 * rng.choice(
            (WEEK_COUNT - 9) // 6, burst_count + int(rng.integers(1, 4)), replace=False
        )
        for index, first_week in enumerate(slot_weeks + rng.integers(3, size=len(slot_weeks))):
            length, strength = int(rng.integers(1, 4)), 1.0 * 6 ** rng.random()
            is_real = index < burst_count
            account_kind = str(rng.choice(["anyone", "authorities"] if is_real else ["few", "strangers"]))
            is_revival = account_kind == "authorities" and rng.random() < 0.5
            new_share = rng.uniform(0.2, 1) if is_real and not is_revival else 0.0
            for week in range(first_week, first_week + length):
                baseline = 2 * self.baseline_volume[week] * self.popularity[tag]
                count = int(strength * (baseline + 12) * 0.75 ** (week - first_week))
                self.spikes.append(PlantedSpike(tag, week, count, new_share, account_kind))
            if is_real:
                start = BOOKMARK_START_DATE + timedelta(weeks=int(first_week))
                self.labels.append(
                    {"tag": name, "start": str(start), "end": str(start + timedelta(7 * length - 1))}
                )
        if not burst_count:
            self.labels.append({"tag": name, "start": "", "end": ""})

    def generate_part(self, index: int) -> pa.Table:
        names = pa.array(self._build_tag_names())
        weeks = np.array_split(np.arange(WEEK_COUNT), self.part_count)[index]
        return pa.concat_tables(self._generate_week(int(week), names) for week in weeks).combine_chunks()

    def _generate_week(self, week: int, names: pa.Array) -> pa.Table:
        rng = np.random.default_rng([self.seed, 1, week])
        tag_parameters = np.random.default_rng([self.seed, 2]).random((3, self.tag_count))
        drift = np.exp((tag_parameters[0] - 0.5) * np.sin(week / 35 + 7 * tag_parameters[1]))
        weights = self.popularity * drift * rng.gamma(25, size=self.tag_count)
        tag = rng.choice(self.tag_count, self.background_counts[week], p=weights / weights.sum())
        batches = [self._sample_background(rng, tag, week)]
        batches += [self._sample_spike(rng, spike) for spike in self.spikes if spike.week == week]
        rows = BookmarkArrays(*map(np.concatenate, zip(*batches, strict=True)))
        count, resource = len(rows.tag), compute_row_hashes(rows.tag, rows.first_week, rows.resource_index)

        # A secondary tag is specific to the resource and more popular than the primary tag, or else Zipf-sampled.
        offsets = compute_offsets(1 + rng.poisson(2.1, count))
        parents = get_parent_indices(offsets)
        exponents = compute_row_hashes(resource[parents], rng.integers(4, size=len(parents))) / 2**63
        resource_tags = (8 * (1 + np.minimum(rows.tag[parents], 2000) / 8) ** exponents - 8).astype(np.int64)
        tags = np.where(
            rng.random(len(parents)) < 0.5,
            resource_tags,
            sample_zipf(rng, self.tag_count, len(parents), offset=8),
        )
        tags[offsets[:-1]] = rows.tag
        is_distinct = mark_first_occurrences(parents * self.tag_count + tags)

        is_weekend = rng.random(count) < 0.1 + 0.3 * tag_parameters[2][rows.tag]
        day = 7 * week + np.where(is_weekend, rng.integers(5, 7, count), rng.integers(5, size=count))
        day += (BOOKMARK_START_DATE - date(1970, 1, 1)).days
        site, page = (
            format_prefixed_ids("https://site", resource % 50_000),
            format_prefixed_ids("", resource >> 24),
        )
        return pa.table(
            {
                "user": format_prefixed_ids("user", rows.user),
                "url": pc.binary_join_element_wise(site, ".example/", names.take(rows.tag), "/", page, ""),
                "time": pa.array(
                    day * DAY + rng.integers(86_400, size=count) * SECOND, pa.timestamp("us", "UTC")
                ),
                "tags": build_list_array(
                    compute_offsets(is_distinct)[offsets], names.take(tags[is_distinct])
                ),
            }
        )

    def _sample_background(self, rng: np.random.Generator, tag: np.ndarray, week: int) -> BookmarkArrays:
        first_week = week - sample_zipf(rng, 60, len(tag), offset=0.15)
        resource_counts = 1 + 0.6 * self.baseline_volume[np.maximum(first_week, 0)] * self.popularity[tag]
        user = sample_zipf(rng, self.user_count, len(tag), offset=self.user_count / 8)
        return BookmarkArrays(tag, first_week, sample_zipf(rng, resource_counts, len(tag), offset=3), user)

    def _sample_spike(self, rng: np.random.Generator, spike: PlantedSpike) -> BookmarkArrays:
        rows, count = self._sample_background(rng, np.full(spike.size, spike.tag), spike.week), spike.size
        if not spike.new_resource_share:
            rows = rows._replace(first_week=np.zeros(count, int), resource_index=rng.integers(2, size=count))
        if spike.account_kind in ("few", "strangers"):
            account_count = rng.integers(1, 4) if spike.account_kind == "few" else count + 1
            user = (
                self.user_count
                + (spike.tag * WEEK_COUNT + spike.week) * 10_000
                + rng.integers(account_count, size=count)
            )
            return rows._replace(user=user)
        is_new = rng.random(count) < spike.new_resource_share
        resource_index = np.where(
            is_new, 10**6 + sample_zipf(rng, 1 + count // 2, count), rows.resource_index
        )
        user = (
            sample_zipf(rng, self.user_count, count, offset=self.user_count / 100)
            if spike.account_kind == "authorities"
            else rows.user
        )
        return BookmarkArrays(rows.tag, np.where(is_new, spike.week, rows.first_week), resource_index, user)

    def generate_follows(self) -> pa.Table:
        """Generate `follower`, `followee` edges. Accounts with low indices have the most followers."""
        rng, count = np.random.default_rng([self.seed, 3]), FOLLOWS_PER_USER * self.user_count
        pairs = np.unique(
            rng.integers(self.user_count, size=count) << 32
            | sample_zipf(rng, self.user_count, count, self.user_count / 500)
        )
        follower, followee = np.divmod(pairs[pairs >> 32 != pairs & 0xFFFFFFFF], 1 << 32)
        return pa.table(
            {
                "follower": format_prefixed_ids("user", follower),
                "followee": format_prefixed_ids("user", followee),
            }
        )

"""Where the records of a dataset lie, what reading them costs, and which are worth caching."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, offsets_of, stretch_offsets
from packfmt.base.properties import cached_property
from packfmt.base.rng import hashed, key_of, permutation, uniform
from packfmt.base.text import MIB
from packfmt.format.index import Index
from packfmt.order.record_costs import record_costs
from packfmt.transforms.clips import ClipChoice, per_video

# In version 1, a pack with more runs than this counts as unshuffled, since a window of large blocks misses some.
_MOST_SHUFFLED_RUNS = 8
# Fewer repeats than this seldom meet in a batch, and each cached record costs a seek. It lies just below 8, so that
# rounding does not decide for weights that give exactly 8.
_OFTEN = 7.99
_TOLERATED_COST = 96 * MIB  # by which a window may be fuller than its costs say; the read-ahead gives up that much


class Cached(NamedTuple):
    """Records that weights draw often. They stay in memory, so that their repeats can come at any time."""

    records: NDArray
    """Sorted."""
    cost: int

    def rest_of(self, window: int) -> int:
        """What is left for shuffling. After a resume, the window may be smaller than it was at the choice."""
        return window - min(self.cost, window // 2)


NONE_CACHED = Cached(np.zeros(0, np.int64), 0)


def expected_draws(weights: NDArray) -> NDArray:
    """In an epoch. `cumsum` adds in one order on every machine, which `sum` does not promise."""
    draws: NDArray = weights / np.cumsum(weights)[-1] * len(weights)
    return draws


def choose_cached(draws: NDArray, costs: NDArray, window: int) -> Cached:
    """Those with which the fewest repeats share a batch, in at most half of the window. Both arrays are by record."""
    pairs = draws * draws
    often = np.flatnonzero(draws >= _OFTEN)
    # Ties go by a hash, so that the records which are not cached still lie evenly along the pack.
    often = often[np.lexsort((hashed(key_of("kept"), often), -pairs[often] / costs[often]))]
    held = np.append(0, np.cumsum(costs[often]))
    held = held[held <= window // 2]
    # The pairs of repeats that are not cached meet more often as the rest of the window shrinks.
    pairs_left = np.cumsum(pairs)[-1] - np.append(0, np.cumsum(pairs[often]))[: len(held)]
    count = int(np.argmin(pairs_left / (window - held)))
    return Cached(np.sort(often[:count]), int(held[count]))


class Costs:
    """The cost of each of a row of things, constant between `offsets`. Integers, so every machine agrees."""

    def __init__(self, offsets: NDArray, each: NDArray) -> None:
        self.offsets = offsets
        self.each = np.append(np.maximum(each, 1), 1)
        self._before = offsets_of(np.diff(offsets) * self.each[:-1])
        self.count, self.total = int(offsets[-1]), int(self._before[-1])

    def before(self, things: NDArray) -> NDArray:
        piece = self.offsets.searchsorted(things, "right") - 1
        costs: NDArray = self._before[piece] + (things - self.offsets[piece]) * self.each[piece]
        return costs

    def reaching(self, costs: NDArray) -> NDArray:
        """The first thing that has at least this cost before it."""
        piece = self._before.searchsorted(costs, "right") - 1
        things: NDArray = self.offsets[piece] - (self._before[piece] - costs) // self.each[piece]
        return things.clip(max=self.count)

    def each_of(self, things: NDArray) -> NDArray:
        each: NDArray = self.each[self.offsets.searchsorted(things, "right") - 1]
        return each

    def scaled(self, scale: float) -> "Costs":
        return Costs(self.offsets, np.ceil(self.each[:-1] * scale).astype(np.int64))

    def of(self, things: NDArray) -> "Costs":
        """The costs of chosen things, in the order given."""
        each = self.each_of(things)
        offsets = stretch_offsets(each)
        return Costs(offsets, each[offsets[:-1]])


class Strata(NamedTuple):
    """Stretches that may differ in their contents: packs, the runs of an appended pack, and the cached records."""

    offsets: NDArray
    is_shuffled: NDArray

    @property
    def are_all_shuffled(self) -> bool:
        return bool((self.is_shuffled | (np.diff(self.offsets) == 0)).all())


@dataclass(frozen=True, eq=False)
class Placement:
    """`costs` is by place on the disk. `places` has each record's place, or is None where they are the same."""

    costs: Costs
    places: NDArray | None
    mixed_runs: int
    identity: str
    runs: Strata
    """By place."""
    draws: int = 1
    """Samples from each record."""
    pack_offsets: NDArray | None = None
    """The places at which concatenated packs meet."""
    whole_costs: Costs | None = None
    """Of holding all of each record, where a sample is only a clip."""
    clips: NDArray | None = None
    """For each record, if it gives a clip for each of its starts or ranges. Each clip has `draws` samples."""
    clip_bytes: int = 0
    """What one of those reads on average, much of which it shares with its neighbours."""
    cost_read: int | None = None
    """What `costs` would add up to for the column groups that are read, unless that is just the first."""
    may_shrink: bool = False
    """Whether only fields that were added are read, so that no earlier loader had this order."""

    @classmethod
    def of(
        cls,
        packs: Sequence[Index],
        places: NDArray | None,
        identity: str,
        clip: ClipChoice | None,
        repeats: int,
        clips: NDArray | None = None,
    ) -> "Placement":
        pack_offsets = offsets_of(np.array([pack.count for pack in packs]))
        counts = [pack.contents.mixed_runs for pack in packs if pack.count]
        mixed_runs = sum(counts) if all(counts) and sum(counts) <= _MOST_SHUFFLED_RUNS else 0
        lengths = [np.diff(pack.run_offsets()) for pack in packs]
        is_shuffled = np.repeat([pack.contents.mixed_runs > 0 for pack in packs], [len(one) for one in lengths])
        runs = Strata(offsets_of(np.concatenate(lengths)), is_shuffled)
        whole_costs = _costs(packs, None, 1) if clip else None
        draws = per_video(clip) * repeats
        if clips is None:
            return cls(
                _costs(packs, clip, repeats), places, mixed_runs, identity, runs, draws, pack_offsets, whole_costs
            )
        # Neighbouring clips are alike, so they count as one run that is not shuffled.
        runs = Strata(pack_offsets[[0, -1]], np.zeros(1, bool))
        costs, one_clip = _costs(packs, clip, repeats, _by_pack(clips, packs, places)), _costs(packs, clip, 1)
        return cls(
            costs, places, 0, identity, runs, draws, clips=clips, clip_bytes=one_clip.total // max(one_clip.count, 1)
        )

    def scale_for(self, window: int) -> float:
        """The costs are the first column group's. They are scaled only where that matters, since the order changes."""
        total = self.costs.total
        if self.cost_read is None or not total:
            return 1
        is_heavier = (self.cost_read - total) * min(window / total, 1) > _TOLERATED_COST
        is_lighter = self.may_shrink and total - self.cost_read > _TOLERATED_COST
        fraction, exponent = math.frexp(self.cost_read / total)
        return math.ldexp(math.ceil(8 * fraction) / 8, exponent) if is_heavier or is_lighter else 1

    def scaled(self, scale: float) -> "Placement":
        if scale == 1:
            return self
        whole_costs = self.whole_costs and self.whole_costs.scaled(scale)
        return replace(
            self, costs=self.costs.scaled(scale), whole_costs=whole_costs, clip_bytes=math.ceil(self.clip_bytes * scale)
        )

    @property
    def samples(self) -> int:
        return (self.records if self.clips is None else int(self.clips.sum())) * self.draws

    @property
    def records(self) -> int:
        return self.costs.count if self.places is None else len(self.places)

    def places_of(self, records: NDArray) -> NDArray:
        return records if self.places is None else self.places[records]

    @cached_property
    def disk_order(self) -> NDArray | None:
        return None if self.places is None else np.argsort(self.places, kind="stable")


@dataclass(frozen=True, eq=False)
class Population:
    """An epoch's samples, numbered in the order in which they are best read."""

    costs: Costs
    draws: int
    records: NDArray | None = None
    repeats: NDArray | None = None
    """How often each record has come before."""
    strata: Strata | None = None
    """By sample, in version 2. The samples of the cached records are the last stratum, in random order."""
    cached: Cached = NONE_CACHED
    clip_offsets: NDArray | None = None
    """Between the `records`, if each has several clips."""

    @classmethod
    def in_one_row(cls, placement: Placement, weights: NDArray | None, key: int, *, shuffle: bool) -> "Population":
        """For version 1."""
        records, repeats = _drawn(placement.disk_order if shuffle else None, weights, key)
        if placement.clips is not None:
            return cls._of_clips(placement, np.arange(placement.records) if records is None else records)
        pack_offsets = placement.pack_offsets if shuffle and placement.mixed_runs > 1 else None
        if pack_offsets is not None and records is not None and repeats is not None:
            order = _side_by_side(placement.places_of(records), pack_offsets)
            records, repeats = records[order], repeats[order]
        return cls(_sample_costs(placement, records), placement.draws, records, repeats)

    @classmethod
    def in_strata(cls, placement: Placement, weights: NDArray | None, key: int, cached: Cached) -> "Population":
        """For version 2."""
        records, repeats = _drawn(placement.disk_order, weights, key)
        offsets = placement.runs.offsets
        if records is not None:
            is_cached = np.isin(records, cached.records)
            offsets = placement.places_of(records[~is_cached]).searchsorted(offsets)
            if repeats is not None:
                spread = np.flatnonzero(is_cached)[permutation(key_of("kept", key), int(is_cached.sum()))]
                order = np.concatenate([np.flatnonzero(~is_cached), spread])
                records, repeats = records[order], repeats[order]
        offsets = np.append(offsets, placement.records) * placement.draws
        strata = Strata(offsets, np.append(placement.runs.is_shuffled, True))
        return cls(_sample_costs(placement, records), placement.draws, records, repeats, strata, cached)

    @classmethod
    def _of_clips(cls, placement: Placement, records: NDArray) -> "Population":
        assert placement.clips is not None
        records = records[placement.clips[records] > 0]
        offsets = offsets_of(placement.clips[records])
        each = placement.costs.each_of(placement.places_of(records)) // (np.diff(offsets) * placement.draws)
        return cls(Costs(offsets * placement.draws, each), placement.draws, records, clip_offsets=offsets)

    def identify(self, samples: NDArray) -> tuple[NDArray, NDArray]:
        """Each sample's record number, and which draw from that record it is. The draws of a clip follow each other."""
        entries, draws = np.divmod(samples, self.draws) if self.draws > 1 else (samples, np.zeros_like(samples))
        if self.clip_offsets is not None:
            entries = self.clip_offsets.searchsorted(entries, "right") - 1
            draws = samples - self.clip_offsets[entries] * self.draws
        if self.repeats is not None:
            draws = draws + self.repeats[entries] * self.draws
        return (entries if self.records is None else self.records[entries]), draws


def _drawn(records: NDArray | None, weights: NDArray | None, key: int) -> tuple[NDArray | None, NDArray | None]:
    """The epoch's records in the order of `records`, and how often each has come before."""
    if weights is None:
        return records, None
    bounds = np.cumsum(weights if records is None else weights[records])
    drawn = bounds.searchsorted(np.sort(uniform(key, np.arange(len(bounds)))) * bounds[-1], "right")
    drawn = np.minimum(drawn, bounds.searchsorted(bounds[-1]))  # rounding must not reach a weight of 0
    offsets = stretch_offsets(drawn)
    repeats = np.arange(len(drawn)) - np.repeat(offsets[:-1], np.diff(offsets))
    return drawn if records is None else records[drawn], repeats


def _sample_costs(placement: Placement, records: NDArray | None) -> Costs:
    places = placement.places if records is None else placement.places_of(records)
    costs = placement.costs if places is None else placement.costs.of(places)
    return Costs(costs.offsets * placement.draws, costs.each[:-1] // placement.draws)


def _side_by_side(places: NDArray, pack_offsets: NDArray) -> NDArray:
    """Go through all packs at once, each at its own pace, so that every block holds them in the weights' proportion."""
    counts = np.diff(places.searchsorted(pack_offsets))
    return np.argsort(np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts]), kind="stable")


def cost_of(
    packs: Sequence[Sequence[Index]],
    places: NDArray | None,
    clip: ClipChoice | None,
    repeats: int,
    clips: NDArray | None,
) -> int:
    """Of all records in some column groups of each pack. The other arguments are those of `Placement.of`."""
    counts = () if clips is None else _by_pack(clips, [groups[0] for groups in packs], places)
    return sum(
        _costs([group], clip, repeats, counts[at : at + 1]).total for at, groups in enumerate(packs) for group in groups
    )


def _by_pack(clips: NDArray, packs: Sequence[Index], places: NDArray | None) -> list[NDArray]:
    """From a count for each chosen record to one for each record of each pack."""
    pack_offsets = offsets_of(np.array([pack.count for pack in packs]))
    by_place = np.zeros(pack_offsets[-1], np.int64)
    by_place[slice(None) if places is None else places] = clips
    return np.split(by_place, pack_offsets[1:-1])


def _costs(packs: Sequence[Index], clip: ClipChoice | None, repeats: int, clips: Sequence[NDArray] = ()) -> Costs:
    """`clips` has how many each record of each pack gives."""
    parts = [record_costs(pack, clip, repeats, own) for pack, own in zip_longest(packs, clips)]
    counts = np.concatenate([np.diff(offsets) for offsets, _ in parts])
    return Costs(offsets_of(counts), np.concatenate([each for _, each in parts]))

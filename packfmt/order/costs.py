"""Where the records of a dataset lie and what reading them costs: all that the order needs to know."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from packfmt.base.arrays import NDArray, edges_of, stretch_edges, sums_between
from packfmt.base.rng import uniform
from packfmt.format.index import Index
from packfmt.format.schema import fixed_array
from packfmt.transforms.clips import Clip, ClipChoice, Segments, choose_frames, per_video

# With more separately mixed stretches than this, a window of large blocks no longer spans them all.
_MOST_MIXED_RUNS = 8


class Costs:
    """The cost of each of a row of things, constant between `edges`. Integers, so every machine agrees."""

    def __init__(self, edges: NDArray, each: NDArray) -> None:
        self.edges, self.each = edges, np.append(np.maximum(each, 1), 1)
        self._before = edges_of(np.diff(edges) * self.each[:-1])
        self.count, self.total = int(edges[-1]), int(self._before[-1])

    def before(self, things: NDArray) -> NDArray:
        piece = self.edges.searchsorted(things, "right") - 1
        costs: NDArray = self._before[piece] + (things - self.edges[piece]) * self.each[piece]
        return costs

    def reaching(self, costs: NDArray) -> NDArray:
        """The first thing that has at least this cost before it."""
        piece = self._before.searchsorted(costs, "right") - 1
        things: NDArray = self.edges[piece] - (self._before[piece] - costs) // self.each[piece]
        return things.clip(max=self.count)

    def of(self, things: NDArray) -> "Costs":
        """The costs of chosen things, in the order given."""
        each = self.each[self.edges.searchsorted(things, "right") - 1]
        edges = stretch_edges(each)
        return Costs(edges, each[edges[:-1]])


@dataclass(frozen=True, eq=False)
class Placement:
    """`costs` is by place on the disk. `places` has each record's place, or is None where they are the same."""

    costs: Costs
    places: NDArray | None
    mixed_runs: int
    identity: str
    draws: int = 1
    """Samples from each record."""
    pack_edges: NDArray | None = None
    """The places at which concatenated packs meet."""

    @classmethod
    def of(
        cls, packs: Sequence[Index], places: NDArray | None, identity: str, clip: ClipChoice | None, repeats: int
    ) -> "Placement":
        pack_edges = edges_of(np.array([pack.count for pack in packs]))
        parts = [_record_costs(pack, clip, repeats) for pack in packs]
        edges = [edges[:-1] + start for (edges, _), start in zip(parts, pack_edges, strict=False)]
        costs = Costs(np.concatenate([*edges, pack_edges[-1:]]), np.concatenate([each for _, each in parts]))
        runs = [pack.contents.mixed_runs for pack in packs if pack.count]
        mixed_runs = sum(runs) if all(runs) and sum(runs) <= _MOST_MIXED_RUNS else 0
        return cls(costs, places, mixed_runs, identity, per_video(clip) * repeats, pack_edges)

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

    @classmethod
    def of(cls, placement: Placement, weights: NDArray | None, key: int, *, shuffle: bool) -> "Population":
        records = placement.disk_order if shuffle else None
        repeats = None
        if weights is not None:
            bounds = np.cumsum(weights if records is None else weights[records])
            drawn = bounds.searchsorted(np.sort(uniform(key, np.arange(len(bounds)))) * bounds[-1], "right")
            drawn = np.minimum(drawn, bounds.searchsorted(bounds[-1]))  # rounding must not reach a weight of 0
            edges = stretch_edges(drawn)
            repeats = np.arange(len(drawn)) - np.repeat(edges[:-1], np.diff(edges))
            records = drawn if records is None else records[drawn]
            if shuffle and placement.mixed_runs > 1 and placement.pack_edges is not None:
                order = _side_by_side(placement.places_of(records), placement.pack_edges)
                records, repeats = records[order], repeats[order]
        places = placement.places if records is None else placement.places_of(records)
        costs = placement.costs if places is None else placement.costs.of(places)
        return cls(
            Costs(costs.edges * placement.draws, costs.each[:-1] // placement.draws), placement.draws, records, repeats
        )

    def identify(self, samples: NDArray) -> tuple[NDArray, NDArray]:
        """Each sample's record number, and which draw from that record it is."""
        entries, draws = np.divmod(samples, self.draws) if self.draws > 1 else (samples, np.zeros_like(samples))
        if self.repeats is not None:
            draws = draws + self.repeats[entries] * self.draws
        return (entries if self.records is None else self.records[entries]), draws


def _side_by_side(places: NDArray, pack_edges: NDArray) -> NDArray:
    """Go through all packs at once, each at its own pace, so that every block holds them in the weights' proportion."""
    counts = np.diff(places.searchsorted(pack_edges))
    return np.argsort(np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts]), kind="stable")


def _record_costs(index: Index, clip: ClipChoice | None, repeats: int) -> tuple[NDArray, NDArray]:
    """A record costs its stored bytes, and a fixed guess at what its Python objects take."""
    counts = np.diff(index.group_edges)
    overhead = 16 + 120 * sum(not fixed_array(field) for field in index.layout.schema.values())
    overhead += (repeats - 1) * (overhead + index.layout.stride)  # repeats share pictures, but each has its own row
    weights = index.group_weights() + counts * overhead
    if not clip or not index.layout.videos or not index.count:
        return index.group_edges, -(-weights // counts)
    fetched = np.zeros(index.count, np.int64)
    for name in index.layout.videos:
        sizes = sums_between(index.extent_array(name, "size"), index.frame_edges(name))
        frames = index.media_array(name, "frames").astype(np.int64)
        weights = weights - np.add.reduceat(sizes, index.group_edges[:-1])
        fetched += sizes // frames * np.minimum(_frames_read(clip, frames) * per_video(clip) * repeats, frames)
    return np.arange(index.count + 1), fetched + np.repeat(weights.clip(0) // counts, counts)


def _frames_read(clip: ClipChoice, counts: NDArray) -> NDArray:
    """About how many distinct frames one draw takes from each video."""
    if isinstance(clip, Clip | Segments):
        return np.minimum(counts, clip.frames if isinstance(clip, Clip) else clip.n)
    lengths, back = np.unique(counts, return_inverse=True)
    zeros = np.zeros(len(lengths), np.uint64)
    return np.array([len(np.unique(chosen)) for chosen in choose_frames(clip, lengths, zeros, zeros)])[back]

"""The order of an epoch, and how it is divided among ranks and batches, also after a resume with other sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.rng import key_of
from packfmt.base.text import parse_size
from packfmt.order.batches import BatchSampler
from packfmt.order.blocks import Ranges, Weave, block_bytes, shuffled_again, shuffled_blocks
from packfmt.order.costs import NONE_CACHED, Cached, Placement, Population, choose_cached, expected_draws
from packfmt.order.stages import Start, Variant
from packfmt.order.window import Window


@dataclass(frozen=True)
class Plan:
    """What one rank reads and delivers in one loop."""

    start: Start
    population: Population
    window: Window
    batches: BatchSampler


class Order:
    """Version 2 serves weights, and packs of several runs. Version 1 serves all else, and ends epochs that it began."""

    def __init__(
        self,
        placement: Placement,
        *,
        shuffle: bool,
        seed: int,
        window: int | str,
        weights: Any,
        image_sizes: Callable[[NDArray, str], NDArray] | None = None,
        scale: float | None = None,
    ) -> None:
        """`image_sizes` gives those of some records in a field, for buckets."""
        self._image_sizes = image_sizes
        self.shuffle = bool(shuffle)
        self.seed = whole_number("seed", seed, 0)
        self.window = parse_size("window", window)
        scale = scale or placement.scale_for(self.window)
        self._unscaled, self.placement = placement, placement.scaled(scale)
        self.weights = None if weights is None else _checked_weights(weights, placement.records)
        if weights is not None and placement.clips is not None:
            raise UsageError('weights draws records, and start="all" and within take each of their clips. Choose one.')
        self.samples = placement.samples
        has_strata = weights is not None or np.count_nonzero(np.diff(placement.runs.offsets)) > 1
        self.variant = Variant(2 if self.shuffle and has_strata and self.samples else 1, scale)
        self.cached = self._choose_cached(self.window)
        first = self._population(0, self.variant.version, self.window)
        self._constant = first if weights is None else None
        self.total_cost, self.strata = first.costs.total, first.strata

    def identity(self, clip: str | None) -> dict[str, Any]:
        """All that must be the same for a saved state to mean the same."""
        return {
            "order": "window",
            "pack": self.placement.identity,
            "records": self.placement.records,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "weights": None if self.weights is None else xxh3_64_hexdigest(self.weights.data),
            "clip": clip,
            "bytes": self._unscaled.costs.total,
        }

    @property
    def is_shuffled(self) -> bool:
        """Whether any large block of what it reads is a fair sample of its run."""
        return self.strata.are_all_shuffled if self.strata else self.placement.mixed_runs > 0

    @property
    def is_scattered(self) -> bool:
        """Whether it reads small blocks from all over an unshuffled pack."""
        return self.shuffle and not self.is_shuffled and self.placement.clips is None and self.total_cost > self.window

    def block_bytes(self, total: int, is_shuffled: bool) -> int:
        return block_bytes(total, is_shuffled, self.placement.clip_bytes, is_light=self.variant.scale < 1)

    def cached_with(self, window: int) -> Cached:
        return self.cached if window == self.window else self._choose_cached(window)

    def _choose_cached(self, window: int) -> Cached:
        if self.weights is None or not self.shuffle:
            return NONE_CACHED
        costs = self.placement.whole_costs or self.placement.costs
        places = self.placement.places_of(np.arange(self.placement.records))
        return choose_cached(expected_draws(self.weights), costs.each_of(places), window)

    def plan(self, start: Start) -> Plan:
        if start.variant.scale != self.variant.scale:
            return self._with_scale(start.variant.scale).plan(start)
        population = self._constant if start.variant == self.variant else None
        population = population or self._population(start.epoch, start.variant.version, start.stages[0].window)
        ranges, clip_bytes = Ranges(np.zeros(1, np.int64), np.array([self.samples])), self.placement.clip_bytes
        if self.shuffle and self.samples and not population.strata:
            size = self.block_bytes(population.costs.total, bool(self.placement.mixed_runs))
            ranges = shuffled_blocks(population, size, key_of(self.seed, start.epoch))
        for number, stage in enumerate(start.stages[:-1]):
            window_of = self._windows(population, ranges, start, number)
            samplers = (self._batches(population, ranges, start, number, rank) for rank in range(stage.world_size))
            ranges = Ranges.join([sampler.left(window_of(sampler.rank)) for sampler in samplers])
            if self.shuffle and not self.placement.mixed_runs and not population.strata:
                ranges = shuffled_again(
                    ranges, population.costs, key_of("again", self.seed, start.epoch, number), clip_bytes
                )
        window_of = self._windows(population, ranges, start, len(start.stages) - 1)
        batches = self._batches(population, ranges, start, len(start.stages) - 1, start.rank)
        return Plan(start, population, window_of(start.rank), batches)

    def _with_scale(self, scale: float) -> "Order":
        """For an epoch that began before the pack's fields were changed."""
        return Order(
            self._unscaled,
            shuffle=self.shuffle,
            seed=self.seed,
            window=self.window,
            weights=self.weights,
            image_sizes=self._image_sizes,
            scale=scale,
        )

    def _batches(self, population: Population, ranges: Ranges, start: Start, number: int, rank: int) -> BatchSampler:
        stage, image_sizes = start.stages[number], self._image_sizes

        def proportions(samples: NDArray) -> NDArray:
            if image_sizes is None:
                raise UsageError("This state was saved by a Loader with Buckets, and only a Loader can resume it.")
            heights, widths = image_sizes(population.identify(samples)[0], stage.pooled_by or "").T
            return np.asarray(widths / heights)

        key = key_of("batches", self.seed, start.epoch, number, rank) if self.shuffle else None
        return BatchSampler(stage, ranges.count, rank, key, proportions)

    def _windows(self, population: Population, ranges: Ranges, start: Start, number: int) -> Callable[[int], Window]:
        """A function that gives each rank's window in one stage, which divides `ranges`."""
        stage = start.stages[number]
        strata, costs = population.strata, population.costs
        size = population.cached.rest_of(stage.window)
        if strata:
            weave = Weave(ranges, strata, costs, stage.world_size, key_of("weave", self.seed, start.epoch, number))
        mixed_runs = int(strata.are_all_shuffled) if strata else self.placement.mixed_runs

        def window(rank: int) -> Window:
            key = key_of(self.seed, start.epoch, number, rank) if self.shuffle else None
            spare = rank % max(ranges.count, 1)
            repeat = int(ranges.between(spare, spare + 1).starts[0]) if stage.needs_repeat(ranges.count, rank) else None
            partition = weave.partition(rank, size) if strata else ranges.partition(rank, stage.world_size)
            return Window(partition, costs, size, mixed_runs, key, repeat, is_cut=bool(strata))

        return window

    def _population(self, epoch: int, version: int, window: int) -> Population:
        """`window` is the one with which the epoch began."""
        key = key_of("weights", self.seed, epoch)
        if version == 1:
            return Population.in_one_row(self.placement, self.weights, key, shuffle=self.shuffle)
        return Population.in_strata(self.placement, self.weights, key, self.cached_with(window))


def _checked_weights(weights: Any, count: int) -> NDArray:
    try:
        values = np.array(np.asarray(weights), "<f8")
    except (TypeError, ValueError) as error:
        raise UsageError(f"weights must be numbers, one for each record ({error}).") from error
    if values.shape != (count,):
        raise UsageError(
            f"weights has the shape {values.shape}, but the pack has {count:,} records. "
            'For a weight per class, give class_weights[pack.column("label")].'
        )
    if not np.isfinite(values.sum()) or (values < 0).any() or not values.any():
        raise UsageError("weights must be finite, none below 0, and not all 0.")
    return values

"""The order of an epoch. It is arithmetic, with no I/O."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.rng import key_of
from packfmt.base.text import parse_size
from packfmt.order.blocks import Ranges, shuffled_again, shuffled_blocks
from packfmt.order.costs import Placement, Population
from packfmt.order.stages import Start
from packfmt.order.window import Window


@dataclass(frozen=True)
class Plan:
    """What one rank reads and delivers in one loop."""

    start: Start
    population: Population
    window: Window


class Order:
    def __init__(self, placement: Placement, *, shuffle: bool, seed: int, window: int | str, weights: Any) -> None:
        self.placement, self.shuffle, self.seed = placement, bool(shuffle), whole_number("seed", seed, 0)
        self.window = parse_size("window", window)
        self.weights = None if weights is None else _checked_weights(weights, placement.records)
        self.samples = placement.records * placement.draws
        self._constant = None if weights is not None else Population.of(placement, None, 0, shuffle=self.shuffle)
        self.total_cost = (self._constant or self._population(0)).costs.total

    def identity(self, **more: Any) -> dict[str, Any]:
        """All that must be the same for a saved state to mean the same."""
        return {
            "order": "window",
            "pack": self.placement.identity,
            "records": self.placement.records,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "weights": None if self.weights is None else xxh3_64_hexdigest(self.weights.data),
            **more,
            "bytes": self.placement.costs.total,
        }

    @property
    def is_scattered(self) -> bool:
        """Whether it reads small blocks from all over a pack that is not mixed."""
        return self.shuffle and not self.placement.mixed_runs and self.total_cost > self.window

    def plan(self, start: Start) -> Plan:
        population = self._constant or self._population(start.epoch)
        if self.shuffle and self.samples:
            ranges = shuffled_blocks(population, bool(self.placement.mixed_runs), key_of(self.seed, start.epoch))
        else:
            ranges = Ranges(np.zeros(1, np.int64), np.array([self.samples]))

        def window(number: int, rank: int) -> Window:
            stage = start.stages[number]
            key = key_of(self.seed, start.epoch, number, rank) if self.shuffle else None
            spare = rank % max(ranges.count, 1)
            repeat = int(ranges.between(spare, spare + 1).starts[0]) if stage.needs_repeat(ranges.count, rank) else None
            share = ranges.share(rank, stage.world_size)
            return Window(share, population.costs, stage.window, self.placement.mixed_runs, key, repeat)

        for number, stage in enumerate(start.stages[:-1]):
            ranks = range(stage.world_size)
            ranges = Ranges.join(
                [window(number, rank).left(stage.delivered(ranges.count, rank, stage.batches)) for rank in ranks]
            )
            if self.shuffle and not self.placement.mixed_runs:
                ranges = shuffled_again(ranges, population.costs, key_of("again", self.seed, start.epoch, number))
        return Plan(start, population, window(len(start.stages) - 1, start.rank))

    def _population(self, epoch: int) -> Population:
        return Population.of(self.placement, self.weights, key_of("weights", self.seed, epoch), shuffle=self.shuffle)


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

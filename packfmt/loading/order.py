"""The order of an epoch. It is arithmetic, with no I/O."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from packfmt.base.arrays import NDArray
from packfmt.base.chance import key_of
from packfmt.base.errors import UsageError, warn, whole_number
from packfmt.base.text import parse_size, quoted, size_text
from packfmt.loading.blocks import Runs, shuffled_again, shuffled_blocks
from packfmt.loading.cursor import Cursor, Leg, Place
from packfmt.loading.footprint import Footprint, Population
from packfmt.loading.window import Window


@dataclass(frozen=True)
class Plan:
    """What one rank reads and delivers in one loop."""

    place: Place
    population: Population
    window: Window


class Order:
    def __init__(self, footprint: Footprint, *, shuffle: bool, seed: int, window: int | str, weights: Any) -> None:
        self.footprint, self.shuffle, self.seed = footprint, bool(shuffle), whole_number("seed", seed, 0)
        self.window = parse_size("window", window)
        self.weights = None if weights is None else _checked_weights(weights, footprint.records)
        self.samples = footprint.records * footprint.draws
        self._constant = None if weights is not None else Population.of(footprint, None, 0, shuffle=self.shuffle)
        self.total_cost = (self._constant or self._population(0)).costs.total

    def cursor(self, batch_size: int, drop_last: bool, rank: int | None, world_size: int | None, **more: Any) -> Cursor:
        identity = {
            "order": "window",
            "pack": self.footprint.identity,
            "records": self.footprint.records,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "weights": None if self.weights is None else xxh3_64_hexdigest(self.weights.data),
            **more,
            "bytes": self.footprint.costs.total,
        }
        sizes = Leg(1, whole_number("batch_size", batch_size), self.window, bool(drop_last))
        return Cursor(identity, self.samples, sizes, rank, world_size)

    def warn_if_unmixed(self, path: str, remedy: str | None = None) -> None:
        if self.shuffle and not self.footprint.mixed_runs and self.total_cost > self.window:
            remedy = remedy or f"packfmt merge {quoted(path)} {quoted(path + '.mixed')}"
            warn(
                f"{quoted(path)} is not mixed and is larger than the window of {size_text(self.window)}, so it is "
                f"read in small blocks, which a spinning disk serves slowly. For full speed, mix it once: `{remedy}`."
            )

    def plan(self, place: Place) -> Plan:
        population = self._constant or self._population(place.epoch)
        if self.shuffle and self.samples:
            runs = shuffled_blocks(population, bool(self.footprint.mixed_runs), key_of(self.seed, place.epoch))
        else:
            runs = Runs(np.zeros(1, np.int64), np.array([self.samples]))

        def window(number: int, rank: int) -> Window:
            leg = place.legs[number]
            key = key_of(self.seed, place.epoch, number, rank) if self.shuffle else None
            spare = rank % max(runs.count, 1)
            repeat = int(runs.between(spare, spare + 1).starts[0]) if leg.needs_repeat(runs.count, rank) else None
            share = runs.share(rank, leg.world_size)
            return Window(share, population.costs, leg.window, self.footprint.mixed_runs, key, repeat)

        for number, leg in enumerate(place.legs[:-1]):
            ranks = range(leg.world_size)
            runs = Runs.join(
                [window(number, rank).left(leg.delivered(runs.count, rank, leg.batches)) for rank in ranks]
            )
            if self.shuffle and not self.footprint.mixed_runs:
                runs = shuffled_again(runs, population.costs, key_of("again", self.seed, place.epoch, number))
        return Plan(place, population, window(len(place.legs) - 1, place.rank))

    def _population(self, epoch: int) -> Population:
        return Population.of(self.footprint, self.weights, key_of("weights", self.seed, epoch), shuffle=self.shuffle)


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

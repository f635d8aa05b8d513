"""How well an order shuffles its batches, estimated from its sizes, and the warning of a window that is too small."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import warn
from packfmt.base.properties import cached_property
from packfmt.base.text import GIB, KIB, MIB, size_text
from packfmt.order.blocks import block_bytes
from packfmt.order.caching import Cached, expected_draws
from packfmt.order.plan import Order

USUAL_BATCH = 256
"""Assumed where the batch size is not known."""

# Of the neighbours in a block, about this share are neighbours again, since blocks are cut at new places in each epoch.
_STAYING_NEIGHBOURS = 0.55
_FIRST_WINDOW, _WINDOW_GROWTH = 32 * MIB, 0.4  # as in order/window.py
_POINTS = 2048
# What passes without a warning, above a full shuffle's figures.
_MOST_MATES_AGAIN, _MOST_REPEATED = 0.02, 0.1


@dataclass(frozen=True)
class ShuffleQuality:
    order: Order
    batch_size: int
    world_size: int

    @cached_property
    def figures(self) -> dict[str, float]:
        """Each is a share from 0 to 1, and `*_at_best` is what a full shuffle gives."""
        order = self.order
        at_best = (self._batch - 1) / max(order.samples - 1, 1)
        return {
            "batch_mates_again": min(at_best + self._more_mates(order.window), 1) if order.shuffle else 1.0,
            "batch_mates_again_at_best": at_best,
            "distinct_records": 1 - self._repeated(order.window),
            "distinct_records_at_best": 1 - self._repeated(None),
        }

    def warn_if_poor(self) -> None:
        order = self.order
        if not order.shuffle or not order.samples:
            return
        figures = self.figures
        small = f"The window of {size_text(order.window)} is too small"
        least_repeated = 1 - figures["distinct_records_at_best"]
        more_repeated = figures["distinct_records_at_best"] - figures["distinct_records"]
        crowding = self._window_needed(lambda size: self._repeated(size) - least_repeated, _MOST_REPEATED)
        meeting = self._window_needed(self._more_mates, _MOST_MATES_AGAIN)
        remedy = f'Use window="{_size_argument(max(crowding, meeting))}" or more.'
        distinct = (
            f"about {figures['distinct_records']:.0%} of a batch are different records, where independent draws give "
            f"{figures['distinct_records_at_best']:.0%}"
        )
        if crowding > order.window:
            warn(
                f"{small} to cache the records that `weights` draws often, so their repeats crowd some batches: "
                f"{distinct}. {remedy}"
            )
        elif self.world_size > 1 and more_repeated > 2 * _MOST_REPEATED:
            warn(
                f"Each of {self.world_size:,} ranks has only {order.samples // self.world_size:,} samples in an epoch, "
                f"so the repeats that `weights` draws crowd its batches: {distinct}. "
                "A larger window does not help. Use fewer ranks, smaller batches or weights that differ less."
            )
        elif meeting > order.window:
            warn(
                f"{small} for blocks of {size_text(int(self._blocks.max()))} and batches of {self._batch:,}: about "
                f"{figures['batch_mates_again']:.0%} of batch-mates meet again in the next epoch, where a full shuffle "
                f"gives {figures['batch_mates_again_at_best']:.2%}. {remedy}"
            )

    @property
    def _batch(self) -> int:
        return max(min(self.batch_size, self.order.samples // self.world_size), 1)

    @cached_property
    def _blocks(self) -> NDArray:
        """The size of the blocks in each stratum that is read. An order without strata has one size."""
        order = self.order
        are_shuffled = order.strata.is_shuffled[:-1] if order.strata else [order.is_shuffled]
        return np.array([block_bytes(order.total_cost, is_shuffled) for is_shuffled in are_shuffled])

    @property
    def _partition_bytes(self) -> int:
        return max(self.order.total_cost // self.world_size, 1)

    def _samples_in(self, size: float) -> float:
        return max(size * self.order.samples / max(self.order.total_cost, 1), 1)

    def _shuffled_together(self, size: int) -> float:
        """The bytes that a typical batch draws on. The window of a shuffled pack starts small."""
        size = min(size, self._partition_bytes)
        if not self.order.is_shuffled:
            return size
        sizes = np.minimum(_FIRST_WINDOW + _WINDOW_GROWTH * np.linspace(0, self._partition_bytes, _POINTS), size)
        return float(1 / np.mean(1 / sizes))

    def _more_mates(self, window: int) -> float:
        """The share of batch-mates that meet again because they lie in one block."""
        together = self._shuffled_together(self._cached(window).rest_of(window))
        if together >= self.order.total_cost:
            return 0
        # The pieces of a stripe part ways, and cached records have no neighbours.
        strata = self.order.strata
        shares = np.diff(strata.offsets[:-1]) / self.order.samples if strata else 1
        in_one_block = float((np.minimum(self._blocks / together, 1) * shares**2).sum())
        return _STAYING_NEIGHBOURS * in_one_block * min((self._batch - 1) / self._samples_in(together), 1)

    def _repeated(self, window: int | None) -> float:
        """The share of a batch that repeats a record of the same batch. Without a window, for independent draws."""
        order = self.order
        if order.weights is None:
            return 0
        records, draws = self._typical_draws
        spread_over = np.full(len(records), float(order.placement.records))
        if window is not None:
            cached = self._cached(window)
            shuffled = self._samples_in(self._shuffled_together(cached.rest_of(window)))
            together = shuffled if order.shuffle else self._batch
            spread_over[~np.isin(records, cached.records)] = together / order.placement.draws
        copies = draws * (self._batch - 1) / np.maximum(spread_over, draws)
        return float(np.mean(1 + np.expm1(-copies) / copies)) if self._batch > 1 else 0

    @cached_property
    def _typical_draws(self) -> tuple[NDArray, NDArray]:
        """The records of evenly spaced samples, and how often each of those is drawn."""
        assert self.order.weights is not None
        draws = expected_draws(self.order.weights)
        records = np.cumsum(draws).searchsorted((np.arange(_POINTS) + 0.5) / _POINTS * len(draws))
        return records, draws[records]

    def _cached(self, window: int) -> Cached:
        return self.order.cached if window == self.order.window else self.order.cached_with(window)

    def _window_needed(self, excess: Callable[[int], float], bearable: float) -> int:
        """The present window if that will do. Some excess stays with any window, as where a rank has few blocks."""
        size = self.order.window
        if excess(size) <= bearable:
            return size
        bearable = max(bearable, 1.5 * excess(4 * self.order.total_cost * max(self.order.placement.draws, 16)))
        while excess(size) > bearable:
            size = 1 << size.bit_length()
        return size


def mixing_text(figures: Mapping[str, Any]) -> str:
    text = (
        f"about {figures['batch_mates_again']:.1%} of batch-mates meet again in the next epoch "
        f"({figures['batch_mates_again_at_best']:.1%} in a full shuffle)"
    )
    if figures["distinct_records"] < 1:
        text += (
            f", and {figures['distinct_records']:.0%} of a batch are different records "
            f"({figures['distinct_records_at_best']:.0%} with independent draws)"
        )
    return text


def _size_argument(size: int) -> str:
    """Rounded up to whole units."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB")):
        if size >= unit:
            return f"{-(-size // unit)}{name}"
    return f"{-(-size // KIB)}KiB"

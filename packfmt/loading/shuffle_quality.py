"""How well an order shuffles, estimated from its sizes, and the warnings of one that does so poorly or slowly."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import warn
from packfmt.base.properties import cached_property
from packfmt.base.text import MIB, quoted, size_text
from packfmt.order.blocks import block_bytes
from packfmt.order.costs import expected_draws
from packfmt.order.plan import Order
from packfmt.reading.selection import Selection

USUAL_BATCH = 256
"""Assumed where the batch size is not known."""

# Of the neighbours in a block, about this share are neighbours again, since blocks are cut at new places in each epoch.
_STAYING_NEIGHBOURS = 0.55
_FIRST_WINDOW, _WINDOW_GROWTH = 32 * MIB, 0.4  # as in order/window.py
_POINTS = 2048
# What passes without a warning, above a full shuffle's figures.
_MOST_MATES_AGAIN, _MOST_REPEATED = 0.02, 0.1
_MOST_SEEKS_IN_A_BLOCK = 8
_MOST_NAMED = 3


class ShuffleQuality:
    def __init__(self, order: Order, batch_size: int, world_size: int) -> None:
        self.order, self.world_size = order, world_size
        self._batch = max(min(batch_size, order.samples // world_size), 1)
        self._partition_bytes = max(order.total_cost // world_size, 1)
        are_shuffled = order.strata.is_shuffled[:-1] if order.strata else [order.is_shuffled]
        self._blocks = np.array([order.block_bytes(order.total_cost, one) for one in are_shuffled])
        """The size of the blocks in each stratum that is read."""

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
        needed = size_text(max(crowding, meeting)).replace(".0 ", "")  # a power of two
        remedy = f'Use window="{needed}" or more.'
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
        together = self._shuffled_together(self.order.cached_with(window).rest_of(window))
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
            cached = self.order.cached_with(window)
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


def has_too_many_runs(order: Order) -> bool:
    """Each run that has a piece in a stripe costs a seek there."""
    if not order.strata or order.total_cost <= order.window:
        return False
    stripes = order.total_cost / block_bytes(order.total_cost, is_shuffled=True)
    return bool(np.minimum(np.diff(order.strata.offsets[:-1]) / stripes, 1).sum() > _MOST_SEEKS_IN_A_BLOCK)


def warn_if_scattered(order: Order, selection: Selection) -> None:
    if order.is_scattered:
        packs = [pack for pack in selection.packs if pack.count]
        if order.strata:  # only those that the order reads from
            is_meant = (~order.strata.is_shuffled & (np.diff(order.strata.offsets) > 0))[:-1]
            numbers = selection.pack_offsets.searchsorted(order.placement.runs.offsets[:-1][is_meant], "right") - 1
            packs = [selection.packs[number] for number in numbers]
        warn_of_unshuffled(order, [pack.location for pack in packs], "packfmt merge {} {}")
    elif has_too_many_runs(order):
        paths = [pack.location for pack in selection.packs]
        sources = " ".join(map(quoted, paths)) if len(paths) <= _MOST_NAMED else f"{quoted(paths[0])} ..."
        warn(
            f"This data lies in {len(order.placement.runs.is_shuffled):,} packs or appended parts. They are read "
            "side by side in small pieces, which a spinning disk serves slowly. For full speed, join them once: "
            f"`packfmt merge {sources} {quoted(paths[0] + '.shuffled')}`."
        )


def warn_of_unshuffled(order: Order, paths: Sequence[str], command: str) -> None:
    """`command` has a place for a path, and one for that of its shuffled copy."""
    named = paths[:_MOST_NAMED]
    more = f" and {len(paths) - len(named):,} more" if len(paths) > len(named) else ""
    commands = ", ".join(f"`{command.format(quoted(path), quoted(path + '.shuffled'))}`" for path in named)
    subject, them = ("is", "it") if len(paths) == 1 else ("are", "each")
    warn(
        f"{', '.join(map(quoted, named))}{more} {subject} not shuffled, and the data is larger than the window of "
        f"{size_text(order.window)}. That means reading in small blocks, which a spinning disk serves slowly. "
        f"For full speed, shuffle {them} once: {commands}."
    )

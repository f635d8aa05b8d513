"""Warnings of orders that read in small pieces, which a spinning disk serves slowly."""

from collections.abc import Sequence

import numpy as np

from packfmt.base.errors import warn
from packfmt.base.text import quoted, size_text
from packfmt.order.blocks import block_bytes
from packfmt.order.plan import Order
from packfmt.reading.selection import Selection

_MOST_SEEKS_IN_A_BLOCK = 8
_MOST_NAMED = 3


def has_too_many_runs(order: Order) -> bool:
    """Each run that has a piece in a stripe costs a seek there."""
    if not order.strata or order.total_cost <= order.window:
        return False
    stripes = order.total_cost / block_bytes(order.total_cost, is_shuffled=True)
    return bool(np.minimum(np.diff(order.strata.offsets[:-1]) / stripes, 1).sum() > _MOST_SEEKS_IN_A_BLOCK)


def warn_if_scattered(order: Order, selection: Selection) -> None:
    if order.is_scattered:
        warn_of_unshuffled(order, _unshuffled_packs(order, selection), "packfmt merge {} {}")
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


def _unshuffled_packs(order: Order, selection: Selection) -> list[str]:
    """Those that the order reads from."""
    if not order.strata:
        return [pack.location for pack in selection.packs if pack.count]
    is_meant = (~order.strata.is_shuffled & (np.diff(order.strata.offsets) > 0))[:-1]
    numbers = selection.pack_offsets.searchsorted(order.placement.runs.offsets[:-1][is_meant], "right") - 1
    return [selection.packs[number].location for number in numbers]

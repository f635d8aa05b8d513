"""Sharing the machine's CPUs and memory between a loader, its siblings and the page cache."""

from packfmt.base.errors import UsageError, warn
from packfmt.base.machine import usable_cpus, usable_memory
from packfmt.base.text import MIB, parse_size, quoted, size_text
from packfmt.loading.ranks import LocalRanks
from packfmt.order.plan import Order

READ_AHEAD_BYTES = 256 * MIB
# The rest is for the model, the other programs, and pages on their way out of the cache.
_CACHEABLE_SHARE = 0.6


def default_threads(ranks: LocalRanks) -> int:
    return max(1, usable_cpus() // ranks.cpus)


def check_memory(window: int, share: int, batches: int, ranks: int = 1) -> int:
    """The most that the loaders of all local ranks hold. Raises if that cannot fit."""
    held, ahead = min(window, share), min(READ_AHEAD_BYTES, share)
    needed, memory = (held + ahead + batches) * ranks, usable_memory()
    if needed > memory:
        raise UsageError(
            f"The loader needs {size_text(needed)} of memory: {size_text(held)} for its window, {size_text(ahead)} to "
            f"read ahead and {size_text(batches)} for batches{f', on each of {ranks} ranks' if ranks > 1 else ''}. "
            f"This machine or container has {size_text(memory)}. Use a smaller window, batch_size or prefetch."
        )
    return needed


def cached_share(cache: int | str, size: int, held: int) -> float:
    """The share of a pack of `size` bytes that is read through the page cache."""
    room = _CACHEABLE_SHARE * usable_memory() - held if cache == "auto" else parse_size("cache", cache, 0)
    return float("inf") if room >= size else max(room, 0) / size


def warn_if_scattered(order: Order, path: str, remedy: str | None = None) -> None:
    if order.is_scattered:
        remedy = remedy or f"packfmt merge {quoted(path)} {quoted(path + '.mixed')}"
        warn(
            f"{quoted(path)} is not mixed and is larger than the window of {size_text(order.window)}, so it is "
            f"read in small blocks, which a spinning disk serves slowly. For full speed, mix it once: `{remedy}`."
        )

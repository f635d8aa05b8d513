"""Whom a thread's reads are for. A storage asks, to stop waiting when a loop has ended and to count its work."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from packfmt.base.cancelling import Cancellation
from packfmt.base.workers import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")

_local = threading.local()


@dataclass(frozen=True)
class Watcher:
    cancellation: Cancellation
    count: Callable[..., None]
    """Takes amounts as keywords."""


_NOBODY = Watcher(Cancellation(), lambda **amounts: None)


def watcher() -> Watcher:
    return getattr(_local, "watcher", _NOBODY)


def watch_this_thread(by: Watcher) -> None:
    _local.watcher = by


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Like `map`. After an error the others stop, and an interrupt does not wait for them."""
    if min(len(items), threads) <= 1:
        return list(map(function, items))
    cancellation = Cancellation(watcher().cancellation)
    pool = Workers(threads, "packfmt-read", partial(watch_this_thread, Watcher(cancellation, watcher().count)))

    def unless_cancelled(item: Item) -> Result:
        cancellation.check()
        return function(item)

    is_interrupted = False
    try:
        futures = [pool.call(partial(unless_cancelled, item)) for item in items]
        return [future.result() for future in futures]
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        cancellation.is_set = True
        pool.close(wait=not is_interrupted)

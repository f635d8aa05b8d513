"""Pools of threads that never hold up Python's exit, and telling threads to stop."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

Result = TypeVar("Result")
Item = TypeVar("Item")

_local = threading.local()


class CancelledError(Exception):
    """The loop that wanted this has ended."""


class Cancellation:
    """A flag without a lock, so that a finalizer or a signal handler may set it on any thread."""

    def __init__(self, outer: "Cancellation | None" = None) -> None:
        self.is_set = False
        self._outer = outer

    def check(self) -> None:
        if self.is_set:
            raise CancelledError
        if self._outer:
            self._outer.check()


def to_pass_on(error: BaseException) -> BaseException:
    """For a queue. Nobody takes a CancelledError out, and its traceback would keep the shuffle buffer in a cycle."""
    return error.with_traceback(None) if isinstance(error, CancelledError) else error


class Workers:
    """ThreadPoolExecutor would wait at exit for a stuck transform, and takes no work once the main thread has ended."""

    def __init__(self, count: int, name: str, prepare: Callable[[], None] | None = None) -> None:
        self._count, self._name, self._prepare = count, name, prepare
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, job: Callable[[], None]) -> None:
        """The job must catch its own errors."""
        self._jobs.put(job)
        if len(self._threads) < self._count:
            thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)

    def call(self, function: Callable[[], Result]) -> Future[Result]:
        return self.call_all([function])

    def call_all(self, functions: Sequence[Callable[[], Result]]) -> Future[Result]:
        """The future gets the last result, or the first error, after which the other functions are not begun."""
        future: Future[Result] = Future()
        ended = itertools.count(1)
        for function in functions:
            self.submit(partial(_settle, future, function, lambda: next(ended) == len(functions)))
        return future

    def close(self, *, wait: bool = True) -> None:
        """The threads end once all jobs are done."""
        for _ in self._threads:
            self._jobs.put(None)
        if wait:
            for thread in self._threads:
                thread.join()

    def _work(self) -> None:
        if self._prepare:
            self._prepare()
        while job := self._jobs.get():
            job()
            del job  # it holds a batch


def _settle(future: Future[Result], function: Callable[[], Result], is_last: Callable[[], bool]) -> None:
    try:
        if not future.done():
            result = function()
            if is_last():
                future.set_result(result)
    except BaseException as error:
        with contextlib.suppress(InvalidStateError):
            future.set_exception(error)
        del future  # the error's traceback holds this frame


@dataclass(frozen=True)
class Watcher:
    """Whom a thread's reads are for. A storage asks, to stop waiting when a loop has ended and to count its work."""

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

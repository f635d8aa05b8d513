"""A pool of threads that never holds up Python's exit."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import TypeVar

Result = TypeVar("Result")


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
        future: Future[Result] = Future()
        self.submit(partial(_settle, future, function))
        return future

    def call_all(self, functions: Sequence[Callable[[], None]]) -> Future[None]:
        """The future is done when all are, or at the first error, after which the others are not begun."""
        future: Future[None] = Future()
        ended = itertools.count(1)
        for function in functions:
            self.submit(partial(_settle_with_the_last, future, function, lambda: next(ended) == len(functions)))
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


def _settle(future: Future[Result], function: Callable[[], Result]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
        del future  # the error's traceback holds this frame


def _settle_with_the_last(future: Future[None], function: Callable[[], None], is_last: Callable[[], bool]) -> None:
    try:
        if not future.done():
            function()
            if is_last():
                future.set_result(None)
    except BaseException as error:
        with contextlib.suppress(InvalidStateError):
            future.set_exception(error)
        del future

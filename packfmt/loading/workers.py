"""A pool of threads that never holds up Python's exit."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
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

    def close(self) -> None:
        """Wait for all the jobs."""
        for _ in self._threads:
            self._jobs.put(None)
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

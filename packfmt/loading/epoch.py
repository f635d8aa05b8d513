"""One loop over a loader or a sampler, and every thread that works for it."""

import _thread
import atexit
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from packfmt.base.workers import CancelledError, Workers, to_pass_on
from packfmt.loading.buffer.shuffle_buffer import ShuffleBuffer

_SECONDS_TO_END = 2  # a transform or a read that takes longer ends in the background

_running: set["Epoch[Any]"] = set()

Result = TypeVar("Result", covariant=True)


class Task(Protocol[Result]):
    """The making of some batches. Results that need no decode threads can stand in a task's place."""

    parts: int
    """Into how many pieces `run` divides the work of the decode threads."""

    def run(self, part: int) -> None: ...
    def finish(self) -> Iterable[Result]: ...


class Epoch(Generic[Result]):
    """It is started once and cancelled once.

    The caller starts only the batching thread, which starts all others and waits for their end. The caller and the
    threads meet only in SimpleQueues. Unlike locks and conditions, those survive a KeyboardInterrupt at any moment,
    and may be used from a finalizer.
    """

    def __init__(
        self,
        buffer: ShuffleBuffer,
        tasks: Iterator[Task[Result] | Iterable[Result]],
        threads: int = 1,
        prefetch: int = 1,
        prepare_thread: Callable[[], None] | None = None,
    ) -> None:
        self._buffer, self._cancellation = buffer, buffer.queues.cancellation
        self._outcomes: queue.SimpleQueue[queue.SimpleQueue[Any] | None] = queue.SimpleQueue()
        self._free_places: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(prefetch):
            self._free_places.put(None)
        self._process, self._thread = os.getpid(), threading.get_ident()
        arguments = (tasks, threads, prepare_thread)
        self._batching = threading.Thread(target=self._run, args=arguments, name="packfmt-batch", daemon=True)
        self.disk_wait = 0.0
        """For how long the caller has waited while the batching thread was waiting for reads."""

    def __iter__(self) -> Iterator[Result]:
        """Take no more than the tasks give. Raises CancelledError after `cancel`, and in a forked child."""
        _thread.start_new_thread(self._start_batching, ())
        while os.getpid() == self._process:
            waited = self._buffer.seconds_waited()
            outcome = self._outcomes.get()
            self.disk_wait += self._buffer.seconds_waited() - waited
            results = outcome.get() if outcome else CancelledError()
            if isinstance(results, BaseException):
                raise results
            self._free_places.put(None)
            for result in results:
                self._cancellation.check()
                yield result
            del results
        raise CancelledError

    def cancel(self) -> None:
        """Never blocks."""
        self._cancellation.is_set = True
        self._buffer.wake()
        self._free_places.put(None)
        self._outcomes.put(None)

    def close(self) -> None:
        """Cancel, and wait for the threads if the caller is the one that began the loop.

        The garbage collector may call this on any other thread, even on one of these, and in the middle of anything.
        """
        self.cancel()
        if threading.get_ident() == self._thread:
            self.wait(_SECONDS_TO_END)

    def wait(self, seconds: float) -> None:
        """For the threads to end. A forked child has none of them."""
        if os.getpid() == self._process and self._batching.is_alive():
            self._batching.join(seconds)

    def _start_batching(self) -> None:
        """On a thread that gets no signals. An interrupt inside Thread.start can leave the new one stuck."""
        try:
            self._batching.start()
        except RuntimeError as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        failed: queue.SimpleQueue[Any] = queue.SimpleQueue()
        failed.put(to_pass_on(error))
        self._outcomes.put(failed)

    def _run(self, tasks: Iterator[Any], threads: int, prepare_thread: Callable[[], None] | None) -> None:
        _running.add(self)
        reading = threading.Thread(target=self._buffer.read_ahead, name="packfmt-read-ahead", daemon=True)
        pool = Workers(threads, "packfmt-decode", prepare_thread)
        try:
            reading.start()
            while self._has_a_free_place():
                task = next(tasks, None)
                if task is None:
                    break
                self._outcomes.put(_start(task, pool))
                del task
        except BaseException as error:
            self._fail(error)
        while self._has_a_free_place():  # until the end, since the next epoch is being read meanwhile
            pass
        pool.close()
        if reading.is_alive():
            reading.join()
        self._buffer.queues.close()
        _running.discard(self)

    def _has_a_free_place(self) -> bool:
        if not self._cancellation.is_set:
            self._free_places.get()
        return not self._cancellation.is_set


@atexit.register
def _end_all() -> None:
    """Python kills the threads that are left at its exit, and one that is inside C++ code then aborts the process."""
    epochs = list(_running)
    deadline = time.monotonic() + _SECONDS_TO_END
    for epoch in epochs:
        epoch.cancel()
    for epoch in epochs:
        epoch.wait(deadline - time.monotonic())


def _start(task: Task[Any] | Iterable[Any], pool: Workers) -> queue.SimpleQueue[Any]:
    """Gives the queue that will get the task's results, or its error. The last part to end finishes the task."""
    outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()
    if isinstance(task, Iterable):
        outcome.put(task)
        return outcome
    errors: dict[int, BaseException] = {}
    ended = itertools.count(1)

    def run(part: int) -> None:
        try:
            task.run(part)
        except BaseException as error:
            errors[part] = to_pass_on(error)
        if next(ended) == task.parts:
            try:
                outcome.put(errors[min(errors)] if errors else list(task.finish()))
            except BaseException as error:
                outcome.put(to_pass_on(error))

    for part in range(task.parts):
        pool.submit(partial(run, part))
    return outcome

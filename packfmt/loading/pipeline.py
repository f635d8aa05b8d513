"""The threads of one loop over a loader, from the scheduler's slots to finished batches."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from packfmt.base.arrays import edges_of
from packfmt.format.records import Records
from packfmt.loading.batches import Batch, Draft, Recipe
from packfmt.loading.disk import StoppedError
from packfmt.loading.samples import REPLACED, padded
from packfmt.loading.scheduler import Scheduler, in_chunks
from packfmt.loading.stats import Counters

_PIECES_PER_THREAD = 2


@dataclass(frozen=True)
class Settings:
    threads: int
    prefetch: int
    batches_together: int
    """Handing over many small batches at once keeps the cost per batch to a few microseconds."""
    finish: Callable[[Batch], Batch]
    """An adapter's last step."""
    prepare_thread: Callable[[], None] | None
    pad_last: bool


@dataclass
class _Chunk:
    batches: Future[Iterable[Batch]]
    replaced: list[list[Exception]]
    """For each batch, the errors of the records that were skipped."""


class Pipeline:
    def __init__(
        self,
        scheduler: Scheduler,
        recipe: Recipe,
        settings: Settings,
        counters: Counters,
        look_ahead: Callable[[], None],
    ) -> None:
        self._scheduler, self._recipe, self._settings, self._counters = scheduler, recipe, settings, counters
        self._look_ahead = look_ahead
        self._chunks: deque[_Chunk] = deque()
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._owner = os.getpid()
        self._pool = ThreadPoolExecutor(settings.threads, "packfmt-decode", settings.prepare_thread)
        self._feeder = threading.Thread(target=self._feed, name="packfmt-feed", daemon=True)
        self.disk_wait = 0.0
        self._feeder.start()

    def batches(self) -> Iterator[tuple[Batch, list[Exception]]]:
        """Never ends: take no more than the plan has. Time spent waiting for reads is added to `disk_wait`."""
        while True:
            started = time.perf_counter()
            with self._changed:
                self._changed.wait_for(lambda: self._chunks or self._stopped.is_set())
                if self._stopped.is_set():
                    raise StoppedError
                chunk = self._chunks[0]
            self.disk_wait += time.perf_counter() - started
            batches = chunk.batches.result()
            with self._changed:
                self._chunks.popleft()
                self._changed.notify_all()
            yield from zip(batches, chunk.replaced, strict=False)
            del batches, chunk

    def stop(self) -> None:
        """End the threads and wait for them."""
        if os.getpid() != self._owner:  # a forked child has none of them
            return
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()
        self._scheduler.stop()
        # The garbage collector may close a forgotten loop on any thread, even one of these.
        is_own_thread = threading.current_thread().name.startswith("packfmt-")
        if not is_own_thread:
            self._feeder.join()
        self._pool.shutdown(wait=not is_own_thread)

    def _feed(self) -> None:
        scheduler = self._scheduler
        try:
            sizes = list(scheduler.plan.start.batch_sizes())
            left = len(sizes)
            for records, chunk_sizes in in_chunks(scheduler.slots(), sizes, self._settings.batches_together):
                if scheduler.drained:
                    self._look_ahead()
                with self._changed:
                    self._changed.wait_for(
                        lambda: len(self._chunks) < self._settings.prefetch or self._stopped.is_set()
                    )
                if self._stopped.is_set():
                    return
                left -= len(chunk_sizes)
                self._submit(records, chunk_sizes, is_last=not left)
        except StoppedError:
            pass
        except BaseException as error:
            failed: Future[Iterable[Batch]] = Future()
            failed.set_exception(error)
            self._put(_Chunk(failed, []))

    def _put(self, chunk: _Chunk) -> None:
        with self._changed:
            self._chunks.append(chunk)
            self._changed.notify_all()

    def _submit(self, records: Records, sizes: list[int], *, is_last: bool = False) -> None:
        edges = edges_of(np.array(sizes))
        if len(damaged := records.damaged()):  # the batches before the damage are still delivered
            if sound := int(edges.searchsorted(damaged[0], "right")) - 1:
                self._submit(records.slice(0, int(edges[sound])), sizes[:sound])
            records.raise_damage()
        replaced: list[list[Exception]] = [[]] * len(sizes)
        if REPLACED in records.arrays:
            replaced = [list(filter(None, errors)) for errors in np.split(records[REPLACED], edges[1:-1])]
        place = self._scheduler.plan.start
        if self._settings.pad_last:
            batch_size = place.stages[-1].batch_size
            records = padded(records, sizes, batch_size, last_is_a_repeat=is_last and place.ends_with_a_repeat)
            sizes = [batch_size] * len(sizes)
        draft = Draft(self._recipe, records, place.epoch, self._counters)
        result: Future[Iterable[Batch]] = Future()
        if self._recipe.needs_threads:
            self._start_filling(draft, sizes, result)
        else:
            result.set_result(map(self._settings.finish, draft.finish(sizes)))
        self._put(_Chunk(result, replaced))

    def _start_filling(self, draft: Draft, sizes: list[int], result: Future[Iterable[Batch]]) -> None:
        count = 1 if draft.is_one_step else min(draft.count, self._settings.threads * _PIECES_PER_THREAD)
        errors: dict[int, BaseException] = {}
        unfinished, lock = set(range(count)), threading.Lock()

        def fill(piece: int) -> None:
            try:
                draft.fill(draft.count * piece // count, draft.count * (piece + 1) // count, self._stopped.is_set)
            except BaseException as error:
                errors[piece] = error
            with lock:
                unfinished.remove(piece)
                if unfinished:
                    return
            if errors or self._stopped.is_set():
                result.set_exception(errors[min(errors)] if errors else StoppedError())
                return
            try:
                started = time.perf_counter()
                result.set_result([self._settings.finish(batch) for batch in draft.finish(sizes)])
                self._counters.add(decode_work=time.perf_counter() - started)
            except BaseException as error:
                result.set_exception(error)

        for piece in range(count):
            self._pool.submit(partial(fill, piece))

"""Reading an epoch's units ahead of need, and dealing their records out in the planned order."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB
from packfmt.format.records import Records
from packfmt.loading.disk import Disk, Signals, StoppedError
from packfmt.loading.stats import Counters
from packfmt.order.plan import Plan
from packfmt.order.window import Unit
from packfmt.storage.turns import NEXT_EPOCH, READING_AHEAD, URGENT

# Of the 256 MiB that are promised, the slot being dealt and the threads' buffers take the rest.
_READ_AHEAD_BYTES = 196 * MIB

Load = Callable[[Plan, NDArray, Disk], Records]
"""Reads the sorted samples of one unit."""


@dataclass
class _Held:
    records: Records
    dealing: NDArray

    def deal(self, count: int) -> Records:
        chosen, self.dealing = self.dealing[:count], self.dealing[count:]
        dealt = self.records.take(chosen)
        for array in self.records.arrays.values():
            if array.dtype == object:
                array[chosen] = None  # frees each picture as soon as it has been delivered
        return dealt


class Scheduler:
    """One thread reads; another calls `slots`. It can be stopped and started again without losing what is read."""

    def __init__(self, plan: Plan, load: Load, counters: Counters) -> None:
        self.plan, self._load, self._counters = plan, load, counters
        self._units, self._slots = plan.window.rest(plan.start.delivered(plan.start.stages[-1].batches))
        self._unread: Unit | None = None
        self._ready: deque[tuple[Unit, Records]] = deque()
        self._error: BaseException | None = None
        self._all_read = self._starved = self._dealing = False
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._stopped.clear()
        self._error = None
        self._thread = threading.Thread(target=self._read_all, name="packfmt-schedule", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    @property
    def drained(self) -> bool:
        """Whether all is read and has entered the window."""
        return self._all_read and not self._ready

    def slots(self) -> Iterator[tuple[Records, NDArray | None]]:
        """Each slot's records, and the order in which to deliver them."""
        held: dict[int, _Held] = {}
        self._dealing = True
        for units, counts, order in self._slots:
            parts = []
            for number, count in zip(units, counts, strict=True):
                while count and number not in held:
                    unit, records = self._next_unit()
                    held[unit.number] = _Held(records, unit.delivery)
                if count:
                    parts.append(held[number].deal(count))
                    if not len(held[number].dealing):
                        del held[number]
            if parts:
                records = Records.concat(parts)
                del parts
                yield records, order

    def _next_unit(self) -> tuple[Unit, Records]:
        with self._changed:
            self._starved = True
            self._changed.wait_for(lambda: self._ready or self._error or self._stopped.is_set())
            self._starved = False
            if not self._ready:
                raise self._error or StoppedError
            self._changed.notify_all()
            return self._ready.popleft()

    def _need(self) -> int:
        if self._starved and not self._ready:
            return URGENT
        return READING_AHEAD if self._dealing else NEXT_EPOCH

    def _read_all(self) -> None:
        disk = Disk(self._counters, Signals(self._stopped, self._need))
        try:
            while unit := self._unread or next(self._units, None):
                self._unread = unit
                self._wait_for_room(unit.cost)
                records = self._load(self.plan, unit.samples, disk)
                with self._changed:
                    self._ready.append((unit, records))
                    self._unread = None
                    self._changed.notify_all()
                del records
            self._all_read = True
        except StoppedError:
            pass
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
        finally:
            disk.close()

    def _wait_for_room(self, cost: int) -> None:
        def has_room() -> bool:
            return not self._ready or cost + sum(unit.cost for unit, _ in self._ready) <= _READ_AHEAD_BYTES

        with self._changed:
            self._changed.wait_for(lambda: self._stopped.is_set() or has_room())
        if self._stopped.is_set():
            raise StoppedError


class Schedulers:
    """Hands out a scheduler for each loop, and lets the next epoch's start while this one's window empties."""

    def __init__(self, load: Load, counters: Counters) -> None:
        self._load, self._counters = load, counters
        self._upcoming: Scheduler | None = None

    def begin(self, plan: Callable[[], Plan], place: object) -> Scheduler:
        upcoming, self._upcoming = self._upcoming, None
        scheduler = (
            upcoming if upcoming and upcoming.plan.start == place else Scheduler(plan(), self._load, self._counters)
        )
        scheduler.start()
        return scheduler

    def look_ahead(self, plan: Callable[[], Plan]) -> None:
        if not self._upcoming:
            self._upcoming = Scheduler(plan(), self._load, self._counters)
            self._upcoming.start()

    def pause(self) -> None:
        if self._upcoming:
            self._upcoming.stop()

    def clear(self) -> None:
        self.pause()
        self._upcoming = None


def in_chunks(
    slots: Iterator[tuple[Records, NDArray | None]], sizes: list[int], batches_together: int
) -> Iterator[tuple[Records, list[int]]]:
    """Regroup slots into runs of whole batches of the given sizes."""
    records, order = Records(0, {}), np.zeros(0, np.int64)
    for first in range(0, len(sizes), batches_together):
        chunk = sizes[first : first + batches_together]
        parts, wanted = [], sum(chunk)
        while wanted:
            if not len(order):
                del records
                records, shuffle = next(slots)
                order = np.arange(len(records)) if shuffle is None else shuffle
            parts.append(records.take(order[:wanted]))
            order, wanted = order[wanted:], wanted - len(parts[-1])
        yield Records.concat(parts), chunk

"""Carrying out reads: from a cache at once, from a spinning disk in turn and in order, from a store many together."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from packfmt.base.machine import usable_cpus
from packfmt.base.text import MIB
from packfmt.base.workers import Cancellation, Watcher, Workers, watch_this_thread
from packfmt.loading.stats import Counters
from packfmt.storage.files import bytes_from_devices
from packfmt.storage.protocol import REQUESTS_IN_FLIGHT, STORE_BYTES_IN_FLIGHT, Device, Read, Readable
from packfmt.storage.turns import URGENT, Turns

# A drive that is given neighbouring reads together orders them itself; an SSD or a server overlaps them.
_STRETCHES_IN_FLIGHT = 16
_BYTES_IN_FLIGHT, _FAST_BYTES_IN_FLIGHT = 8 * MIB, 32 * MIB
_CACHE_THREADS = min(usable_cpus(), 4)  # more would only wait for the GIL
_CACHED_REQUEST_BYTES = 8 * MIB
_SOLID_STATE_RATE = 400e6  # no single spinning disk reads this fast

_needs_no_turns: set[Device] = set()

Need = Callable[[], int]
"""How soon the data is wanted, as a state of `turns`."""


class ReadJob(NamedTuple):
    """Reads from one pack, in ascending order. Those that are cached are left out if `from_cache` is None."""

    storage: Readable
    reads: Sequence[Read]
    from_device: Callable[[Read], None]
    from_cache: Callable[[Read], None] | None
    gains_from_threads: bool = True
    page_cache_limit: float = math.inf
    """Reads from this address on go around the page cache."""


class ReadQueues:
    """One queue for each device that an epoch reads. Any of its threads may start a job.

    Each device has threads of its own, so that it goes on reading while the caller plans the next job.
    `side_by_side` says whether several requests gain from being under way at once.
    """

    def __init__(
        self,
        counters: Counters,
        cancellation: Cancellation,
        cache_threads: int = _CACHE_THREADS,
        *,
        side_by_side: bool = False,
    ) -> None:
        self._counters, self.cancellation, self.side_by_side = counters, cancellation, side_by_side
        self._cache_threads = min(cache_threads, _CACHE_THREADS)
        self._watcher = Watcher(cancellation, counters.add)
        self.has_read_a_device = False
        self._disks: dict[Device, _DiskQueue] = {}
        self._stores: dict[Device, _StoreQueue] = {}
        self._drives: dict[str, Workers] = {}
        self._cache_pool = _read_threads(self._cache_threads, self._watcher)

    def start(self, job: ReadJob, need: Need = lambda: URGENT) -> list[Future[None]]:
        """Gives what is still under way."""
        warm: list[Read] = []
        cold: dict[Device, list[Read]] = defaultdict(list)
        for read, is_cached in zip(job.reads, self.cached(job), strict=True):
            if is_cached:
                warm.append(read)
            else:
                cold[job.storage.device(read)].append(read)
        job = job._replace(from_device=partial(self._counted, job.from_device))
        started = [self._start_on(device, job, reads, need) for device, reads in cold.items()]
        if job.from_cache:
            requests = _joined(warm)
            threads = min(self._cache_threads, len(requests)) if job.gains_from_threads else 1
            stretches = [requests[first::threads] for first in range(threads)]
            _read_together(self._cache_pool, job.from_cache, stretches, math.inf, self.cancellation)
        self._counters.add(bytes_from_cache=_size_of(warm))
        return started

    def cached(self, job: ReadJob) -> list[bool]:
        return job.storage.cached(job.reads)

    def close(self) -> None:
        queues: list[_DiskQueue | _StoreQueue] = [*self._disks.values(), *self._stores.values()]
        for pool in (self._cache_pool, *self._drives.values(), *(queue.pool for queue in queues)):
            pool.close()

    def _counted(self, carry_out: Callable[[Read], None], read: Read) -> None:
        carry_out(read)
        self.has_read_a_device = True
        self._counters.add(bytes_from_devices=read.size)

    def _start_on(self, device: Device, job: ReadJob, reads: Sequence[Read], need: Need) -> Future[None]:
        if device.is_store:
            return self._stores.setdefault(device, _StoreQueue(self._watcher)).start(job, reads)
        disk = self._disks.setdefault(device, _DiskQueue(device, self._watcher))
        drive = self._drives.setdefault(device.drive or device.name, _read_threads(1, self._watcher))
        return drive.call(partial(disk.read_cold, job, reads, need))


def are_side_by_side(storages: Iterable[Readable]) -> bool:
    """Whether there is anything to gain from reading one chunk while another is under way."""
    devices = {device for storage in storages for device in storage.devices()}
    return len({device.drive or device.name for device in devices}) > 1 or any(device.is_store for device in devices)


class _StoreQueue:
    """Requests go out in the order in which they were asked for."""

    def __init__(self, watcher: Watcher) -> None:
        self._cancellation = watcher.cancellation
        self.pool = _read_threads(REQUESTS_IN_FLIGHT, watcher)
        self._at_the_front, self._room = threading.Lock(), threading.Condition()
        self._bytes_in_flight = 0

    def start(self, job: ReadJob, reads: Sequence[Read]) -> Future[None]:
        return self.pool.call_all([partial(self._read, job.from_device, read) for read in reads])

    def _read(self, carry_out: Callable[[Read], None], read: Read) -> None:
        with self._at_the_front, self._room:
            self._room.wait_for(lambda: self._bytes_in_flight < STORE_BYTES_IN_FLIGHT)
            self._bytes_in_flight += read.size
        try:
            self._cancellation.check()
            carry_out(read)
        finally:
            with self._room:
                self._bytes_in_flight -= read.size
                self._room.notify()


class _DiskQueue:
    def __init__(self, device: Device, watcher: Watcher) -> None:
        self._device, self._cancellation = device, watcher.cancellation
        self.pool = _read_threads(_STRETCHES_IN_FLIGHT, watcher)
        self._fast_turns = 0

    def read_cold(self, job: ReadJob, reads: Sequence[Read], need: Need) -> None:
        if not self._device.may_spin or self._device in _needs_no_turns:
            stretches: list[Sequence[Read]] = [[read] for read in reads]
            _read_together(self.pool, job.from_device, stretches, _FAST_BYTES_IN_FLIGHT, self._cancellation)
            return
        turns = Turns(self._device.name)
        stretches = _unbroken(reads, job.storage.limits.merged_gap)
        following = {read: after for stretch in stretches for read, after in pairwise(stretch)}

        def in_turn(read: Read) -> None:
            if read in following and following[read].address < job.page_cache_limit:
                job.storage.read_ahead([read, following[read]])  # or the disk would idle while this one is copied
            job.from_device(read)
            turns.renew()

        try:
            if not turns.wait(need, lambda: self._cancellation.is_set):
                _needs_no_turns.add(self._device)
            started = time.perf_counter()
            fetched = _read_together(self.pool, in_turn, stretches, _BYTES_IN_FLIGHT, self._cancellation)
            self._observe(fetched, time.perf_counter() - started)
        finally:
            turns.release()

    def _observe(self, fetched: int, seconds: float) -> None:
        """Learn whether this is a spinning disk at all. Its `rotational` flag is often wrong.

        Only bytes from the device count: another rank may have brought the rest into the cache while this one waited.
        """
        if fetched >= 4 * MIB:
            self._fast_turns = self._fast_turns + 1 if fetched > _SOLID_STATE_RATE * seconds else 0
            if self._fast_turns >= 2:
                _needs_no_turns.add(self._device)


def _read_threads(count: int, watcher: Watcher) -> Workers:
    return Workers(count, "packfmt-read", partial(watch_this_thread, watcher))


def _read_together(
    pool: Workers,
    carry_out: Callable[[Read], None],
    stretches: Sequence[Sequence[Read]],
    most_bytes: float,
    cancellation: Cancellation,
) -> int:
    """Stretches overlap, up to `most_bytes`; each is read in order. Gives the bytes that the device served."""
    read_stretch = partial(_read_stretch, carry_out, cancellation)
    if len(stretches) == 1:
        return read_stretch(stretches[0])
    flying: deque[tuple[Future[int], int]] = deque()
    fetched = 0
    for stretch in stretches:
        while len(flying) >= _STRETCHES_IN_FLIGHT or sum(size for _, size in flying) >= most_bytes:
            fetched += flying.popleft()[0].result()
        flying.append((pool.call(partial(read_stretch, stretch)), _size_of(stretch)))
    return fetched + sum(future.result() for future, _ in flying)


def _read_stretch(carry_out: Callable[[Read], None], cancellation: Cancellation, stretch: Sequence[Read]) -> int:
    before = bytes_from_devices()
    for read in stretch:
        cancellation.check()
        carry_out(read)
    return bytes_from_devices() - before


def _size_of(reads: Sequence[Read]) -> int:
    return sum(read.size for read in reads)


def _joined(reads: Sequence[Read]) -> list[Read]:
    """Neighbours as one read. Each read from a cache is one call to the core, and must then wait for the GIL."""
    joined = list(reads[:1])
    for read in reads[1:]:
        last = joined[-1]
        if (last.name, last.stop) == (read.name, read.first) and last.size + read.size <= _CACHED_REQUEST_BYTES:
            joined[-1] = last._replace(size=last.size + read.size, stop=read.stop)
        else:
            joined.append(read)
    return joined


def _unbroken(reads: Sequence[Read], gap: int) -> list[Sequence[Read]]:
    """Pieces of one stretch that reach a drive out of order cost a turn of the platter each: 117 MB/s against 187."""
    breaks = [at for at, (a, b) in enumerate(pairwise(reads), 1) if b.address - a.address - a.size > gap]
    return [reads[start:stop] for start, stop in pairwise([0, *breaks, len(reads)])]

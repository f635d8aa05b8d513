"""Carrying out one unit's reads: from the page cache at once, from the disk in turn and in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Protocol

from packfmt.base.text import MIB
from packfmt.format.fetch import Request
from packfmt.loading.stats import Counters
from packfmt.loading.turns import Turns
from packfmt.system.mapping import CachedPages

# A drive that is given neighbouring reads together orders them itself; an SSD or a server overlaps them.
_REQUESTS_IN_FLIGHT = 16
_BYTES_IN_FLIGHT = 8 * MIB
_FAST_BYTES_IN_FLIGHT = 32 * MIB


class Reads(Protocol):
    requests: list[Request]

    def read(self, request: Request, *, cache: bool = True) -> None: ...


class Job(NamedTuple):
    """Reads from one pack. Those at addresses from `cached_below` on go around the page cache."""

    reads: Reads
    cached_below: float
    fills_cache_only: bool = False


class StoppedError(Exception):
    """The loop that wanted this has ended."""


@dataclass
class Signals:
    stopped: threading.Event
    is_urgent: Callable[[], bool]


class Disk:
    """Used by one thread at a time."""

    def __init__(self, counters: Counters, signals: Signals) -> None:
        self._counters, self._signals = counters, signals
        self._pool = ThreadPoolExecutor(_REQUESTS_IN_FLIGHT, "packfmt-read")
        self._turns: dict[str, Turns] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def run(self, folder: str, job: Job) -> None:
        warm, cold = self._sort_out(job)
        if cold:
            self._read_cold(folder, job, cold)
        if not job.fills_cache_only:
            self._read(Job(job.reads, float("inf")), warm, _BYTES_IN_FLIGHT, None)
        self._counters.add(bytes_from_cache=sum(r.size for r in warm), bytes_from_disk=sum(r.size for r in cold))

    def _sort_out(self, job: Job) -> tuple[list[Request], list[Request]]:
        """The requests that the page cache can serve, and the others."""
        warm: list[Request] = []
        cold: list[Request] = []
        for path, group in groupby(job.reads.requests, lambda request: request.path):
            requests = list(group)
            pages = CachedPages(path, requests[0].offset, requests[-1].offset + requests[-1].size)
            for request in requests:
                (warm if not request.size or pages.hold(request.offset, request.size) else cold).append(request)
        return warm, cold

    def _read_cold(self, folder: str, job: Job, requests: Sequence[Request]) -> None:
        turns = self._turns.get(folder) or self._turns.setdefault(folder, Turns(folder))
        if not turns.needed:
            self._read(job, requests, _FAST_BYTES_IN_FLIGHT, None)
            return
        try:
            turns.wait(self._signals.is_urgent, self._signals.stopped.is_set)
            started = time.perf_counter()
            self._read(job, requests, _BYTES_IN_FLIGHT, turns)
            turns.observe(sum(request.size for request in requests), time.perf_counter() - started)
        finally:
            turns.release()

    def _read(self, job: Job, requests: Sequence[Request], most_bytes: int, turns: Turns | None) -> None:
        flying: deque[tuple[Future[None], int]] = deque()
        size = 0

        def land() -> int:
            future, landed = flying.popleft()
            future.result()
            if turns:
                turns.renew()
            return landed

        for request in requests:
            while len(flying) >= _REQUESTS_IN_FLIGHT or size >= most_bytes:
                size -= land()
            if self._signals.stopped.is_set():
                raise StoppedError
            flying.append(
                (self._pool.submit(job.reads.read, request, cache=request.address < job.cached_below), request.size)
            )
            size += request.size
        while flying:
            land()

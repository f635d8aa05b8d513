"""Carrying out one unit's reads: from the page cache at once, from the disk in turn and in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple, Protocol

from packfmt.base.text import MIB
from packfmt.format.fetch import MERGED_GAP, Request
from packfmt.loading.stats import Counters
from packfmt.storage.mapping import CachedPages
from packfmt.storage.turns import Turns

# A drive that is given neighbouring reads together orders them itself; an SSD or a server overlaps them.
_RUNS_IN_FLIGHT = 16
_BYTES_IN_FLIGHT = 8 * MIB
_FAST_BYTES_IN_FLIGHT = 32 * MIB


class Reads(Protocol):
    requests: list[Request]

    @property
    def gains_from_threads(self) -> bool: ...

    def read(self, request: Request, *, cache: bool = True, resident: bool = False) -> None: ...


class Job(NamedTuple):
    """Reads from one pack. Those at addresses from `cached_below` on go around the page cache."""

    reads: Reads
    cached_below: float
    fills_cache_only: bool = False
    resident: bool = False


class StoppedError(Exception):
    """The loop that wanted this has ended."""


@dataclass
class Signals:
    stopped: threading.Event
    need: Callable[[], int]
    """How soon the data is wanted, as a state of `turns`."""


class Disk:
    """Used by one thread at a time."""

    def __init__(self, counters: Counters, signals: Signals) -> None:
        self._counters, self._signals = counters, signals
        self._pool = ThreadPoolExecutor(_RUNS_IN_FLIGHT, "packfmt-read")
        self._turns: dict[str, Turns] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def run(self, folder: str, job: Job) -> None:
        warm, cold = self._sort_out(job)
        if cold:
            self._read_cold(folder, job, cold)
        if not job.fills_cache_only:
            self._read(
                Job(job.reads, float("inf"), resident=True),
                _singly(warm) if job.reads.gains_from_threads else [warm],
                _BYTES_IN_FLIGHT,
                None,
            )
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
            self._read(job, _singly(requests), _FAST_BYTES_IN_FLIGHT, None)
            return
        try:
            turns.wait(self._signals.need, self._signals.stopped.is_set)
            started = time.perf_counter()
            self._read(job, _unbroken_runs(requests), _BYTES_IN_FLIGHT, turns)
            turns.observe(sum(request.size for request in requests), time.perf_counter() - started)
        finally:
            turns.release()

    def _read(self, job: Job, runs: Iterable[Sequence[Request]], most_bytes: int, turns: Turns | None) -> None:
        """Runs overlap, up to `most_bytes`. The requests of one run follow each other on one thread."""

        def read(run: Sequence[Request]) -> None:
            for request in run:
                if self._signals.stopped.is_set():
                    raise StoppedError
                job.reads.read(request, cache=request.address < job.cached_below, resident=job.resident)
                if turns:
                    turns.renew()

        flying: deque[tuple[Future[None], int]] = deque()
        for run in runs:
            while len(flying) >= _RUNS_IN_FLIGHT or sum(size for _, size in flying) >= most_bytes:
                flying.popleft()[0].result()
            flying.append((self._pool.submit(read, run), sum(request.size for request in run)))
        while flying:
            flying.popleft()[0].result()


def _singly(requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
    return ([request] for request in requests)


def _unbroken_runs(requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
    """Pieces of one stretch that reach a drive out of order cost a turn of the platter each: 117 MB/s against 187."""
    breaks = [at for at, (a, b) in enumerate(pairwise(requests), 1) if b.address - a.address - a.size > MERGED_GAP]
    return (requests[start:stop] for start, stop in pairwise([0, *breaks, len(requests)]))

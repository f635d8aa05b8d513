"""Timed trials. Reads go around the page cache, so they are cold without root and change nothing."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from packfmt.storage.protocol import Readable

TRIAL_SECONDS = 2.0
CROP_SIDE = 224
RANDOM_READERS = 8
"""As many as a DataLoader usually has workers."""

Task = TypeVar("Task")


@dataclass
class Measured:
    """Rates are in samples a second. Those of decoding are None where nothing could be decoded."""

    kind: str
    samples: int
    size: int
    sequential_mb_s: float
    random_mb_s: float
    random_reads_s: float
    disk_now: float
    disk_packed: float
    decode_now: float | None
    decode_packed: float | None
    details: dict[str, Any]


def timed(work: Callable[[Task], int], tasks: Iterable[Task], threads: int) -> tuple[float, float]:
    """Work on tasks until they or the time run out. Gives tasks a second, and what `work` counts a second."""
    lock = threading.Lock()
    waiting = iter(tasks)
    started = time.perf_counter()

    def worker(_: int) -> list[int]:
        counts: list[int] = []
        while not counts or time.perf_counter() - started < TRIAL_SECONDS:
            with lock:
                task = next(waiting, None)
            if task is None:
                break
            counts.append(work(task))
        return counts

    with ThreadPoolExecutor(threads, "packfmt-doctor") as pool:
        counts = [count for part in pool.map(worker, range(threads)) for count in part]
    seconds = time.perf_counter() - started
    return len(counts) / seconds, sum(counts) / seconds


def read_cold(storage: Readable, span: tuple[str, int, int]) -> int:
    """`span` is a name, an offset and a size."""
    with contextlib.suppress(OSError):
        return len(storage.read(*span, keep=False))
    return 0

"""Memory that is used again once nothing refers to it.

malloc would keep what is freed for the thread that read it, and pages that it gives back are slow to get again.
"""

import contextlib
import mmap
import sys
import threading
import weakref
from collections import deque

import numpy as np

from packfmt.base.arrays import NDArray, offsets_of
from packfmt.base.text import MIB
from packfmt.core.extents import Buffer, views

_ARENA_BYTES = MIB  # small, since one extent that is still needed keeps its whole arena
_SPARE_BYTES = 32 * MIB  # beyond the most that has been in use
_WORTH_HUGE_PAGES = 4 * MIB  # as in NumPy; for small arenas, one read would stall the disk by touching many


class Arenas:
    """Any thread may use it. It holds little more than the most that has been in use at one time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spare: list[mmap.mmap] = []
        self._returned: deque[mmap.mmap] = deque()  # a finalizer must not wait for the lock

    def take(self, size: int) -> NDArray:
        """Bytes with any contents."""
        with self._lock:
            arena = self._spare_for(size) or _new_arena(size)
        # Every view refers to `lent`, since NumPy looks for an array's base no further than a buffer.
        lent = np.frombuffer(arena, np.uint8, size)
        weakref.finalize(lent, self._returned.append, arena).atexit = False
        return lent

    def take_each(self, sizes: NDArray) -> list[Buffer]:
        """Neighbours share an arena, so give the sizes in the order in which they will be freed."""
        offsets = offsets_of(sizes)
        buffers: list[Buffer] = []
        while len(buffers) < len(sizes):
            first = len(buffers)
            stop = max(offsets.searchsorted(offsets[first] + _ARENA_BYTES, "right") - 1, first + 1)
            arena = self.take(int(offsets[stop] - offsets[first]))
            buffers += views(arena, offsets[first:stop] - offsets[first], sizes[first:stop])
        return buffers

    def _spare_for(self, size: int) -> mmap.mmap | None:
        """If none fits closely, the oldest are given up to make room for a new one."""
        while self._returned:
            self._spare.append(self._returned.popleft())
        largest = size + size // 16 + mmap.PAGESIZE
        fitting = [arena for arena in self._spare if size <= len(arena) <= largest]
        if fitting:
            arena = min(fitting, key=len)
            self._spare.remove(arena)
            return arena
        spare_bytes = sum(map(len, self._spare))
        allowed = max(spare_bytes - size, _SPARE_BYTES)
        while spare_bytes > allowed:
            spare_bytes -= len(self._spare.pop(0))
        return None


def _new_arena(size: int) -> mmap.mmap:
    """Its size is rounded up, so that it serves similar requests too."""
    step = max((1 << size.bit_length()) // 32, mmap.PAGESIZE)
    arena = mmap.mmap(-1, max(size + -size % step, step), access=mmap.ACCESS_COPY)
    if sys.platform == "linux" and size >= _WORTH_HUGE_PAGES:
        with contextlib.suppress(OSError):  # a kernel without huge pages
            arena.madvise(mmap.MADV_HUGEPAGE)
    return arena

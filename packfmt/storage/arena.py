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
_SPARE_BYTES = 16 * MIB
_WORTH_HUGE_PAGES = 8 * MIB  # a read that touched many small arenas of huge pages would stall the disk
_CAN_SHRINK = sys.platform == "linux"


class _Arena:
    """Only its first `size` bytes take memory. It has room to grow, so that it serves requests of other sizes."""

    def __init__(self, size: int) -> None:
        self.memory = mmap.mmap(-1, 1 << (max(size, mmap.PAGESIZE) - 1).bit_length(), access=mmap.ACCESS_COPY)
        self.size = size
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # a kernel without huge pages
                self.memory.madvise(mmap.MADV_NOHUGEPAGE)
                if size >= _WORTH_HUGE_PAGES:
                    self.memory.madvise(mmap.MADV_HUGEPAGE, 0, size)

    def resize(self, size: int) -> None:
        """It keeps a few pages too many, since the next request may want them back."""
        size += -size % mmap.PAGESIZE
        if _CAN_SHRINK and self.size > size + size // 32:
            self.memory.madvise(mmap.MADV_DONTNEED, size)
            self.size = size
        self.size = max(self.size, size)


class Arenas:
    """Any thread may use it. It holds at most `_SPARE_BYTES` more than has ever been in use at one time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spare: list[_Arena] = []
        self._returned: deque[_Arena] = deque()  # a finalizer must not wait for the lock
        self._in_use = self._most_in_use = 0

    def take(self, size: int) -> NDArray:
        """Bytes with any contents."""
        with self._lock:
            while self._returned:
                self._spare.append(self._returned.popleft())
                self._in_use -= self._spare[-1].size
            arena = self._spare_for(size) or _Arena(size)
            self._in_use += arena.size
            self._most_in_use = max(self._most_in_use, self._in_use)
            held = self._in_use + sum(spare.size for spare in self._spare)
            while held > self._most_in_use + _SPARE_BYTES:
                held -= self._spare.pop(0).size
        # Every view refers to `lent`, since NumPy looks for an array's base no further than a buffer.
        lent = np.frombuffer(arena.memory, np.uint8, size)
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

    def _spare_for(self, size: int) -> _Arena | None:
        largest = 2 * size if _CAN_SHRINK else size + size // 16
        fitting = [one for one in self._spare if len(one.memory) >= size and one.size <= largest + mmap.PAGESIZE]
        if not fitting:
            return None
        arena = min(fitting, key=lambda one: abs(one.size - size))
        self._spare.remove(arena)
        arena.resize(size)
        return arena

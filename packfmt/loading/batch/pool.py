"""Using a batch's memory again once nothing refers to it. The kernel takes a third as long to clear new pages as
the core takes to fill them.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB

_SMALLEST_RECYCLED = MIB  # malloc keeps smaller blocks by itself


def keep_freed_pages() -> None:
    """For the parts of batches that come from malloc, such as the bytes of images that are not decoded.

    glibc gives freed pages back at once, until it has seen a large block freed. It then keeps twice that much.
    """
    np.empty(16 * MIB, np.uint8)


class Recycler:
    """For one field. It asks for new memory only when it has none to spare, so it never raises a loader's peak."""

    def __init__(self) -> None:
        self._spare: deque[NDArray] = deque(maxlen=2)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> NDArray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALLEST_RECYCLED:
            return np.empty(shape, dtype)
        block = self._block_of(size)
        # Every view and tensor refers to `lent`, since NumPy looks for an array's base no further than a memoryview.
        lent = np.frombuffer(block.data, dtype)
        weakref.finalize(lent, self._spare.append, block).atexit = False
        return lent.reshape(shape)

    def _block_of(self, size: int) -> NDArray:
        try:
            block = self._spare.pop()
            while len(block) != size:
                block = self._spare.pop()
        except IndexError:  # asking first would not do: other threads take blocks too
            return np.empty(size, np.uint8)
        return block

"""What gives a batch its memory and its final form."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB
from packfmt.codecs.protocol import Decoder
from packfmt.codecs.registry import codec_for
from packfmt.loading.batch.added_keys import AddedKeys
from packfmt.loading.batch.spec import Batch, BatchSpec

_SMALLEST_RECYCLED = MIB  # malloc keeps smaller blocks by itself


class _Unstarted(dict[str, Any]):
    """A batch with keys whose forms are not known yet."""


class Adapter:
    """For NumPy. It serves the threads, so it must not refer to its loader, or that would never be collected."""

    def __init__(self, spec: BatchSpec) -> None:
        self.spec = spec
        self.decoders: dict[str, Decoder] = {name: codec_for(field) for name, field in spec.decoded.items()}
        self.added_keys = AddedKeys(spec)
        self.forget_spare_memory()

    def allocate(self, key: str, shape: tuple[int, ...], dtype: Any) -> Any:
        """The memory into which a value of a batch is rendered."""
        return self._recyclers[key].empty(shape, dtype)

    def forget_spare_memory(self) -> None:
        self._recyclers = {key: Recycler() for key in self.spec.field_of}

    def lookup_table(self, name: str) -> NDArray | None:
        """The table through which a field's pixels go as they are rendered; see RenderPlan."""
        return None

    def prepare_thread(self) -> None:
        """Runs first on each decode thread."""

    def hand_over(self, batch: Batch) -> Batch:
        """From the thread that finished the batch."""
        if not self.spec.transform:
            return self.start(batch)
        return self.start(self.added_keys.collated(batch)) if self.added_keys.are_known(batch) else _Unstarted(batch)

    def take_over(self, batch: Batch) -> Batch:
        """Into the training loop."""
        if isinstance(batch, _Unstarted):
            self.added_keys.learn(batch)
            batch = self.start(self.added_keys.collated(batch))
        return self.complete(batch)

    def start(self, batch: Batch) -> Batch:
        """Runs on the thread that finished the batch, for all but the first few."""
        return batch

    def complete(self, batch: Batch) -> Batch:
        """Runs in the training loop."""
        return batch


class Recycler:
    """Uses one field's memory again once nothing refers to it, since the kernel is slow to clear new pages."""

    def __init__(self) -> None:
        self._spare: deque[NDArray] = deque(maxlen=2)
        self._largest = 0

    def empty(self, shape: tuple[int, ...], dtype: Any) -> NDArray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALLEST_RECYCLED:
            return np.empty(shape, dtype)
        self._largest = largest = max(self._largest, size)
        try:
            block = self._spare.pop()
            while not size <= len(block) <= 4 * size:  # batches may differ in shape
                block = self._spare.pop()
        except IndexError:  # asking first would not do: other threads take blocks too
            # Room for a larger batch takes no memory until it is written.
            block = np.empty(min(largest, 2 * size), np.uint8)
        # Every view and tensor refers to `lent`, since NumPy looks for an array's base no further than a memoryview.
        lent = np.frombuffer(block.data, dtype, math.prod(shape))
        weakref.finalize(lent, self._spare.append, block).atexit = False
        return lent.reshape(shape)

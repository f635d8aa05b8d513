"""Copying batches to a GPU from the decode threads, on a stream that overlaps the training step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class CopyStream:
    """One serves a loader for all its epochs: torch reuses memory only on the stream that first had it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    @contextmanager
    def current(self) -> Iterator[None]:
        # A new thread is on GPU 0. Leaving a stream goes back to the thread's device, and would open a context there.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """Call it inside `current`, and keep the source until `wait`."""
        return tensor.to(self.device, non_blocking=True)

    def wait(self) -> None:
        """Until the copies are done, after which their sources may be freed and their results used on any stream."""
        self._stream.record_event().synchronize()

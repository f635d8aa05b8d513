"""The frames of a video that may be too long to hold in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB

LONG_VIDEO_BYTES = 8 * MIB


@dataclass(frozen=True)
class StreamedFrames:
    """Stands for a list of frames, and reads them only while it is iterated."""

    sizes: NDArray
    read: Callable[[], Iterator[bytes]]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[bytes]:
        return self.read()


Frames = Sequence[bytes] | StreamedFrames


def stored_size(frames: Frames) -> int:
    return int(frames.sizes.sum()) if isinstance(frames, StreamedFrames) else sum(map(len, frames))

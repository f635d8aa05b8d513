"""The frames of a video that may be too long to hold in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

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


Frames = list[bytes] | StreamedFrames


def frame_sizes(frames: Frames) -> NDArray:
    return frames.sizes if isinstance(frames, StreamedFrames) else np.fromiter(map(len, frames), np.int64, len(frames))

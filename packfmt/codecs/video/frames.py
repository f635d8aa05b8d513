"""Gathering a video's encoded frames."""

import contextlib
import math
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, UsageError
from packfmt.base.limits import MAX_FRAMES
from packfmt.codecs.image.encode import EncodedImage
from packfmt.format.records import LONG_VIDEO_BYTES, Frames, StreamedFrames


@dataclass
class EncodedVideo:
    """A video to store. `numbers` and `times` (seconds, or NaN) say where each frame lay in its source."""

    frames: Frames
    size: tuple[int, int]
    original_size: tuple[int, int]
    numbers: NDArray
    times: NDArray
    fps: float = math.nan
    conversions: Counter[str] = field(default_factory=Counter)
    seek_tables: Sequence[bytes] = ()
    """Left out for a long video, whose tables are made again when it is written."""
    gop: int | None = None
    exif: int = 1
    orientation: int = 1
    background: int = 0
    """As an EncodedImage has them. One value serves all frames."""
    source_frames: int = 0
    """How many its source has, if that is known."""
    is_counted: bool = True
    """False if that is only what a header's length suggests."""
    places: NDArray | None = None
    """Of its frames among those, unless it has them all."""


class _Spool:
    """Encoded frames waiting in one file, which goes when they are no longer needed."""

    def __init__(self, folder: str) -> None:
        fd, self.path = tempfile.mkstemp(".tmp", "frames-", folder)
        os.close(fd)
        self.sizes: list[int] = []
        weakref.finalize(self, _remove, self.path)

    def extend(self, frames: list[bytes]) -> None:
        with open(self.path, "ab") as file:
            file.writelines(frames)
        self.sizes += map(len, frames)

    def read(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            yield from map(file.read, self.sizes)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


class Collector:
    """Takes any number of frames in little memory. `among` says how many collectors share that."""

    def __init__(self, spool_folder: str, among: int = 1) -> None:
        self._folder, self._room = spool_folder, LONG_VIDEO_BYTES // among
        self._held: list[EncodedImage] = []
        self._held_bytes = self._background = 0
        self._numbers: list[int] = []
        self._times: list[float] = []
        self._conversions: Counter[str] = Counter()
        self._first: EncodedImage | None = None
        self._spool: _Spool | None = None

    def add(self, image: EncodedImage, number: int, time: float = math.nan) -> None:
        """Raises BadMediaError."""
        self._first = first = self._first or image
        if image.size != first.size:
            raise BadMediaError(
                f"it mixes frame sizes: frame {number} is {image.size[1]}x{image.size[0]}, the first is "
                f"{first.size[1]}x{first.size[0]}; choose a series with --pattern, or resize all, as --raw HxW does"
            )
        if image.orientation != first.orientation:
            raise BadMediaError(
                f"its frame {number} has another EXIF orientation than the first; "
                "encode all frames anew with --quality, or leave them as they are stored with --no-apply-exif"
            )
        check_frame_count(len(self._numbers) + 1)
        self._background = self._background or image.background
        self._held.append(image)
        self._numbers.append(number)
        self._times.append(time)
        self._conversions.update(filter(None, [image.conversion]))
        self._held_bytes += len(image.data)
        if self._held_bytes > self._room:
            self._spool = self._spool or _Spool(self._folder)
            self._spool.extend([one.data for one in self._held])
            self._held, self._held_bytes = [], 0

    def finish(self) -> EncodedVideo:
        if not self._first:
            raise BadMediaError("it has no frames")
        held, tables = [one.data for one in self._held], [one.seek_table for one in self._held]
        frames: Frames = held
        if self._spool:
            self._spool.extend(held)
            frames, tables = StreamedFrames(np.array(self._spool.sizes), self._spool.read), []
        return EncodedVideo(
            frames,
            self._first.size,
            self._first.original_size,
            numbers=np.array(self._numbers),
            times=np.array(self._times),
            conversions=self._conversions,
            seek_tables=tables,
            gop=self._first.gop,
            exif=self._first.exif,
            orientation=self._first.orientation,
            background=self._background,
        )


def check_frame_count(count: int) -> None:
    if count > MAX_FRAMES:
        raise BadMediaError(f"it has more than the limit of {MAX_FRAMES:,} frames")


def check_fps(fps: float | None) -> None:
    if fps is not None and not (isinstance(fps, int | float) and 0 < fps < math.inf):
        raise UsageError(f"fps must be a number above 0, not {fps!r}.")

"""Stored H.264 in forms that other programs play: a bare stream, and an MP4 file."""

import io
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import IO

import numpy as np

from packfmt.base.arrays import NDArray, flattened, pieces
from packfmt.codecs.libraries import import_av
from packfmt.format.records import Media

_TICKS_IN_A_SECOND = 90_000
_UNKNOWN_RATE = 25.0
_LONGEST_SECONDS = 1e9


class Stream(bytes):
    """A clip as an H.264 stream that plays on its own. It starts at the key frame before the clip."""

    picks: NDArray
    """Which of the stream's frames are the clip's, counted from 0. It has the shape of `frame_index`."""
    packets: NDArray
    """Where each frame's bytes start, followed by where the last ones end."""


def streams_of(video: Media) -> list[Stream]:
    needed, streams = video.needed(), []
    assert needed is not None and video.frames is not None
    picks = pieces(needed.picks, np.cumsum([0, *flattened(video.frames)[1]]))
    for packets, frames, own, first in zip(video.images, video.frames, picks, needed.offsets, strict=False):
        stream = Stream(b"".join(packets))
        stream.picks, stream.packets = (own - first).reshape(frames.shape), np.cumsum([0, *map(len, packets)])
        streams.append(stream)
    return streams


def as_mp4(stream: Stream, size: tuple[int, int]) -> bytes:
    file = io.BytesIO()
    write_mp4(file, pieces(stream, stream.packets), size, np.full(len(stream.packets) - 1, math.nan), math.nan)
    return file.getvalue()


def write_mp4(file: IO[bytes], packets: Iterable[bytes], size: tuple[int, int], times: NDArray, fps: float) -> None:
    """`times` has one for each packet. Where they are unknown or repeated, the frames follow at `fps`."""
    av, (height, width) = import_av(), size
    step = 1 / (fps if 1e-3 < fps < _TICKS_IN_A_SECOND else _UNKNOWN_RATE)
    are_usable = (np.abs(times) < _LONGEST_SECONDS).all() and (np.diff(times) * _TICKS_IN_A_SECOND > 1).all()
    seconds = times - times[0] if are_usable else np.arange(len(times)) * step
    ticks = np.rint(np.append(seconds, seconds[-1] + step) * _TICKS_IN_A_SECOND).astype(np.int64).tolist()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_mux_stream("h264", width=width + width % 2, height=height + height % 2)
        stream.time_base = Fraction(1, _TICKS_IN_A_SECOND)
        for data, start, stop in zip(packets, ticks, ticks[1:], strict=False):
            packet = av.Packet(len(data))
            packet.update(data)
            packet.stream, packet.time_base = stream, Fraction(1, _TICKS_IN_A_SECOND)
            packet.pts, packet.dts, packet.duration = start, start, stop - start
            packet.is_keyframe = data.startswith(b"\0\0\0\1\x67")  # a sequence parameter set
            container.mux_one(packet)

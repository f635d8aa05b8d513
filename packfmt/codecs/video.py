"""Videos as sequences of stored pictures, from frames or from a video file."""

import contextlib
import heapq
import math
import os
import tempfile
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, needs_extra
from packfmt.codecs.decode import check_pixel_count
from packfmt.codecs.prepare import Encoding, Picture, encode_pixels, upright
from packfmt.codecs.resize import resize_rgb
from packfmt.format.frames import LONG_VIDEO_BYTES, Frames, StreamedFrames
from packfmt.format.limits import MAX_FRAMES

# Not playlists, which would have FFmpeg open other files and addresses.
_CONTAINERS = "mov,mp4,m4a,3gp,matroska,webm,avi,mpegts,mpeg,flv,asf,ogg,gif"
_FALLBACK_FPS = 25.0
_REORDER_DEPTH = 4
_LONGEST_GAP_SECONDS = 600
# EXIF orientations, by whether a display matrix mirrors across and whether it mirrors down.
_UNTURNED = {(False, False): 1, (True, False): 2, (True, True): 3, (False, True): 4}
_TURNED = {(False, False): 5, (True, False): 6, (True, True): 7, (False, True): 8}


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


def collect_frames(pictures: Iterable[tuple[Picture, int, float]], spool_folder: str) -> EncodedVideo:
    """Gather (picture, number, time) in little memory, however many there are. Raises BadMediaError."""
    held: list[bytes] = []
    tables: list[bytes] = []
    numbers: list[int] = []
    times: list[float] = []
    conversions: Counter[str] = Counter()
    first, spool, held_bytes = None, None, 0
    for picture, number, time in pictures:
        first = first or picture
        if picture.size != first.size:
            raise BadMediaError(
                f"it mixes frame sizes: frame {number} is {picture.size[1]}x{picture.size[0]}, the first is "
                f"{first.size[1]}x{first.size[0]}; select one series with --pattern, or resize all with --raw HxW"
            )
        if len(numbers) >= MAX_FRAMES:
            raise BadMediaError(f"it has more than the limit of {MAX_FRAMES:,} frames")
        held.append(picture.data)
        tables.append(picture.seek_table)
        numbers.append(number)
        times.append(time)
        conversions.update(filter(None, [picture.conversion]))
        held_bytes += len(picture.data)
        if held_bytes > LONG_VIDEO_BYTES:
            spool = spool or _Spool(spool_folder)
            spool.extend(held)
            held, tables, held_bytes = [], [], 0
    if not first:
        raise BadMediaError("it has no frames")
    frames: Frames = held
    if spool:
        spool.extend(held)
        frames, tables = StreamedFrames(np.array(spool.sizes), spool.read), []
    return EncodedVideo(
        frames, first.size, first.original_size, np.array(numbers), np.array(times), math.nan, conversions, tables
    )


def import_av() -> Any:
    with needs_extra("video", "av"):
        import av
    return av


def prepare_video(file: IO[bytes], encoding: Encoding, fps: float | None, spool_folder: str) -> EncodedVideo:
    """Decode a video file into upright frames, resampled to `fps` if that is given. Raises BadMediaError."""
    av = import_av()
    if _is_cut_matroska(file):
        raise BadMediaError("it is a truncated video")
    try:
        # Before PyAV 19, metadata that is not UTF-8 needs this keyword. From 19 on it is refused.
        lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
        with av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}, **lenient) as container:
            streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            if not streams or streams[0].codec_context is None:
                raise BadMediaError("it has no video stream that can be decoded")
            stream = streams[0]
            check_pixel_count(stream.codec_context.height or 1, stream.codec_context.width or 1)
            rate = next(
                (float(r) for r in (stream.average_rate, stream.guessed_rate) if r and r <= 1000), _FALLBACK_FPS
            )
            timed = _in_time_order(_decoded(container, stream), 1 / rate)
            video = collect_frames(_encoded(_resampled(timed, fps, 1 / rate) if fps else timed, encoding), spool_folder)
            declared = (container.duration or 0) / 1e6
    except av.FFmpegError as error:
        raise BadMediaError(f"it cannot be decoded as a video ({error.strerror})") from error
    span = float(video.times[-1])
    measured = (len(video.times) - 1) / span if span else rate
    video.fps = fps or (rate if abs(measured / rate - 1) < 0.02 else measured)
    if span + 1 + 1 / video.fps < 0.8 * declared:
        video.conversions["video much shorter than its header says, kept as far as it goes"] += 1
    return video


def _is_cut_matroska(file: IO[bytes]) -> bool:
    """FFmpeg reads what there is of an MKV or WebM file without complaint. Its segment says how long it should be."""
    head, size = file.read(256), file.seek(0, os.SEEK_END)
    file.seek(0)
    at = head.find(b"\x18\x53\x80\x67") + 4
    if not head.startswith(b"\x1a\x45\xdf\xa3") or not 4 <= at < len(head):
        return False
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1  # as a live recording has it
    length = int.from_bytes(head[at : at + width], "big") & unknown
    return length != unknown and at + width + length > size


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise BadMediaError("it is a damaged or truncated video")
        if packet.size or packet.pts is None:  # an empty packet with a time is a dropped frame, not the end
            for frame in packet.decode():
                if frame.is_corrupt:
                    raise BadMediaError("it is a video with a damaged frame")
                yield frame


def _in_time_order(frames: Iterator[Any], step: float) -> Iterator[tuple[Any, int, float]]:
    """Number and time the frames from 0. Decoders give frames in order, but not always their timestamps."""
    waiting: deque[Any] = deque()
    stamps: list[float] = []
    origin, previous, number = None, -step, 0
    while True:
        frame = next(frames, None)
        if frame is not None:
            waiting.append(frame)
            heapq.heappush(stamps, math.inf if frame.time is None else frame.time)
            if len(waiting) <= _REORDER_DEPTH:
                continue
        if not waiting:
            return
        stamp = heapq.heappop(stamps)
        if math.isinf(stamp):
            time = previous + step
        else:
            if origin is None or not -1 < stamp - origin - previous < _LONGEST_GAP_SECONDS:
                origin = stamp - (previous + step)  # the start, or a jump of the clock
            time = stamp - origin if stamp - origin > previous else previous + step
        yield waiting.popleft(), number, time
        previous, number = time, number + 1


def _resampled(frames: Iterator[tuple[Any, int, float]], fps: float, step: float) -> Iterator[tuple[Any, int, float]]:
    """The frame nearest in time to each tick of a clock that runs at `fps`."""
    tick, current = 0, next(frames, None)
    while current:
        following = next(frames, None)
        until = (current[2] + following[2]) / 2 + 1e-6 if following else current[2] + step * 0.99
        while tick / fps < until:
            yield current
            tick += 1
        current = following


def _encoded(frames: Iterator[tuple[Any, int, float]], encoding: Encoding) -> Iterator[tuple[Picture, int, float]]:
    picture, encoded_number, orientation = None, -1, 0
    for frame, number, time in frames:
        if picture is None or number != encoded_number:
            orientation = orientation or _orientation(frame)
            pixels = upright(frame.to_ndarray(format="rgb24"), orientation)
            picture = encode_pixels(resize_rgb(pixels, picture.original_size) if picture else pixels, encoding)
            encoded_number = number
        yield picture, number, time


def _orientation(frame: Any) -> int:
    """A frame's display matrix as the EXIF orientation that does the same."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    return _UNTURNED[a < 0, d < 0] if abs(a) >= abs(b) else _TURNED[c < 0, b < 0]

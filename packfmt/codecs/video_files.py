"""Decoding a video file into frames with their numbers and times."""

import heapq
import math
import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.base.properties import cached_property
from packfmt.codecs.decode import check_pixel_count
from packfmt.codecs.prepare import upright
from packfmt.codecs.pyav import import_av

# Playlists would have FFmpeg open other files and addresses. The rest are single pictures, and text drawn as pictures.
_PLAYLISTS = ("concat", "dash", "hls", "imf", "rtp", "rtsp", "sap", "sdp", "avisynth", "vapoursynth", "vobsub")
_NOT_VIDEOS = (*_PLAYLISTS, "image2", "image2pipe", "ico", "fits", "tty", "bin", "xbin", "adf", "idf")
_FALLBACK_FPS = 25.0
_LARGEST_FILE = 1 << 43
_REORDER_DEPTH = 4
_PACKETS_IN_A_JOIN = 1
_LONGEST_GAP_SECONDS = 600
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
# EXIF orientations, by whether a display matrix mirrors across and whether it mirrors down.
_UNTURNED = {(False, False): 1, (True, False): 2, (True, True): 3, (False, True): 4}
_TURNED = {(False, False): 5, (True, False): 6, (True, True): 7, (False, True): 8}


@dataclass
class Frame:
    """`number` and `time` count from the file's first frame."""

    decoded: Any
    number: int
    time: float
    video: "VideoFile"

    @cached_property
    def pixels(self) -> NDArray:
        return self.video.pixels_of(self.decoded)

    @property
    def oddities(self) -> list[str]:
        """What a summary says of a video with such a frame."""
        found = {
            "HDR video, stored without tone mapping, so it looks pale": self.decoded.color_trc in _HDR_TRANSFERS,
            "interlaced video, stored with both fields in each frame": self.decoded.interlaced_frame,
        }
        return [what for what, is_so in found.items() if is_so]


class VideoFile:
    """The first video stream of a file. Use `opened_video`."""

    def __init__(self, container: Any) -> None:
        self._av, self._container = import_av(), container
        cover = self._av.stream.Disposition.attached_pic
        streams = [stream for stream in container.streams.video if not stream.disposition & cover]
        if not streams or streams[0].codec_context is None:
            raise BadMediaError("it has no video stream that can be decoded")
        self._stream = stream = streams[0]
        check_pixel_count(stream.codec_context.height or 1, stream.codec_context.width or 1)
        rates = (float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate and rate <= 1000)
        self.rate = next(rates, _FALLBACK_FPS)
        self.seconds: float = (container.duration or 0) / 1e6
        """As the header says, or 0."""
        self.oddities: Counter[str] = Counter()
        self._orientation, self._reformatter = 0, self._av.video.reformatter.VideoReformatter()

    def frames(self) -> Iterator[Frame]:
        """Decoders give frames in order, but not always their timestamps."""
        decoded, step = self._decoded(), 1 / self.rate
        waiting: deque[Any] = deque()
        stamps: list[float] = []
        origin, previous, number = None, -step, 0
        while True:
            frame = next(decoded, None)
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
            yield Frame(waiting.popleft(), number, time, self)
            previous, number = time, number + 1

    def middle_pixels(self) -> NDArray:
        """Of the key frame before the middle, since many videos start in black."""
        self._container.seek((self._container.start_time or 0) + int(self.seconds * 1e6 / 2))
        for frame in self._decoded():
            return self.pixels_of(frame)
        raise BadMediaError("it has no frames")

    def pixels_of(self, decoded: Any) -> NDArray:
        """Upright RGB."""
        return upright(self._reformatter.reformat(decoded, format="rgb24", threads=1).to_ndarray(), self._orientation)

    def shown_size(self, height: int, width: int) -> tuple[int, int]:
        """Of an upright frame, once its pixels are square. As in players, the stored rows change their length."""
        aspect = self._stream.sample_aspect_ratio or 1
        if self._orientation >= 5:
            return max(round(height * aspect), 1), width
        return height, max(round(width * aspect), 1)

    def _sound_packets(self) -> Iterator[Any]:
        """A transport stream's counters also jump where whole recordings were joined. A key frame then follows."""
        since_break = None
        for packet in self._container.demux(self._stream):
            if since_break is not None:
                since_break = None if packet.is_keyframe else since_break + 1
            if packet.is_corrupt and since_break is None:
                since_break = 0
                self.oddities["transport stream that seems joined from several"] = 1
            if since_break is not None:
                is_last = not packet.size
                if self._container.format.name != "mpegts" or since_break > _PACKETS_IN_A_JOIN or is_last:
                    raise BadMediaError("it is a damaged or truncated video")
            yield packet

    def _decoded(self) -> Iterator[Any]:
        has_begun = False
        for packet in self._sound_packets():
            has_begun = has_begun or packet.is_keyframe
            if not packet.size and packet.pts is not None:  # a dropped frame, not the end
                continue
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                if has_begun or self._orientation:
                    raise
                self.oddities["video that starts between key frames, stored from the first one"], frames = 1, []
            for frame in frames:
                if frame.is_corrupt:
                    raise BadMediaError("it is a video with a damaged frame")
                self._orientation = self._orientation or _orientation(frame)
                yield frame


@contextmanager
def opened_video(file: IO[bytes]) -> Iterator[VideoFile]:
    """Raises BadMediaError, also for what FFmpeg finds wrong while it is open."""
    av = import_av()
    if _is_cut_matroska(file):
        raise BadMediaError("it is a truncated video")
    # Before PyAV 19, metadata that is not UTF-8 needs this keyword. From 19 on it is refused.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    allowed = {"format_whitelist": _containers(), "protocol_whitelist": "none"}
    try:
        with av.open(
            SimpleNamespace(read=file.read, seek=partial(_seek, file), tell=file.tell),
            "r",
            container_options=allowed,
            **lenient,
        ) as container:
            yield VideoFile(container)
    except av.FFmpegError as error:
        raise BadMediaError(f"it cannot be decoded as a video ({error.strerror})") from error


def _seek(file: IO[bytes], offset: int, whence: int = os.SEEK_SET) -> int:
    """A damaged file may send FFmpeg to a place that cannot exist, which is no fault of the disk."""
    is_possible = abs(offset) < _LARGEST_FILE and (offset >= 0 or whence != os.SEEK_SET)
    return file.seek(offset, whence) if is_possible else -1


@cache
def _containers() -> str:
    names = sorted(import_av().formats_available)
    return ",".join(name for name in names if name not in _NOT_VIDEOS and not name.endswith("_pipe"))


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


def _orientation(frame: Any) -> int:
    """A frame's display matrix as the EXIF orientation that does the same."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    return _UNTURNED[a < 0, d < 0] if abs(a) >= abs(b) else _TURNED[c < 0, b < 0]

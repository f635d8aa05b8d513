"""Decoding a video file into frames with their numbers and times."""

import heapq
import math
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.base.properties import cached_property
from packfmt.codecs.image.decode import WHITE, background_code, check_pixel_count, flattened
from packfmt.codecs.image.orientation import upright
from packfmt.codecs.libraries import import_av
from packfmt.codecs.video.damage import LONGEST_GAP_SECONDS, NEW_COPY, seconds_of, sound_packets
from packfmt.codecs.video.deinterlacing import with_whole_images
from packfmt.codecs.video.tone_mapping import is_hdr, tone_mapped

# Playlists would have FFmpeg open other files and addresses. The rest are single images, and text drawn as images.
_PLAYLISTS = ("concat", "dash", "hls", "imf", "rtp", "rtsp", "sap", "sdp", "avisynth", "vapoursynth", "vobsub")
_NOT_VIDEOS = (*_PLAYLISTS, "image2", "image2pipe", "ico", "fits", "tty", "bin", "xbin", "adf", "idf")
_FALLBACK_FPS = 25.0
_LARGEST_FILE = 1 << 43
_REORDER_DEPTH = 4
_STRICT = "crccheck+bitstream+buffer+explode"
# These decoders mark damaged frames themselves. Strictness finds no more in them, and refuses harmless flaws.
_MARK_DAMAGE = ("h264", "mpeg4", "mpeg2video", "mpeg1video")
# EXIF orientations, by whether a display matrix mirrors across and whether it mirrors down.
_UNTURNED = {(False, False): 1, (True, False): 2, (True, True): 3, (False, True): 4}
_TURNED = {(False, False): 5, (True, False): 6, (True, True): 7, (False, True): 8}


@dataclass
class Frame:
    """`number` counts the frames that can be decoded, and `time` the seconds from the video's start."""

    image: Any
    was_interlaced: bool
    number: int
    time: float
    video: "VideoFile"

    @cached_property
    def pixels(self) -> NDArray:
        return self.video.pixels_of(self.image)

    @property
    def has_16_bits(self) -> bool:
        """Whether its values may be measurements. 10 or 12 bits only make colours smoother."""
        return bool(self.image.format.components[0].bits > 12) and not is_hdr(self.image)

    @property
    def conversions(self) -> list[str]:
        """What a summary says of a video with such a frame."""
        found = {
            "HDR video, tone-mapped to SDR": is_hdr(self.image),
            "interlaced video, deinterlaced": self.was_interlaced,
            "video of 16 bits, scaled to 8": self.has_16_bits,
        }
        return [what for what, is_so in found.items() if is_so]


class VideoFile:
    """The best video stream of a file. Use `opened_video`."""

    def __init__(self, container: Any, background: tuple[int, int, int]) -> None:
        self._background = background_code(background)
        self._av, self._container = import_av(), container
        self._stream = stream = _best_stream(container)
        decoder = stream.codec_context
        check_pixel_count(decoder.height or 1, decoder.width or 1)
        decoder.thread_count = 1  # with more, FFmpeg leaves most damaged H.264 frames unmarked
        if decoder.name not in _MARK_DAMAGE:
            decoder.options = {"err_detect": _STRICT}
        rates = (float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate and rate <= 1000)
        self.rate = next(rates, _FALLBACK_FPS)
        self.seconds: float = (container.duration or 0) / 1e6
        """As the header says, or 0."""
        self.frame_count: int = stream.frames
        """As the header says, or 0."""
        self.stated_count = self.frame_count or round(self.seconds * self.rate)
        self.has_sound = bool(container.streams.audio)
        self._orientation, self._reformatter = 0, self._av.video.reformatter.VideoReformatter()
        self._early_stamp = math.inf  # the earliest among the packets before the first key frame
        # A broadcast may change its frame size and the shape of its pixels together.
        self._aspects = {(decoder.height, decoder.width): stream.sample_aspect_ratio}

    def frames(self) -> Iterator[Frame]:
        """Decoders give frames in order, but not always their timestamps."""
        decoded, step = with_whole_images(self._decoded()), 1 / self.rate
        waiting: deque[tuple[Any, bool]] = deque()
        stamps: list[float] = []
        origin, previous, number = None, -step, 0
        while True:
            frame, image = next(decoded, (None, None))
            if frame is not None:
                waiting.append((image, frame.interlaced_frame))
                heapq.heappush(stamps, math.inf if frame.time is None else frame.time)
                if len(waiting) <= _REORDER_DEPTH:
                    continue
            if not waiting:
                return
            stamp = heapq.heappop(stamps)
            if math.isinf(stamp):
                time = previous + step
            else:
                if number == 0 and 0 < stamp - self._early_stamp < LONGEST_GAP_SECONDS:
                    origin = self._early_stamp  # a player's clock also runs while it waits for a key frame
                elif origin is None or not -1 < stamp - origin - previous < LONGEST_GAP_SECONDS:
                    origin = stamp - (previous + step)  # the start, or a jump of the clock
                time = stamp - origin if stamp - origin > previous else previous + step
            yield Frame(*waiting.popleft(), number, time, self)
            previous, number = time, number + 1

    def middle_pixels(self) -> NDArray:
        """Of the key frame before the middle, since many videos start in black."""
        self._container.seek((self._container.start_time or 0) + int(self.seconds * 1e6 / 2))
        for _, image in with_whole_images(self._decoded()):
            return self.pixels_of(image)
        raise BadMediaError("it has no frames")

    def pixels_of(self, image: Any) -> NDArray:
        """Upright RGB, over the background."""
        if is_hdr(image):
            pixels = tone_mapped(image, self._reformatter)
        elif any(component.is_alpha for component in image.format.components):
            rgba = self._reformatter.reformat(image, format="rgba", threads=1).to_ndarray()
            pixels = flattened(PIL.Image.fromarray(rgba), self._background)
        else:
            pixels = self._reformatter.reformat(image, format="rgb24", threads=1).to_ndarray()
        return upright(pixels, self._orientation)

    def shown_size(self, height: int, width: int) -> tuple[int, int]:
        """Of an upright frame, once its pixels are square. As in players, the stored rows change their length."""
        is_turned = self._orientation >= 5
        stored = (width, height) if is_turned else (height, width)
        aspect = self._aspects.get(stored) or self._stream.sample_aspect_ratio or 1
        if is_turned:
            return max(round(height * aspect), 1), width
        return height, max(round(width * aspect), 1)

    def _decoded(self) -> Iterator[Any]:
        decoder, has_begun = self._stream.codec_context, False
        for packet in sound_packets(self._container, self._stream, self.rate):
            has_begun = has_begun or packet.is_keyframe
            if not packet.size and packet.pts is not None:  # a dropped frame, not the end
                continue
            if not has_begun and packet.pts is not None and not packet.is_discard:
                self._early_stamp = min(self._early_stamp, seconds_of(packet, packet.pts))
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                if has_begun or self._orientation:
                    raise
                continue  # a recording may start between key frames, and no decoder can show that part
            self._aspects.setdefault((decoder.height, decoder.width), decoder.sample_aspect_ratio)
            for frame in frames:
                if frame.is_corrupt:
                    raise BadMediaError(f"it is a video with a damaged frame; {NEW_COPY}")
                if not has_begun and not self._orientation and self._is_predicted(frame):
                    raise BadMediaError(
                        "it starts between key frames, so its first frames decode to wrong images; "
                        "drop those with `ffmpeg -i FILE -c copy NEW`"
                    )
                self._orientation = self._orientation or _orientation(frame)
                yield frame

    def _is_predicted(self, frame: Any) -> bool:
        types = self._av.video.frame.PictureType
        return not frame.key_frame and frame.pict_type in (types.P, types.B, types.S)


@contextmanager
def opened_video(file: IO[bytes], background: tuple[int, int, int] = WHITE) -> Iterator[VideoFile]:
    """Raises BadMediaError, also for what FFmpeg finds wrong while it is open."""
    av = import_av()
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
            yield VideoFile(container, background)
    except av.FFmpegError as error:
        raise BadMediaError(f"it cannot be decoded as a video ({error.strerror}); {NEW_COPY}") from error


def _seek(file: IO[bytes], offset: int, whence: int = os.SEEK_SET) -> int:
    """A damaged file may send FFmpeg to a place that cannot exist, which is no fault of the disk."""
    is_possible = abs(offset) < _LARGEST_FILE and (offset >= 0 or whence != os.SEEK_SET)
    return file.seek(offset, whence) if is_possible else -1


@cache
def _containers() -> str:
    names = sorted(import_av().formats_available)
    return ",".join(name for name in names if name not in _NOT_VIDEOS and not name.endswith("_pipe"))


def _best_stream(container: Any) -> Any:
    """FFmpeg's choice, unless that is a cover image."""
    flags = import_av().stream.Disposition
    moving = [stream for stream in container.streams.video if not stream.disposition & flags.attached_pic]
    best = container.streams.best("video")
    if best not in moving:
        known = [stream for stream in moving if stream.codec_context is not None]
        best = max(known, key=lambda one: (flags.default in one.disposition, one.bit_rate or 0), default=None)
    if best is None or best.codec_context is None:
        raise BadMediaError("it has no video stream that can be decoded")
    return best


def _orientation(frame: Any) -> int:
    """A frame's display matrix as the EXIF orientation that does the same."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    return _UNTURNED[a < 0, d < 0] if abs(a) >= abs(b) else _TURNED[c < 0, b < 0]

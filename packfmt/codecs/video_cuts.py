"""A video file, or ranges of it, as videos to store: resampled, resized and encoded."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

from packfmt.base.errors import BadMediaError
from packfmt.codecs.decode import check_pixel_count
from packfmt.codecs.prepare import Encoding, Picture
from packfmt.codecs.resize import resize_rgb
from packfmt.codecs.video import Collector, EncodedVideo, frame_encoder
from packfmt.codecs.video_files import Frame, VideoFile, opened_video

_ROUNDING = 1e-3  # many containers keep times in milliseconds


@dataclass(frozen=True)
class Range:
    """From `start` to before `stop`, in frames or in seconds."""

    start: float = 0
    stop: float = math.inf
    in_seconds: bool = False

    def place_of(self, number: int, time: float) -> float:
        return time + _ROUNDING if self.in_seconds else number

    def __str__(self) -> str:
        last = "the end" if math.isinf(self.stop) else f"{self.stop - (not self.in_seconds):.10g}"
        return f"{'seconds' if self.in_seconds else 'frames'} {self.start:.10g} to {last}"


WHOLE = Range()


def prepare_video(file: IO[bytes], encoding: Encoding, fps: float | None, spool_folder: str) -> EncodedVideo:
    """Raises BadMediaError."""
    (video,) = prepare_ranges(file, [WHOLE], encoding, fps, spool_folder)
    if isinstance(video, BadMediaError):
        raise video
    return video


def prepare_ranges(
    file: IO[bytes], ranges: Sequence[Range], encoding: Encoding, fps: float | None, spool_folder: str
) -> list[EncodedVideo | BadMediaError]:
    """One pass serves all ranges. It does not seek, since only decoding shows which number a frame has."""
    done: dict[int, EncodedVideo | BadMediaError] = {}
    try:
        with opened_video(file) as video:
            cuts = {
                at: _Cut(video, one, encoding, fps, Collector(encoding, spool_folder, len(ranges)))
                for at, one in enumerate(ranges)
            }
            frame = None
            for frame in video.frames():
                for at, cut in list(cuts.items()):
                    place = cut.range.place_of(frame.number, frame.time)
                    if place >= cut.range.stop:
                        done[at] = cuts.pop(at).finish()
                    elif place >= cut.range.start:
                        cut.add(frame)
                if not cuts:
                    break
            if frame is None:
                raise BadMediaError("it has no frames")
            done |= {at: cut.finish_at_the_end(frame) for at, cut in cuts.items()}
    except BadMediaError as error:
        return [done.get(at, error) for at in range(len(ranges))]
    return [done[at] for at in range(len(ranges))]


class _Cut:
    """One range on its way. With `fps` it takes the frame nearest in time to each tick of such a clock."""

    def __init__(
        self, video: VideoFile, wanted: Range, encoding: Encoding, fps: float | None, collector: Collector
    ) -> None:
        self.range, self._video, self._encoding, self._fps, self._collector = wanted, video, encoding, fps, collector
        self._encode = frame_encoder(encoding)
        self._waiting: Frame | None = None
        self._origin, self._ticks = 0.0, 0
        self._size = self._original_size = (0, 0)
        self._oddities: Counter[str] = Counter()

    def add(self, frame: Frame) -> None:
        if self._waiting is None:
            self._begin(frame)
        else:
            self._store(self._waiting, (self._waiting.time + frame.time) / 2 + 1e-6)
        self._waiting = frame

    def finish(self) -> EncodedVideo | BadMediaError:
        if self._waiting is None:
            return BadMediaError(f"the label list asks for {self.range}, which hold no frame")
        rate = self._video.rate
        length = self.range.stop - self.range.start if self.range.in_seconds else math.inf
        self._store(self._waiting, min(self._waiting.time + 0.99 / rate, self._origin + length - 1e-6))
        video = self._collector.finish()
        span = float(video.times[-1] - video.times[0])
        measured = (len(video.times) - 1) / span if span else rate
        fps = self._fps or (rate if abs(measured / rate - 1) < 0.02 else measured)
        conversions = self._oddities + self._video.oddities
        return replace(video, original_size=self._original_size, fps=fps, conversions=conversions)

    def finish_at_the_end(self, last: Frame) -> EncodedVideo | BadMediaError:
        """Times in label lists often pass the end by a little. Numbers that do so were counted in another way."""
        wanted, seconds = self.range, last.time + 1 / self._video.rate
        is_open = math.isinf(wanted.stop)
        if self._waiting is None or not (is_open or wanted.in_seconds or wanted.stop == last.number + 1):
            return BadMediaError(
                f"the label list asks for {wanted}, and it has the frames 0 to {last.number} in {seconds:.2f} seconds; "
                "to take all frames, call those columns _ in --columns"
            )
        if is_open and seconds + 1 < 0.8 * self._video.seconds:
            self._oddities["video much shorter than its header says, kept as far as it goes"] = 1
        if not is_open and wanted.in_seconds and wanted.stop > seconds + 1 / self._video.rate:
            self._oddities["range that ends after its video, kept as far as it goes"] = 1
        return self.finish()

    def _begin(self, first: Frame) -> None:
        height, width, _ = first.pixels.shape
        shown = self._video.shown_size(height, width)
        check_pixel_count(*shown)
        self._origin, self._original_size, self._size = first.time, (height, width), self._encoding.stored_size(*shown)
        if shown != (height, width):
            self._oddities["video with non-square pixels, resized to its aspect ratio"] = 1

    def _store(self, frame: Frame, until: float) -> None:
        picture: Picture | None = None
        for _ in range(self._ticks_before(until) if self._fps else 1):
            if picture is None or self._encoding.codec == "h264":  # there a frame depends on the one before
                picture = self._encode(resize_rgb(frame.pixels, self._size))
                self._oddities |= Counter(frame.oddities)
                if frame.pixels.shape[:2] != self._original_size:
                    self._oddities["video whose frame size changes, resized to the first"] = 1
            self._collector.add(picture, frame.number, frame.time)

    def _ticks_before(self, time: float) -> int:
        assert self._fps
        before = self._ticks
        while self._origin + self._ticks / self._fps < time:
            self._ticks += 1
        return self._ticks - before

"""A video file, or ranges of it, as videos to store: resampled, resized and encoded."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

from packfmt.base.errors import BadMediaError
from packfmt.base.limits import MAX_FRAMES
from packfmt.codecs.image.decode import WHITE, check_pixel_count
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.registry import codec_for
from packfmt.codecs.render.resizing import resized
from packfmt.codecs.video.damage import check_container
from packfmt.codecs.video.files import Frame, VideoFile, opened_video
from packfmt.codecs.video.frames import Collector, EncodedVideo

_ROUNDING = 1e-3  # many containers keep times in milliseconds
_SLACK_SECONDS = 2  # label lists round their times, and often take them from the sound, which lasts a little longer
_SLACK_OF_PROPORTIONS = 0.03  # encoders round a frame's sides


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


def prepare_video(
    file: IO[bytes], encoding: Encoding, fps: float | None, spool_folder: str, wanted: Range = WHOLE
) -> EncodedVideo:
    """Raises BadMediaError."""
    (video,) = prepare_ranges(file, [wanted], encoding, fps, spool_folder)
    if isinstance(video, BadMediaError):
        raise video
    return video


def prepare_ranges(
    file: IO[bytes], ranges: Sequence[Range], encoding: Encoding, fps: float | None, spool_folder: str
) -> list[EncodedVideo | BadMediaError]:
    """One pass serves all ranges. It does not seek, since only decoding shows which number a frame has."""
    done: dict[int, EncodedVideo | BadMediaError] = {}
    try:
        check_container(file)
        with opened_video(file, encoding.background or WHITE) as video:
            cuts = {
                at: _Cut(video, one, encoding, fps, Collector(spool_folder, len(ranges)))
                for at, one in enumerate(ranges)
            }
            frame = None
            for frame in video.frames():
                for at, cut in list(cuts.items()):
                    try:
                        if cut.offer(frame):
                            continue
                        done[at] = replace(cut.finish(video.stated_count), is_counted=False)
                    except BadMediaError as error:  # it costs only this range
                        done[at] = error
                    del cuts[at]
                if not cuts:
                    break
            if frame is None:
                raise BadMediaError("it has no frames")
            for at, cut in cuts.items():
                try:
                    done[at] = cut.finish_at_the_end(frame)
                except BadMediaError as error:
                    done[at] = error
    except BadMediaError as error:
        return [done.get(at, error) for at in range(len(ranges))]
    return [done[at] for at in range(len(ranges))]


class _Cut:
    """One range on its way. With `fps` it takes the frame nearest in time to each tick of such a clock.

    Its methods raise BadMediaError.
    """

    def __init__(
        self, video: VideoFile, wanted: Range, encoding: Encoding, fps: float | None, collector: Collector
    ) -> None:
        self._range, self._video, self._encoding, self._fps = wanted, video, encoding.for_decoded_frames(), fps
        self._collector = collector
        self._codec = codec_for(encoding.field)
        self._waiting: Frame | None = None
        self._origin, self._ticks = 0.0, 0
        self._size = self._original_size = (0, 0)
        self._proportions = 1.0
        self._conversions: set[str] = set()

    def offer(self, frame: Frame) -> bool:
        """Takes the frame if it lies in the range. Returns whether later frames are wanted."""
        if frame.number == 0:
            self._check_before_the_work(frame)
        place = self._range.place_of(frame.number, frame.time)
        if self._range.start <= place < self._range.stop:
            if self._waiting is None:
                self._begin(frame)
            else:
                self._store(self._waiting, (self._waiting.time + frame.time) / 2 + 1e-6)
            self._waiting = frame
        return place < self._range.stop

    def finish(self, source_frames: int) -> EncodedVideo:
        if self._waiting is None:
            raise BadMediaError(f"the label list asks for {self._range}, which hold no frame")
        rate = self._video.rate
        length = self._range.stop - self._range.start if self._range.in_seconds else math.inf
        self._store(self._waiting, min(self._waiting.time + 0.99 / rate, self._origin + length - 1e-6))
        video = self._collector.finish()
        span = float(video.times[-1] - video.times[0])
        measured = (len(video.times) - 1) / span if span else rate
        return replace(
            video,
            original_size=self._original_size,
            fps=self._fps or (rate if abs(measured / rate - 1) < 0.02 else measured),
            conversions=Counter(sorted(self._conversions)),
            source_frames=source_frames,
            places=video.numbers,
        )

    def finish_at_the_end(self, last: Frame) -> EncodedVideo:
        """Times in label lists often pass the end by a little. Numbers that do so were counted in another way."""
        wanted, count, seconds = self._range, last.number + 1, last.time + 1 / self._video.rate
        latest_stop = seconds + _SLACK_SECONDS if wanted.in_seconds else count
        if self._waiting is None or latest_stop < wanted.stop < math.inf:
            raise BadMediaError(
                f"the label list asks for {wanted}, and it has the frames 0 to {last.number} in {seconds:.2f} seconds; "
                "correct the row, leave its end empty to take the rest, "
                "or to take all frames, call those columns _ in --columns"
            )
        return self.finish(count)

    def _check_before_the_work(self, first: Frame) -> None:
        wanted, video = self._range, self._video
        if first.has_16_bits and not self._encoding.scales_to_8_bits:
            raise BadMediaError(
                "its frames have 16 bits, and video files are read with 8; to keep their values, save them as PNGs "
                "and pack those with --kind frames, or have them scaled with --dtype uint8"
            )
        if not self._encoding.field.holds_colours:
            raise BadMediaError(f"a video file gives grey or RGB of uint8, and its field is {self._encoding.field!r}")
        if wanted.in_seconds and wanted.stop < math.inf and wanted.start + _SLACK_SECONDS < first.time:
            raise BadMediaError(
                f"the label list asks for {wanted}, and its first key frame comes at {first.time:.2f} seconds; "
                "let the row start there"
            )
        unit = 1 if wanted.in_seconds else video.rate
        length = video.frame_count / video.rate or video.seconds
        seconds = min(wanted.stop / unit, length) - wanted.start / unit
        if self._fps or video.frame_count:  # a length alone tells no count, since the header's rate may be a guess
            self._check_count(seconds * (self._fps or video.rate))

    def _check_count(self, count: float) -> None:
        if count > MAX_FRAMES:
            raise BadMediaError(
                f"it would have {count:,.0f} frames or more, and the limit is {MAX_FRAMES:,}; "
                "take fewer with a lower --fps, or cut it into ranges"
            )

    def _begin(self, first: Frame) -> None:
        height, width, _ = first.pixels.shape
        shown = self._video.shown_size(height, width)
        check_pixel_count(*shown)
        self._origin, self._original_size, self._size = first.time, (height, width), self._encoding.stored_size(*shown)
        self._proportions = shown[1] / shown[0]
        if self._video.has_sound:
            self._conversions.add("video with sound, which is not stored")
        if shown != (height, width):
            self._conversions.add("video with non-square pixels, resized to its aspect ratio")

    def _store(self, frame: Frame, until: float) -> None:
        image: EncodedImage | None = None
        for _ in range(self._ticks_before(until) if self._fps else 1):
            if image is None or image.gop:  # with key frames, a frame depends on the one before
                if frame.pixels.shape[:2] != self._original_size:
                    self._check_proportions(frame)
                    self._conversions.add("video whose frame size changes, resized to the first")
                image = self._codec.encode(resized(frame.pixels, self._size), self._encoding)
                self._conversions.update(frame.conversions)
            self._collector.add(image, frame.number, frame.time)

    def _check_proportions(self, frame: Frame) -> None:
        height, width = self._video.shown_size(*frame.pixels.shape[:2])
        if abs(width / height / self._proportions - 1) > _SLACK_OF_PROPORTIONS and not self._encoding.field.raw:
            raise BadMediaError(
                f"its proportions change from {self._proportions:.2f}:1 to {width / height:.2f}:1 at frame "
                f"{frame.number}; cut it into ranges there with a label list, or stretch all frames with --raw HxW"
            )

    def _ticks_before(self, time: float) -> int:
        assert self._fps
        self._check_count((time - self._origin) * self._fps)  # some files have no length in their header
        before = self._ticks
        while self._origin + self._ticks / self._fps < time:
            self._ticks += 1
        return self._ticks - before

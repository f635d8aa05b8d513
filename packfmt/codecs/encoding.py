"""From an image, a mask or a video in whatever form to bytes to store. Builds and Writers both come through here."""

import io
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from packfmt.base.errors import BadMediaError, file_errors
from packfmt.base.text import quoted
from packfmt.codecs.image.encode import EncodedImage, Encoding, check_file_size
from packfmt.codecs.protocol import Codec
from packfmt.codecs.registry import codec_for
from packfmt.codecs.video.frames import Collector, EncodedVideo, check_frame_count
from packfmt.codecs.video.ranges import WHOLE, Range, prepare_video

Encoded = EncodedImage | EncodedVideo

FILE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview)


def encode_value(
    value: Any, encoding: Encoding, fps: float | None, spool_folder: str, wanted: Range = WHOLE
) -> Encoded:
    """With the codec of the encoding's field. `wanted` is for a video file. Raises BadMediaError."""
    if value is None:
        raise BadMediaError("media cannot be None")
    value = _contents_of(value)
    if not encoding.field.has_frames:
        return _encode_image(codec_for(encoding.field), value, encoding)
    if encoding.field.holds_ids:
        if isinstance(value, FILE_TYPES) or not hasattr(value, "__iter__") or getattr(value, "ndim", 3) < 3:
            raise BadMediaError("a mask for each frame must be an array [T, H, W] or a list of masks")
    elif isinstance(value, FILE_TYPES):
        with _opened(value) as file:
            return prepare_video(file, encoding, fps, spool_folder, wanted)
    elif not hasattr(value, "__iter__") or getattr(value, "ndim", 4) != 4:
        raise BadMediaError("a video must be a path, a file's bytes, an array [T, H, W, C] or a list of images")
    check_frame_count(operator.length_hint(value))
    return encode_frames(((frame, number, "") for number, frame in enumerate(value)), encoding, fps, spool_folder)


def encode_frames(
    frames: Iterable[tuple[Any, int, str]], encoding: Encoding, fps: float | None, spool_folder: str
) -> EncodedVideo:
    """From each frame, its number, which `fps` turns into a time, and any name for errors. Raises BadMediaError."""
    codec, collector = codec_for(encoding.field), Collector(spool_folder)
    for frame, number, name in frames:
        try:
            image = _encode_image(codec, frame, encoding)
        except BadMediaError as error:
            raise BadMediaError(f"{name}: {error}" if name else str(error)) from error
        collector.add(image, number)
    video = collector.finish()
    if fps:
        video.times, video.fps = (video.numbers - video.numbers[0]) / fps, fps
    return video


def _encode_image(codec: Codec, value: Any, encoding: Encoding) -> EncodedImage:
    if value is None:
        raise BadMediaError("no frame can be None; for a mask that is unknown, give one that is all the ignored id")
    value = _contents_of(value)
    if not isinstance(value, FILE_TYPES):
        return codec.encode(value, encoding)
    with _opened(value) as file:
        if file.seekable():
            check_file_size(file.seek(0, os.SEEK_END))
            file.seek(0)
        return codec.encode(file.read(), encoding)


def _contents_of(value: Any) -> Any:
    """Of an open file, from its start, since a build may ask for an item twice."""
    if isinstance(value, io.IOBase) and value.seekable():
        value.seek(0)
    return value.read() if isinstance(value, io.IOBase) else value


@contextmanager
def _opened(value: Any) -> Iterator[IO[bytes]]:
    """A path or a file's bytes. Errors name the path."""
    if not isinstance(value, str | os.PathLike):
        yield io.BytesIO(value)
        return
    with file_errors(value), open(value, "rb") as file:
        try:
            yield file
        except BadMediaError as error:
            raise BadMediaError(f"{quoted(value)}: {error}") from error

"""The images, masks and videos that a Writer is given, in whatever form, as bytes to store."""

import io
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

from packfmt.base.errors import BadMediaError, UsageError, file_errors
from packfmt.base.text import quoted
from packfmt.codecs.image.encode import EncodedImage, Encoding, check_file_size, check_quality
from packfmt.codecs.protocol import Codec
from packfmt.codecs.registry import codec_for
from packfmt.codecs.video.frames import EncodedVideo, check_fps, check_frame_count, collect_frames
from packfmt.codecs.video.h264_encoder import check_h264_settings
from packfmt.codecs.video.ranges import prepare_video
from packfmt.format.schema import Field, Image, Schema, Video, has_key_frames, media_kind, raw_size

_FILES = (str, os.PathLike, bytes, bytearray, memoryview)


def check_settings(schema: Schema, encoding: Encoding, fps: float | None) -> None:
    """A Writer's keywords for its media."""
    check_quality(encoding.quality)
    check_h264_settings(encoding.gop, encoding.crf)
    check_fps(fps)
    images = [field for field in schema.values() if isinstance(field, Image | Video)]
    if (encoding.gop, encoding.crf) != (None, None) and not any(map(has_key_frames, images)):
        raise UsageError('gop and crf are for H.264. Give a field of the type Video(codec="h264").')
    if encoding.quality and images and all(map(has_key_frames, images)):
        raise UsageError("quality is for JPEGs. For H.264, give crf.")
    if fps and not any(isinstance(field, Video) for field in images):
        raise UsageError("fps needs a field of the type Video().")


def prepared(
    field: Field, value: Any, spool_folder: str, encoding: Encoding, fps: float | None
) -> EncodedImage | EncodedVideo:
    """The field overrules the encoding where it has a say. Raises BadMediaError."""
    codec, encoding = codec_for(field), replace(encoding, raw=raw_size(field))
    if isinstance(field, Image):
        encoding = replace(encoding, channels=field.channels, dtype=field.dtype)
    if isinstance(field, Video):
        encoding = replace(encoding, codec=field.codec)
    if value is None:
        raise BadMediaError("media cannot be None")
    if not media_kind(field).has_frames:
        return _image(codec, value, encoding)
    if isinstance(value, _FILES):
        with _opened(value) as file:
            return prepare_video(file, encoding, fps, spool_folder)
    if not hasattr(value, "__iter__") or getattr(value, "ndim", 4) != 4:
        raise BadMediaError("a video must be a path, a file's bytes, uint8 [T, H, W, 3] or a list of images")
    check_frame_count(operator.length_hint(value))
    frames = ((_image(codec, frame, encoding), number) for number, frame in enumerate(value))
    return collect_frames(frames, encoding, fps, spool_folder)


def _image(codec: Codec, value: Any, encoding: Encoding) -> EncodedImage:
    if not isinstance(value, _FILES):
        return codec.encode(value, encoding)
    with _opened(value) as file:
        if file.seekable():
            check_file_size(file.seek(0, os.SEEK_END))
            file.seek(0)
        return codec.encode(file.read(), encoding)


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

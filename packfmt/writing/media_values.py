"""The images, masks and videos that a Writer is given, in whatever form, as bytes to store."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

from packfmt.base.errors import BadMediaError, file_errors
from packfmt.base.text import quoted
from packfmt.codecs.prepare import Encoding, Picture
from packfmt.codecs.protocol import Codec
from packfmt.codecs.table import codec_for
from packfmt.codecs.video import EncodedVideo, collect_frames, prepare_video
from packfmt.format.schema import Field, Image, media_kind, raw_size

_FILES = (str, os.PathLike, bytes, bytearray, memoryview)


def prepared(field: Field, value: Any, spool_folder: str, quality: int | None) -> Picture | EncodedVideo:
    """Raises BadMediaError."""
    codec, encoding = codec_for(field), Encoding(raw=raw_size(field), quality=quality)
    if isinstance(field, Image):
        encoding = replace(encoding, channels=field.channels, dtype=field.dtype)
    if value is None:
        raise BadMediaError("media cannot be None")
    if not media_kind(field).has_frames:
        return _picture(codec, value, encoding)
    if isinstance(value, _FILES):
        with _opened(value) as file:
            return prepare_video(file, encoding, None, spool_folder)
    if not hasattr(value, "__iter__") or getattr(value, "ndim", 4) != 4:
        raise BadMediaError("a video must be a path, a file's bytes, uint8 [T, H, W, 3] or a list of images")
    frames = ((_picture(codec, frame, encoding), number, math.nan) for number, frame in enumerate(value))
    return collect_frames(frames, spool_folder)


def _picture(codec: Codec, value: Any, encoding: Encoding) -> Picture:
    if not isinstance(value, _FILES):
        return codec.encode(value, encoding)
    with _opened(value) as file:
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

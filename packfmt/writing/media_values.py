"""The images, masks and videos that a Writer is given, in whatever form, as bytes to store."""

import io
import math
import os
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.errors import BadMediaError, file_errors
from packfmt.base.text import quoted
from packfmt.codecs.decode import check_pixel_count, deep_grey_of, is_deep_grey, rgb_of
from packfmt.codecs.portable import check_pixel_type
from packfmt.codecs.prepare import (
    Encoding,
    Picture,
    encode_mask,
    encode_pixels,
    encode_png,
    prepare_image,
    prepare_mask,
)
from packfmt.codecs.video import EncodedVideo, collect_frames, prepare_video
from packfmt.format.schema import Field, Mask, Video, raw_size
from packfmt.writing.columns import as_array

_BUFFERS = bytes | bytearray | memoryview


def prepared(field: Field, value: Any, spool_folder: str, quality: int | None) -> Picture | EncodedVideo:
    """Raises BadMediaError."""
    encoding = Encoding(raw=raw_size(field), quality=quality)
    if value is None:
        raise BadMediaError("media cannot be None")
    if isinstance(field, Video):
        return _video(value, encoding, spool_folder)
    return _picture(value, None if isinstance(field, Mask) else encoding)


def _picture(value: Any, encoding: Encoding | None) -> Picture:
    """An image, or with no encoding a mask. Files keep their bytes, and pixels are stored losslessly."""
    if isinstance(value, str | os.PathLike):
        with file_errors(value), open(value, "rb") as file:
            data = file.read()
        try:
            return _picture(data, encoding)
        except BadMediaError as error:
            raise BadMediaError(f"{quoted(value)}: {error}") from error
    if isinstance(value, _BUFFERS):
        return prepare_image(bytes(value), replace(encoding, quality=None)) if encoding else prepare_mask(bytes(value))
    if not encoding:
        return encode_mask(as_array(value))
    if isinstance(value, PIL.Image.Image):
        check_pixel_type(value)
        if is_deep_grey(value):
            return prepare_image(encode_png(deep_grey_of(value)), encoding)
        value = value.convert("RGBA") if value.has_transparency_data else rgb_of(value.copy())
    pixels = as_array(value)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise BadMediaError(
            f"an image must be a path, a file's bytes or uint8 [H, W, 3], not {pixels.dtype} {list(pixels.shape)}"
        )
    height, width, channels = pixels.shape
    check_pixel_count(height, width)
    pixels = np.repeat(pixels, 3, axis=2) if channels == 1 else pixels
    if encoding.raw or encoding.quality:
        return encode_pixels(np.ascontiguousarray(pixels[..., :3]), encoding)
    return Picture(encode_png(np.ascontiguousarray(pixels)), (height, width), (height, width))


def _video(value: Any, encoding: Encoding, spool_folder: str) -> EncodedVideo:
    if isinstance(value, _BUFFERS):
        return prepare_video(io.BytesIO(value), encoding, None, spool_folder)
    if isinstance(value, str | os.PathLike):
        with file_errors(value), open(value, "rb") as file:
            try:
                return prepare_video(file, encoding, None, spool_folder)
            except BadMediaError as error:
                raise BadMediaError(f"{quoted(value)}: {error}") from error
    if not hasattr(value, "__iter__") or getattr(value, "ndim", 4) != 4:
        raise BadMediaError("a video must be a path, a file's bytes, uint8 [T, H, W, 3] or a list of images")
    return collect_frames(((_picture(frame, encoding), n, math.nan) for n, frame in enumerate(value)), spool_folder)

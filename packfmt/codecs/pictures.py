"""The codec of picture files: baseline JPEGs by the core, and what that leaves by libjpeg-turbo or Pillow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.accelerators import simplejpeg
from packfmt.codecs.compiled import Form, render_with_core
from packfmt.codecs.decode import check_pixel_count, deep_grey_of, is_deep_grey, is_plain_jpeg, opened, rgb_of
from packfmt.codecs.jpeg import cut_rows
from packfmt.codecs.one_by_one import OneByOne, Size
from packfmt.codecs.portable import check_pixel_type
from packfmt.codecs.prepare import Encoding, Picture, encode_pixels, encode_png, prepare_image
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render_plan import Cut, RenderPlan
from packfmt.codecs.resize import resize_into

# A JPEG is decoded at reduced scale only while the resizer has this much left to shrink.
# Less strays more than a grey level from Pillow's result.
_SHRINK_LEFT = 3
_SMALLEST_REDUCED_SIDE = 64
_FROM_PIXELS = "pixels, stored as PNG; the files' own bytes or `quality` would take less room"
_STRIP_PIXELS = 1 << 21  # a larger picture leaves Pillow in strips, so that no second copy of it is held


class PictureCodec(OneByOne):
    form = Form.FILE

    def encode(self, value: Any, encoding: Encoding) -> Picture:
        """Files keep their bytes, and pixels are stored losslessly, unless the encoding changes them."""
        if isinstance(value, bytes):
            return prepare_image(value, replace(encoding, quality=None) if encoding.keeps_files else encoding)
        if isinstance(value, PIL.Image.Image) and is_deep_grey(value):
            check_pixel_type(value)
            return prepare_image(encode_png(deep_grey_of(value)), encoding)
        pixels = given_pixels(value)
        height, width, _ = pixels.shape
        if encoding.changes((height, width)):
            return encode_pixels(np.ascontiguousarray(pixels[..., :3]), encoding)
        return Picture(encode_png(np.ascontiguousarray(pixels)), (height, width), (height, width), _FROM_PIXELS)

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        left = render_with_core(plan, rows, self.form)
        plan.paths.append((rows.stop - rows.start - len(left), len(left)))
        return self.render_each(plan, np.array(left)) if left else {}

    def decode(self, data: bytes, size: Size, out: NDArray) -> None:
        if is_plain_jpeg(data, size):
            try:
                simplejpeg.decode_jpeg(data, buffer=out.reshape(-1), strict=False)
                return
            except ValueError:
                pass  # Pillow decodes it, or words the error
        for row, strip in _strips(data, size, (0, 0, *size)):
            out[row : row + len(strip)] = strip

    def crop(self, data: bytes, size: Size, cut: Cut, out: NDArray) -> None:
        if not (is_plain_jpeg(data, size) and _crop_jpeg(data, size, cut, out)):
            _crop_with_pillow(data, size, cut, out)


def given_pixels(value: Any) -> NDArray:
    """A PIL image or an array as RGB or RGBA. Raises BadMediaError."""
    if isinstance(value, PIL.Image.Image):
        check_pixel_type(value)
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
    return np.repeat(pixels, 3, axis=2) if channels == 1 else pixels


def _crop_jpeg(data: bytes, size: Size, cut: Cut, out: NDArray) -> bool:
    """Says whether it could decode the picture."""
    (height, width), (y, x, rows, columns), (top, left, view_rows, view_columns) = size, cut.region, cut.view
    band, first, band_rows = cut_rows(data, top, top + view_rows, height)
    step = _reduction(data, cut, min(rows / out.shape[0], columns / out.shape[1]), min(band_rows, width))
    shape = (-(-band_rows // step), -(-width // step), 3)
    least = {"min_height": shape[0], "min_width": shape[1]} if step > 1 else {}
    try:
        decoded = simplejpeg.decode_jpeg(band, strict=False, **least)
    except ValueError:
        return False
    if decoded.shape != shape:
        return False
    top, y = top - first, y - first
    pixels = decoded[top // step : -(-(top + view_rows) // step), left // step : -(-(left + view_columns) // step)]
    region = (y / step - top // step, x / step - left // step, rows / step, columns / step)
    resize_into(pixels, region, cut.interpolation, cut.flip, out)
    return True


def _reduction(data: bytes, cut: Cut, shrink: float, shortest_side: int) -> int:
    """By how much to reduce a JPEG while decoding it, if it is to be `shrink` times smaller in the end."""
    spare = shrink / _SHRINK_LEFT
    if cut.interpolation == "nearest" or spare < 2 or shortest_side < _SMALLEST_REDUCED_SIDE:
        return 1
    if simplejpeg.decode_jpeg_header(data, strict=False)[3] not in ("444", "420", "Gray"):
        spare /= 2  # libjpeg keeps reduced chroma sharp only where it is subsampled alike in both directions
    return next(step for step in (8, 4, 2, 1) if step <= spare)


def _crop_with_pillow(data: bytes, size: Size, cut: Cut, out: NDArray) -> None:
    (y, x, rows, columns), (top, left, view_rows, view_columns) = cut.region, cut.view
    if view_rows * view_columns <= _STRIP_PIXELS:
        ((_, pixels),) = _strips(data, size, cut.view)
        resize_into(pixels, (y - top, x - left, rows, columns), cut.interpolation, cut.flip, out)
        return
    # Resizing goes across first and then down, so each strip can be narrowed on its own.
    narrowed = np.empty((view_rows, out.shape[1], 3), np.uint8)
    for row, strip in _strips(data, size, cut.view):
        resize_into(
            strip, (0, x - left, len(strip), columns), cut.interpolation, False, narrowed[row : row + len(strip)]
        )
    resize_into(narrowed, (y - top, 0, rows, out.shape[1]), cut.interpolation, cut.flip, out)


def _strips(data: bytes, size: Size, view: tuple[int, int, int, int]) -> Iterator[tuple[int, NDArray]]:
    """A rectangle of a picture in RGB: each strip's first row in it, and its pixels."""
    top, left, height, width = view
    step = max(_STRIP_PIXELS // width, 1)
    with opened(data, size) as image:
        for row in range(0, height, step):
            yield row, rgb_of(image, (left, top + row, left + width, top + min(row + step, height)))

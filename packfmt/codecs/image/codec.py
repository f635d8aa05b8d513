"""The codec of image files in grey or colour: JPEGs and PNGs by the core, and the rest by libjpeg-turbo or Pillow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray
from packfmt.codecs.image.bands import is_beyond_pillow
from packfmt.codecs.image.checks import check_pixel_type
from packfmt.codecs.image.decode import check_pixel_count, grey_16_of, is_16_bit_grey, is_plain_jpeg, opened, rgb_of
from packfmt.codecs.image.encode import EncodedImage, Encoding, encode_pixels, prepare_image
from packfmt.codecs.image.given import with_alpha, without_alpha
from packfmt.codecs.image.jpeg import JPEG_START, top_rows
from packfmt.codecs.image.orientation import Size, exif_orientation
from packfmt.codecs.image.png import encode_colours, encode_png
from packfmt.codecs.libraries import simplejpeg
from packfmt.codecs.render.native import Form
from packfmt.codecs.render.patches import Patch
from packfmt.codecs.render.reference import ReferenceCodec, Stored
from packfmt.codecs.render.resizing import resize_into

# A JPEG is decoded at reduced scale only while the resizer has this much left to shrink.
# Less strays more than a grey level from Pillow's result.
_SHRINK_LEFT = 3
_SMALLEST_REDUCED_SIDE = 64
_FROM_PIXELS = "pixels, stored as PNG; the files' own bytes or `quality` would take less room"
_STRIP_PIXELS = 1 << 21  # a larger image leaves Pillow in strips, so that no second copy of it is held


class ImageCodec(ReferenceCodec):
    form = Form.FILE

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """Files keep their bytes, and pixels are stored losslessly, unless the encoding changes them."""
        if isinstance(value, bytes) and not is_beyond_pillow(value):
            return prepare_image(value, replace(encoding, quality=None) if encoding.keeps_files else encoding)
        if isinstance(value, PIL.Image.Image) and is_16_bit_grey(value):
            check_pixel_count(value.height, value.width)
            check_pixel_type(value)
            exif = exif_orientation(value)
            turning = replace(encoding, assumed_orientation=encoding.orientation_for(exif))
            return replace(prepare_image(encode_png(grey_16_of(value)), turning), exif=exif)
        pixels, exif, _ = with_alpha(value, encoding)
        size = (pixels.shape[0], pixels.shape[1])
        if encoding.changes(size):
            return replace(encode_pixels(without_alpha(pixels, encoding), encoding), exif=exif)
        background = encoding.background_for(PIL.Image.fromarray(pixels)) if pixels.shape[2] == 4 else 0
        return EncodedImage(encode_colours(pixels), size, size, _FROM_PIXELS, exif=exif, background=background)

    def shares_decoding(self, image: Any) -> bool:
        """A JPEG is decoded only as far, and as finely, as each crop needs."""
        return memoryview(image)[: len(JPEG_START)] != JPEG_START

    def decode(self, image: Stored, out: NDArray) -> None:
        if is_plain_jpeg(image.data, image.size):
            try:
                simplejpeg.decode_jpeg(image.data, buffer=out.reshape(-1), strict=False)
                return
            except ValueError:
                pass  # Pillow decodes it, or words the error
        for row, strip in _strips(image, (0, 0, *image.size)):
            out[row : row + len(strip)] = strip

    def crop(self, image: Stored, patch: Patch, out: NDArray) -> None:
        data, size = image.data, image.size
        if not (is_plain_jpeg(data, size) and _crop_jpeg(data, size, patch, out)):
            _crop_with_pillow(image, patch, out)


def _crop_jpeg(data: bytes, size: Size, patch: Patch, out: NDArray) -> bool:
    """Says whether it could decode the image."""
    (height, width), (y, x, rows, columns), (top, left, view_rows, view_columns) = size, patch.region, patch.view
    band, band_rows = top_rows(data, top + view_rows, height)
    step = _reduction(data, patch, min(rows / out.shape[0], columns / out.shape[1]), min(band_rows, width))
    shape = (-(-band_rows // step), -(-width // step), 3)
    least = {"min_height": shape[0], "min_width": shape[1]} if step > 1 else {}
    try:
        decoded = simplejpeg.decode_jpeg(band, strict=False, **least)
    except ValueError:
        return False
    if decoded.shape != shape:
        return False
    pixels = decoded[top // step : -(-(top + view_rows) // step), left // step : -(-(left + view_columns) // step)]
    region = (y / step - top // step, x / step - left // step, rows / step, columns / step)
    resize_into(pixels, region, patch.interpolation, out)
    return True


def _reduction(data: bytes, patch: Patch, shrink: float, shortest_side: int) -> int:
    """By how much to reduce a JPEG while decoding it, if it is to be `shrink` times smaller in the end."""
    spare = shrink / _SHRINK_LEFT
    if patch.interpolation == "nearest" or spare < 2 or shortest_side < _SMALLEST_REDUCED_SIDE:
        return 1
    if simplejpeg.decode_jpeg_header(data, strict=False)[3] not in ("444", "420", "Gray"):
        spare /= 2  # libjpeg keeps reduced chroma sharp only where it is subsampled alike in both directions
    return next(step for step in (8, 4, 2, 1) if step <= spare)


def _crop_with_pillow(image: Stored, patch: Patch, out: NDArray) -> None:
    (y, x, rows, columns), (top, left, view_rows, view_columns) = patch.region, patch.view
    if view_rows * view_columns <= _STRIP_PIXELS:
        ((_, pixels),) = _strips(image, patch.view)
        resize_into(pixels, patch.region_in_view, patch.interpolation, out)
        return
    # Resizing goes across first and then down, so each strip can be narrowed on its own.
    narrowed = np.empty((view_rows, out.shape[1], 3), np.uint8)
    for row, strip in _strips(image, patch.view):
        resize_into(strip, (0, x - left, len(strip), columns), patch.interpolation, narrowed[row : row + len(strip)])
    resize_into(narrowed, (y - top, 0, rows, out.shape[1]), patch.interpolation, out)


def _strips(image: Stored, view: tuple[int, int, int, int]) -> Iterator[tuple[int, NDArray]]:
    """A rectangle of an image in RGB: each strip's first row in it, and its pixels."""
    top, left, height, width = view
    step = max(_STRIP_PIXELS // width, 1)
    with opened(image.data, image.size) as file:
        for row in range(0, height, step):
            box = (left, top + row, left + width, top + min(row + step, height))
            yield row, rgb_of(file, box, image.background)

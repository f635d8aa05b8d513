"""The codec of image files: baseline JPEGs by the core, and what that leaves by libjpeg-turbo or Pillow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.checks import check_brightness, check_pixel_type, is_cut_to_8_bits
from packfmt.codecs.image.decode import (
    check_pixel_count,
    flattened,
    grey_16_of,
    is_16_bit_grey,
    is_plain_jpeg,
    opened,
    rgb_of,
    rgba_of,
)
from packfmt.codecs.image.encode import EncodedImage, Encoding, check_tiff, encode_pixels, encode_png, prepare_image
from packfmt.codecs.image.jpeg import top_rows
from packfmt.codecs.image.orientation import Size, exif_orientation, upright
from packfmt.codecs.libraries import simplejpeg
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.finishing import resize_into
from packfmt.codecs.render.native import Form, render_with_core
from packfmt.codecs.render.plan import Patch, RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored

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
        if isinstance(value, bytes):
            return prepare_image(value, replace(encoding, quality=None) if encoding.keeps_files else encoding)
        if isinstance(value, PIL.Image.Image) and is_16_bit_grey(value):
            check_pixel_count(value.height, value.width)
            check_pixel_type(value)
            exif = exif_orientation(value)
            turning = replace(encoding, assumed_orientation=encoding.orientation_for(exif))
            return replace(prepare_image(encode_png(grey_16_of(value)), turning), exif=exif)
        pixels, exif = _given_pixels(value, encoding)
        size = (pixels.shape[0], pixels.shape[1])
        if encoding.changes(size):
            return replace(encode_pixels(_without_alpha(pixels, encoding), encoding), exif=exif)
        background = encoding.background_for(PIL.Image.fromarray(pixels)) if pixels.shape[2] == 4 else 0
        return EncodedImage(encode_png(pixels), size, size, _FROM_PIXELS, exif=exif, background=background)

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        left = render_with_core(plan, rows, self.form)
        plan.paths.append((rows.stop - rows.start - len(left), len(left)))
        return self.render_each(plan, np.array(left)) if left else {}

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


def given_rgb(value: Any, encoding: Encoding) -> tuple[NDArray, int]:
    """A PIL image or an array as readers are to give it, and its EXIF orientation. Raises BadMediaError."""
    pixels, exif = _given_pixels(value, encoding)
    return _without_alpha(pixels, encoding), exif


def _given_pixels(value: Any, encoding: Encoding) -> tuple[NDArray, int]:
    """The same, but in RGBA if it has alpha."""
    is_image = isinstance(value, PIL.Image.Image)
    pixels = _pixels_of_image(value, encoding) if is_image else _pixels_of_array(as_array(value), encoding)
    exif = exif_orientation(value) if is_image else 1
    return np.ascontiguousarray(upright(pixels, encoding.orientation_for(exif))), exif


def _pixels_of_image(image: PIL.Image.Image, encoding: Encoding) -> NDArray:
    check_pixel_count(image.height, image.width)
    check_pixel_type(image)
    check_tiff(image, encoding)
    if (is_16_bit_grey(image) or is_cut_to_8_bits(image)) and not encoding.scales_to_8_bits:
        check_brightness(image)
    return np.asarray(rgba_of(image)) if image.has_transparency_data and image.format != "TIFF" else rgb_of(image)


def _pixels_of_array(pixels: NDArray, encoding: Encoding) -> NDArray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise BadMediaError(
            f"an image must be a path, a file's bytes or uint8 [H, W, 3], not {pixels.dtype} {list(pixels.shape)}"
        )
    height, width, channels = pixels.shape
    check_pixel_count(height, width)
    if channels == 4 and encoding.background is None and pixels[..., 3].min() < 255:
        raise BadMediaError(
            "an array's fourth channel may be alpha or another band; for alpha give background=(255, 255, 255), "
            "and for a band use an Array field"
        )
    return np.repeat(pixels, 3, axis=2) if channels == 1 else pixels


def _without_alpha(pixels: NDArray, encoding: Encoding) -> NDArray:
    if pixels.shape[2] == 3:
        return pixels
    rgba = PIL.Image.fromarray(pixels)
    return flattened(rgba, encoding.background_for(rgba))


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
    resize_into(pixels, region, patch.interpolation, patch.flip, out)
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
        resize_into(pixels, (y - top, x - left, rows, columns), patch.interpolation, patch.flip, out)
        return
    # Resizing goes across first and then down, so each strip can be narrowed on its own.
    narrowed = np.empty((view_rows, out.shape[1], 3), np.uint8)
    for row, strip in _strips(image, patch.view):
        resize_into(
            strip, (0, x - left, len(strip), columns), patch.interpolation, False, narrowed[row : row + len(strip)]
        )
    resize_into(narrowed, (y - top, 0, rows, out.shape[1]), patch.interpolation, patch.flip, out)


def _strips(image: Stored, view: tuple[int, int, int, int]) -> Iterator[tuple[int, NDArray]]:
    """A rectangle of an image in RGB: each strip's first row in it, and its pixels."""
    top, left, height, width = view
    step = max(_STRIP_PIXELS // width, 1)
    with opened(image.data, image.size) as file:
        for row in range(0, height, step):
            box = (left, top + row, left + width, top + min(row + step, height))
            yield row, rgb_of(file, box, image.background)

"""An image in whatever form it is given, as the pixels that readers are to get."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.bands import NPY_START, as_image, bands_of, is_beyond_pillow
from packfmt.codecs.image.checks import (
    check_all_bits_kept,
    check_brightness,
    check_pixel_type,
    has_16_bits,
    is_cut_to_8_bits,
)
from packfmt.codecs.image.decode import (
    TIFF_STARTS,
    check_pixel_count,
    flattened,
    is_16_bit_grey,
    is_opaque,
    opened,
    rgb_of,
    rgba_of,
)
from packfmt.codecs.image.encode import EncodedImage, Encoding, check_file, check_tiff, checked_rgb
from packfmt.codecs.image.orientation import exif_orientation, upright
from packfmt.codecs.image.values import as_type, has_bands, values_of
from packfmt.codecs.render.finishing import luma_of
from packfmt.codecs.render.resizing import resized

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")


class Given(NamedTuple):
    """Upright pixels [H, W, C]: in RGB for a field that holds colours, and otherwise of the field's own type."""

    pixels: NDArray
    exif: int = 1
    conversion: str | None = None
    """What of its file will not load, for a build's summary."""

    def to_store(self, encoding: Encoding) -> NDArray:
        """Of the size and the type that are stored."""
        pixels = resized(self.pixels, encoding.stored_size(*self.pixels.shape[:2]), encoding.interpolation)
        if pixels.shape[0] * pixels.shape[1] > encoding.field.max_pixels:
            raise BadMediaError("its pixels take more than the limit of 2 GiB")
        if encoding.needs_grey:
            return as_type(pixels, encoding.field)
        return luma_of(pixels) if pixels.shape[2] != encoding.field.channels else pixels

    def stored_as(self, data: bytes, encoding: Encoding) -> EncodedImage:
        size = (self.pixels.shape[0], self.pixels.shape[1])
        return EncodedImage(data, encoding.stored_size(*size), size, self.conversion, exif=self.exif)


def given_pixels(value: Any, encoding: Encoding) -> Given:
    """From a file's bytes, a PIL image or an array. Raises BadMediaError."""
    if not encoding.field.holds_colours:
        return _given_values(value, encoding)
    if isinstance(value, bytes) and not is_beyond_pillow(value):
        return Given(*checked_rgb(value, encoding))
    given = with_alpha(value, encoding)
    return given._replace(pixels=without_alpha(given.pixels, encoding))


def with_alpha(value: Any, encoding: Encoding) -> Given:
    """For colours that do not come as an ordinary file. They are in RGBA if they have alpha."""
    if isinstance(value, PIL.Image.Image):
        pixels, exif = _colours_of_image(value, encoding), exif_orientation(value)
    else:
        array = _bands(value, encoding) if isinstance(value, bytes) else as_array(value)
        pixels, exif = _colours_of_array(array, encoding), 1
    return Given(np.ascontiguousarray(upright(pixels, encoding.orientation_for(exif))), exif)


def is_read_as_bands(data: bytes, encoding: Encoding) -> bool:
    """For a field that does not hold colours."""
    if encoding.field.channels not in (1, 3):
        return data.startswith((NPY_START, *TIFF_STARTS))
    return has_bands(data)


def _bands(data: bytes, encoding: Encoding) -> NDArray:
    field = encoding.field
    bands = bands_of(data, field.channels)
    is_colour = (bands.shape[2], field.channels) == (3, 1) and data.startswith(NPY_START)
    if encoding.drops_bands and not is_colour:
        bands = bands[..., : field.channels]
    if bands.dtype.name == "uint16" and encoding.scales_to_8_bits:
        bands = np.rint(bands / np.float32(257)).astype(np.uint8)
    _check_16_bits(bands.dtype.itemsize > 1, encoding)
    return as_type(bands, replace(field, channels=3) if is_colour and field.holds_colours else field)  # type: ignore[type-var]


def _given_values(value: Any, encoding: Encoding) -> Given:
    field, exif = encoding.field, 1
    if isinstance(value, bytes) and is_read_as_bands(value, encoding):
        values = _bands(value, encoding)
    elif isinstance(value, bytes):
        check_file(value)
        with opened(value) as image:
            _check_values_kept(image, value, encoding)
            exif = exif_orientation(image)
        values = values_of(value, field.channels)
    elif isinstance(value, PIL.Image.Image):
        if value.mode not in _PLAIN_MODES:
            raise BadMediaError(f"a PIL image of the mode {value.mode} has no plain values; give its file or an array")
        check_all_bits_kept(value)
        values, exif = as_image(as_array(value)), exif_orientation(value)
    else:
        values = as_image(as_array(value))
    return Given(upright(as_type(values, field), encoding.orientation_for(exif)), exif)


def _check_16_bits(has_them: bool, encoding: Encoding) -> None:
    if encoding.needs_16_bits and not has_them:
        raise BadMediaError(
            "it has 8 bits, and would be nearly black among images of 16; "
            "keep all values as they are with --dtype uint16, or scale the others with --dtype uint8"
        )


def _check_values_kept(image: PIL.Image.Image, data: bytes, encoding: Encoding) -> None:
    _check_16_bits(has_16_bits(image, data), encoding)
    check_tiff(image, encoding)
    # Where one value stands for transparency, the values still tell it.
    loses_alpha = image.mode in ("RGBA", "LA") and encoding.field.channels not in (2, 4)
    if image.format != "TIFF" and loses_alpha and not is_opaque(rgba_of(image)):
        raise BadMediaError(
            f"it has transparency, which an image of {encoding.field.dtype} cannot show; "
            "have it shown over white with --dtype uint8, or keep it as a channel with --channels 4"
        )


def _colours_of_image(image: PIL.Image.Image, encoding: Encoding) -> NDArray:
    check_pixel_count(image.height, image.width)
    check_pixel_type(image)
    check_tiff(image, encoding)
    if (is_16_bit_grey(image) or is_cut_to_8_bits(image)) and not encoding.scales_to_8_bits:
        check_brightness(image)
    return np.asarray(rgba_of(image)) if image.has_transparency_data and image.format != "TIFF" else rgb_of(image)


def _colours_of_array(pixels: NDArray, encoding: Encoding) -> NDArray:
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
            "and for a band use Image(channels=4)"
        )
    return np.repeat(pixels, 3, axis=2) if channels == 1 else pixels


def without_alpha(pixels: NDArray, encoding: Encoding) -> NDArray:
    if pixels.shape[2] == 3:
        return pixels
    rgba = PIL.Image.fromarray(pixels)
    return flattened(rgba, encoding.background_for(rgba))

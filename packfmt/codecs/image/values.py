"""The exact values of image files, through Pillow. A file that it would scale or round is refused."""

from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.bands import NPY_START, as_image, is_beyond_pillow, npy_array
from packfmt.codecs.image.checks import SAMPLE_FORMAT, check_bands, is_high_bit_depth
from packfmt.codecs.image.decode import BITS_PER_SAMPLE, TIFF_STARTS, opened, rgb_of, rgba_of
from packfmt.codecs.image.portable import PLANAR
from packfmt.fields import MediaField
from packfmt.fields.pixels import PIXEL_DTYPES, changed_by

_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}
_UNREADABLE = (
    "its values cannot be read exactly; save it as a 16-bit PNG, give them to a Writer as an array, "
    "or have them scaled with --dtype uint8"
)


def values_of(data: bytes, channels: int, size: tuple[int, int] | None = None) -> NDArray:
    """[H, W, C], as the file stores them. Alpha is left out unless 2 or 4 channels are wanted. Raises BadMediaError."""
    if data.startswith(NPY_START):
        values = as_image(npy_array(data))
        if size not in (None, values.shape[:2]):
            raise BadMediaError("its image does not have the size that the index gives")
        return values
    with opened(data, size) as image:
        if not _is_read_as_saved(image, data):
            raise BadMediaError(_UNREADABLE)
        is_grey = image.mode in ("L", "I", "F") or image.mode.startswith("I;16")
        if is_high_bit_depth(image, data) and not is_grey:
            return np.asarray(256 * _bytes_of(image, channels).astype(np.uint16) + _low_bytes(data, channels))
        if is_grey and (image.mode != "L" or channels not in (2, 4)):
            return _grey_values(image)[..., None]
        return _bytes_of(image, channels)


def has_bands(data: bytes) -> bool:
    """Whether a file's values need the readers of bands.py."""
    if is_beyond_pillow(data):
        return True
    if not data.startswith(TIFF_STARTS):
        return False
    with opened(data) as image:
        try:
            check_bands(image)
        except BadMediaError:
            return True
        return not _is_read_as_saved(image, data)


def as_type(values: NDArray, field: MediaField) -> NDArray:
    """Grey may fill three channels, and floats may be rounded. Nothing else may change. Raises BadMediaError."""
    count = values.shape[2]
    if (count, field.channels) == (3, 1):
        if not np.array_equal(values[..., 1:], values[..., :2], equal_nan=True):
            raise BadMediaError("it is in colour, which one channel cannot hold; use 3 channels")
    elif count != field.channels and (count, field.channels) != (1, 3):
        raise BadMediaError(
            f"it has the shape {list(values.shape)}, and its field has {field.channels} channels in the last axis; "
            "give all images the same channels, and say how many with --channels or Image(channels=...)"
        )
    values = np.broadcast_to(values[..., : field.channels], (*values.shape[:2], field.channels))
    if not np.can_cast(values.dtype, field.dtype) and (changed := changed_by(values, field.dtype)).any():
        own = values.dtype.name if values.dtype.name in PIXEL_DTYPES else "float32"
        remedy = "scale its values first" if field.dtype == own else f"use {own}"
        raise BadMediaError(f"it has the value {values[changed][0]}, which {field.dtype} cannot hold; {remedy}")
    return values.astype(field.dtype, copy=False)


def _bytes_of(image: Any, channels: int) -> NDArray:
    if channels not in (2, 4):
        return rgb_of(image)
    rgba = np.asarray(rgba_of(image))
    is_grey = channels == 2 and (rgba[..., 1:3] == rgba[..., :2]).all()
    return rgba[..., 2:] if is_grey else rgba


def _is_read_as_saved(image: Any, data: bytes) -> bool:
    if image.format == "TIFF":
        if image.mode in ("RGB", "RGBA") and is_high_bit_depth(image, data):
            return bool(image.tag_v2.get(PLANAR, 1) == 1)
        # libtiff gives the machine's byte order, which Pillow knows only of unsigned 16-bit values.
        return image.mode not in ("I", "F") or data.startswith(b"II") or image.info.get("compression") == "raw"
    if image.format == "PPM":
        return bool(image.tile[0].codec_name == "raw")  # the others stretch the values
    return image.format == "PNG" or (image.format != "JPEG2000" and not is_high_bit_depth(image, data))


def _grey_values(image: Any) -> NDArray:
    """Pillow has no mode for signed 8 bits, nor for unsigned 32."""
    tags, values = getattr(image, "tag_v2", {}), np.asarray(image)
    is_signed = 2 in tags.get(SAMPLE_FORMAT, ())
    if image.mode == "L" and is_signed:
        return values.view(np.int8)
    is_unsigned_word = image.mode == "I" and tags.get(BITS_PER_SAMPLE) == (32,) and not is_signed
    return values.view(np.uint32) if is_unsigned_word else values


def _low_bytes(data: bytes, channels: int) -> NDArray:
    """Of 16-bit colour Pillow keeps the high bytes. Told that they lie in the other order, it keeps the low ones."""
    with opened(data) as image:
        for at, tile in enumerate(image.tile):
            packing, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
            bands, order = str(packing)[:-4], str(packing)[-4:]
            if bands not in ("RGB", "RGBA", "RGBX") or order not in _OTHER_BYTE:
                raise BadMediaError(_UNREADABLE)
            image.tile[at] = tile._replace(args=(bands + _OTHER_BYTE[order], *others))
        return _bytes_of(image, channels)

"""The values in an image file, exactly as they were saved. A file that Pillow would scale or round is refused."""

import io
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.checks import SAMPLE_FORMAT, is_high_bit_depth
from packfmt.codecs.image.decode import BITS_PER_SAMPLE, check_pixel_count, opened, rgb_of
from packfmt.codecs.image.portable import PLANAR

NPY_START = b"\x93NUMPY\x01\x00"

_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}
_UNREADABLE = (
    "its values cannot be read exactly; save it as a 16-bit PNG, give them to a Writer as an array, "
    "or have them scaled with --dtype uint8"
)


def values_of(data: bytes, size: tuple[int, int] | None = None) -> NDArray:
    """[H, W, 1] or [H, W, 3], without alpha. Raises BadMediaError."""
    if data.startswith(NPY_START):
        return _npy_values(data, size)
    with opened(data, size) as image:
        if not _is_read_as_saved(image, data):
            raise BadMediaError(_UNREADABLE)
        if image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
            return _grey_values(image)[..., None]
        if is_high_bit_depth(image, data):
            return np.asarray(256 * rgb_of(image).astype(np.uint16) + _low_bytes(data))
        return rgb_of(image)


def npy_of(values: NDArray) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.ascontiguousarray(values), (1, 0), allow_pickle=False)
    return buffer.getvalue()


def _is_read_as_saved(image: Any, data: bytes) -> bool:
    if image.format == "TIFF":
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


def _low_bytes(data: bytes) -> NDArray:
    """Of 16-bit colour Pillow keeps the high bytes. Told that they lie in the other order, it keeps the low ones."""
    with opened(data) as image:
        if getattr(image, "tag_v2", {}).get(PLANAR, 1) != 1:
            raise BadMediaError(_UNREADABLE)
        for at, tile in enumerate(image.tile):
            packing, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
            channels, order = str(packing)[:-4], str(packing)[-4:]
            if channels not in ("RGB", "RGBA", "RGBX") or order not in _OTHER_BYTE:
                raise BadMediaError(_UNREADABLE)
            image.tile[at] = tile._replace(args=(channels + _OTHER_BYTE[order], *others))
        return rgb_of(image)


def _npy_values(data: bytes, size: tuple[int, int] | None) -> NDArray:
    """A view of the bytes, so a header that claims too much allocates nothing."""
    file = io.BytesIO(data)
    file.seek(len(NPY_START))
    try:
        shape, is_by_columns, dtype = np.lib.format.read_array_header_1_0(file)
        values = np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_by_columns else "C")
    except Exception as error:  # NumPy's parser raises many types
        raise BadMediaError(f"it is not a valid .npy file ({error})") from error
    values = as_image(values)
    if size not in (None, values.shape[:2]):
        raise BadMediaError("its image does not have the size that the index gives")
    return values


def as_image(values: NDArray) -> NDArray:
    values = values[..., None] if values.ndim == 2 else values
    if values.dtype.kind not in "biuf" or values.ndim != 3 or values.shape[2] not in (1, 3):
        raise BadMediaError(f"an image must be numbers [H, W] or [H, W, 3], not {values.dtype} {list(values.shape)}")
    check_pixel_count(*values.shape[:2])
    return values

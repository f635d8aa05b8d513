"""The codec of images of uint16 and float32. A file that Pillow would scale or round is refused."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.checks import SAMPLE_FORMAT, check_all_bits_kept, has_16_bits, is_high_bit_depth
from packfmt.codecs.image.decode import BITS_PER_SAMPLE, check_pixel_count, is_opaque, opened, rgb_of, rgba_of
from packfmt.codecs.image.encode import EncodedImage, Encoding, check_file, check_tiff, encode_png
from packfmt.codecs.image.orientation import Size, exif_orientation, turned_size, upright
from packfmt.codecs.image.portable import PLANAR
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.finishing import Region
from packfmt.codecs.render.plan import Patch, RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored
from packfmt.fields import MediaField

NPY_START = b"\x93NUMPY\x01\x00"

_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}
_UNREADABLE = (
    "its values cannot be read exactly; save it as a 16-bit PNG, give them to a Writer as an array, "
    "or have them scaled with --dtype uint8"
)


class LosslessCodec(ReferenceCodec):
    decodes_to_rgb = False

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        if isinstance(value, bytes):
            return prepare_lossless(value, encoding)
        if isinstance(value, PIL.Image.Image) and value.mode not in ("L", "RGB", "I", "I;16", "I;16B", "F"):
            raise BadMediaError(f"a PIL image of the mode {value.mode} has no plain values; give its file or an array")
        exif = 1
        if isinstance(value, PIL.Image.Image):
            check_all_bits_kept(value)
            exif = exif_orientation(value)
        values = upright(_as_type(as_image(as_array(value)), self.field), encoding.orientation_for(exif))
        return replace(_encoded(values, encoding), exif=exif)

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        return self.field.dtype

    def as_file(self, data: bytes) -> bytes:
        return _file_of(self._values(data, self.field.raw)) if self.field.raw else data

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        plan.paths.append((0, rows.stop - rows.start))
        return super().render(plan, rows)

    def decode(self, image: Stored, out: NDArray) -> None:
        out[...] = self._values(image.data, image.size)

    def crop_pixels(self, pixels: NDArray, patch: Patch, out: NDArray) -> None:
        (y, x, rows, columns), (top, left, view_rows, view_columns) = patch.region, patch.view
        view = pixels[top : top + view_rows, left : left + view_columns]
        _resize(view, (y - top, x - left, rows, columns), patch.interpolation, out[:, ::-1] if patch.flip else out)

    def _values(self, data: bytes, size: Size) -> NDArray:
        field = self.field
        if field.raw:
            return np.frombuffer(data, field.dtype).reshape(*size, field.channels)
        return _as_type(values_of(data, size), field)


def prepare_lossless(data: bytes, encoding: Encoding) -> EncodedImage:
    """Check all of a file, which keeps its bytes unless it is resized. Raises BadMediaError."""
    check_file(data)
    exif = 1
    if not data.startswith(NPY_START):
        with opened(data) as image:
            _check_image(image, data, encoding)
            exif = exif_orientation(image)
    values, orientation = _as_type(values_of(data), encoding.field), encoding.orientation_for(exif)
    size = turned_size((values.shape[0], values.shape[1]), orientation)
    if not encoding.field.raw and encoding.stored_size(*size) == size:
        return EncodedImage(data, size, size, exif=exif, orientation=orientation)
    conversion = None if encoding.field.raw else f"resized, stored as {encoding.field.dtype}"
    return replace(_encoded(upright(values, orientation), encoding), conversion=conversion, exif=exif)


def _check_image(image: PIL.Image.Image, data: bytes, encoding: Encoding) -> None:
    if encoding.needs_16_bits and not has_16_bits(image, data):
        raise BadMediaError(
            "it has 8 bits, and would be nearly black among images of 16; "
            "keep all values as they are with --dtype uint16, or scale the others with --dtype uint8"
        )
    check_tiff(image, encoding)
    # Where one value stands for transparency, the values still tell it.
    if image.format != "TIFF" and image.mode in ("RGBA", "LA") and not is_opaque(rgba_of(image)):
        raise BadMediaError(
            f"it has transparency, which an image of {encoding.field.dtype} cannot show; "
            "have it shown over white with --dtype uint8, or give its values to a Writer, in an Array field"
        )


def _encoded(values: NDArray, encoding: Encoding) -> EncodedImage:
    height, width, channels = values.shape
    size = encoding.stored_size(height, width)
    if size != (height, width):
        whole, values = values, np.empty((*size, channels), values.dtype)
        _resize(whole, (0, 0, height, width), encoding.interpolation, values)
    return EncodedImage(values.tobytes() if encoding.field.raw else _file_of(values), size, (height, width))


def _file_of(values: NDArray) -> bytes:
    if values.dtype == np.uint16 and values.shape[2] == 1:
        return encode_png(values[..., 0])
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.ascontiguousarray(values), (1, 0), allow_pickle=False)
    return buffer.getvalue()


def _as_type(values: NDArray, field: MediaField) -> NDArray:
    """Floats may be rounded to float32. Nothing else may change."""
    if values.shape[2] > field.channels and not np.array_equal(values[..., 1:], values[..., :2], equal_nan=True):
        raise BadMediaError("it is in colour, which one channel cannot hold; use 3 channels")
    values = np.broadcast_to(values[..., : field.channels], (*values.shape[:2], field.channels))
    with np.errstate(all="ignore"):
        cast = values.astype(field.dtype, copy=False)
    if np.can_cast(values.dtype, cast.dtype):
        return cast
    changed = (
        np.isfinite(cast) != np.isfinite(values) if values.dtype.kind == cast.dtype.kind == "f" else cast != values
    )
    if changed.any():
        remedy = "use float32" if field.dtype == "uint16" else "scale its values first"
        raise BadMediaError(f"it has the value {values[changed][0]}, which {field.dtype} cannot hold; {remedy}")
    return cast


def _resize(values: NDArray, region: Region, interpolation: str, out: NDArray) -> None:
    """Pillow resizes floats one channel at a time."""
    (height, width, channels), (top, left, rows, columns) = values.shape, region
    box = (max(left, 0), max(top, 0), min(left + columns, width), min(top + rows, height))
    for channel in range(channels):
        image = PIL.Image.fromarray(values[..., channel].astype(np.float32))
        resized = np.asarray(image.resize(out.shape[1::-1], PIL.Image.Resampling[interpolation.upper()], box))
        out[..., channel] = np.rint(resized).clip(0, 65535) if out.dtype == np.uint16 else resized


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

"""The codec of images of uint16 and float32, which keep their values."""

from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.checks import check_all_bits_kept, has_16_bits
from packfmt.codecs.image.decode import opened, rgba_of
from packfmt.codecs.image.encode import EncodedImage, Encoding, check_file, check_tiff, encode_png
from packfmt.codecs.image.orientation import exif_orientation, turned_size, upright
from packfmt.codecs.image.transparency import is_opaque
from packfmt.codecs.lossless_files import NPY_START, as_image, npy_of, values_of
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.plan import Patch, RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Size, Stored
from packfmt.codecs.render.resize import Region
from packfmt.fields import MediaField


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
    return encode_png(values[..., 0]) if values.dtype == np.uint16 and values.shape[2] == 1 else npy_of(values)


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

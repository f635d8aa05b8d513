"""The codec of pictures of uint16 and float32, which keep their values."""

from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.decode import opened
from packfmt.codecs.deep_files import NPY_START, as_picture, npy_of, values_of
from packfmt.codecs.one_by_one import OneByOne, Size
from packfmt.codecs.prepare import Encoding, Picture, check_file, encode_png, exif_orientation, upright
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render_plan import Cut, RenderPlan
from packfmt.codecs.resize import Region
from packfmt.format.schema import Image


class DeepCodec(OneByOne):
    decodes_to_rgb = False

    def __init__(self, field: Image) -> None:
        super().__init__(field)
        self._field = field

    def encode(self, value: Any, encoding: Encoding) -> Picture:
        if isinstance(value, bytes):
            return prepare_deep(value, encoding)
        if isinstance(value, PIL.Image.Image) and value.mode not in ("L", "RGB", "I", "I;16", "I;16B", "F"):
            raise BadMediaError(f"a PIL image of the mode {value.mode} has no plain values; give its file or an array")
        return _encoded(_as_type(as_picture(as_array(value)), encoding), encoding)

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        return self._field.dtype

    def as_file(self, data: bytes) -> bytes:
        return _file_of(self._values(data, self._field.raw)) if self._field.raw else data

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        plan.paths.append((0, rows.stop - rows.start))
        return super().render(plan, rows)

    def decode(self, data: bytes, size: Size, out: NDArray) -> None:
        out[...] = self._values(data, size)

    def crop_pixels(self, pixels: NDArray, cut: Cut, out: NDArray) -> None:
        (y, x, rows, columns), (top, left, view_rows, view_columns) = cut.region, cut.view
        view = pixels[top : top + view_rows, left : left + view_columns]
        _resize(view, (y - top, x - left, rows, columns), cut.interpolation, out[:, ::-1] if cut.flip else out)

    def _values(self, data: bytes, size: Size) -> NDArray:
        field = self._field
        if field.raw:
            return np.frombuffer(data, field.dtype).reshape(*size, field.channels)
        return _as_type(values_of(data, size), Encoding(channels=field.channels, dtype=field.dtype))


def prepare_deep(data: bytes, encoding: Encoding) -> Picture:
    """Check all of a file, which keeps its bytes unless it is resized or turned. Raises BadMediaError."""
    check_file(data)
    values, orientation = _as_type(values_of(data), encoding), 1
    if encoding.apply_exif and not data.startswith(NPY_START):
        with opened(data) as image:
            orientation = exif_orientation(image)
    size = (values.shape[0], values.shape[1])
    if orientation == 1 and not encoding.raw and encoding.stored_size(*size) == size:
        return Picture(data, size, size)
    picture = _encoded(upright(values, orientation), encoding)
    conversion = None if encoding.raw else f"resized or turned, stored as {encoding.dtype}"
    return Picture(picture.data, picture.size, picture.original_size, conversion, orientation)


def _encoded(values: NDArray, encoding: Encoding) -> Picture:
    height, width, channels = values.shape
    size = encoding.stored_size(height, width)
    if size != (height, width):
        whole, values = values, np.empty((*size, channels), values.dtype)
        _resize(whole, (0, 0, height, width), "bilinear", values)
    return Picture(values.tobytes() if encoding.raw else _file_of(values), size, (height, width))


def _file_of(values: NDArray) -> bytes:
    return encode_png(values[..., 0]) if values.dtype == np.uint16 and values.shape[2] == 1 else npy_of(values)


def _as_type(values: NDArray, encoding: Encoding) -> NDArray:
    """Floats may be rounded to float32. Nothing else may change."""
    if values.shape[2] > encoding.channels and not np.array_equal(values[..., 1:], values[..., :2], equal_nan=True):
        raise BadMediaError("it is in colour, which one channel cannot hold; use 3 channels")
    values = np.broadcast_to(values[..., : encoding.channels], (*values.shape[:2], encoding.channels))
    with np.errstate(all="ignore"):
        cast = values.astype(encoding.dtype, copy=False)
    if np.can_cast(values.dtype, cast.dtype):
        return cast
    changed = (
        np.isfinite(cast) != np.isfinite(values) if values.dtype.kind == cast.dtype.kind == "f" else cast != values
    )
    if changed.any():
        remedy = "use float32" if encoding.dtype == "uint16" else "scale its values first"
        raise BadMediaError(f"it has the value {values[changed][0]}, which {encoding.dtype} cannot hold; {remedy}")
    return cast


def _resize(values: NDArray, region: Region, interpolation: str, out: NDArray) -> None:
    """Pillow resizes floats one channel at a time."""
    (height, width, channels), (top, left, rows, columns) = values.shape, region
    box = (max(left, 0), max(top, 0), min(left + columns, width), min(top + rows, height))
    for channel in range(channels):
        image = PIL.Image.fromarray(values[..., channel].astype(np.float32))
        resized = np.asarray(image.resize(out.shape[1::-1], PIL.Image.Resampling[interpolation.upper()], box))
        out[..., channel] = np.rint(resized).clip(0, 65535) if out.dtype == np.uint16 else resized

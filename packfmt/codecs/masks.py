"""The codec of masks: PNGs of class ids, which no resizing may blend."""

from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.decode import check_pixel_count, opened
from packfmt.codecs.deep_files import NPY_START, values_of
from packfmt.codecs.one_by_one import OneByOne, Size
from packfmt.codecs.prepare import Encoding, Picture, encode_png, upright
from packfmt.codecs.render_plan import Cut, RenderPlan
from packfmt.codecs.resize import Region

_BIT_DEPTH = slice(24, 25)  # in a PNG's header


class MaskCodec(OneByOne):
    decodes_to_rgb = False

    def encode(self, value: Any, encoding: Encoding) -> Picture:
        return prepare_mask(value) if isinstance(value, bytes) else encode_mask(as_array(value))

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        stored = np.uint16 if any(png[_BIT_DEPTH] == b"\x10" for png in plan.pictures) else np.uint8
        return np.promote_types(stored, np.min_scalar_type(fill))

    def decode(self, data: bytes, size: Size, out: NDArray) -> None:
        out[...] = _ids_of(data, size)

    def crop_pixels(self, pixels: NDArray, cut: Cut, out: NDArray) -> None:
        resized = resize_ids(pixels, cut.region, (out.shape[0], out.shape[1]))
        out[...] = resized[:, ::-1] if cut.flip else resized


def _ids_of(data: bytes, size: Size) -> NDArray:
    with opened(data, size) as image:
        if image.format != "PNG" or len(image.getbands()) != 1:
            raise BadMediaError("its mask is not a PNG of one channel")
        return np.asarray(image, np.uint8 if image.mode == "1" else None)


def prepare_mask(data: bytes, image: Picture | None = None) -> Picture:
    """Check a mask file. It is turned and resized as its image was. Raises BadMediaError."""
    ids, packing = (values_of(data), "") if data.startswith(NPY_START) else _ids_in_file(data)
    if ids.ndim == 3:
        if ids.shape[2] > 2 and (ids[..., :3] != ids[..., :1]).any():
            raise BadMediaError("it is a mask in colour, whose class ids are unknown; save it as a palette or grey PNG")
        ids = ids[..., 0]
    if image:
        ids = upright(ids, image.orientation)
        if ids.shape != image.original_size:
            height, width = image.original_size
            raise BadMediaError(f"its mask is {ids.shape[1]}x{ids.shape[0]}, but the image is {width}x{height}")
    size = (ids.shape[0], ids.shape[1])
    unchanged = not image or (image.size == size and image.orientation == 1)
    if unchanged and (packing in ("L", "I;16B") or packing.startswith("P")):
        return Picture(data, size, size)
    return encode_mask(ids, image.size if image else size)


def _ids_in_file(data: bytes) -> tuple[NDArray, str]:
    """Also gives how a PNG packs them."""
    with opened(data) as file:
        is_lossy_webp = file.format == "WEBP" and b"VP8L" not in data
        if file.format in ("JPEG", "MPO", "AVIF") or is_lossy_webp or file.info.get("compression") == "jpeg":
            raise BadMediaError(
                f"it is a mask saved as lossy {file.format}, which changes class ids; save masks as PNG"
            )
        packing = str(file.tile[0].args) if file.format == "PNG" else ""
        ids = np.asarray(file)
        if packing in ("L;2", "L;4"):  # Pillow stretches these to 0..255
            ids = ids // (255 // (2 ** int(packing[2]) - 1))
    return ids, packing


def encode_mask(ids: NDArray, size: tuple[int, int] | None = None) -> Picture:
    if ids.ndim != 2 or ids.dtype.kind not in "biu":
        raise BadMediaError(f"a mask must be integers [H, W], not {ids.dtype} {list(ids.shape)}")
    height, width = ids.shape
    check_pixel_count(height, width)
    if ids.min() < 0 or ids.max() > 65535:
        raise BadMediaError(f"a mask's ids must be 0 to 65535, not {ids.min()} to {ids.max()}")
    ids = ids.astype(np.uint16 if ids.max() > 255 else np.uint8)
    size = size or (height, width)
    return Picture(encode_png(resize_ids(ids, (0, 0, height, width), size)), size, (height, width))


def resize_ids(ids: NDArray, region: Region, size: tuple[int, int]) -> NDArray:
    """Nearest-neighbour resizing of a region of a mask, by Pillow so that ties fall as they do in torchvision."""
    top, left, height, width = region
    y, x = int(top), int(left)
    part = ids[y : int(np.ceil(top + height)), x : int(np.ceil(left + width))]
    box = (left - x, top - y, min(left - x + width, part.shape[1]), min(top - y + height, part.shape[0]))
    image = PIL.Image.fromarray(part if ids.dtype == np.uint8 else part.astype(np.int32))
    return np.asarray(image.resize(size[::-1], PIL.Image.Resampling.NEAREST, box)).astype(ids.dtype, copy=False)

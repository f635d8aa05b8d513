"""The codec of masks: PNGs of class ids, which no resizing may blend."""

from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.decode import check_pixel_count, opened
from packfmt.codecs.image.encode import EncodedImage, Encoding, check_file, encode_png
from packfmt.codecs.image.orientation import Size, exif_orientation, upright
from packfmt.codecs.lossless import NPY_START, values_of
from packfmt.codecs.render.finishing import Region
from packfmt.codecs.render.plan import Patch, RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored

_BIT_DEPTH = slice(24, 25)  # in a PNG's header


class MaskCodec(ReferenceCodec):
    decodes_to_rgb = False

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """Readers never turn a mask, so one with an orientation is stored upright."""
        if isinstance(value, bytes):
            return _prepare_mask(value, encoding)
        exif = exif_orientation(value) if isinstance(value, PIL.Image.Image) else 1
        return replace(_encode_mask(as_array(value), encoding.orientation_for(exif)), exif=exif)

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        stored = np.uint16 if any(bytes(memoryview(png)[_BIT_DEPTH]) == b"\x10" for png in plan.images) else np.uint8
        return np.promote_types(stored, np.min_scalar_type(fill))

    def decode(self, image: Stored, out: NDArray) -> None:
        out[...] = _ids_of(image.data, image.size)

    def crop_pixels(self, pixels: NDArray, patch: Patch, out: NDArray) -> None:
        resized = resize_ids(pixels, patch.region, (out.shape[0], out.shape[1]))
        out[...] = resized[:, ::-1] if patch.flip else resized


def _ids_of(data: bytes, size: Size) -> NDArray:
    with opened(data, size) as image:
        if image.format != "PNG" or len(image.getbands()) != 1:
            raise BadMediaError("its mask is not a PNG of one channel")
        return np.asarray(image, np.uint8 if image.mode == "1" else None)


def resized_mask(mask: EncodedImage, size: Size) -> EncodedImage:
    if size == mask.size:
        return mask
    return replace(_encode_mask(_ids_of(mask.data, mask.size), size=size), exif=mask.exif)


def _prepare_mask(data: bytes, encoding: Encoding) -> EncodedImage:
    check_file(data)
    ids, packing, exif = (values_of(data), "", 1) if data.startswith(NPY_START) else _ids_in_file(data)
    if ids.ndim == 3:
        ids = _without_channels(ids)
    orientation, size = encoding.orientation_for(exif), (ids.shape[0], ids.shape[1])
    if orientation == 1 and (packing in ("L", "I;16B") or packing.startswith("P")):
        return EncodedImage(data, size, size, exif=exif)
    return replace(_encode_mask(ids, orientation), exif=exif)


def _without_channels(pixels: NDArray) -> NDArray:
    ids, channels = pixels[..., 0], pixels.shape[2]
    if channels > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise BadMediaError("it is a mask in colour, whose class ids are unknown; save it as a palette or grey PNG")
    if channels in (2, 4):
        alpha_of_id = np.zeros(256, np.uint8)
        alpha_of_id[ids] = pixels[..., -1]
        if (alpha_of_id[ids] != pixels[..., -1]).any():
            raise BadMediaError("it is a mask whose shapes lie in its alpha; save it as a palette or grey PNG")
    return ids


def _ids_in_file(data: bytes) -> tuple[NDArray, str, int]:
    """Also gives how a PNG packs them, and the EXIF orientation."""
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
        return ids, packing, exif_orientation(file)


def _encode_mask(ids: NDArray, orientation: int = 1, size: tuple[int, int] | None = None) -> EncodedImage:
    if ids.ndim != 2 or ids.dtype.kind not in "biu":
        raise BadMediaError(f"a mask must be integers [H, W], not {ids.dtype} {list(ids.shape)}")
    ids = upright(ids, orientation)
    height, width = ids.shape
    check_pixel_count(height, width)
    if ids.min() < 0 or ids.max() > 65535:
        raise BadMediaError(f"a mask's ids must be 0 to 65535, not {ids.min()} to {ids.max()}")
    ids = ids.astype(np.uint16 if ids.max() > 255 else np.uint8)
    size = size or (height, width)
    return EncodedImage(encode_png(resize_ids(ids, (0, 0, height, width), size)), size, (height, width))


def resize_ids(ids: NDArray, region: Region, size: tuple[int, int]) -> NDArray:
    """Nearest-neighbour resizing of a region of a mask, by Pillow so that ties fall as they do in torchvision."""
    top, left, height, width = region
    y, x = int(top), int(left)
    part = ids[y : int(np.ceil(top + height)), x : int(np.ceil(left + width))]
    box = (left - x, top - y, min(left - x + width, part.shape[1]), min(top - y + height, part.shape[0]))
    image = PIL.Image.fromarray(part if ids.dtype == np.uint8 else part.astype(np.int32))
    return np.asarray(image.resize(size[::-1], PIL.Image.Resampling.NEAREST, box)).astype(ids.dtype, copy=False)

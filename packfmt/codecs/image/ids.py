"""A mask in whatever form it is given, as class ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, as_array
from packfmt.base.errors import BadMediaError
from packfmt.base.text import some_of
from packfmt.codecs.image.bands import NPY_START, is_beyond_pillow
from packfmt.codecs.image.decode import check_pixel_count, opened
from packfmt.codecs.image.encode import Encoding, check_file
from packfmt.codecs.image.orientation import exif_orientation, upright
from packfmt.codecs.image.portable import PHOTOMETRIC
from packfmt.codecs.image.values import values_of


class GivenIds(NamedTuple):
    ids: NDArray
    """Upright [H, W], of uint8 if they all fit, and otherwise of uint16."""
    exif: int
    is_plain_png: bool
    """Whether they came as a PNG whose samples are just those."""


def given_ids(value: Any, encoding: Encoding) -> GivenIds:
    """From a file's bytes, a PIL image or an array. Raises BadMediaError."""
    if isinstance(value, bytes):
        check_file(value)
        ids, packing, exif = (values_of(value, 1), "", 1) if value.startswith(NPY_START) else _ids_in_file(value)
        if encoding.mask_colors:
            ids, packing = _looked_up(value, ids, encoding.mask_colors), ""
        ids = _without_channels(ids) if ids.ndim == 3 else ids
    else:
        ids, packing = as_array(value), ""
        exif = exif_orientation(value) if isinstance(value, PIL.Image.Image) else 1
    if ids.dtype.kind == "f" and np.isfinite(ids).all() and not (ids % 1).any():
        ids = ids.clip(-1, 65536).astype(np.int32)
    if ids.ndim != 2 or ids.dtype.kind not in "biu":
        raise BadMediaError(f"a mask must be integers [H, W], not {ids.dtype} {list(ids.shape)}")
    check_pixel_count(*ids.shape)
    if ids.min() < 0 or ids.max() > 65535:
        raise BadMediaError(
            f"a mask's ids must be 0 to 65535, not {ids.min()} to {ids.max()}; give others an id such as 255"
        )
    orientation = encoding.orientation_for(exif)
    is_plain_png = orientation == 1 and (packing in ("L", "I;16B") or packing.startswith("P"))
    return GivenIds(upright(ids, orientation).astype(np.uint16 if ids.max() > 255 else np.uint8), exif, is_plain_png)


def _looked_up(data: bytes, stored: NDArray, table: Mapping[Any, int]) -> NDArray:
    """By its colours, if the table has any, and else by its values."""
    by_colour = any(isinstance(key, tuple) for key in table) and not data.startswith(NPY_START)
    if by_colour:
        with opened(data) as file:
            red, green, blue = np.asarray(file.convert("RGBA"), np.int32).transpose(2, 0, 1)[:3]
        stored = red << 16 | green << 8 | blue
    codes, back = np.unique(_without_channels(stored) if stored.ndim == 3 else stored, return_inverse=True)
    keys = [tuple(code.to_bytes(3, "big")) if by_colour else code for code in codes.tolist()]
    if unknown := [key for key in keys if key not in table]:
        raise BadMediaError(f"it holds {some_of(unknown, 3)}, which --mask-colors lacks; add a row for each")
    return np.array([table[key] for key in keys], np.uint16)[back].reshape(stored.shape[:2])


def _without_channels(pixels: NDArray) -> NDArray:
    ids, channels = pixels[..., 0], pixels.shape[2]
    if channels > 4:
        raise BadMediaError(f"a mask must be integers [H, W], not {list(pixels.shape)}")
    if channels > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise BadMediaError(
            "it is a mask in colour, whose class ids are unknown; list them with --mask-colors, "
            "or save it as a palette or grey PNG"
        )
    if channels in (2, 4):
        alpha_of_id = np.zeros(256, np.uint8)
        alpha_of_id[ids] = pixels[..., -1]
        if (alpha_of_id[ids] != pixels[..., -1]).any():
            raise BadMediaError("it is a mask whose shapes lie in its alpha; save it as a palette or grey PNG")
    return ids


def _ids_in_file(data: bytes) -> tuple[NDArray, str, int]:
    """Also gives how a PNG packs them, and the EXIF orientation."""
    with opened(data) as file:
        if is_beyond_pillow(data):
            raise BadMediaError("it is a TIFF with several pages or bands, and a mask has one; save each as a file")
        is_lossy_webp = file.format == "WEBP" and b"VP8L" not in data
        if file.format in ("JPEG", "MPO", "AVIF") or is_lossy_webp or file.info.get("compression") == "jpeg":
            raise BadMediaError(
                f"it is a mask saved as lossy {file.format}, which changes class ids; save masks as PNG"
            )
        packing = str(file.tile[0].args) if file.format == "PNG" else ""
        ids = np.asarray(file)
        if packing in ("L;2", "L;4"):  # Pillow stretches these to 0..255
            ids = ids // (255 // (2 ** int(packing[2]) - 1))
        if getattr(file, "tag_v2", {}).get(PHOTOMETRIC) == 0 and file.mode in ("1", "L"):  # Pillow inverts these
            ids = np.logical_not(ids) if file.mode == "1" else 255 - ids
        return ids, packing, exif_orientation(file)

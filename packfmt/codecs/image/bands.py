"""Images that Pillow cannot give whole: .npy files, and TIFFs with further bands, pages or other types of pixel."""

import importlib.util
import io
import logging
import math
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, needs_extra
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.codecs.image.decode import TIFF_STARTS, check_pixel_count, opened
from packfmt.codecs.image.orientation import ORIENTATION, upright

NPY_START = b"\x93NUMPY"

# Both log what they then raise, and Python would print that beside packfmt's own message.
for _name in ("PIL.TiffImagePlugin", "tifffile"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class UndecidedError(BadMediaError):
    """The file is sound, and an option must say how to read it."""


def is_beyond_pillow(data: bytes) -> bool:
    """A TIFF's smaller pages are previews. Those of the first one's size are slices or bands."""
    if not data.startswith(TIFF_STARTS):
        return data.startswith(NPY_START)
    try:
        with opened(data) as image:
            size = image.size
            for page in range(1, getattr(image, "n_frames", 1)):
                image.seek(page)
                if image.size == size:
                    return True
    except BadMediaError:
        return True
    return False


def bands_of(data: bytes, channels: int | None = None) -> NDArray:
    """[H, W, C], upright. `channels` tells which axis of a .npy file holds those. Raises BadMediaError."""
    return _channels_last(npy_array(data), channels) if data.startswith(NPY_START) else _tiff_bands(data)


def npy_array(data: bytes) -> NDArray:
    """A view of the bytes, so a header that claims too much allocates nothing."""
    file = io.BytesIO(data)
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_by_columns, dtype = read_header(file)
        return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_by_columns else "C")
    except Exception as error:  # NumPy's parser raises many types
        raise BadMediaError(f"it is not a valid .npy file ({error})") from error


def as_image(values: NDArray) -> NDArray:
    """[H, W, C]."""
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or not values.size:
        raise BadMediaError(f"an image must be numbers [H, W] or [H, W, C], not {values.dtype} {list(values.shape)}")
    check_pixel_count(*values.shape[:2])
    return values[..., None] if values.ndim == 2 else values


def _channels_last(array: NDArray, channels: int | None) -> NDArray:
    values = as_image(array)
    first, _, last = values.shape
    if last == channels or last == min(values.shape):
        return values
    if first == channels:
        return np.moveaxis(values, 0, 2)
    raise UndecidedError(
        f"it has the shape {list(values.shape)}, and nothing tells which axis holds the channels; "
        f"give --channels {last} for the last, or --channels {first} for the first"
    )


def _tiff_bands(data: bytes) -> NDArray:
    if not all(map(importlib.util.find_spec, ("tifffile", "imagecodecs"))):
        raise BadMediaError(
            "it is a TIFF with bands, pages or a type of pixel that need packfmt's 'tiff' extra, or it is damaged; "
            "run `pip install tifffile imagecodecs`"
        )
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            first = file.pages.first
            stacks = [one for one in file.series if _is_like(one.keyframe, first)]
            _check_stacks(stacks, first, len(data))
            bands = np.concatenate([_planes_last(one) for one in stacks], axis=2)
            orientation = first.tags.valueof(ORIENTATION, 1)
    except BadMediaError:
        raise
    except Exception as error:  # its decoders raise many types
        raise BadMediaError(f"it is a TIFF that cannot be decoded ({error})") from error
    return upright(as_image(bands), int(orientation) if orientation in range(9) else 1)


def _is_like(page: Any, first: Any) -> bool:
    return (page.imagelength, page.imagewidth) == (first.imagelength, first.imagewidth) and not page.is_mask


def _check_stacks(stacks: list[Any], first: Any, file_size: int) -> None:
    check_pixel_count(first.imagelength, first.imagewidth)
    if sum(one.nbytes for one in stacks) > MAX_VALUE_BYTES:
        raise BadMediaError("its pixels take more than the limit of 2 GiB")
    if any(one.keyframe.colormap is not None and one.keyframe.photometric.name == "PALETTE" for one in stacks):
        raise BadMediaError("it is a TIFF with several pages of a palette's colours; save each page as a file")
    for page in (page for one in stacks for page in one.pages):
        if page is None or max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file_size:
            raise BadMediaError("it is a truncated TIFF, or its other pages lie in other files")


def _planes_last(stack: Any) -> NDArray:
    """All axes but the rows and the columns become channels, in the file's order."""
    planes: NDArray = np.moveaxis(stack.asarray(maxworkers=1), (stack.axes.index("Y"), stack.axes.index("X")), (0, 1))
    return planes.reshape(*planes.shape[:2], math.prod(planes.shape[2:]))


def encode_tiff(values: NDArray) -> bytes:
    with needs_extra("tiff", "tifffile imagecodecs"):
        import tifffile
    buffer, channels = io.BytesIO(), values.shape[2]
    layout: dict[str, Any] = {"planarconfig": "contig"} if channels > 1 else {}
    photometric = "rgb" if channels == 3 else "minisblack"
    image = values if channels > 1 else values[..., 0]
    tifffile.imwrite(buffer, image, photometric=photometric, compression="zlib", metadata=None, **layout)
    return buffer.getvalue()


def encode_npy(values: NDArray) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.ascontiguousarray(values), (1, 0), allow_pickle=False)
    return buffer.getvalue()

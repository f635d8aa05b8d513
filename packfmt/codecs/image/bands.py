"""Images that Pillow cannot give whole: .npy files, and TIFFs with further bands, pages or other types of pixel."""

import importlib.util
import io
import logging
import math
import re
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, needs_extra
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.codecs.image.checks import SAMPLES_PER_PIXEL
from packfmt.codecs.image.decode import BITS_PER_SAMPLE, TIFF_STARTS, check_pixel_count, opened
from packfmt.codecs.image.orientation import ORIENTATION, upright
from packfmt.codecs.image.portable import PLANAR

NPY_START = b"\x93NUMPY"

_SUBFILE_TYPE, _DESCRIPTION = 254, 270
_PREVIEW_OR_MASK = 0b101
_HIDDEN_PAGES = re.compile(r'^ImageJ=.*\nimages=(?!1\n)|"truncated": true', re.S)

# Both log what they then raise, and Python would print that beside packfmt's own message.
for _name in ("PIL.TiffImagePlugin", "tifffile"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class UndecidedError(BadMediaError):
    """The file is sound, and an option must say how to read it."""


def is_beyond_pillow(data: bytes) -> bool:
    """Whether it is a .npy file, or a TIFF of which Pillow would give nothing, a part, or wrong values."""
    if not data.startswith(TIFF_STARTS):
        return data.startswith(NPY_START)
    try:
        with opened(data) as image:
            return _has_planes_beyond_pillow(image) or _has_further_images(image)
    except BadMediaError:
        return True


def _has_planes_beyond_pillow(image: Any) -> bool:
    tags = image.tag_v2
    has_planes = tags.get(PLANAR, 1) != 1 and tags.get(SAMPLES_PER_PIXEL, 1) > 1
    is_deep = max(tags.get(BITS_PER_SAMPLE, (8,))) > 8
    return bool(has_planes and (is_deep or tags[SAMPLES_PER_PIXEL] != len(image.getbands())))


def _has_further_images(image: Any) -> bool:
    """Beside its previews. ImageJ and tifffile may list only the first page of a stack."""
    description = str(image.tag_v2.get(_DESCRIPTION, ""))
    if _HIDDEN_PAGES.search(description):
        return True
    size, mode = image.size[::-1], image.mode
    for page in range(1, getattr(image, "n_frames", 1)):
        image.seek(page)
        is_marked = image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK
        if not is_marked and ("<OME" in description or image.mode != mode or not _is_shrunk(image.size[::-1], size)):
            return True
    return False


def _is_shrunk(size: tuple[int, int], whole: tuple[int, int]) -> bool:
    return size[0] < whole[0] and abs(size[0] * whole[1] - size[1] * whole[0]) <= sum(whole)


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
    except SystemError:  # Python 3.11 fails now and then to parse the header while another thread parses too
        return npy_array(data)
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
    first, middle, last = values.shape
    if last == channels or array.ndim == 2:
        return values
    if first == channels:
        return np.moveaxis(values, 0, 2)
    if 2 * last <= min(first, middle):
        return values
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
            stacks = _stacks_in(file)
            first = stacks[0].keyframe
            _check_stacks(stacks, first, len(data))
            bands = np.concatenate([_planes_last(one) for one in stacks], axis=2)
            orientation = first.tags.valueof(ORIENTATION, 1)
    except BadMediaError:
        raise
    except Exception as error:  # its decoders raise many types
        raise BadMediaError(f"it is a TIFF that cannot be decoded ({error})") from error
    return upright(as_image(bands), int(orientation) if orientation in range(9) else 1)


def _stacks_in(file: Any) -> list[Any]:
    """Its series of pages, without previews and masks. All have one size."""
    stacks = [one for one in file.series if not one.keyframe.subfiletype & _PREVIEW_OR_MASK] or file.series[:1]
    sizes = [(one.keyframe.imagelength, one.keyframe.imagewidth) for one in stacks]
    for stack, size in zip(stacks, sizes, strict=True):
        is_alike = stack.keyframe.samplesperpixel == stacks[0].keyframe.samplesperpixel and not file.is_ome
        if size != sizes[0] and not (is_alike and _is_shrunk(size, sizes[0])):
            raise BadMediaError(f"it holds images of the sizes {sizes[0]} and {size}; save each size as a file")
    return [stack for stack, size in zip(stacks, sizes, strict=True) if size == sizes[0]]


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

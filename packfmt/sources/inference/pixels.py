"""The channels and the dtype of an image field, from what its files hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packfmt.codecs.image.bands import UndecidedError, bands_of
from packfmt.codecs.image.checks import SAMPLE_FORMAT, has_16_bits
from packfmt.codecs.image.decode import BITS_PER_SAMPLE, is_16_bit_grey, opened
from packfmt.codecs.image.values import has_bands
from packfmt.fields import Image
from packfmt.fields.pixels import MAX_CHANNELS, PIXEL_DTYPES, TILES

# Those whose values another dtype holds. Of the wider integers, the build refuses a value that would change.
_HELD_AS = {"bool": "uint8", "int8": "int16", **dict.fromkeys(("int32", "uint32", "int64", "uint64"), "float32")}


def field_in(data: bytes, channels: int | None = None, dtype: Any = None) -> Image:
    """The one that keeps a file's values. The arguments are those that the user has given. Raises BadMediaError."""
    if has_bands(data):
        bands = bands_of(data, channels)
        dtype = dtype or _HELD_AS.get(bands.dtype.name, bands.dtype.name)
        if bands.dtype.kind == "f" and dtype == bands.dtype.name and dtype not in PIXEL_DTYPES:
            raise UndecidedError(f"its pixels are {dtype}; to have them rounded, give --dtype float32")
        if not channels and bands.shape[2] > MAX_CHANNELS:
            raise UndecidedError(
                f"it has {bands.shape[2]:,} bands or pages, and an image holds up to {MAX_CHANNELS}; "
                "keep the first of them with --channels, or give all to a Writer as the frames of a Video"
            )
        return Image(channels=channels or bands.shape[2], dtype=dtype, codec=TILES)
    with opened(data) as image:
        tags = getattr(image, "tag_v2", {})
        if 2 in tags.get(SAMPLE_FORMAT, ()) and tags.get(BITS_PER_SAMPLE, (32,))[0] <= 16:
            return Image(channels=1, dtype="int16")
        if image.mode in ("F", "I") and not is_16_bit_grey(image):
            return Image(channels=1, dtype="float32")
        if has_16_bits(image, data):
            return Image(channels=1 if is_16_bit_grey(image) else 3, dtype="uint16")
    return Image()


def commonest(fields: Sequence[Image]) -> Image:
    """The dtype that most have, or RGB. Grey images fit among those in colour."""
    dtype, count = Counter(field.dtype for field in fields).most_common(1)[0]
    if 2 * count <= len(fields):
        return Image()
    alike = [field for field in fields if field.dtype == dtype]
    chosen = Counter(alike).most_common(1)[0][0]
    return replace(chosen, channels=3) if {field.channels for field in alike} == {1, 3} else chosen

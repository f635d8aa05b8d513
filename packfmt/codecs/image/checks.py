"""Refusing image files of which a field would lose a part: bands, or the depth of their values."""

from typing import Any

import numpy as np

from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.decode import BITS_PER_SAMPLE, grey_16_of, is_16_bit_grey, is_opaque, rgb_of, rgba_of

SAMPLES_PER_PIXEL, SAMPLE_FORMAT = 277, 339
_DARK = 32  # of 255; values of up to 13 bits stay below this


def check_pixel_type(image: Any) -> None:
    """Refuse values that have no agreed place between black and white."""
    tags = getattr(image, "tag_v2", {})
    is_signed = 2 in tags.get(SAMPLE_FORMAT, ())
    if image.mode == "F" or is_signed or (image.mode == "I" and not is_16_bit_grey(image)):
        bits = tags.get(BITS_PER_SAMPLE, (32,))[0]
        integers = "signed integers" if is_signed else "integers"
        kind = f"{bits}-bit {'floats' if image.mode == 'F' else integers}"
        raise BadMediaError(
            f"its pixels are {kind}, which an image of 0 to 255 cannot hold; "
            "keep its values with --channels 1 --dtype float32, or in an Image(channels=1, dtype='float32')"
        )


def is_high_bit_depth(image: Any, data: bytes) -> bool:
    """Whether a file has more than 8 bits a sample. Pillow opens 16-bit colour as 8 bits, so its mode does not tell."""
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(BITS_PER_SAMPLE, (1,))) > 8)
    if image.format == "PNG":
        return data[24] > 8
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name != "raw":
        return bool(image.tile[0].args[-1] > 255)
    if image.format == "AVIF":
        return bool(data[data.find(b"av1C") + 6] & 0x40)
    return is_16_bit_grey(image)


def has_16_bits(image: Any, data: bytes) -> bool:
    """Whether its values may be measurements. The 10 or 12 bits of an AVIF only make a photo's colours smoother."""
    return is_high_bit_depth(image, data) and image.format != "AVIF"


def is_cut_to_8_bits(image: Any) -> bool:
    """For a PIL image in colour. It shows its file's depth only until it is loaded, unless that is a TIFF."""
    tiles_tell = any(";16" in str(tile.args) for tile in getattr(image, "tile", ())) and image.format != "BMP"
    tags_tell = max(getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE, (8,))) > 8
    return image.mode in ("RGB", "RGBA") and (tiles_tell or tags_tell)


def check_all_bits_kept(image: Any) -> None:
    if is_cut_to_8_bits(image):
        raise BadMediaError("a PIL image in colour keeps only 8 of this file's 16 bits; give its path or its bytes")


def check_brightness(image: Any) -> None:
    """For an image of 16 bits that is to load with 8. Zeros and the brightest tenth may be holes or hot pixels."""
    if is_16_bit_grey(image):
        samples = grey_16_of(image)
        if not samples.any():  # it is black in any case
            return
        lookup_table = samples[samples > 0] >> 8
    else:
        pixels = rgb_of(image)
        lookup_table = pixels[pixels > 0]
    if np.count_nonzero(lookup_table >= _DARK) <= len(lookup_table) // 10:
        raise BadMediaError(
            "it has 16 bits, and would be nearly black with 8; build with --dtype uint16 to keep its values, or with "
            "--dtype uint8 to have it scaled; a Writer takes it in an Image(dtype='uint16'), or as pixels of uint8"
        )


def check_bands(image: Any) -> None:
    """A TIFF's further band may be infrared, whatever the file calls it. One that is white all over holds nothing."""
    if image.format != "TIFF":
        return
    bands, known = image.tag_v2.get(SAMPLES_PER_PIXEL, 1), len(image.getbands())
    has_alpha = image.mode in ("RGBA", "LA", "PA")
    if bands > known or (has_alpha and not is_opaque(rgba_of(image))):
        shown = 1 if known - has_alpha == 1 else 3
        raise BadMediaError(
            f"it is a TIFF of {bands} bands, of which this field holds {shown}; keep all with --channels {bands} or in "
            f"an Image(channels={bands}), or leave out the further ones with --channels {shown}"
        )

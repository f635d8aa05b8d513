"""Which picture files DALI reads as Pillow does, and what to do about the others."""

import re
from typing import Any

from packfmt.base.errors import BadMediaError
from packfmt.codecs.decode import BITS_PER_SAMPLE, is_deep_grey, opened, rgb_of
from packfmt.codecs.jpeg import JPEG_START

ORIENTATION = 274
_PHOTOMETRIC, _SAMPLES_PER_PIXEL, PLANAR, SAMPLE_FORMAT = 262, 277, 284, 339
_TIFF_COMPRESSIONS = ("raw", "tiff_lzw", "packbits", "tiff_adobe_deflate", "group4", "jpeg")
_MODES_WITHIN_RGB = ("RGB", "L", "P", "1")
_PNG_HEADER_END = 33
_PNG_CHUNK_FOR_DALI = re.compile(rb"IDAT|PLTE|[a-z][A-Za-z][A-Z][A-Za-z]")  # the last is any that a reader may skip


def check_pixel_type(image: Any) -> None:
    """Refuse values that have no agreed place between black and white."""
    tags = getattr(image, "tag_v2", {})
    is_signed = 2 in tags.get(SAMPLE_FORMAT, ())
    if image.mode == "F" or is_signed or (image.mode == "I" and not is_deep_grey(image)):
        bits = tags.get(BITS_PER_SAMPLE, (32,))[0]
        kind = f"{bits}-bit {'floats' if image.mode == 'F' else 'signed integers' if is_signed else 'integers'}"
        raise BadMediaError(
            f"its pixels are {kind}, which an image of 0 to 255 cannot hold; "
            "keep its values with --channels 1 --dtype float32, or in an Image(channels=1, dtype='float32')"
        )


def unportable_kind(image: Any) -> str | None:
    """What kind of file this is, if DALI would fail on it or give another picture than Pillow."""
    kind = image.format
    if kind == "BMP":
        portable = image.info.get("compression") == 0 and ";1" not in str(image.tile[0].args[0])[3:]
    elif kind == "TIFF":
        tags = image.tag_v2
        portable = (
            image.mode in _MODES_WITHIN_RGB
            and image.info.get("compression") in _TIFF_COMPRESSIONS
            and BITS_PER_SAMPLE in tags
            and tags.get(ORIENTATION, 1) == 1
            and tags.get(_PHOTOMETRIC) != 0  # white is zero
            and tags.get(PLANAR, 1) == 1
            and tags.get(_SAMPLES_PER_PIXEL, 1) == len(image.getbands())
        )
    elif kind == "PPM":
        portable = image.mode in ("RGB", "L") and image.tile[0].codec_name == "raw"
    elif kind == "PNG":
        portable = not image.info.get("default_image")  # DALI would give the first frame of the animation instead
    else:
        portable = kind in ("JPEG", "MPO", "WEBP") or (kind == "JPEG2000" and image.mode in ("RGB", "L"))
    if portable:
        return None
    return str(kind) if kind in ("GIF", "AVIF") else f"unusual {kind}"


def is_deep(image: Any, data: bytes) -> bool:
    """Whether a file has more than 8 bits a sample. Pillow opens deep colour as 8 bits, so its mode does not tell."""
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(BITS_PER_SAMPLE, (1,))) > 8)
    if image.format == "PNG":
        return data[24] > 8
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0].codec_name != "raw":
        return bool(image.tile[0].args[-1] > 255)
    if image.format == "AVIF":
        return bool(data[data.find(b"av1C") + 6] & 0x40)
    return is_deep_grey(image)


def fits_in_rgb(image: Any, data: bytes) -> bool:
    """Whether one picture of 8-bit RGB holds all that a file does: no deeper values, alpha, band or frame."""
    return (
        image.mode in _MODES_WITHIN_RGB
        and not is_deep(image, data)
        and not image.has_transparency_data
        and getattr(image, "tag_v2", {}).get(_SAMPLES_PER_PIXEL, 1) <= len(image.getbands())
        and not getattr(image, "is_animated", False)
    )


def portable_bytes(data: bytes) -> bytes:
    """A stored picture as a file that DALI reads: itself, or else Pillow's pixels as a PPM. Raises BadMediaError."""
    is_png = data.startswith(b"\x89PNG")
    has_odd_chunk = is_png and _has_odd_chunk(data)
    if data.startswith((JPEG_START, b"RIFF")) or (is_png and not has_odd_chunk and not _is_animated_png(data)):
        return data
    with opened(data) as image:
        if not has_odd_chunk and not unportable_kind(image):
            return data
        pixels = rgb_of(image)
    return b"P6 %d %d 255\n" % (pixels.shape[1], pixels.shape[0]) + pixels.tobytes()


def _is_animated_png(data: bytes) -> bool:
    return data.find(b"acTL", 0, data.find(b"IDAT")) >= 0


def _has_odd_chunk(png: bytes) -> bool:
    """Whether there is a chunk that Pillow passes over and DALI refuses, such as an unknown critical one."""
    at = _PNG_HEADER_END
    while (name := png[at + 4 : at + 8]) != b"IEND":
        if not _PNG_CHUNK_FOR_DALI.fullmatch(name):
            return True
        at += 12 + int.from_bytes(png[at : at + 4], "big")  # the length, the name and the CRC take 12 bytes
    return False

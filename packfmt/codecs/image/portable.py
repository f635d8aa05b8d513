"""Which image files DALI reads as Pillow does, and what to do about the others."""

import re
from typing import Any

from packfmt.base.arrays import NDArray
from packfmt.codecs.image.checks import SAMPLES_PER_PIXEL, is_high_bit_depth
from packfmt.codecs.image.decode import BITS_PER_SAMPLE, opened, rgb_of
from packfmt.codecs.image.jpeg import JPEG_START
from packfmt.codecs.image.jpeg_check import header_segments
from packfmt.codecs.image.orientation import ORIENTATION, exif_orientation

PHOTOMETRIC, PLANAR = 262, 284
_JPEG_FRAMES, _EXIF_SEGMENT, _ADOBE_SEGMENT = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA), 0xE1, 0xEE
_FOUR_COMPONENTS = re.compile(rb"\xff[\xc0-\xca]\0\x14\x08")
_TIFF_COMPRESSIONS = ("raw", "tiff_lzw", "packbits", "tiff_adobe_deflate", "group4", "jpeg")
_MODES_WITHIN_RGB = ("RGB", "L", "P", "1")
_PNG_HEADER_END, _RIFF_HEADER_END = 33, 12
_PNG_CHUNK_FOR_DALI = re.compile(rb"IDAT|PLTE|[a-z][A-Za-z][A-Z][A-Za-z]")  # the last is any that a reader may skip


def unportable_kind(image: Any) -> str | None:
    """What kind of file this is, if DALI would fail on it or give another image than Pillow."""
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
            and tags.get(PHOTOMETRIC) != 0  # white is zero
            and tags.get(PLANAR, 1) == 1
            and tags.get(SAMPLES_PER_PIXEL, 1) == len(image.getbands())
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


def fits_in_rgb(image: Any, data: bytes) -> bool:
    """Whether one image of 8-bit RGB holds all that a file does: no further bit, alpha, band or frame."""
    return (
        image.mode in _MODES_WITHIN_RGB
        and not is_high_bit_depth(image, data)
        and not image.has_transparency_data
        and getattr(image, "tag_v2", {}).get(SAMPLES_PER_PIXEL, 1) <= len(image.getbands())
        and not getattr(image, "is_animated", False)
    )


def portable_bytes(data: bytes, background: int = 0) -> bytes:
    """A stored image as a file that DALI reads: itself, or else Pillow's pixels. Raises BadMediaError."""
    if not background and _is_read_alike(data):
        return data
    with opened(data) as image:
        return ppm_of(rgb_of(image, background=background))


def without_orientation(data: bytes) -> bytes:
    """The same image in a file that no decoder turns. Raises BadMediaError."""
    if data.startswith(JPEG_START):
        segments, end = header_segments(data)
        others = [segment for marker, segment in segments if marker != _EXIF_SEGMENT]
        if len(others) == len(segments):
            return data
        with opened(data) as image:
            return data if exif_orientation(image) == 1 else b"".join([data[:2], *others, data[end:]])
    if b"eXIf" not in data and b"EXIF" not in data:  # the chunks of PNG and WebP
        return data
    with opened(data) as image:
        return data if exif_orientation(image) == 1 else ppm_of(rgb_of(image))


def ppm_of(pixels: NDArray) -> bytes:
    height, width, channels = pixels.shape
    return b"P%d %d %d 255\n" % (5 if channels == 1 else 6, width, height) + pixels.tobytes()


def _is_read_alike(data: bytes) -> bool:
    if data.startswith(JPEG_START):
        return not _is_unmarked_cmyk(data)
    is_png = data.startswith(b"\x89PNG")
    if is_png and _has_odd_chunk(data):
        return False
    if data.startswith(b"RIFF"):
        return not _has_exif_after_padding(data)
    if is_png and not _is_animated_png(data):
        return True
    with opened(data) as image:
        return not unportable_kind(image)


def _is_unmarked_cmyk(jpeg: bytes) -> bool:
    """Pillow takes all inks to be inverted, and DALI only those that Adobe's segment marks."""
    segments = dict(header_segments(jpeg)[0])
    has_four_inks = any(_FOUR_COMPONENTS.match(segments.get(marker, b"")[-22:]) for marker in _JPEG_FRAMES)
    return has_four_inks and b"Adobe" not in segments.get(_ADOBE_SEGMENT, b"")


def _has_exif_after_padding(webp: bytes) -> bool:
    """DALI looks for EXIF without allowing for the byte that follows a chunk of an odd size, and then fails."""
    at, has_padding = _RIFF_HEADER_END, False
    while at < len(webp) and webp[at : at + 4] != b"EXIF":
        size = int.from_bytes(webp[at + 4 : at + 8], "little")
        has_padding |= size % 2 == 1
        at += 8 + size + size % 2
    return has_padding and at < len(webp)


def _is_animated_png(data: bytes) -> bool:
    return data.find(b"acTL", 0, data.find(b"IDAT")) >= 0


def _has_odd_chunk(png: bytes) -> bool:
    """Whether there is a chunk that Pillow passes over and DALI refuses, such as an unknown critical one."""
    at = _PNG_HEADER_END
    while png[at + 4 : at + 8] != b"IEND":
        if not _PNG_CHUNK_FOR_DALI.fullmatch(png, at + 4, at + 8):
            return True
        at += 12 + int.from_bytes(png[at : at + 4], "big")  # the length, the name and the CRC take 12 bytes
    return False

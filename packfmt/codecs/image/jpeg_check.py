"""Telling a damaged JPEG from one with a harmless quirk, as cameras and editors write them."""

import re

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.decode import is_plain_jpeg
from packfmt.codecs.libraries import simplejpeg

_MARKER = re.compile(rb"\xff+([^\x00\xff])")
_SCAN, _APPLICATION_SEGMENTS, _SEQUENTIAL_FRAMES = 0xDA, range(0xE0, 0xF0), (0xC0, 0xC1, 0xC9)
_WITHOUT_LENGTH = (0x01, *range(0xD0, 0xDA))
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
_DAMAGE = re.compile(r"Corrupt JPEG data|Premature end")
# Before a restart marker, stray bytes mean that the blocks before them were misread.
_STRAY_BYTES_AFTER_A_SCAN = re.compile(r"extraneous bytes before marker 0x(?!d[0-7])")


def checked_pixels(data: bytes, size: tuple[int, int]) -> NDArray | None:
    """Decode strictly, since Pillow paints over damage in silence. Gives the pixels if they are Pillow's too."""
    if not simplejpeg:
        return None
    try:
        pixels: NDArray = simplejpeg.decode_jpeg(data, strict=True)
        return pixels if is_plain_jpeg(data, size) else None
    except (ValueError, KeyError):
        pass
    try:  # the decoder names only its first complaint, so a quirk would hide the damage after it
        simplejpeg.decode_jpeg(_without_quirks(data), strict=True)
    except (ValueError, KeyError) as error:
        if _DAMAGE.search(str(error)) and not _STRAY_BYTES_AFTER_A_SCAN.search(str(error)):
            raise BadMediaError(f"it is a damaged or truncated JPEG ({error})") from error
    return None


def without_stray_bytes(data: bytes) -> bytes:
    """The same file, less any bytes between its header's segments. DALI refuses those, and they mean nothing."""
    segments, end = header_segments(data)
    if 2 + sum(len(segment) for _, segment in segments) == end:
        return data
    return b"".join([data[:2], *(segment for _, segment in segments), data[end:]])


def _without_quirks(data: bytes) -> bytes:
    """The same coded blocks, with no metadata and a regular scan header."""
    segments, end = header_segments(data)
    is_sequential = any(marker in _SEQUENTIAL_FRAMES for marker, _ in segments)
    header = b"".join(segment for marker, segment in segments if marker not in _APPLICATION_SEGMENTS)
    if is_sequential:  # decoders ignore the scan's choice of coefficients
        header = header[: -len(_ALL_COEFFICIENTS)] + _ALL_COEFFICIENTS
    return data[:2] + header + data[end:]


def header_segments(data: bytes) -> tuple[list[tuple[int, bytes]], int]:
    """The marker and the bytes of each segment up to the first scan's, and where that one ends."""
    segments, end = [], 2
    while found := _MARKER.search(data, end):
        marker, end = found[1][0], found.end()
        if marker in _WITHOUT_LENGTH:
            continue
        length = int.from_bytes(data[end : end + 2], "big")
        end += max(length, 2)
        if length >= 2:
            segments.append((marker, data[found.start() : end]))
        if marker == _SCAN:
            break
    return segments, end

"""Encoding JPEGs, and decoding only the rows down to a crop's last."""

import io

import PIL.Image

from packfmt.base.arrays import NDArray

JPEG_START = b"\xff\xd8\xff"
MAX_JPEG_SIDE = 65500

_BASELINE_FRAME, _SCAN = 0xC0, 0xDA
_FULL_CHROMA_QUALITY = 95


def encode_jpeg(pixels: NDArray, quality: int) -> bytes:
    """An ordinary baseline JPEG, with a restart marker after each row of blocks."""
    subsampling = "4:4:4" if quality >= _FULL_CHROMA_QUALITY else "4:2:0"
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=subsampling, restart_marker_rows=1)
    return buffer.getvalue()


def top_rows(data: bytes, wanted: int, height: int) -> tuple[bytes | bytearray, int]:
    """A JPEG whose first `wanted` rows decode as those of this one do, and its height.

    Any baseline JPEG can be stopped early, by understating its height.
    """
    rows = wanted + 1  # chroma is interpolated between neighbouring rows
    rows += -rows % 16
    frame = _find_segment(data, _BASELINE_FRAME) if rows < height else 0
    if not frame:
        return data, height
    shorter = bytearray(data)
    shorter[frame + 5 : frame + 7] = rows.to_bytes(2, "big")
    return shorter, rows


def _find_segment(data: bytes, marker: int) -> int:
    """The offset of a segment of the header, or 0."""
    at, last = 2, len(data) - 9
    while at < last and data[at] == 0xFF:
        found = data[at + 1]
        if found == marker:
            return at
        if found in (_SCAN, 0xFF):
            break
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return 0

"""JPEGs of which only the rows under a crop need decoding."""

import io
import re
import struct

import PIL.Image

from packfmt.base.arrays import NDArray

JPEG_START = b"\xff\xd8\xff"
MAX_JPEG_SIDE = 65500

_BASELINE_FRAME, _SCAN = 0xC0, 0xDA
_RESTART_OR_END = re.compile(rb"\xff[\xd0-\xd7\xd9]")
_TABLE_AT = 20  # straight after the JFIF segment
_TABLE_TAG = b"packfmt\0"
# APP9 marker, segment length, tag, file length, offset of the image's height, pixel rows per row of blocks
_TABLE = struct.Struct(">2sH8sIIB")
_FULL_CHROMA_QUALITY = 95


def encode_jpeg(pixels: NDArray, quality: int) -> bytes:
    """An ordinary baseline JPEG, with a restart marker after each row of blocks and a table of where they lie."""
    full_chroma = quality >= _FULL_CHROMA_QUALITY
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(
        buffer, "JPEG", quality=quality, subsampling=0 if full_chroma else 2, restart_marker_rows=1
    )
    data = buffer.getvalue()
    scan = _find_segment(data, _SCAN)
    first_row = scan + 2 + int.from_bytes(data[scan + 2 : scan + 4], "big")
    starts = [first_row, *(marker.end() for marker in _RESTART_OR_END.finditer(data, first_row))]
    added = _TABLE.size + 4 * len(starts)
    height_at = _find_segment(data, _BASELINE_FRAME) + 5 + added
    table = _TABLE.pack(b"\xff\xe9", added - 2, _TABLE_TAG, len(data) + added, height_at, 8 if full_chroma else 16)
    offsets = struct.pack(f">{len(starts)}I", *(start + added for start in starts))
    return b"".join([data[:_TABLE_AT], table, offsets, data[_TABLE_AT:]])


def cut_rows(data: bytes, top: int, bottom: int, height: int) -> tuple[bytes | bytearray, int, int]:
    """A JPEG that holds at least the pixel rows top to bottom, its first row, and its height.

    Those rows decode exactly as they do in the whole image.
    """
    # Chroma is interpolated between neighbouring rows, so one more is needed on each side.
    top, bottom = max(top - 1, 0), min(bottom + 1, height)
    if data[_TABLE_AT + 4 : _TABLE_AT + 12] == _TABLE_TAG:
        try:
            return _cut_by_table(data, top, bottom, height)
        except (ValueError, IndexError, ZeroDivisionError, struct.error):
            pass  # another program rewrote the file and kept the table
    # Any baseline JPEG can be stopped early, by understating its height.
    bottom += -bottom % 16
    frame = _find_segment(data, _BASELINE_FRAME) if bottom < height else 0
    if not frame:
        return data, 0, height
    shorter = bytearray(data)
    shorter[frame + 5 : frame + 7] = bottom.to_bytes(2, "big")
    return shorter, 0, bottom


def _cut_by_table(data: bytes, top: int, bottom: int, height: int) -> tuple[bytearray, int, int]:
    _, _, _, length, height_at, step = _TABLE.unpack_from(data, _TABLE_AT)
    starts = struct.unpack_from(f">{-(-height // step) + 1}I", data, _TABLE_AT + _TABLE.size)
    first, stop = top // step, -(-bottom // step)
    if length != len(data) or starts[-1] != length or data[starts[stop] - 2] != 0xFF:
        raise ValueError("the table does not describe this file")
    view = memoryview(data)
    band = bytearray(view[: starts[0]])
    band += view[starts[first] : starts[stop]]
    rows = min(stop * step, height) - first * step
    band[height_at : height_at + 2] = rows.to_bytes(2, "big")
    if first % 8:  # restart markers count 0 to 7 from the top of the image
        shift = starts[0] - starts[first] - 1
        for number, start in enumerate(starts[first + 1 : stop]):
            band[start + shift] = 0xD0 + number % 8
    band[-1] = 0xD9
    return band, first * step, rows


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

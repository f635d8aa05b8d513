"""Encoding PNGs."""

import io
import struct
import zlib

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray

PNG_START = b"\x89PNG\r\n\x1a\n"

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_LEVEL = 3


def png_can_hold(pixels: NDArray) -> bool:
    return pixels.dtype in (np.uint8, np.uint16) and pixels.shape[2] in _COLOUR_TYPES


def encode_colours(pixels: NDArray) -> bytes:
    """RGB that is all grey is stored as grey."""
    is_grey = pixels.shape[2] == 3 and (pixels == pixels[..., :1]).all()
    return encode_png(pixels[..., :1] if is_grey else pixels)


def encode_png(pixels: NDArray) -> bytes:
    """From [H, W], or from pixels that `png_can_hold`."""
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.ndim == 3 and pixels.dtype == np.uint16:
        return _with_16_bit_channels(pixels)
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "PNG", compress_level=_LEVEL)
    return buffer.getvalue()


def _with_16_bit_channels(pixels: NDArray) -> bytes:
    """Pillow has no mode for these."""
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, ">u2").reshape(height, -1).view(np.uint8)
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, _COLOUR_TYPES[channels]),
        b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).data, _LEVEL),  # each row starts with the filter 0
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return PNG_START + b"".join(framed)

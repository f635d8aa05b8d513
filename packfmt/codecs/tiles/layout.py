"""An image as a header, the ends of its tiles, and the tiles."""

import struct
from itertools import product
from typing import Any

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.codecs.tiles.planes import decode_plane, encode_plane
from packfmt.fields.pixels import MAX_CHANNELS, PIXEL_DTYPES

SIDE = 64
_MAGIC = b"\x89TIL"
_HEADER = struct.Struct("<4sIIHH")
_SMALLEST_PLANE = 4


def encode_tiles(pixels: NDArray) -> bytes:
    """From [H, W, C] in one of PIXEL_DTYPES. Raises BadMediaError."""
    pixels = np.ascontiguousarray(pixels)
    (height, width, channels), dtype = pixels.shape, PIXEL_DTYPES.index(pixels.dtype.name)
    if core.kernels:
        data = core.native.tiles(pixels, (height, width), (dtype, channels))
    else:
        words = pixels.view(_word_of(pixels.dtype))
        corners = product(range(0, height, SIDE), range(0, width, SIDE))
        tiles = [_encode_tile(words[top : top + SIDE, left : left + SIDE]) for top, left in corners]
        ends = _HEADER.size + 4 * len(tiles) + np.cumsum(list(map(len, tiles)))
        data = b"".join([_HEADER.pack(_MAGIC, height, width, channels, dtype), ends.astype("<u4").tobytes(), *tiles])
    if data is None or len(data) > MAX_VALUE_BYTES:
        raise BadMediaError("its tiles take more than the limit of 2 GiB")
    return data


def has_wide_items(data: Any) -> bool:
    """By its header, which is yet to be checked."""
    return any(memoryview(data)[_HEADER.size - 2 : _HEADER.size])


class TiledImage:
    """Stored bytes, which are not trusted. Its methods raise BadMediaError."""

    def __init__(self, data: bytes) -> None:
        magic, height, width, self.channels, dtype = _HEADER.unpack_from(data[: _HEADER.size].ljust(_HEADER.size))
        if magic != _MAGIC or not (
            height and width and 1 <= self.channels <= MAX_CHANNELS and dtype < len(PIXEL_DTYPES)
        ):
            raise BadMediaError("the header of its tiles is damaged")
        self.size: tuple[int, int] = (height, width)
        self.dtype = np.dtype(PIXEL_DTYPES[dtype])
        self.data, self._word = data, _word_of(self.dtype)
        self._planes = self.channels * self.dtype.itemsize // self._word.itemsize
        self._columns = -(-width // SIDE)
        count = self._columns * -(-height // SIDE)
        if len(data) < _HEADER.size + count * (4 + _SMALLEST_PLANE * self._planes):
            raise BadMediaError("its tiles are cut short")
        self._offsets = [_HEADER.size + 4 * count, *np.frombuffer(data, "<u4", count, _HEADER.size).tolist()]

    def pixels(self, view: tuple[int, int, int, int] | None = None) -> NDArray:
        """[H, W, C] of a rectangle, for which only its own tiles are decoded."""
        top, left, height, width = view or (0, 0, *self.size)
        rows = range(top // SIDE, (top + height - 1) // SIDE + 1)
        columns = range(left // SIDE, (left + width - 1) // SIDE + 1)
        try:
            words = np.vstack([np.hstack([self._tile(row, column) for column in columns]) for row in rows])
        except ValueError as error:
            raise BadMediaError(f"one of its tiles is damaged ({error})") from error
        return words.view(self.dtype)[top % SIDE : top % SIDE + height, left % SIDE : left % SIDE + width]

    def _tile(self, row: int, column: int) -> NDArray:
        number = row * self._columns + column
        start, end = self._offsets[number : number + 2]
        if not self._offsets[0] <= start <= end <= len(self.data):
            raise ValueError("it lies outside the image's bytes")
        shape = min(SIDE, self.size[0] - SIDE * row), min(SIDE, self.size[1] - SIDE * column)
        words, previous = np.empty((*shape, self._planes), self._word), None
        for plane in range(self._planes):
            size = int.from_bytes(self.data[start : start + 2], "little")
            if not 0 < size <= end - start - 2:
                raise ValueError("a plane does not fit in it")
            previous = decode_plane(np.frombuffer(self.data, np.uint8, size, start + 2), shape, self._word, previous)
            words[..., plane], start = previous, start + 2 + size
        if start != end:
            raise ValueError("it has bytes after its planes")
        return words


def _word_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A float32 is two words."""
    return np.dtype(np.uint8 if dtype == np.uint8 else np.uint16)


def _encode_tile(words: NDArray) -> bytes:
    planes = list(np.ascontiguousarray(np.moveaxis(words, 2, 0)))
    encoded = map(encode_plane, planes, [None, *planes])
    return b"".join(len(plane).to_bytes(2, "little") + plane for plane in encoded)

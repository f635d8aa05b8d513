"""A group of rows: fixed-size slots, then the values that vary in size, then null flags."""

import math
import threading
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import zstandard

from packfmt.base.arrays import NDArray, edges_of, objects, pieces
from packfmt.format.layout import Layout
from packfmt.format.limits import MAX_DECOMPRESSED_BYTES, MAX_VALUE_BYTES
from packfmt.format.records import ROWS, Key, Records
from packfmt.format.schema import Array, Field

ROW_BYTES: Key = ("", "row_bytes")
_WORTHWHILE_RATIO = 0.9

_local = threading.local()


def encode_texts(texts: Iterable[str]) -> Iterator[bytes]:
    """UTF-8, in which file names that are not valid Unicode keep their bytes."""
    return map(str.encode, texts, repeat("utf-8"), repeat("surrogateescape"))


def decode_texts(texts: Iterable[bytes]) -> Iterator[str]:
    return map(bytes.decode, texts, repeat("utf-8"), repeat("surrogateescape"))


def lengths_of(values: NDArray) -> NDArray:
    return np.fromiter(map(len, values), np.int64, len(values))


def encode_rows(layout: Layout, records: Records) -> dict[Key, NDArray]:
    """Each record's row, its heap values, and the bytes that they take together."""
    rows = np.zeros((len(records), layout.stride), np.uint8)
    sizes = np.full(len(records), layout.stride, np.int64)
    arrays: dict[Key, NDArray] = {ROWS: rows, ROW_BYTES: sizes}
    heap_fields = set(layout.heap_fields)
    for name in layout.row_fields:
        field, values, slot = layout.schema[name], records[name, "value"], layout.slot_view(rows, name)
        if name not in heap_fields:
            slot[...] = values
            continue
        if isinstance(field, Array):
            varying = [axis for axis, length in enumerate(field.shape) if length is None]
            slot[...] = np.array([value.shape for value in values])[:, varying]
            values = objects(map(np.ndarray.tobytes, values))
        elif field is str:
            values = objects(encode_texts(values))
        lengths = lengths_of(values)
        if not isinstance(field, Array):
            slot[:, 0] = lengths
        arrays[name, "heap"] = values
        sizes += lengths
    return arrays


def join_group(layout: Layout, encoded: Records, start: int, stop: int) -> Any:
    """The uncompressed bytes of one group, from what `encode_rows` gave."""
    parts: list[Any] = [encoded[ROWS][start:stop].reshape(-1)]
    for name in layout.heap_fields:
        parts.extend(encoded[name, "heap"][start:stop])
    nulls = {key[0]: flags[start:stop] for key, flags in encoded.arrays.items() if key[1] == "null"}
    if any(nulls[name].any() for name in layout.row_fields if name in nulls):
        parts.extend(nulls[name].tobytes() if name in nulls else bytes(stop - start) for name in layout.row_fields)
    return parts[0] if len(parts) == 1 else b"".join(parts)


def compress_group(raw: Any) -> Any:
    """A zstd frame, or the same bytes where that saves too little to be worth decompressing."""
    if not 0 < len(raw) <= MAX_DECOMPRESSED_BYTES:
        return raw
    if not hasattr(_local, "compressor"):
        _local.compressor = zstandard.ZstdCompressor(level=3)
    frame = _local.compressor.compress(raw)
    return frame if len(frame) < len(raw) * _WORTHWHILE_RATIO else raw


class Group:
    """A group as read. Raises ValueError for bytes that are not a valid one."""

    def __init__(self, layout: Layout, stored: memoryview, raw_size: int, count: int) -> None:
        self._layout = layout
        self._raw = stored if len(stored) == raw_size else memoryview(_decompress(stored, raw_size))
        end = count * layout.stride
        if end > raw_size:
            raise ValueError("a group is too short for its rows")
        self.rows = np.frombuffer(self._raw, np.uint8, end).reshape(count, layout.stride)
        self._heaps: dict[str, NDArray] = {}
        for name in layout.heap_fields:
            self._heaps[name] = end + edges_of(_value_sizes(layout.schema[name], layout.slot_view(self.rows, name)))
            end = int(self._heaps[name][-1])
        self.nulls: NDArray | None = None
        if end != raw_size:
            if end + count * len(layout.row_fields) != raw_size:
                raise ValueError("a group's lengths do not add up to its size")
            self.nulls = np.frombuffer(self._raw, np.uint8, offset=end).reshape(-1, count) != 0

    def heap_values(self, name: str, rows: NDArray | slice) -> NDArray:
        """Copies of one field's values in the chosen rows."""
        field, edges = self._layout.schema[name], self._heaps[name]
        if not isinstance(rows, slice):
            edges_pairs = zip(edges[rows].tolist(), edges[rows + 1].tolist(), strict=True)
            heap: Any = b"".join([self._raw[start:stop] for start, stop in edges_pairs])
            edges = edges_of(edges[rows + 1] - edges[rows])
        else:
            heap, edges = bytes(self._raw[edges[0] : edges[-1]]), edges - edges[0]
        if not isinstance(field, Array):
            return objects(decode_texts(pieces(heap, edges)) if field is str else pieces(heap, edges))
        values = pieces(np.frombuffer(bytearray(heap), field.dtype), edges // field.dtype.itemsize)
        if len(field.shape) == 1:
            return objects(values)
        shapes = np.tile([length or 0 for length in field.shape], (len(edges) - 1, 1))
        shapes[:, [length is None for length in field.shape]] = self._layout.slot_view(self.rows, name)[rows]
        return objects(map(np.ndarray.reshape, values, shapes.tolist()))


def _value_sizes(field: Field, lengths: NDArray) -> NDArray:
    if not isinstance(field, Array):
        return lengths[:, 0]
    unit = math.prod(length for length in field.shape if length is not None) * field.dtype.itemsize
    sizes: NDArray = lengths.prod(axis=1, dtype=np.float64) * unit  # floats cannot wrap around
    if sizes.max() > MAX_VALUE_BYTES:
        raise ValueError("an array is larger than 2 GiB")
    return sizes.astype(np.int64)


def _decompress(frame: memoryview, raw_size: int) -> bytes:
    if not hasattr(_local, "decompressor"):
        _local.decompressor = zstandard.ZstdDecompressor()
    try:
        if raw_size > MAX_DECOMPRESSED_BYTES or zstandard.frame_content_size(frame) != raw_size:
            raise ValueError("a compressed group claims a size that is wrong or past the limit")
        raw: bytes = _local.decompressor.decompress(frame)
    except zstandard.ZstdError as error:
        raise ValueError(f"a group cannot be decompressed ({error})") from error
    return raw

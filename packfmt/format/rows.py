"""A group of rows: fixed-size slots, then the values that vary in size, then null flags."""

import math
import threading
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import zstandard

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.limits import MAX_DECOMPRESSED_BYTES, MAX_VALUE_BYTES
from packfmt.format.layout import Layout, slot_view
from packfmt.format.records import Records
from packfmt.format.schema import Array, Field, fixed_array

_WORTHWHILE_RATIO = 0.9

_local = threading.local()


def encode_texts(texts: Iterable[str]) -> Iterator[bytes]:
    """UTF-8, in which file names that are not valid Unicode keep their bytes."""
    return map(str.encode, texts, repeat("utf-8"), repeat("surrogateescape"))


def decode_texts(texts: Iterable[bytes]) -> Iterator[str]:
    return map(bytes.decode, texts, repeat("utf-8"), repeat("surrogateescape"))


def lengths_of(values: NDArray) -> NDArray:
    return np.fromiter(map(len, values), np.int64, len(values))


class EncodedRows:
    """The row fields of some records, ready to be cut into groups. `sizes` has the bytes that each record takes."""

    def __init__(self, layout: Layout, records: Records) -> None:
        self._rows = np.zeros((len(records), layout.stride), np.uint8)
        self.sizes = np.full(len(records), layout.stride, np.int64)
        self._heaps: list[NDArray] = []
        self._nulls: list[NDArray | None] = []
        for name in layout.row_fields:
            field, column, slot = layout.schema[name], records.column(name), slot_view(self._rows, layout.slots[name])
            self._nulls.append(column.nulls)
            if fixed_array(field):
                slot[...] = column.values
                continue
            if isinstance(field, Array):
                varying = [axis for axis, length in enumerate(field.shape) if length is None]
                slot[...] = np.array([value.shape for value in column.values])[:, varying]
                heap = objects(map(np.ndarray.tobytes, column.values))
            else:
                heap = objects(encode_texts(column.values)) if field is str else column.values
                slot[:, 0] = lengths_of(heap)
            self._heaps.append(heap)
            self.sizes += lengths_of(heap)

    def group(self, start: int, stop: int) -> Any:
        """The uncompressed bytes of one group."""
        parts: list[Any] = [self._rows[start:stop].reshape(-1)]
        for heap in self._heaps:
            parts.extend(heap[start:stop])
        if any(nulls is not None and nulls[start:stop].any() for nulls in self._nulls):
            parts.extend(bytes(stop - start) if nulls is None else nulls[start:stop].tobytes() for nulls in self._nulls)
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
            self._heaps[name] = end + offsets_of(
                _value_sizes(layout.schema[name], slot_view(self.rows, layout.slots[name]))
            )
            end = int(self._heaps[name][-1])
        self.nulls: NDArray | None = None
        if end != raw_size:
            if end + count * len(layout.row_fields) != raw_size:
                raise ValueError("a group's lengths do not add up to its size")
            self.nulls = np.frombuffer(self._raw, np.uint8, offset=end).reshape(-1, count) != 0

    def heap_values(self, name: str, rows: NDArray | slice) -> NDArray:
        """Copies of one field's values in the chosen rows."""
        field, offsets = self._layout.schema[name], self._heaps[name]
        if not isinstance(rows, slice):
            offsets_pairs = zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
            heap: Any = b"".join([self._raw[start:stop] for start, stop in offsets_pairs])
            offsets = offsets_of(offsets[rows + 1] - offsets[rows])
        else:
            heap, offsets = bytes(self._raw[offsets[0] : offsets[-1]]), offsets - offsets[0]
        if not isinstance(field, Array):
            return objects(decode_texts(pieces(heap, offsets)) if field is str else pieces(heap, offsets))
        values = pieces(np.frombuffer(heap, field.dtype), offsets // field.dtype.itemsize)
        if len(field.shape) > 1:
            shapes = np.tile([length or 0 for length in field.shape], (len(offsets) - 1, 1))
            shapes[:, [n is None for n in field.shape]] = slot_view(self.rows, self._layout.slots[name])[rows]
            values = map(np.ndarray.reshape, values, shapes.tolist())
        return objects(map(np.ndarray.copy, values))  # each with memory of its own, which is freed with it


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

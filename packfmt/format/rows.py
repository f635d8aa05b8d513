"""A group of rows: fixed-size slots, then the values that vary in size, then null flags."""

import threading
from typing import Any

import numpy as np
import zstandard

from packfmt.base.arrays import NDArray, lengths_of, offsets_of
from packfmt.base.limits import MAX_DECOMPRESSED_BYTES
from packfmt.format.layout import Layout, slot_view
from packfmt.format.records import Records

_WORTHWHILE_RATIO = 0.9

_local = threading.local()


class EncodedRows:
    """The row fields of some records, ready to be cut into groups. `sizes` has the bytes that each record takes."""

    def __init__(self, layout: Layout, records: Records) -> None:
        self._rows = np.zeros((len(records), layout.stride), np.uint8)
        self.sizes = np.full(len(records), layout.stride, np.int64)
        self._heaps: list[NDArray] = []
        self._nulls: list[NDArray | None] = []
        for name in layout.row_fields:
            field, column = layout.schema.value_fields[name], records.column(name)
            slots = slot_view(self._rows, layout.slots[name])
            self._nulls.append(column.nulls)
            if field.fixed:
                slots[...] = column.values
                continue
            slots[...], heap = field.to_heap(column.values)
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
            sizes = layout.schema.value_fields[name].heap_sizes(slot_view(self.rows, layout.slots[name]))
            self._heaps[name] = end + offsets_of(sizes)
            end = int(self._heaps[name][-1])
        self.nulls: NDArray | None = None
        if end != raw_size:
            if end + count * len(layout.row_fields) != raw_size:
                raise ValueError("a group's lengths do not add up to its size")
            self.nulls = np.frombuffer(self._raw, np.uint8, offset=end).reshape(-1, count) != 0

    def heap_values(self, name: str, rows: NDArray | slice) -> NDArray:
        """Copies of one field's values in the chosen rows."""
        offsets = self._heaps[name]
        if isinstance(rows, slice):
            heap = bytes(self._raw[offsets[0] : offsets[-1]])
            offsets = offsets - offsets[0]
        else:
            starts, stops = offsets[rows], offsets[rows + 1]
            heap = b"".join(
                [self._raw[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
            )
            offsets = offsets_of(stops - starts)
        slots = slot_view(self.rows, self._layout.slots[name])[rows]
        return self._layout.schema.value_fields[name].from_heap(heap, offsets, slots)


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

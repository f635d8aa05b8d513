"""A series is a value for each frame. It is stored in blocks of frames, so that a clip reads only its own."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, flattened, lengths_of, objects, offsets_of, sums_between
from packfmt.base.text import KIB
from packfmt.fields import Column, ValueField
from packfmt.format.records import Media

_BLOCK_BYTES = 4 * KIB  # a disk reads no less, and smaller blocks would only swell the index


class EncodedSeries(NamedTuple):
    frames: list[bytes]
    """Its blocks."""
    length: int
    block: int
    fps: float


def encode_series(field: ValueField, values: Any, fps: float) -> EncodedSeries:
    """From at least one frame's stored value."""
    if field.fixed:
        parts = [np.ascontiguousarray(values)]
        size = parts[0].nbytes
    else:
        column = field.column_of(values)
        slots, heap = field.to_heap(column.values)
        parts = [slots.astype("<u4"), np.zeros(len(values), bool) if column.nulls is None else column.nulls, heap]
        size = parts[0].nbytes + int(lengths_of(heap).sum())
    block = min(max(_BLOCK_BYTES * len(values) // max(size, 1), 1), len(values))
    blocks = [b"".join(_bytes_of(part[at : at + block]) for part in parts) for at in range(0, len(values), block)]
    return EncodedSeries(blocks, len(values), block, fps)


def media_of_series(values: list[EncodedSeries]) -> Media:
    blocks, *numbers = zip(*values, strict=True)
    return Media(objects(blocks), dict(zip(("frames", "block", "fps"), map(np.array, numbers), strict=True)))


def chosen_values(field: ValueField, media: Media) -> Column:
    """The stored values of all records' `frames`, end to end. Raises ValueError."""
    needed = media.needed()
    assert needed is not None and media.frames is not None
    blocks = [memoryview(block) for block in chain.from_iterable(media.images)]
    owners = np.arange(len(media.images)).repeat(np.diff(needed.offsets))
    most, length = (media.metadata[part][owners].astype(np.int64) for part in ("block", "frames"))
    counts = np.minimum(most, length - needed.numbers * most)
    rows = offsets_of(counts)[needed.picks] + flattened(media.frames)[0] % most[needed.picks]
    ends, sizes = counts * field.slot.nbytes, lengths_of(objects(blocks))
    if (sizes != ends if field.fixed else sizes < ends + counts).any():
        raise ValueError("a block has the wrong size for its frames")
    slots = np.frombuffer(_joined(blocks, 0 * ends, ends), field.slot.dtype).reshape(counts.sum(), *field.slot.shape)
    if field.fixed:
        return Column(slots[rows])
    nulls, heap = np.frombuffer(_joined(blocks, ends, ends + counts), np.uint8), _joined(blocks, ends + counts, sizes)
    lengths = field.heap_sizes(slots)
    if (sums_between(lengths, offsets_of(counts)) != sizes - ends - counts).any():
        raise ValueError("a block's lengths do not add up to its size")
    offsets = offsets_of(lengths)
    chosen = _joined([heap] * len(rows), offsets[rows], offsets[rows + 1])
    return Column(field.from_heap(chosen, offsets_of(lengths[rows]), slots[rows]), nulls[rows] != 0)


def _bytes_of(values: NDArray) -> bytes:
    return b"".join(values) if values.dtype == object else values.tobytes()


def _joined(blocks: list[Any], starts: NDArray, stops: NDArray) -> bytes:
    return b"".join(
        [block[start:stop] for block, start, stop in zip(blocks, starts.tolist(), stops.tolist(), strict=True)]
    )

"""Operations on many extents at once, each with its twin for the reference path."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from xxhash import xxh3_64_intdigest

from packfmt import core
from packfmt.base.arrays import NDArray

Buffer: TypeAlias = Any
"""`bytes`, or a result of `views`, which has only a length and the buffer protocol."""

Destinations = Sequence[Buffer | None] | None
"""For each extent a result of `views` that is to hold it. An extent without one, or cut short, gets new bytes."""


def views(memory: NDArray, offsets: NDArray, sizes: NDArray) -> list[Buffer]:
    """Parts of a flat array of bytes. Each keeps the array alive."""
    if core.kernels:
        return core.native.views(memory, offsets, sizes)
    return _slices(memory.data, offsets, sizes)


def cut(data: memoryview, offsets: NDArray, sizes: NDArray, into: Destinations = None) -> list[Buffer]:
    """Copies of parts of `data`, or of as much of them as it has."""
    if core.kernels:
        return core.native.cut(data, offsets, sizes, into)
    extents: list[Buffer] = []
    for part, out in zip(_slices(data, offsets, sizes), into or [None] * len(sizes), strict=True):
        if out is not None and len(out) == len(part):
            out[:] = part
            extents.append(out)
        else:
            extents.append(bytes(part))
    return extents


def failing(extents: Sequence[Buffer], offsets: NDArray, checksums: NDArray) -> list[int]:
    """The places of the extents that fail their checksums."""
    if core.kernels:
        return core.native.failing(core.kernels, extents, offsets, checksums)
    pairs = zip(map(xxh3_64_intdigest, extents, offsets.tolist()), checksums.tolist(), strict=True)
    return [at for at, (found, expected) in enumerate(pairs) if found != expected]


def _slices(data: memoryview, offsets: NDArray, sizes: NDArray) -> list[memoryview]:
    return [data[start:stop] for start, stop in zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)]

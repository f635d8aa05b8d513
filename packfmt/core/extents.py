"""Steps that take many extents at once, each with its plain twin."""

from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from packfmt import core
from packfmt.base.arrays import NDArray


def cut(data: memoryview, offsets: NDArray, sizes: NDArray) -> list[bytes]:
    """Copies of pieces of `data`, or of as much of them as it has."""
    if core.kernels:
        return core.native.cut(data, offsets, sizes)
    return [bytes(data[start:stop]) for start, stop in zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)]


def paste(pieces: Sequence[bytes], offsets: NDArray, out: NDArray) -> None:
    """Copy each piece into `out`, which is flat and of bytes."""
    if core.kernels:
        core.native.paste(pieces, offsets, out)
        return
    for piece, offset in zip(pieces, offsets.tolist(), strict=True):
        out.data[offset : offset + len(piece)] = piece


def failing(extents: Sequence[bytes], offsets: NDArray, checksums: NDArray) -> list[int]:
    """The places of the extents that fail their checksums."""
    if core.kernels:
        return core.native.failing(core.kernels, extents, offsets, checksums)
    pairs = zip(map(xxh3_64_intdigest, extents, offsets.tolist()), checksums.tolist(), strict=True)
    return [at for at, (found, expected) in enumerate(pairs) if found != expected]

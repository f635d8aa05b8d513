"""Arrays must be contiguous. Numbers are int64, but regions and steps are float64, checksums uint64 and flips bool."""

from collections.abc import Sequence
from typing import Any

from packfmt.base.arrays import NDArray

def kernel_names() -> list[str]:
    """The sets of kernels that this CPU can run, the fastest first."""

def render(
    kernels: str,
    images: Sequence[Any] | NDArray,
    seek_tables: Sequence[bytes] | None,
    sizes: NDArray,
    orientations: NDArray,
    originals: NDArray,
    form: int,
    lookup_table: NDArray | None,
    outputs: tuple[tuple[Any, ...], ...],
    /,
) -> list[int]:
    """Render some rows of a RenderPlan, and give the places of those that it could not.

    codecs/render/native.py has the forms, and codecs/video/h264.py says what a video frame is.
    Each output is (memory, its shape, places, regions, flips, resized_first, interpolation, fill, steps, their count).
    """

def seek_table(file: bytes, /) -> bytes | None:
    """None unless this is a sound JPEG of a kind that the core decodes. Empty if it is too small for a table."""

def failing(kernels: str, extents: Sequence[bytes], seeds: NDArray, checksums: NDArray, /) -> list[int]: ...
def cut(data: memoryview, offsets: NDArray, sizes: NDArray, /) -> list[bytes]: ...
def paste(pieces: Sequence[bytes], offsets: NDArray, out: NDArray, /) -> None: ...
def gather(sources: tuple[NDArray, ...], owners: NDArray, places: NDArray, out: NDArray, /) -> None:
    """`out[n] = sources[owners[n]][places[n]]`. Objects change places with those of `out`, and are not copied."""

def split(rows: NDArray, offsets: NDArray, outs: tuple[NDArray, ...], /) -> None:
    """Fill each of `outs` with the bytes that start at its offset in each row."""

def read(fd: int, offsets: NDArray, sizes: NDArray, /) -> list[bytes]: ...

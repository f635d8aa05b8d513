"""Arrays must be contiguous. Numbers are int64, but regions and ops are float64, checksums uint64 and flips bool."""

from collections.abc import Sequence
from typing import Any, TypedDict

from packfmt.base.arrays import NDArray

class View:
    """A part of an array. `cut` and `read` can fill it."""

    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Output(TypedDict):
    """One result for each image. `regions`, `flips` and `ops` have a row for each."""

    pixels: NDArray
    shape: tuple[int, ...]
    """That of `pixels`: results, height, width and channels."""
    places: NDArray
    """Where each image's result goes in `pixels`."""
    regions: NDArray
    flips: NDArray
    resized_first: bool
    interpolation: int
    fill: tuple[int, ...]
    ops: NDArray | None
    op_count: int

def kernel_names() -> list[str]:
    """The sets of kernels that this CPU can run, the fastest first."""

def render(
    kernels: str,
    images: Sequence[Any] | NDArray,
    seek_tables: Sequence[bytes | View] | None,
    sizes: NDArray,
    orientations: NDArray,
    originals: NDArray,
    form: int,
    lookup_table: NDArray | None,
    outputs: tuple[Output, ...],
    /,
) -> list[int]:
    """Render some rows of a RenderPlan, and give the places of those that it could not.

    codecs/render/native.py has the forms, and codecs/video/h264.py says what a video frame is.
    """

def seek_table(file: bytes, /) -> bytes | None:
    """None unless this is a sound JPEG of a kind that the core decodes. Empty if it is too small for a table."""

def failing(kernels: str, extents: Sequence[bytes | View], seeds: NDArray, checksums: NDArray, /) -> list[int]: ...
def views(memory: NDArray, offsets: NDArray, sizes: NDArray, /) -> list[View]: ...
def cut(
    data: memoryview, offsets: NDArray, sizes: NDArray, into: Sequence[View | None] | None, /
) -> list[bytes | View]: ...
def gather(sources: tuple[NDArray, ...], owners: NDArray, places: NDArray, out: NDArray, /) -> None:
    """`out[n] = sources[owners[n]][places[n]]`. Objects change places with those of `out`, and are not copied."""

def split(rows: NDArray, offsets: NDArray, outs: tuple[NDArray, ...], /) -> None:
    """Fill each of `outs` with the bytes that start at its offset in each row."""

def read(fd: int, offsets: NDArray, sizes: NDArray, into: Sequence[View | None] | None, /) -> list[bytes | View]: ...

"""Arrays must be contiguous. Numbers are int64, but regions are float64, checksums uint64 and flips bool."""

from collections.abc import Sequence

from packfmt.base.arrays import NDArray

def kernel_names() -> list[str]:
    """The sets of kernels that this CPU can run, the fastest first."""

def render(
    kernels: str,
    pictures: Sequence[bytes] | NDArray,
    seek_tables: Sequence[bytes] | None,
    sizes: NDArray,
    regions: NDArray,
    flips: NDArray,
    originals: NDArray,
    first_row: int,
    size: tuple[int, int],
    is_raw: bool,
    resized_first: bool,
    interpolation: int,
    levels: NDArray | None,
    out: NDArray,
    /,
) -> list[int]:
    """Fill `out` with some rows of a RenderPlan, from `first_row` on. Gives the places of those that it could not."""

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

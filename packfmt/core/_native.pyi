"""Arrays must be contiguous. Numbers are int64, but coordinates and ops float64, checksums uint64 and turns bool."""

from collections.abc import Sequence
from typing import Any, TypedDict

from packfmt.base.arrays import NDArray

class View:
    """A part of an array. `cut` and `read` can fill it."""

    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Images(TypedDict):
    """Some rows of a RenderPlan. codecs/render/native.py has the numbers of the forms and the dtypes."""

    stored: Sequence[Any] | NDArray
    """codecs/video/h264.py says what a video frame is."""
    seek_tables: Sequence[bytes | View] | None
    sizes: NDArray
    orientations: NDArray
    backgrounds: NDArray
    originals: NDArray
    form: int
    type: tuple[int, int]
    """The dtype and the channels."""
    inflater: tuple[int, ...]
    """The addresses of libdeflate's functions, or zeros."""
    video: tuple[NDArray, NDArray, NDArray, NDArray] | None
    """If `stored` has packets of H.264: which are key frames, each row's packet, the rows by packet, and `ffmpeg()`."""

class Output(TypedDict):
    """One result for each image. transforms/geometry.py describes the arrays that have a row for each."""

    pixels: NDArray
    shape: tuple[int, ...]
    """That of `pixels`: results, height, width, channels, and the bytes of an item."""
    lookup_table: NDArray | None
    places: NDArray
    """Where each image's result goes in `pixels`."""
    sizes: NDArray
    regions: NDArray
    turns: NDArray
    clips: NDArray | None
    matrices: NDArray | None
    resized_first: bool
    pads: bool
    interpolation: int
    fill: NDArray
    """One pixel: in RGB for colours, and otherwise as `pixels` has them."""
    ops: NDArray | None
    op_count: int

def kernel_names() -> list[str]:
    """The sets of kernels that this CPU can run, the fastest first."""

def render(kernels: str, images: Images, content: int, outputs: tuple[Output, ...], /) -> list[int]:
    """Gives the places of the images that it could not render."""

def seek_table(file: bytes, /) -> bytes | None:
    """None unless this is a sound JPEG of a kind that the core decodes. Empty if it is too small for a table."""

def baseline(file: bytes, /) -> bytes | None: ...
def tiles(pixels: NDArray, size: tuple[int, int], type: tuple[int, int], /) -> bytes | None: ...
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
def short_decimals(texts: Sequence[str], values: NDArray, shapes: NDArray, /) -> None:
    """Fill `values` and `shapes`, which are uint16, as text/decimal.h describes them."""

"""What a codec does, and the plan from which it renders."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.prepare import Encoding, Picture
from packfmt.transforms.crops import Geometry

Failures = dict[int, BadMediaError]
"""The rows that could not be rendered, each with its reason."""


class Cut(NamedTuple):
    """One row of Cuts, in plain numbers."""

    region: tuple[float, float, float, float]
    view: tuple[int, int, int, int]
    target: tuple[int, int, int, int]
    flip: bool


@dataclass
class Cuts:
    """What each picture gives of itself. Rectangles are [P, 4]: top, left, height and width."""

    regions: NDArray
    """The part of the picture that is resized, in floats."""
    views: NDArray
    """The whole pixels of the picture that resizing may use."""
    targets: NDArray
    """Where the result goes before it is flipped. The rest of the output is black."""
    flips: NDArray

    @classmethod
    def of(cls, boxes: Geometry, sizes: NDArray) -> "Cuts":
        regions, targets = boxes.visible(sizes)
        return cls(regions, boxes.views(regions, sizes), targets, boxes.flips)

    def __iter__(self) -> Iterator[Cut]:
        rectangles = (map(tuple, array.tolist()) for array in (self.regions, self.views, self.targets))
        return map(Cut, *rectangles, self.flips.tolist())


@dataclass
class RenderPlan:
    """One row for each picture of the output. A clip has a row for each of its frames."""

    pictures: list[bytes] | NDArray
    """Stored bytes, or pixels [P, H, W, 3] for an array field that is cropped."""
    sizes: NDArray
    """[P, 2]: the height and width that the index gives."""
    boxes: Geometry | None
    originals: NDArray
    """For each row, the first row of its sample that gives the same pixels."""

    def cuts(self, rows: slice) -> Cuts | None:
        return Cuts.of(self.boxes.of_rows(rows), self.sizes[rows]) if self.boxes else None


class Decoder(Protocol):
    """Any threads may render at once, each its own rows."""

    channels: tuple[int, ...]

    def dtype(self, plan: RenderPlan) -> Any: ...

    def renders_at_once(self, plan: RenderPlan) -> bool:
        """Whether dividing the rows among threads would only add to the work."""

    def render(self, plan: RenderPlan, rows: slice, out: Any) -> Failures:
        """Fill `out[row]` for these rows. `out` is an array [P, H, W, ...], or a list where the sizes differ."""


class Codec(Decoder, Protocol):
    feature: str | None
    """The required feature that a pack must name if it uses this codec."""

    def encode(self, value: Any, encoding: Encoding) -> Picture:
        """From a file's bytes, a PIL image or an array. Raises BadMediaError."""

    def as_file(self, data: bytes) -> bytes:
        """Stored bytes in a form that other programs open."""

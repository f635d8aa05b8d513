"""What a codec is to render: images, and what each gives of itself."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.codecs.render.patches import Patches
from packfmt.format.records import Needed
from packfmt.transforms.geometry import Geometry


@dataclass
class Output:
    """One result for each row of a plan. A plan has several if its images are seen in several ways."""

    pixels: Any
    """An array [R, H, W, ...], or a list where the sizes differ. Other outputs may have places in it too."""
    places: NDArray
    """Where each row's result goes in `pixels`."""
    geometry: Geometry | None = None
    ops: NDArray | None = None
    """[P, S, OP_SIZE]: the augmentations."""
    fill: Any = 0
    """For padding: a number, or one for each channel."""
    pads: bool = True

    def of_rows(self, rows: NDArray) -> "Output":
        ops = None if self.ops is None else self.ops[rows]
        return replace(self, places=self.places[rows], geometry=self.geometry and self.geometry.of_rows(rows), ops=ops)


@dataclass
class RenderPlan:
    """One row for each image of some samples. A clip has a row for each of its frames."""

    images: list[Any] | NDArray
    """Stored bytes as Buffers (core/extents.py), or pixels [P, H, W, C] for an array field that is cropped."""
    sizes: NDArray
    """[P, 2]: the height and width that the index gives."""
    originals: NDArray
    """For each row, the first row that has the same image and shares its decoding."""
    outputs: list[Output] = field(default_factory=list)
    seek_tables: list[bytes] | None = None
    lookup_table: NDArray | None = None
    """[C, 256]: what each value of each channel becomes in the outputs, which have this dtype."""
    paths: list[tuple[int, int]] = field(default_factory=list)
    """A codec of images adds how many rows the core rendered, and how many the reference path did."""
    needed: Needed | None = None
    """For video with key frames. `images` then has these frames' packets, and not one entry for each row."""
    orientations: NDArray = field(init=False)
    backgrounds: NDArray = field(init=False)
    """For each row, as the index has them."""

    def __post_init__(self) -> None:
        self.orientations = self.backgrounds = np.zeros(len(self.sizes), np.int64)

    def of_rows(self, rows: NDArray, images: list[Any] | NDArray, originals: NDArray) -> "RenderPlan":
        """A plan for some rows, whose images are now at hand in another form."""
        outputs = [output.of_rows(rows) for output in self.outputs]
        return RenderPlan(images, self.sizes[rows], originals, outputs, lookup_table=self.lookup_table)

    def only(self, rows: NDArray) -> "RenderPlan":
        """A plan for some rows, in ascending order, among which are their originals."""
        images = self.images
        if not self.needed:
            images = images[rows] if isinstance(images, np.ndarray) else [images[row] for row in rows]
        plan = self.of_rows(rows, images, rows.searchsorted(self.originals[rows]))
        plan.seek_tables = self.seek_tables and [self.seek_tables[row] for row in rows]
        plan.needed = self.needed and self.needed._replace(picks=self.needed.picks[rows])
        plan.orientations, plan.backgrounds, plan.paths = self.orientations[rows], self.backgrounds[rows], self.paths
        return plan

    def patches(self, output: Output, rows: slice | NDArray) -> Patches | None:
        return Patches.of(output.geometry.of_rows(rows), self.sizes[rows]) if output.geometry else None

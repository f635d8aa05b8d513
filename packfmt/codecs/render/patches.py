"""A Geometry in the plain numbers with which the reference path and DALI draw."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.codecs.image.orientation import on_stored
from packfmt.transforms.geometry import Geometry


class Patch(NamedTuple):
    """One row of Patches."""

    region: tuple[float, float, float, float]
    view: tuple[int, int, int, int]
    target: tuple[int, int, int, int]
    size: tuple[int, int]
    turn: tuple[bool, bool, bool]
    limits: tuple[float, float, float, float]
    matrix: NDArray | None
    interpolation: str

    @property
    def region_in_view(self) -> tuple[float, float, float, float]:
        return self.region[0] - self.view[0], self.region[1] - self.view[1], self.region[2], self.region[3]

    def view_of(self, pixels: NDArray) -> NDArray:
        top, left, height, width = self.view
        return pixels[top : top + height, left : left + width]

    def target_in(self, result: NDArray) -> NDArray:
        """The part that the region fills, seen so that the region need not be turned."""
        transposes, reverses_rows, reverses_columns = self.turn
        result = result[:: -1 if reverses_rows else 1, :: -1 if reverses_columns else 1]
        top, left, height, width = self.target
        return (result.swapaxes(0, 1) if transposes else result)[top : top + height, left : left + width]

    def on_stored(self, size: tuple[int, int], orientation: int) -> "Patch":
        """The same pixels in the file of an image whose upright sides are `size`. Its result is yet to be turned."""
        region, view = on_stored(np.array([self.region, self.view]), np.array([size]), np.array([orientation]))
        return self._replace(region=tuple(region.tolist()), view=tuple(view.astype(int).tolist()))


@dataclass
class Patches:
    """What each image gives of itself. Rectangles are [P, 4]: top, left, height and width."""

    geometry: Geometry
    regions: NDArray
    """The part of the image that is resized, in floats."""
    views: NDArray
    """The whole pixels of the image that resizing may use."""
    targets: NDArray
    """Where the result goes before it is turned. The rest of the output is padding."""
    limits: NDArray
    """The top, left, bottom and right of what may show."""

    @classmethod
    def of(cls, geometry: Geometry, sizes: NDArray) -> "Patches":
        regions, targets = geometry.visible(sizes)
        return cls(geometry, regions, geometry.views(regions, sizes), targets, np.hstack(geometry.limits(sizes)))

    def __iter__(self) -> Iterator[Patch]:
        geometry = self.geometry
        arrays = (self.regions, self.views, self.targets, geometry.sizes, geometry.all_turns, self.limits)
        matrices = np.zeros(len(self.regions)) if geometry.obliques is None else geometry.obliques
        obliques = (matrix if matrix.any() else None for matrix in matrices)
        return map(Patch, *(map(tuple, array.tolist()) for array in arrays), obliques, repeat(geometry.interpolation))

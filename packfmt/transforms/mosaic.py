"""Four images in one, as YOLO trains on."""

import copy
from collections.abc import Sequence

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.rng import hashed, uniform, uniform_rows
from packfmt.transforms.arguments import Size, bounds, number, pair
from packfmt.transforms.crop import Crop, Fill, Flip, Interpolation, fitted_into, regions_of
from packfmt.transforms.geometry import Geometry

_QUARTERS = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])  # whether each lies below the point, and to its right


class Mosaic(Crop):
    """The sample and three others of its batch, which meet at a random point near the middle.

    Each is as large as fits in `size`, times one random `zoom`. With the chance 1 - `p`, the sample lies alone in the
    middle. Each image has its own flips and turn.
    """

    size: tuple[int, int]
    fill = 114
    _part = 0

    def __init__(
        self,
        size: Size,
        zoom: Sequence[float] = (0.5, 1.5),
        flip: Flip = False,
        p: float = 1.0,
        fill: Fill = 114,
        mask_fill: int | None = None,
        *,
        turn: bool = False,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size, self.zoom, self.p = pair("size", size), bounds("zoom", zoom), number("p", p, 0, 1)
        self._take(flip, turn, interpolation, fill, mask_fill)

    @property
    def parts(self) -> Sequence[Crop]:
        parts = [copy.copy(self) for _ in _QUARTERS]
        for at, part in enumerate(parts):
            part._part = at
        return parts

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        random, size = uniform_rows(keys, 5), np.array(self.size)
        zoomed = fitted_into(size * (self.zoom[0] + random[:, 2:3] * (self.zoom[1] - self.zoom[0])), sizes)
        own_keys = hashed(keys, np.array([10 + self._part]))
        geometry = self._geometry(
            np.zeros((len(keys), 4)), own_keys, uniform(own_keys, np.arange(1)), resized_first=True
        )
        turns = geometry.all_turns
        is_transposed, is_reversed = turns[:, :1], turns[:, 1:]
        shown = np.where(is_transposed, zoomed[:, ::-1], zoomed)
        quarters = _QUARTERS[((4 * random[:, 3]).astype(int) + self._part) % 4]
        beside_the_point = np.floor(size * (0.25 + random[:, :2] / 2)) - (1 - quarters) * shown
        alone = size + 0 * shown if self._part else (size - shown) // 2  # a partner lies outside
        place = np.where(random[:, 4:] < self.p, beside_the_point, alone)
        # That is its place once it is turned. The region is what gets turned.
        place = np.where(is_reversed, size - place - shown, place)
        geometry.regions[:] = regions_of(-np.where(is_transposed, place[:, ::-1], place), size, sizes, zoomed)
        return geometry

    def can_pad(self, sizes: NDArray) -> bool:
        return True

"""Where each result lies in its image. Crops draw this, augmentations move it, and the core resamples once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.transforms.matrices import applied, composed, scaling

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
"""As the core numbers them. Each number is also how many pixels its filter reaches to either side."""

_IDENTITY = np.eye(2, 3)


@dataclass(frozen=True)
class Geometry:
    """For each row, a map from its result to its image. What lies outside the image is padding.

    A map whose axes are the image's is kept as a region and its turns, which are exact and resize as Pillow does.
    Rectangles are float64 [N, 4]: top, left, height and width.
    """

    regions: NDArray
    flips: NDArray
    """Whether each region is mirrored from left to right."""
    size: tuple[int, int] | None
    """Of the memory for each result. None if that has the result's own size."""
    resized_first: bool = False
    """Whether pixels just outside a region bear on its edge, as when an image is resized and then cropped."""
    interpolation: str = "bilinear"
    turns: NDArray | None = None
    """bool [N, 3], for after the flip: whether rows become columns, and whether rows and columns are then reversed."""
    own_sizes: NDArray | None = None
    """[N, 2], where they differ from `size`. The rest of that, below and to the right, is padding."""
    clips: NDArray | None = None
    """The rectangle of each image outside which all is padding too."""
    obliques: NDArray | None = None
    """[N, 2, 3]: the matrices of the rows that are rotated or sheared, in the place of their regions. Others have 0."""

    @classmethod
    def whole(cls, sizes: NDArray, interpolation: str = "bilinear") -> "Geometry":
        """Images of these sizes, as they are."""
        regions = np.hstack([np.zeros(sizes.shape), sizes])
        return cls(regions, np.zeros(len(sizes), bool), None, interpolation=interpolation, own_sizes=sizes)

    @property
    def sizes(self) -> NDArray:
        """[N, 2]: the height and width of each result."""
        return np.full((len(self.regions), 2), self.size) if self.own_sizes is None else self.own_sizes

    @property
    def all_turns(self) -> NDArray:
        """As `turns`, with the flips among them."""
        turns = np.zeros((len(self.flips), 3), bool) if self.turns is None else self.turns.copy()
        turns[:, 1] ^= self.flips & turns[:, 0]
        turns[:, 2] ^= self.flips & ~turns[:, 0]
        return turns

    @property
    def matrices(self) -> NDArray:
        """[N, 2, 3]: from each result's points to its image's."""
        turns = self.all_turns
        is_transposed, is_reversed = turns[:, 0], turns[:, :0:-1]
        into_a_square = scaling(np.where(is_reversed, -1, 1) / self.sizes[:, ::-1], is_reversed)
        into_a_square[is_transposed] = into_a_square[is_transposed, ::-1]
        matrices = into_a_square * self.regions[:, :1:-1, None]
        matrices[:, :, 2] += self.regions[:, 1::-1]
        if self.obliques is None:
            return matrices
        return np.where(self.obliques.any(axis=(1, 2), keepdims=True), self.obliques, matrices)

    def as_array(self) -> NDArray:
        """The batch's `crop_box`."""
        corner = np.rint(self.regions[:, :2])
        extent = np.maximum(np.rint(self.regions[:, :2] + self.regions[:, 2:]) - corner, 1)
        return np.column_stack([corner, extent, self.flips]).astype(np.int32)

    def of_rows(self, rows: NDArray | slice) -> "Geometry":
        values: list[Any] = [value[rows] if isinstance(value, np.ndarray) else value for value in vars(self).values()]
        return Geometry(*values)

    def on_scaled_images(self, factors: NDArray) -> "Geometry":
        """The same crops of images whose heights and widths are these multiples. It must not have been moved yet."""
        return replace(self, regions=self.regions * np.tile(factors, 2))

    def moved(self, matrices: NDArray) -> "Geometry":
        """With each result warped by a matrix that leads back to it. Only what it showed before can show."""
        maps, stays = composed(self.matrices, matrices), (matrices == _IDENTITY).all(axis=(1, 2))[:, None]
        is_zero = abs(maps[:, :, :2]) < 1e-9 * abs(maps[:, :, :2]).max(axis=(1, 2), keepdims=True)
        is_transposed = is_zero[:, 0, 0] & is_zero[:, 1, 1]
        is_aligned = is_transposed | (is_zero[:, 0, 1] & is_zero[:, 1, 0])
        ends = applied(maps, np.stack([0 * self.sizes, self.sizes[:, ::-1]], axis=1))[:, :, ::-1]
        regions = np.hstack([ends.min(axis=1), np.ptp(ends, axis=1)])
        is_reversed = ends[:, 1] < ends[:, 0]
        turns = np.column_stack([is_transposed, np.where(is_transposed[:, None], is_reversed[:, ::-1], is_reversed)])
        return replace(
            self,
            regions=np.where(stays | ~is_aligned[:, None], self.regions, regions),
            flips=np.zeros_like(self.flips),
            turns=turns & is_aligned[:, None],
            clips=self.regions,
            obliques=np.where(is_aligned[:, None, None], 0, maps),
        )

    def limits(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        """The top left and the bottom right of what may show of images of these sizes."""
        if self.clips is None:
            return np.zeros(sizes.shape), sizes
        return self.clips[:, :2].clip(0, sizes), (self.clips[:, :2] + self.clips[:, 2:]).clip(0, sizes)

    def visible(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        """The part of each region that shows, and the whole pixels that it fills before it is turned."""
        corner, extent, (first, last) = self.regions[:, :2], self.regions[:, 2:], self.limits(sizes)
        start, stop, sides = corner.clip(first, last), (corner + extent).clip(first, last), self._unturned_sizes
        out_start, out_stop = (np.rint((edge - corner) * sides / extent).clip(0, sides) for edge in (start, stop))
        return np.hstack([start, stop - start]), np.hstack([out_start, out_stop - out_start]).astype(np.int64)

    def views(self, regions: NDArray, sizes: NDArray) -> NDArray:
        """The whole pixels that resizing the `visible` regions may use."""
        reach = INTERPOLATIONS.index(self.interpolation)
        margin = reach * np.maximum(self.regions[:, 2:] / self._unturned_sizes, 1) if self.resized_first else 0
        start = np.floor(regions[:, :2] - margin).clip(0, sizes - 1)
        stop = np.ceil(regions[:, :2] + regions[:, 2:] + margin).clip(start + 1, sizes)
        return np.hstack([start, stop - start]).astype(np.int64)

    @property
    def _unturned_sizes(self) -> NDArray:
        return np.where(self.all_turns[:, :1], self.sizes[:, ::-1], self.sizes)

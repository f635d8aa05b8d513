"""The crops with which each batch may have a shape of its own."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.limits import MAX_PIXELS
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import pair
from packfmt.transforms.crop import Crop, Fill, Flip, Interpolation, regions_of
from packfmt.transforms.geometry import Geometry

_SMALLEST_SHARE = 0.8  # of a bucket's area; smaller ones would fit more proportions, and waste the GPU
_LONGEST_RATIO = 4


class Resize(Crop):
    """The whole image: stretched to `size`, or in its own proportions with `short_side`, `max_side` or both.

    In the second way a batch is padded at the right and the bottom to its largest image, rounded up to a `multiple`.
    """

    short_side: int | None = None
    max_side: int | None = None
    multiple = 1

    def __init__(
        self,
        size: Sequence[int] | None = None,
        *,
        short_side: int | None = None,
        max_side: int | None = None,
        multiple: int = 1,
        flip: Flip = False,
        turn: bool = False,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        mask_fill: int | None = None,
    ) -> None:
        if size is not None and not isinstance(size, Sequence):
            raise UsageError(
                f"Resize takes (height, width), since a batch has one shape. Use Resize(({size}, {size})) "
                f"to stretch, or Resize(short_side={size}) to keep proportions."
            )
        sides = {"short_side": short_side, "max_side": max_side}
        self._choose(**{name: whole_number(name, side) for name, side in sides.items() if side is not None})
        self._choose(multiple=whole_number("multiple", multiple))
        if (size is None) != bool(self.short_side or self.max_side) or (size is not None and multiple != 1):
            raise UsageError("Give Resize either a size, or short_side or max_side with any multiple.")
        if self.short_side and self.max_side and self.short_side > self.max_side:
            raise UsageError(f"short_side={short_side} is longer than max_side={max_side}. Let them change places.")
        self.size = None if size is None else pair("size", size)
        self._take(flip, turn, interpolation, fill, mask_fill)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        geometry = self._geometry(Geometry.whole(sizes).regions, keys, uniform_rows(keys, 1)[:, 0], resized_first=False)
        if self.size:
            return geometry
        return replace(geometry, size=self._batch_size(sizes), own_sizes=self._resized(sizes))

    def can_pad(self, sizes: NDArray) -> bool:
        return not self.size and bool((self._resized(sizes) < self._batch_size(sizes)).any())

    def most_pixels(self, sizes: NDArray) -> int:
        return math.prod(self.size or self._batch_size(sizes))

    def _resized(self, sizes: NDArray) -> NDArray:
        """With torchvision's rounding."""
        resized = sizes
        if self.short_side:
            resized = self.short_side * sizes // sizes.min(axis=1, keepdims=True)
        if self.max_side:
            longest = resized.max(axis=1, keepdims=True)
            is_limited = (longest > self.max_side) | (not self.short_side)
            resized = np.where(is_limited, self.max_side * resized // longest, resized)
        return resized.clip(1)

    def _batch_size(self, sizes: NDArray) -> tuple[int, int]:
        height, width = (-(-self._resized(sizes).max(axis=0, initial=1) // self.multiple) * self.multiple).tolist()
        return height, width


class Buckets(Crop):
    """Each batch has one shape, of at most `area` pixels and near its images' own proportions.

    A loader puts images of like proportions in one batch. Each is scaled to cover the shape, and cut at random.
    """

    size = None

    def __init__(
        self,
        area: int | Sequence[int],
        multiple: int = 64,
        flip: Flip = False,
        *,
        turn: bool = False,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        mask_fill: int | None = None,
    ) -> None:
        self.area = math.prod(pair("area", area)) if isinstance(area, Sequence) else whole_number("area", area)
        self.multiple = whole_number("multiple", multiple)
        if not self.multiple**2 <= self.area <= MAX_PIXELS:
            raise UsageError(
                f"area counts pixels, from multiple ** 2 to {MAX_PIXELS:,}, and {area!r} does not fit. "
                "For images of about 512 x 512, give 512 * 512."
            )
        self._take(flip, turn, interpolation, fill, mask_fill)
        self._shapes = _shapes_within(self.area // self.multiple**2) * self.multiple

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        random, size = uniform_rows(keys, 3), self._shape_for(sizes)
        covering = np.maximum(np.rint(sizes * (size / sizes).max(axis=1, keepdims=True)), size)
        regions = regions_of(np.floor(random[:, :2] * (covering - size + 1)), size, sizes, covering)
        return replace(self._geometry(regions, keys, random[:, 2], resized_first=True), size=size)

    def most_pixels(self, sizes: NDArray) -> int:
        return self.area

    def _shape_for(self, sizes: NDArray) -> tuple[int, int]:
        """The one that keeps most of the images."""
        ratios = (sizes[:, 1] * self._shapes[:, :1]) / (sizes[:, 0] * self._shapes[:, 1:])
        height, width = self._shapes[np.minimum(ratios, 1 / ratios).sum(axis=1).argmax()].tolist()
        return height, width


def _shapes_within(cells: int) -> NDArray:
    """[S, 2], the largest first. Each has nearly all the cells, or at least cannot grow either way."""
    heights = np.arange(1, math.isqrt(cells) + 1).repeat(2)
    widths = cells // heights - np.arange(len(heights)) % 2
    cannot_grow = ((heights + 1) * widths > cells) & (heights * (widths + 1) > cells)
    is_large = cannot_grow | (heights * widths >= _SMALLEST_SHARE * cells)
    wide = np.column_stack([heights, widths])[is_large & (widths >= heights) & (widths <= _LONGEST_RATIO * heights)]
    shapes = np.vstack([wide, wide[:, ::-1], [(math.isqrt(cells),) * 2]])
    largest_first: NDArray = shapes[np.argsort(-shapes.prod(axis=1), kind="stable")]
    return largest_first

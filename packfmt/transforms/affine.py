"""Rotating, shifting, scaling and shearing at random."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import bounds, is_number, is_range, number
from packfmt.transforms.matrices import inverted
from packfmt.transforms.ops import OP_SIZE, Augmentation

_LARGEST_SHEAR = 80  # in degrees; at 90 an image would become a line


class RandomAffine(Augmentation):
    """It has torchvision's meanings, and moves masks, boxes and keypoints too.

    It is joined with the crop, so that pixels are resampled once, and takes the crop's interpolation and fills.
    """

    moves_pixels = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        p: float = 1.0,
    ) -> None:
        self.degrees = _angles("degrees", degrees, np.inf)
        if translate is not None and not (isinstance(translate, Sequence) and len(translate) == 2):
            raise UsageError(f"translate must be (across, down), in shares of the sides, not {translate!r}.")
        self.translate = tuple(number("translate", share, 0, 1) for share in translate or (0, 0))
        self.scale = (1.0, 1.0) if scale is None else bounds("scale", scale)
        halves = (shear[:2], shear[2:]) if isinstance(shear, Sequence) and len(shear) == 4 else (shear or 0, 0)
        self.shear = tuple(angle for half in halves for angle in _angles("shear", half, _LARGEST_SHEAR))
        super().__init__(p)

    def suits(self, channels: int) -> bool:
        return True

    def draw(self, sizes: NDArray, keys: NDArray) -> NDArray:
        return np.zeros((len(keys), 0, OP_SIZE))

    def draw_matrices(self, sizes: NDArray, keys: NDArray) -> NDArray:
        shifts = [(-share, share) for share in self.translate]
        low, high = np.array([self.degrees, self.shear[:2], self.shear[2:], self.scale, *shifts]).T
        drawn = low + uniform_rows(keys, len(low)) * (high - low)
        return affine_matrices(sizes, drawn[:, 0], np.rint(drawn[:, 4:] * sizes[:, ::-1]), drawn[:, 3], drawn[:, 1:3])


def affine_matrices(sizes: NDArray, degrees: NDArray, shifts: NDArray, scales: NDArray, shears: NDArray) -> NDArray:
    """From each result back to its image, for the arguments of torchvision's `affine`. The middle is the pivot."""
    angle, (across, down) = np.radians(degrees), np.radians(shears).T
    first = np.array([np.cos(angle - down), np.sin(angle - down)]) / np.cos(down)
    second = np.array([-np.sin(angle), np.cos(angle)]) - first * np.tan(across)
    x, y = middle = sizes.T[::-1] / 2
    offset = middle + shifts.T - scales * (first * x + second * y)
    return inverted(np.array([scales * first, scales * second, offset]).T)


def _angles(name: str, given: Any, largest: float) -> tuple[float, float]:
    limits = (-given, given) if is_number(given) else given
    if not is_range(limits) or max(map(abs, limits)) > largest:
        within = f", within {largest:g} degrees" if largest < np.inf else ""
        raise UsageError(f"{name} must be a number of at least 0, or (low, high){within}, not {given!r}.")
    return float(limits[0]) + 0.0, float(limits[1])

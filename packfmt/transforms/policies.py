"""RandAugment and TrivialAugmentWide, which choose among the same fourteen operations as torchvision's do."""

from abc import abstractmethod
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import Colour, interpolation_name, number, rgb
from packfmt.transforms.geometry import INTERPOLATIONS
from packfmt.transforms.ops import COLOUR_AT, INTERPOLATION_AT, Augmentation, Op, new_ops


class Choice(IntEnum):
    """In torchvision's order."""

    IDENTITY, SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE = range(6)
    BRIGHTNESS, COLOR, CONTRAST, SHARPNESS, POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE = range(6, 14)


_ENHANCEMENTS = (Op.BRIGHTNESS, Op.SATURATION, Op.CONTRAST, Op.SHARPNESS)
_OPS = np.array([Op.NOTHING, *[Op.AFFINE] * 5, *_ENHANCEMENTS, Op.POSTERIZE, Op.SOLARIZE, Op.AUTOCONTRAST, Op.EQUALIZE])


class Limits(NamedTuple):
    """What the operations do at full strength."""

    shear: float
    shifts: NDArray
    """[N, 2]: pixels down and across."""
    degrees: float
    enhancement: float
    bits_dropped: int


class Policy(Augmentation):
    moves_pixels = True

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: str = "nearest",
        fill: Colour | None = None,
        *,
        p: float = 1.0,
    ) -> None:
        self.num_magnitude_bins = whole_number("num_magnitude_bins", num_magnitude_bins, 2)
        self.interpolation = interpolation_name(interpolation)
        if self.interpolation == "lanczos":
            raise UsageError(f"{type(self).__name__} has no lanczos. Give it nearest, bilinear or bicubic.")
        self.fill = rgb("fill", 0 if fill is None else fill)
        super().__init__(p)

    @abstractmethod
    def choose(self, keys: NDArray) -> tuple[NDArray, NDArray]:
        """[N, S] each: the Choices, and their magnitudes in bins. Half of the magnitudes are negative."""

    @abstractmethod
    def limits(self, sizes: NDArray) -> Limits: ...

    def draw(self, sizes: NDArray, keys: NDArray) -> NDArray:
        choices, magnitudes = self.choose(keys)
        return self.ops_for(choices, magnitudes, sizes)

    def ops_for(self, choices: NDArray, magnitudes: NDArray, sizes: NDArray) -> NDArray:
        limits = self.limits(sizes)
        kinds = _OPS[choices]
        strengths = magnitudes / (self.num_magnitude_bins - 1)
        values = np.select(
            [kinds == Op.POSTERIZE, kinds == Op.SOLARIZE],
            [np.rint(8 - abs(strengths) * limits.bits_dropped), 255 * (1 - abs(strengths))],
            1 + strengths * limits.enhancement,
        )
        ops = new_ops(choices.shape, kinds, values)
        is_affine = kinds == Op.AFFINE
        ops[is_affine, 1:7] = _matrices(choices, strengths, limits, sizes)[is_affine]
        ops[..., INTERPOLATION_AT] = INTERPOLATIONS.index(self.interpolation)
        ops[..., COLOUR_AT] = int.from_bytes(bytes(self.fill), "big")
        return ops


class RandAugment(Policy):
    """`num_ops` random operations, each of `magnitude` out of `num_magnitude_bins - 1`.

    With `magnitude_std`, each operation draws its magnitude from a normal distribution round that, as timm's does.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: float = 9,
        num_magnitude_bins: int = 31,
        interpolation: str = "nearest",
        fill: Colour | None = None,
        *,
        magnitude_std: float = 0.0,
        p: float = 1.0,
    ) -> None:
        self.num_ops = whole_number("num_ops", num_ops, 0)
        super().__init__(num_magnitude_bins, interpolation, fill, p=p)
        self.magnitude = number("magnitude", magnitude, 0, self.num_magnitude_bins - 1)
        self.magnitude_std = number("magnitude_std", magnitude_std, 0, np.inf)

    def choose(self, keys: NDArray) -> tuple[NDArray, NDArray]:
        choices, signs, radii, turns = np.split(uniform_rows(keys, 4 * self.num_ops), 4, axis=1)
        normal = np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * np.pi * turns)  # Box and Muller's
        magnitudes = (self.magnitude + self.magnitude_std * normal).clip(0, self.num_magnitude_bins - 1)
        return (choices * len(Choice)).astype(int), np.where(signs < 0.5, -magnitudes, magnitudes)

    def limits(self, sizes: NDArray) -> Limits:
        return Limits(shear=0.3, shifts=150 / 331 * sizes, degrees=30, enhancement=0.9, bits_dropped=4)


class TrivialAugmentWide(Policy):
    """One random operation, of a random magnitude."""

    def choose(self, keys: NDArray) -> tuple[NDArray, NDArray]:
        choices, signs, bins = np.split(uniform_rows(keys, 3), 3, axis=1)
        magnitudes = np.floor(bins * self.num_magnitude_bins)
        return (choices * len(Choice)).astype(int), np.where(signs < 0.5, -magnitudes, magnitudes)

    def limits(self, sizes: NDArray) -> Limits:
        return Limits(shear=0.99, shifts=np.full(sizes.shape, 32), degrees=135, enhancement=0.99, bits_dropped=6)


def _matrices(choices: NDArray, strengths: NDArray, limits: Limits, sizes: NDArray) -> NDArray:
    """[N, S, 6]. A shear keeps the top left corner in its place, and a rotation the middle."""

    def strength_of(choice: Choice) -> NDArray:
        return np.where(choices == choice, strengths, 0)

    angle = -np.radians(strength_of(Choice.ROTATE) * limits.degrees)
    cos, sin = np.cos(angle), np.sin(angle)
    y, x = sizes.T[..., None] / 2
    right = np.trunc(strength_of(Choice.TRANSLATE_X) * limits.shifts[:, 1:])
    down = np.trunc(strength_of(Choice.TRANSLATE_Y) * limits.shifts[:, :1])
    across = [cos, sin + strength_of(Choice.SHEAR_X) * limits.shear, x - cos * x - sin * y - right]
    downwards = [strength_of(Choice.SHEAR_Y) * limits.shear - sin, cos, y + sin * x - cos * y - down]
    return np.stack([*across, *downwards], axis=-1)

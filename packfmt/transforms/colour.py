"""The augmentations that leave each pixel in its place, with torchvision's arguments and meanings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import Size, bounds, is_number, is_range, number, pair
from packfmt.transforms.ops import Augmentation, Op, new_ops

Spread = float | Sequence[float] | None


class ColorJitter(Augmentation):
    """Changes brightness, contrast, saturation and hue, in a random order.

    Each is (low, high), or a number x. That stands for factors from 1 - x to 1 + x, and for a hue from -x to x turns.
    """

    def __init__(
        self,
        brightness: Spread = None,
        contrast: Spread = None,
        saturation: Spread = None,
        hue: Spread = None,
        p: float = 1.0,
    ) -> None:
        self.brightness = _limits("brightness", brightness, 1, 0, math.inf)
        self.contrast = _limits("contrast", contrast, 1, 0, math.inf)
        self.saturation = _limits("saturation", saturation, 1, 0, math.inf)
        self.hue = _limits("hue", hue, 0, -0.5, 0.5)
        super().__init__(p)

    @property
    def ranges(self) -> dict[Op, tuple[float, float]]:
        """Of the changes that it makes."""
        ops = (Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.HUE)
        pairs = zip(ops, (self.brightness, self.contrast, self.saturation, self.hue), strict=True)
        return {op: limits for op, limits in pairs if limits}

    def suits(self, channels: int) -> bool:
        return channels == 1 or (not self.hue and (channels == 3 or not self.saturation))

    def draw(self, sizes: NDArray, keys: NDArray) -> NDArray:
        ranges = self.ranges
        count = len(ranges)
        low, high = np.reshape(list(ranges.values()), (-1, 2)).T
        random = uniform_rows(keys, 2 * count)
        order = random[:, :count].argsort(axis=1)
        values = low[order] + random[:, count:] * (high - low)[order]
        return new_ops(order.shape, np.array(list(ranges))[order], values)


class RandomGrayscale(Augmentation):
    """Gives all three channels the pixel's luma."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def suits(self, channels: int) -> bool:
        return channels in (1, 3)

    def draw(self, sizes: NDArray, keys: NDArray) -> NDArray:
        return new_ops((len(keys), 1), Op.GREY)


class GaussianBlur(Augmentation):
    """`kernel_size` is an odd number or (width, height). `sigma` is a number, or (low, high) to draw it from."""

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0), p: float = 1.0) -> None:
        self.kernel_size = pair("kernel_size", kernel_size, "(width, height)")
        if not all(side % 2 for side in self.kernel_size):
            raise UsageError(f"kernel_size must be odd, not {kernel_size!r}.")
        self.sigma = bounds("sigma", sigma if isinstance(sigma, Sequence) else (sigma, sigma))
        super().__init__(p)

    def suits(self, channels: int) -> bool:
        return True

    def draw(self, sizes: NDArray, keys: NDArray) -> NDArray:
        low, high = self.sigma
        return new_ops((len(keys), 1), Op.BLUR, low + uniform_rows(keys, 1) * (high - low), *self.kernel_size)


class RandomSolarize(Augmentation):
    """Inverts the values from `threshold` up. Values go from 0 to 255, so 128 is the middle."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = number("threshold", threshold, 0, 256)
        if 0 < threshold < 1:
            raise UsageError(f"Pixels go from 0 to 255 here, so for {threshold} give {math.ceil(threshold * 255)}.")
        super().__init__(p)

    def draw(self, sizes: NDArray, keys: NDArray) -> NDArray:
        return new_ops((len(keys), 1), Op.SOLARIZE, self.threshold)


def _limits(name: str, spread: Any, neutral: float, least: float, most: float) -> tuple[float, float] | None:
    """None if it changes nothing."""
    if spread is None:
        return None
    limits = spread
    if is_number(spread):
        limits = max(neutral - spread, least), neutral + spread
    if not is_range(limits) or limits[0] < least or limits[1] > most:
        raise UsageError(
            f"{name} must be a number of at least 0, or (low, high), and keep within {least} to {most}, not {spread!r}."
        )
    return None if limits[0] == limits[1] == neutral else (float(limits[0]), float(limits[1]))

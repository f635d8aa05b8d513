"""The crops, with torchvision's meanings. Each draws the boxes of a whole batch at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.base.rng import uniform_rows

Size = int | Sequence[int]

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")  # as the core numbers them
_ATTEMPTS = 10


@dataclass(frozen=True)
class Geometry:
    """For each sample, the region of its picture that fills `size`. What lies outside the picture is black."""

    regions: NDArray
    """float64 [N, 4]: top, left, height, width."""
    flips: NDArray
    size: tuple[int, int]
    resized_first: bool = False
    """Whether pixels just outside a region bear on its edge, as when a picture is resized and then cropped."""
    interpolation: str = "bilinear"

    def as_array(self) -> NDArray:
        """The batch's `crop_box`."""
        corner = np.rint(self.regions[:, :2])
        extent = np.maximum(np.rint(self.regions[:, :2] + self.regions[:, 2:]) - corner, 1)
        return np.column_stack([corner, extent, self.flips]).astype(np.int32)

    def of_rows(self, rows: NDArray | slice) -> "Geometry":
        return replace(self, regions=self.regions[rows], flips=self.flips[rows])

    def scaled(self, factors: NDArray) -> "Geometry":
        """The same boxes on pictures whose [height, width] are `factors` times as large."""
        return replace(self, regions=self.regions * np.tile(factors, 2))

    def visible(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        """The part of each region inside its picture, and the whole pixels of the output that it fills."""
        corner, extent = self.regions[:, :2], self.regions[:, 2:]
        start, stop = corner.clip(0, sizes), (corner + extent).clip(0, sizes)
        out_start, out_stop = (np.rint((edge - corner) * self.size / extent).astype(np.int64) for edge in (start, stop))
        return np.hstack([start, stop - start]), np.hstack([out_start, out_stop - out_start])

    def views(self, regions: NDArray, sizes: NDArray) -> NDArray:
        """The whole pixels that resizing the `visible` regions may use."""
        reach = 2 if self.interpolation == "bicubic" else 1
        margin = reach * np.maximum(self.regions[:, 2:] / self.size, 1) if self.resized_first else 0
        start = np.floor(regions[:, :2] - margin).clip(0, sizes - 1)
        stop = np.ceil(regions[:, :2] + regions[:, 2:] + margin).clip(start + 1, sizes)
        return np.hstack([start, stop - start]).astype(np.int64)


class Crop(ABC):
    """The base of the crops. `size` is the (height, width) of what they give."""

    size: tuple[int, int]
    interpolation = "bilinear"

    @abstractmethod
    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        """Boxes for pictures of `sizes` ([N, 2]: height, width), each a function of its key alone."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def _interpolate_by(self, interpolation: str) -> None:
        """The default stays with the class, where a crop from an older pickle finds it too, and out of the repr."""
        one_of("interpolation", interpolation, INTERPOLATIONS)
        if interpolation != Crop.interpolation:
            self.interpolation = interpolation


class RandomResizedCrop(Crop):
    """A box of a random share of the area (`scale`) and a random width over height (`ratio`), resized to `size`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        flip: bool = False,
        *,
        interpolation: str = "bilinear",
    ) -> None:
        self.size = _pair("size", size)
        self.scale, self.ratio, self.flip = _bounds("scale", scale), _bounds("ratio", ratio), bool(flip)
        self._interpolate_by(interpolation)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        random = uniform_rows(keys, 2 * _ATTEMPTS + 3)
        height, width = sizes[:, :1], sizes[:, 1:]
        area = height * width * (self.scale[0] + random[:, :_ATTEMPTS] * (self.scale[1] - self.scale[0]))
        ratio = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** random[:, _ATTEMPTS : 2 * _ATTEMPTS]
        tries = np.rint(np.sqrt(np.stack([area / ratio, area * ratio], axis=2)))
        fits = ((tries > 0) & (tries <= sizes[:, None])).all(axis=2)
        extent = tries[np.arange(len(sizes)), fits.argmax(axis=1)]
        corner = np.floor(random[:, -3:-1] * (sizes - extent + 1))
        # Where no attempt fits, torchvision takes the largest central box of an allowed ratio.
        central = np.minimum(sizes, np.rint(np.hstack([width / self.ratio[0], height * self.ratio[1]]))).clip(1)
        regions = np.where(
            fits.any(axis=1)[:, None], np.hstack([corner, extent]), np.hstack([(sizes - central) // 2, central])
        )
        return Geometry(regions, (random[:, -1] < 0.5) & self.flip, self.size, interpolation=self.interpolation)


class RandomCrop(Crop):
    """A box of `size` anywhere in the picture, after a black border of `padding` pixels is added.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    """

    def __init__(self, size: Size, padding: Size | None = 0, flip: bool = False) -> None:
        sides = list(padding) if isinstance(padding, Sequence) else [padding or 0]
        if len(sides) not in (1, 2, 4):
            raise UsageError(f"padding must be 1, 2 or 4 numbers, not {padding!r}.")
        self.size = _pair("size", size)
        self.padding = tuple(whole_number("padding", side, 0) for side in sides * (4 // len(sides)))
        self.flip = bool(flip)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        left, top, right, bottom = self.padding
        room = sizes + np.array([top + bottom, left + right]) - self.size
        if len(too_small := sizes[(room < 0).any(axis=1)]):
            height, width = too_small[0]
            raise UsageError(
                f"{self!r} does not fit a picture {height} high and {width} wide. "
                "Use a smaller size, more padding, or RandomResizedCrop."
            )
        random = uniform_rows(keys, 3)
        corner = np.floor(random[:, :2] * (room + 1)) - (top, left)
        regions = np.hstack([corner, np.broadcast_to(self.size, corner.shape)])
        return Geometry(regions, (random[:, 2] < 0.5) & self.flip, self.size)


class CenterCrop(Crop):
    """The middle `size` of the picture, after its short side is resized to `resize`, if that is given."""

    def __init__(self, size: Size, resize: Size | None = None, *, interpolation: str = "bilinear") -> None:
        self.size = _pair("size", size)
        self.resize: int | tuple[int, int] | None = None
        if resize is not None:
            self.resize = _pair("resize", resize) if isinstance(resize, Sequence) else whole_number("resize", resize)
        self._interpolate_by(interpolation)
        if resize is None and interpolation != Crop.interpolation:
            raise UsageError("CenterCrop resizes nothing without `resize`. Give that, or leave out `interpolation`.")

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        resized = sizes
        if isinstance(self.resize, int):
            resized = self.resize * sizes // sizes.min(axis=1, keepdims=True)
        elif self.resize:
            resized = np.broadcast_to(self.resize, sizes.shape)
        room = resized - self.size
        corner = np.where(room >= 0, np.rint(room / 2), -(-room // 2))
        scale = sizes / resized
        regions = np.hstack([corner * scale, scale * self.size])
        return Geometry(regions, np.zeros(len(sizes), bool), self.size, self.resize is not None, self.interpolation)


class Resize(Crop):
    """The whole picture, stretched to (height, width)."""

    def __init__(self, size: Sequence[int], *, interpolation: str = "bilinear") -> None:
        if not isinstance(size, Sequence):
            raise UsageError(
                f"Resize takes (height, width), since a batch has one shape. Use Resize(({size}, {size})) "
                f"to stretch, or CenterCrop({size}, resize={size}) to keep proportions."
            )
        self.size = _pair("size", size)
        self._interpolate_by(interpolation)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        regions = np.hstack([np.zeros(sizes.shape), sizes])
        return Geometry(regions, np.zeros(len(sizes), bool), self.size, interpolation=self.interpolation)


def _pair(name: str, size: Size) -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) else [size]
    if len(sides) not in (1, 2):
        raise UsageError(f"{name} must be a number or (height, width), not {size!r}.")
    return whole_number(name, sides[0]), whole_number(name, sides[-1])


def _bounds(name: str, bounds: Sequence[float]) -> tuple[float, float]:
    if not isinstance(bounds, Sequence) or len(bounds) != 2 or not 0 < bounds[0] <= bounds[1]:
        raise UsageError(f"{name} must be (low, high) with 0 < low <= high, not {bounds!r}.")
    return float(bounds[0]), float(bounds[1])

"""The crops, with torchvision's meanings. Each draws the boxes of a whole batch at once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import Colour, Size, bounds, flip_flag, interpolation_name, pair, rgb
from packfmt.transforms.geometry import Geometry

Fill = Colour | Mapping[str, Colour]
Interpolation = str | Mapping[str, str]

_ATTEMPTS = 10


class Crop(ABC):
    """The base of the crops. `size` is the (height, width) of what they give.

    Those that pad take `fill` for images of uint8, or a dict with a fill for each field, and `mask_fill` for masks.
    `interpolation` may be a dict by field too.
    """

    size: tuple[int, int]
    interpolation = "bilinear"
    interpolations: Mapping[str, str] = MappingProxyType({})
    fill: Fill = 0
    mask_fill: int | None = None
    boxes_per_image = 1

    @abstractmethod
    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        """Boxes for images of `sizes` ([N, 2]: height, width), each a function of its key alone.

        Each image has `boxes_per_image` rows, one after the other.
        """

    def can_pad(self, sizes: NDArray) -> bool:
        """Whether any draw for images of these sizes reaches beyond its image."""
        return False

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"

    def _choose(self, **options: Any) -> None:
        """A default stays with the class, and so out of the repr."""
        vars(self).update({name: value for name, value in options.items() if value != getattr(type(self), name)})

    def _resize_with(self, interpolation: Interpolation) -> None:
        if isinstance(interpolation, Mapping):
            self._choose(interpolations={name: interpolation_name(one) for name, one in interpolation.items()})
        else:
            self._choose(interpolation=interpolation_name(interpolation))

    def _pad_with(self, fill: Fill, mask_fill: int | None) -> None:
        if not isinstance(fill, Mapping):
            rgb("fill", fill)
        if mask_fill is not None:
            mask_fill = whole_number("mask_fill", mask_fill, -32768)
            if mask_fill > 65535:
                raise UsageError(f"mask_fill must be at most 65535, not {mask_fill}.")
        self._choose(fill=dict(fill) if isinstance(fill, Mapping) else fill, mask_fill=mask_fill)


class RandomResizedCrop(Crop):
    """A box of a random share of the area (`scale`) and a random width over height (`ratio`), resized to `size`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        flip: bool = False,
        *,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = pair("size", size)
        self.scale, self.ratio = bounds("scale", scale), bounds("ratio", ratio)
        self.flip = flip_flag(flip)
        self._resize_with(interpolation)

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
        fallback = np.hstack([(sizes - central) // 2, central])
        regions = np.where(fits.any(axis=1)[:, None], np.hstack([corner, extent]), fallback)
        return Geometry(regions, (random[:, -1] < 0.5) & self.flip, self.size, interpolation=self.interpolation)


class RandomCrop(Crop):
    """A box of `size` anywhere in the image, after a border of `padding` pixels is added.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom). `zoom=(low, high)` first
    multiplies the image's sides by a random factor. With `pad_if_needed`, an image that is too small lies anywhere
    in the box.
    """

    zoom: tuple[float, float] | None = None
    pad_if_needed = False

    def __init__(
        self,
        size: Size,
        padding: Size | None = 0,
        flip: bool = False,
        *,
        zoom: Sequence[float] | None = None,
        pad_if_needed: bool = False,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        mask_fill: int | None = None,
    ) -> None:
        sides = list(padding) if isinstance(padding, Sequence) else [padding or 0]
        if len(sides) not in (1, 2, 4):
            raise UsageError(f"padding must be 1, 2 or 4 numbers, not {padding!r}.")
        self.size = pair("size", size)
        self.padding = tuple(whole_number("padding", side, 0) for side in sides * (4 // len(sides)))
        self.flip = flip_flag(flip)
        self._choose(zoom=None if zoom is None else bounds("zoom", zoom), pad_if_needed=bool(pad_if_needed))
        self._resize_with(interpolation)
        self._pad_with(fill, mask_fill)
        if zoom is None and self.interpolation != Crop.interpolation:
            raise UsageError("RandomCrop resizes nothing without `zoom`. Give that, or leave out `interpolation`.")

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        random = uniform_rows(keys, 4)
        zoomed = sizes
        if self.zoom:
            zoomed = np.rint(sizes * (self.zoom[0] + random[:, 3:] * (self.zoom[1] - self.zoom[0]))).clip(1)
        left, top, right, bottom = self.padding
        room = zoomed + np.array([top + bottom, left + right]) - self.size
        too_small = zoomed[(room < 0).any(axis=1)]
        if len(too_small) and not self.pad_if_needed:
            height, width = too_small[0].astype(int)
            raise UsageError(
                f"{self!r} does not fit an image {height} high and {width} wide. "
                "Use pad_if_needed=True, a smaller size, more padding, or RandomResizedCrop."
            )
        corner = np.floor(random[:, :2] * (abs(room) + 1)) + room.clip(max=0) - (top, left)
        regions = _regions(corner, self.size, sizes, zoomed)
        flips = (random[:, 2] < 0.5) & self.flip
        return Geometry(regions, flips, self.size, self.zoom is not None, self.interpolation)

    def can_pad(self, sizes: NDArray) -> bool:
        smallest = np.rint(sizes * self.zoom[0]) if self.zoom else sizes
        return any(self.padding) or (self.pad_if_needed and bool((smallest < self.size).any()))


class CenterCrop(Crop):
    """The middle `size` of the image, after its short side is resized to `resize`, if that is given."""

    def __init__(
        self,
        size: Size,
        resize: Size | None = None,
        *,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        mask_fill: int | None = None,
    ) -> None:
        self.size = pair("size", size)
        self.resize: int | tuple[int, int] | None = None
        if resize is not None:
            self.resize = pair("resize", resize) if isinstance(resize, Sequence) else whole_number("resize", resize)
        self._resize_with(interpolation)
        self._pad_with(fill, mask_fill)
        if resize is None and self.interpolation != Crop.interpolation:
            raise UsageError(
                f"{type(self).__name__} resizes nothing without `resize`. Give that, or leave out `interpolation`."
            )

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        resized = self._resized(sizes)
        scale = sizes / resized
        regions = np.hstack([self._corners(resized - self.size) * scale, scale * self.size])
        return Geometry(regions, np.zeros(len(sizes), bool), self.size, self.resize is not None, self.interpolation)

    def can_pad(self, sizes: NDArray) -> bool:
        return bool((self._resized(sizes) < self.size).any())

    def _resized(self, sizes: NDArray) -> NDArray:
        if isinstance(self.resize, int):
            resized: NDArray = self.resize * sizes // sizes.min(axis=1, keepdims=True)
            return resized
        return np.broadcast_to(self.resize, sizes.shape) if self.resize else sizes

    def _corners(self, room: NDArray) -> NDArray:
        return np.where(room >= 0, np.rint(room / 2), -(-room // 2))


class ThreeCrop(CenterCrop):
    """For a View: three boxes, at the start, the middle and the end of the long side. The rest is as CenterCrop."""

    boxes_per_image = 3

    def _corners(self, room: NDArray) -> NDArray:
        corners = super()._corners(room)
        along = (room[:, 1] >= room[:, 0]).astype(int)
        starts = np.arange(0, len(room), 3)
        corners[starts, along[starts]] = 0
        corners[starts + 2, along[starts]] = room[starts, along[starts]]
        return corners


class Letterbox(Crop):
    """The whole image in its own proportions, as large as fits in `size`, in the middle. The rest is padding."""

    fill = 114

    def __init__(
        self,
        size: Size,
        flip: bool = False,
        fill: Fill = 114,
        mask_fill: int | None = None,
        *,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size, self.flip = pair("size", size), flip_flag(flip)
        self._resize_with(interpolation)
        self._pad_with(fill, mask_fill)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        fitted = self._fitted(sizes)
        regions = _regions(-((self.size - fitted) // 2), self.size, sizes, fitted)
        flips = (uniform_rows(keys, 1)[:, 0] < 0.5) & self.flip
        return Geometry(regions, flips, self.size, interpolation=self.interpolation)

    def can_pad(self, sizes: NDArray) -> bool:
        return bool((self._fitted(sizes) < self.size).any())

    def _fitted(self, sizes: NDArray) -> NDArray:
        fitted: NDArray = np.rint(sizes * (self.size / sizes).min(axis=1, keepdims=True))
        return fitted.clip(1)


class Resize(Crop):
    """The whole image, stretched to (height, width)."""

    def __init__(self, size: Sequence[int], *, interpolation: Interpolation = "bilinear") -> None:
        if not isinstance(size, Sequence):
            raise UsageError(
                f"Resize takes (height, width), since a batch has one shape. Use Resize(({size}, {size})) "
                f"to stretch, or CenterCrop({size}, resize={size}) to keep proportions."
            )
        self.size = pair("size", size)
        self._resize_with(interpolation)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        regions = np.hstack([np.zeros(sizes.shape), sizes])
        return Geometry(regions, np.zeros(len(sizes), bool), self.size, interpolation=self.interpolation)


def _regions(corners: NDArray, size: tuple[int, int], sizes: NDArray, resized: NDArray) -> NDArray:
    """Boxes of `size` on resized images, as regions of the images themselves. Dividing last keeps edges exact."""
    return np.hstack([corners * sizes / resized, size * sizes / resized])

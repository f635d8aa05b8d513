"""The crops of one size, with torchvision's meanings. Each draws the boxes of a whole batch at once."""

import copy
from collections.abc import Sequence

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.rng import uniform_rows
from packfmt.transforms.arguments import Size, bounds, pair, switch
from packfmt.transforms.crop import Crop, Fill, Flip, Interpolation, fitted_into, regions_of
from packfmt.transforms.geometry import Geometry

_ATTEMPTS = 10


class RandomResizedCrop(Crop):
    """A box of a random share of the area (`scale`) and a random width over height (`ratio`), resized to `size`."""

    size: tuple[int, int]

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        flip: Flip = False,
        *,
        turn: bool = False,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        mask_fill: int | None = None,
    ) -> None:
        self.size = pair("size", size)
        self.scale, self.ratio = bounds("scale", scale), bounds("ratio", ratio)
        self._take(flip, turn, interpolation, fill, mask_fill)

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
        return self._geometry(regions, keys, random[:, -1], resized_first=False)


class BoxCrop(Crop):
    """A box of `size` in an image that may be resized first: its short side to `resize`, or to that pair."""

    size: tuple[int, int]
    resize: int | tuple[int, int] | None = None
    keep_scale = None
    _step = 1

    @property
    def resizes(self) -> bool:
        return self.resize is not None

    def on_grid(self, step: int) -> "BoxCrop":
        """The same crop, but with corners at multiples of `step` unless it resizes."""
        crop = copy.copy(self)
        crop._step = 1 if self.resizes else step
        return crop

    def _take_sizes(self, size: Size, resize: Size | None, keep_scale: bool | None) -> None:
        self.size = pair("size", size)
        if resize is not None:
            self.resize = pair("resize", resize) if isinstance(resize, Sequence) else whole_number("resize", resize)
        self._choose(keep_scale=None if keep_scale is None else switch("keep_scale", keep_scale))

    def _resized(self, sizes: NDArray) -> NDArray:
        if isinstance(self.resize, int):
            resized: NDArray = self.resize * sizes // sizes.min(axis=1, keepdims=True)
            return resized
        return np.broadcast_to(self.resize, sizes.shape) if self.resize else sizes


class RandomCrop(BoxCrop):
    """A box of `size` anywhere in the image, after a border of `padding` pixels is added.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom). `resize` first sets the
    short side, and `zoom=(low, high)` multiplies the sides by a random factor. With `pad_if_needed`, an image that is
    too small lies anywhere in the box. With `keep_scale`, a further image keeps its ratio to the first.
    """

    zoom: tuple[float, float] | None = None
    pad_if_needed = False

    def __init__(
        self,
        size: Size,
        padding: Size | None = 0,
        flip: Flip = False,
        *,
        turn: bool = False,
        resize: Size | None = None,
        zoom: Sequence[float] | None = None,
        pad_if_needed: bool = False,
        keep_scale: bool | None = None,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        mask_fill: int | None = None,
    ) -> None:
        sides = list(padding) if isinstance(padding, Sequence) else [padding or 0]
        if len(sides) not in (1, 2, 4):
            raise UsageError(f"padding must be 1, 2 or 4 numbers, not {padding!r}.")
        self._take_sizes(size, resize, keep_scale)
        self.padding = tuple(whole_number("padding", side, 0) for side in sides * (4 // len(sides)))
        self._choose(zoom=None if zoom is None else bounds("zoom", zoom), pad_if_needed=bool(pad_if_needed))
        self._take(flip, turn, interpolation, fill, mask_fill)
        if isinstance(self.resize, int) and not self.pad_if_needed:
            left, top, right, bottom = self.padding
            shortest = round(self.resize * (self.zoom[0] if self.zoom else 1))
            if shortest < min(self.size[0] - top - bottom, self.size[1] - left - right):
                raise UsageError(f"{self!r} does not fit a short side of {shortest}. Give pad_if_needed=True.")

    @property
    def resizes(self) -> bool:
        return super().resizes or self.zoom is not None

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        random, step = uniform_rows(keys, 4), self._step
        zoomed = self._resized(sizes)
        if self.zoom:
            zoomed = np.rint(zoomed * (self.zoom[0] + random[:, 3:] * (self.zoom[1] - self.zoom[0]))).clip(1)
        left, top, right, bottom = self.padding
        room = zoomed + np.array([top + bottom, left + right]) - self.size
        too_small = zoomed[(room < 0).any(axis=1)]
        if len(too_small) and not self.pad_if_needed:
            height, width = too_small[0].astype(int)
            raise UsageError(
                f"{self!r} does not fit an image {height} high and {width} wide. "
                "Use pad_if_needed=True, a smaller size, more padding, or RandomResizedCrop."
            )
        lowest, highest = (np.array([-top, -left]) + edge for edge in (room.clip(max=0), room.clip(min=0)))
        first = -(-lowest // step)
        corner = (first + np.floor(random[:, :2] * (highest // step - first + 1))) * step
        regions = regions_of(corner, self.size, sizes, zoomed)
        return self._geometry(regions, keys, random[:, 2], resized_first=self.resizes)

    def can_pad(self, sizes: NDArray) -> bool:
        smallest = np.rint(self._resized(sizes) * (self.zoom[0] if self.zoom else 1))
        return any(self.padding) or (self.pad_if_needed and bool((smallest < self.size).any()))


class CenterCrop(BoxCrop):
    """The middle `size` of the image, after its short side is resized to `resize`, if that is given."""

    def __init__(
        self,
        size: Size,
        resize: Size | None = None,
        *,
        flip: Flip = False,
        turn: bool = False,
        keep_scale: bool | None = None,
        interpolation: Interpolation = "bilinear",
        fill: Fill = 0,
        mask_fill: int | None = None,
    ) -> None:
        self._take_sizes(size, resize, keep_scale)
        self._take(flip, turn, interpolation, fill, mask_fill)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        resized = self._resized(sizes)
        scale, corners = sizes / resized, self._corners(resized - self.size) // self._step * self._step
        regions = np.hstack([corners * scale, scale * self.size])
        return self._geometry(regions, keys, uniform_rows(keys, 1)[:, 0], resized_first=self.resizes)

    def can_pad(self, sizes: NDArray) -> bool:
        return bool((self._resized(sizes) < self.size).any())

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

    size: tuple[int, int]
    fill = 114

    def __init__(
        self,
        size: Size,
        flip: Flip = False,
        fill: Fill = 114,
        mask_fill: int | None = None,
        *,
        turn: bool = False,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.size = pair("size", size)
        self._take(flip, turn, interpolation, fill, mask_fill)

    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        fitted = fitted_into(self.size, sizes)
        regions = regions_of(-((self.size - fitted) // 2), self.size, sizes, fitted)
        return self._geometry(regions, keys, uniform_rows(keys, 1)[:, 0], resized_first=False)

    def can_pad(self, sizes: NDArray) -> bool:
        return bool((fitted_into(self.size, sizes) < self.size).any())

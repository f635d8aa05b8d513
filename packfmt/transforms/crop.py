"""What all crops have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.rng import uniform
from packfmt.transforms.arguments import Colour, flip_choice, interpolation_name, rgb, switch
from packfmt.transforms.geometry import Geometry

Fill = Colour | Mapping[str, Colour]
Flip = bool | str
Interpolation = str | Mapping[str, str]

_OF_TURNS = np.array([101, 102])  # counters that no crop uses for its box
# Counter-clockwise, as Geometry's turns.
_QUARTER_TURNS = np.array([(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1)], bool)


class Crop(ABC):
    """The base of the crops. `size` is the (height, width) of what they give, or None if each batch has its own.

    `flip` is True for left and right, "vertical" or "both". `turn` draws quarter turns. `fill` pads images of uint8, or
    is a dict with a fill for each field, and `mask_fill` pads masks. `interpolation` may be a dict by field too.
    """

    size: tuple[int, int] | None
    flip: Flip = False
    turn = False
    keep_scale: bool | None = False
    """Whether further images keep their ratio to the first. None if the user has yet to say."""
    interpolation = "bilinear"
    interpolations: Mapping[str, str] = MappingProxyType({})
    fill: Fill = 0
    mask_fill: int | None = None
    boxes_per_image = 1

    @abstractmethod
    def draw(self, sizes: NDArray, keys: NDArray) -> Geometry:
        """Boxes for a batch's images of `sizes` ([N, 2]: height, width), each from its key alone.

        Each image has `boxes_per_image` rows, one after the other.
        """

    @property
    def parts(self) -> Sequence["Crop"]:
        """A result is made of these. The first shows the sample, and each further one the next sample of its batch."""
        return (self,)

    def can_pad(self, sizes: NDArray) -> bool:
        """Whether any draw for images of these sizes reaches beyond its image."""
        return False

    def most_pixels(self, sizes: NDArray) -> int:
        """Of one result, in a batch of images of any of these sizes."""
        assert self.size
        return math.prod(self.size)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({arguments})"

    def _choose(self, **options: Any) -> None:
        """A default stays with the class, and so out of the repr."""
        vars(self).update({name: value for name, value in options.items() if value != getattr(type(self), name)})

    def _take(self, flip: Flip, turn: bool, interpolation: Interpolation, fill: Fill, mask_fill: int | None) -> None:
        """The arguments that all crops have, once `size` is set."""
        self._choose(flip=flip_choice(flip), turn=switch("turn", turn))
        if turn and (self.size is None or self.size[0] != self.size[1]):
            raise UsageError('turn needs a square size, since a batch has one shape. Use flip="both" instead.')
        if isinstance(interpolation, Mapping):
            self._choose(interpolations={name: interpolation_name(one) for name, one in interpolation.items()})
        else:
            self._choose(interpolation=interpolation_name(interpolation))
        if not isinstance(fill, Mapping):
            rgb("fill", fill)
        if mask_fill is not None:
            mask_fill = whole_number("mask_fill", mask_fill, -32768)
            if mask_fill > 65535:
                raise UsageError(f"mask_fill must be at most 65535, not {mask_fill}.")
        self._choose(fill=dict(fill) if isinstance(fill, Mapping) else fill, mask_fill=mask_fill)

    def _geometry(self, regions: NDArray, keys: NDArray, chances: NDArray, *, resized_first: bool) -> Geometry:
        """With the flips and turns. `chances` are the crop's own random numbers for the flips from left to right."""
        flips = (chances < 0.5) & (self.flip in (True, "both"))
        geometry = Geometry(regions, flips, self.size, resized_first, self.interpolation)
        if not self.turn and isinstance(self.flip, bool):
            return geometry
        vertical, quarters = uniform(keys[:, None], _OF_TURNS).T
        turns = _QUARTER_TURNS[(4 * quarters).astype(int) * self.turn]
        turns[:, 1] ^= (vertical < 0.5) & isinstance(self.flip, str)
        return replace(geometry, turns=turns)


def regions_of(corners: NDArray, size: Any, sizes: NDArray, resized: NDArray) -> NDArray:
    """Boxes of `size` on resized images, as regions of the images themselves. Dividing last keeps edges exact."""
    return np.hstack([corners * sizes / resized, size * sizes / resized])


def fitted_into(size: Any, sizes: NDArray) -> NDArray:
    """The largest sides in each image's own proportions."""
    fitted: NDArray = np.rint(sizes * (size / sizes).min(axis=1, keepdims=True))
    return fitted.clip(1)

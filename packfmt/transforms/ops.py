"""Augmentations as plain numbers, which the core, the reference path and DALI all carry out.

An op is a row of OP_SIZE floats: its Op, six values, an interpolation and a colour. core/ops/augment.h has the same.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.rng import hashed, uniform
from packfmt.transforms.arguments import number

OP_SIZE, INTERPOLATION_AT, COLOUR_AT = 9, 7, 8


class Op(IntEnum):
    """Each has the meaning of torchvision's function for a PIL image, and takes its number as the first value."""

    NOTHING = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    HUE = 4
    GREY = 5
    SOLARIZE = 6
    POSTERIZE = 7
    AUTOCONTRAST = 8
    EQUALIZE = 9
    SHARPNESS = 10
    BLUR = 11
    """Sigma, and the kernel's width and height."""
    AFFINE = 12
    """Pillow's matrix, from the result to the image. The colour, as 0xRRGGBB, fills what that leaves empty."""


class Augmentation(ABC):
    """The base of the augmentations. `p` is the chance that a sample gets it."""

    moves_pixels = False

    def __init__(self, p: float) -> None:
        self.p = number("p", p, 0, 1)

    @abstractmethod
    def draw(self, sizes: NDArray, keys: NDArray) -> NDArray:
        """Ops [N, S, OP_SIZE] for images of `sizes`, each a function of its key alone."""

    def suits(self, channels: int) -> bool:
        """Whether it has a meaning for pixels whose white is unknown. All suit grey and RGB of uint8."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def checked_augment(augment: Any) -> tuple[Augmentation, ...]:
    if augment is None:
        return ()
    chosen = tuple(augment) if isinstance(augment, list | tuple) else (augment,)
    for one in chosen:
        if not isinstance(one, Augmentation):
            raise UsageError(
                f"augment takes the classes of packfmt.augment, not {one!r:.80}. Run any other in `transform`."
            )
    return chosen


def draw_ops(augment: Sequence[Augmentation], sizes: NDArray, keys: NDArray) -> NDArray:
    """Each augmentation draws from keys of its own, so changing one leaves the others as they were."""
    parts = []
    for place, augmentation in enumerate(augment, 1):
        own = hashed(keys, np.array([place]))
        ops = augmentation.draw(sizes, own)
        ops[uniform(own, np.array([0])) >= augmentation.p] = Op.NOTHING
        parts.append(ops)
    return np.concatenate(parts, axis=1)


def new_ops(shape: tuple[int, ...], kinds: Any, *values: Any) -> NDArray:
    ops = np.zeros((*shape, OP_SIZE))
    for at, column in enumerate((kinds, *values)):
        ops[..., at] = column
    return ops

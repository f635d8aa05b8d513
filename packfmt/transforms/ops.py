"""Augmentations as plain numbers, which the core, the reference path and DALI all carry out.

An op is a row of OP_SIZE floats: its Op, six values, an interpolation and a colour. core/ops/augment.h has the same.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.rng import hashed, uniform
from packfmt.transforms.arguments import number
from packfmt.transforms.matrices import between_scales, composed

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

    def draw_matrices(self, sizes: NDArray, keys: NDArray) -> NDArray | None:
        """For one that is joined with the crop: [N, 2, 3], from each result back to the crop's."""
        return None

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
    parts = []
    for augmentation, own, is_left_out in _draws(augment, keys):
        parts.append(augmentation.draw(sizes, own))
        parts[-1][is_left_out] = Op.NOTHING
    return np.concatenate(parts, axis=1)


def draw_matrices(augment: Sequence[Augmentation], sizes: NDArray, keys: NDArray) -> NDArray | None:
    """Of all that are joined with the crop, together. None if there is none."""
    parts = []
    for augmentation, own, is_left_out in _draws(augment, keys):
        if (matrices := augmentation.draw_matrices(sizes, own)) is not None:
            parts.append(np.where(is_left_out[:, None, None], np.eye(2, 3), matrices))
    return reduce(composed, parts) if parts else None


def moves_among(ops: NDArray) -> list[NDArray]:
    """For each step in which any op moves pixels: [N, 2, 3], from its results back to its images."""
    is_affine, matrices = ops[..., 0] == Op.AFFINE, ops[..., 1:7].reshape(*ops.shape[:2], 2, 3)
    steps = np.flatnonzero(is_affine.any(axis=0))
    return [np.where(is_affine[:, step, None, None], matrices[:, step], np.eye(2, 3)) for step in steps]


def ops_between_scales(ops: NDArray, sizes: NDArray, other_sizes: NDArray) -> NDArray:
    """The same for images of other sizes."""
    matrices = between_scales(ops[..., 1:7].reshape(*ops.shape[:2], 2, 3), sizes[:, None], other_sizes[:, None])
    scaled = ops.copy()
    scaled[..., 1:7] = np.where(ops[..., :1] == Op.AFFINE, matrices.reshape(*ops.shape[:2], 6), ops[..., 1:7])
    return scaled


def _draws(augment: Sequence[Augmentation], keys: NDArray) -> Iterator[tuple[Augmentation, NDArray, NDArray]]:
    """Each augmentation has keys of its own, so changing one leaves the others as they were."""
    for place, augmentation in enumerate(augment, 1):
        own = hashed(keys, np.array([place]))
        yield augmentation, own, uniform(own, np.array([0])) >= augmentation.p


def new_ops(shape: tuple[int, ...], kinds: Any, *values: Any) -> NDArray:
    ops = np.zeros((*shape, OP_SIZE))
    for at, column in enumerate((kinds, *values)):
        ops[..., at] = column
    return ops

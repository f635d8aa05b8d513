"""Checking the arguments that crops and augmentations share."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.base.text import some_of
from packfmt.transforms.geometry import INTERPOLATIONS

Size = int | Sequence[int]
Colour = float | Sequence[float]


def pair(name: str, size: Size, form: str = "(height, width)") -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) else [size]
    if len(sides) not in (1, 2):
        raise UsageError(f"{name} must be a number or {form}, not {size!r}.")
    return whole_number(name, sides[0]), whole_number(name, sides[-1])


def bounds(name: str, values: Sequence[float]) -> tuple[float, float]:
    if not is_range(values) or values[0] <= 0:
        raise UsageError(f"{name} must be (low, high) with 0 < low <= high, not {values!r}.")
    return float(values[0]), float(values[1])


def is_range(values: Any) -> bool:
    return isinstance(values, Sequence) and len(values) == 2 and all(map(is_number, values)) and values[0] <= values[1]


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def number(name: str, value: Any, low: float, high: float) -> float:
    if not is_number(value) or not low <= value <= high:
        raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def rgb(name: str, colour: Any) -> tuple[int, int, int]:
    values = list(colour) if isinstance(colour, Sequence) else [colour]
    if len(values) not in (1, 3) or not all(is_number(value) and value in range(256) for value in values):
        raise UsageError(f"{name} must be one whole number from 0 to 255, or three, not {colour!r}.")
    red, green, blue = map(int, values * (3 // len(values)))
    return red, green, blue


def switch(name: str, value: Any) -> bool:
    """Other libraries take a chance or a factor where these crops take True."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def flip_choice(flip: Any) -> bool | str:
    """torchvision's crops have their interpolation where these have `flip`."""
    if not isinstance(flip, str | Enum):
        return switch("flip", flip)
    if flip not in ("horizontal", "vertical", "both"):
        raise UsageError(
            f'flip must be True or False, "vertical" or "both", not {flip!r}. Give an interpolation as interpolation=.'
        )
    return True if flip == "horizontal" else str(flip)


def interpolations_by_field(given: Any, images: Sequence[str]) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise UsageError(f'interpolation must be a dict by field, such as {{"depth": "bilinear"}}, not {given!r}.')
    unknown = [name for name in given if name not in images]
    if unknown:
        raise UsageError(
            f"interpolation names {some_of(unknown)}, and the images are {some_of(images)}. "
            "Masks are always resized by nearest neighbour."
        )
    return {name: interpolation_name(one) for name, one in given.items()}


def interpolation_name(interpolation: Any) -> str:
    """Takes torchvision's InterpolationMode too."""
    name = getattr(interpolation, "value", interpolation)
    one_of("interpolation", name, INTERPOLATIONS)
    return str(name)

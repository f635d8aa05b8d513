"""Telling plain values that seem to be coordinates, which resizing or turning their picture would leave stale."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.text import some_of

STALE_REMEDY = (
    "To have boxes follow their pictures, name their format, as in --stack boxes:xyxy=xmin,ymin,xmax,ymax, or write "
    "them as Boxes or Keypoints with a Writer."
)
RECORDS_LOOKED_AT = 1000

_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COORDINATE = re.compile(
    "[xy](min|max|c|center|centre)?|(min|max|c|center|centre)[xy]|left|top|right|bottom"
    "|b?box(es)?|(key)?points?|landmarks?|joints?|polygons?|segmentation|coord(inate)?s?"
)


def stale_note(names: Sequence[str]) -> str:
    return (
        f"Pictures were resized or turned, and the coordinates that seem to lie in {some_of(names)} were not. "
        f"{STALE_REMEDY}"
    )


def seems_to_hold_coordinates(names: Sequence[str], value: Any, *, also_relative: bool) -> bool:
    """By the names of a value or of its columns, or by the keys in its JSON."""
    if isinstance(value, Mapping):
        return any(seems_to_hold_coordinates([key], one, also_relative=also_relative) for key, one in value.items())
    if isinstance(value, list) and any(isinstance(one, list | Mapping) for one in value):
        return any(seems_to_hold_coordinates(names, one, also_relative=also_relative) for one in value)
    if not any(_COORDINATE.fullmatch(word.lower()) for name in names for word in _WORDS.findall(name)):
        return False
    numbers = np.asarray(value)
    return numbers.dtype.kind in "iuf" and bool((abs(numbers) > (0 if also_relative else 1)).any())

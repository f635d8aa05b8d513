"""Coordinates in a label list: those that `--stack` makes into boxes, and those that a build would leave stale."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.building.options import Options
from packfmt.building.sources.items import Item
from packfmt.format.report import Tally
from packfmt.format.schema import Boxes

STALE_REMEDY = (
    "To have boxes follow their pictures, name their format, as in --stack boxes:xyxy=xmin,ymin,xmax,ymax, or write "
    "them as Boxes or Keypoints with a Writer."
)

_ITEMS_LOOKED_AT = 1000
_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COORDINATE = re.compile(
    "[xy](min|max|c|center|centre)?|(min|max|c|center|centre)[xy]|left|top|right|bottom"
    "|b?box(es)?|(key)?points?|landmarks?|joints?|polygons?|segmentation|coord(inate)?s?"
)


def box_field(items: Sequence[Item], name: str, options: Options, tally: Tally) -> Boxes:
    """Gives each item a list of boxes. With --group, the other columns have a row for each box, and go with them."""
    field, first = options.boxes[name], items[0].values.get(name)
    if first is None or len(first[0] if options.group else first) != 4:
        raise UsageError(f"--stack {name} needs four columns for a box, and a name that the build does not use itself.")
    companions = [other for other in items[0].values if other != name] if options.group else []
    largest = 0.0
    for item in items:
        boxes = np.array(item.values[name], np.float64).reshape(-1, 4)
        is_box = np.isnan(boxes).sum(axis=1) < 4  # a row with empty cells stands for a picture without objects
        tally.ignored["rows without a box"] += int((~is_box).sum())
        item.values[name], largest = boxes[is_box], np.fmax.reduce(abs(boxes), axis=None, initial=largest)
        for other in companions:
            if len(rows := item.values[other]) == len(is_box):
                item.values[other] = [row for row, stays in zip(rows, is_box, strict=True) if stays]
    if not field.relative and 0 < largest <= 1:
        raise UsageError(
            f"No value of --stack {name} is above 1, so these are not pixels. "
            f"For shares of the picture's sides, write {name}:{field.format}:relative."
        )
    return Boxes(field.format, field.relative, companions)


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


def suspect_columns(items: Sequence[Item], options: Options, *, also_relative: bool) -> list[str]:
    """The fields of a label list that seem to hold coordinates."""
    stacks, names = options.stacks, [name for name in items[0].values if name not in options.boxes]
    words = {name: stacks.get(name) or [] for name in names}
    return [
        name
        for name in names
        if any(
            seems_to_hold_coordinates([name, *words[name]], item.values[name], also_relative=also_relative)
            for item in items[:_ITEMS_LOOKED_AT]
        )
    ]

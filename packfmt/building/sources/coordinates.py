"""Coordinates in a label list: those that `--stack` makes into boxes, and those that a build would leave stale."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.building.options import Options
from packfmt.building.sources.items import Item
from packfmt.format.report import Tally
from packfmt.format.schema import BOX_FORMATS, Boxes
from packfmt.writing.stale import RECORDS_LOOKED_AT, seems_to_hold_coordinates


def box_field(items: Sequence[Item], name: str, options: Options, tally: Tally) -> Boxes:
    """Gives each item a list of boxes. With --group, the other columns have a row for each box, and go with them."""
    field, first = options.boxes[name], items[0].values.get(name)
    if first is None or len(first[0] if options.group else first) != 4:
        raise UsageError(f"--stack {name} needs four columns for a box, and a name that the build does not use itself.")
    companions = [other for other in items[0].values if other != name] if options.group else []
    largest, lost = 0.0, set()
    for item in items:
        boxes = np.array(item.values[name], np.float64).reshape(-1, 4)
        is_box = np.isnan(boxes).sum(axis=1) < 4  # a row with empty cells stands for a picture without objects
        tally.ignored["rows without a box"] += int((~is_box).sum())
        item.values[name], largest = boxes[is_box], np.fmax.reduce(abs(boxes), axis=None, initial=largest)
        for other in companions:
            if len(rows := item.values[other]) == len(is_box):
                item.values[other] = [row for row, stays in zip(rows, is_box, strict=True) if stays]
                if any(_has_value(row) for row, stays in zip(rows, is_box, strict=True) if not stays):
                    lost.add(other)
    if lost:
        tally.notes.append(
            f"The values of {some_of(sorted(lost))} in rows without a box were left out, since with --group every "
            "column describes a box. For values that describe the picture, use a Writer."
        )
    if not field.relative and 0 < largest <= 1:
        raise UsageError(
            f"No value of --stack {name} is above 1, so these are not pixels. "
            f"For shares of the picture's sides, write {name}:{field.format}:relative."
        )
    return Boxes(field.format, field.relative, companions)


def _has_value(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(map(_has_value, cell))
    return cell not in (None, "") and not (isinstance(cell, float) and math.isnan(cell))


def mistyped_notes(options: Options) -> list[str]:
    """A name may hold a colon, so these cannot be refused."""
    return [
        f"The field {name!r} is a plain array, which does not follow its picture. For boxes, write --stack NAME:FORMAT "
        f"or NAME:FORMAT:relative, with one of the formats {some_of(BOX_FORMATS)}."
        for name in options.stacks
        if ":" in name
    ]


def suspect_columns(items: Sequence[Item], options: Options, *, also_relative: bool) -> list[str]:
    """The fields of a label list that seem to hold coordinates."""
    stacks, names = options.stacks, [name for name in items[0].values if name not in options.boxes]
    words = {name: stacks.get(name) or [] for name in names}
    return [
        name
        for name in names
        if any(
            seems_to_hold_coordinates([name, *words[name]], item.values[name], also_relative=also_relative)
            for item in items[:RECORDS_LOOKED_AT]
        )
    ]

"""A column of boxes, as Hugging Face's detection sets have. None of them says which format it has."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.errors import BadMediaError, UsageError
from packfmt.codecs.image.decode import opened
from packfmt.codecs.image.orientation import exif_orientation
from packfmt.fields import Boxes
from packfmt.sources.options import BOX_TYPES
from packfmt.sources.probe import SourceProbe

BOX_COLUMN = re.compile(r"(.*\.)?(bbox(es)?|boxes)", re.I | re.S)
_OVERHANG = 1.05
_ENOUGH_FOR_CENTRES = 30  # centres in pixels are rare, and a few boxes of any format pass for them by chance


def find_boxes(
    probe: SourceProbe, columns: Mapping[str, Sequence[Any]], images: Sequence[bytes | None]
) -> dict[str, Boxes]:
    """From some rows of a table, and the image file of each. Columns with a row for each box are companions."""
    options, found = probe.options, {}
    taken: set[str] = set()
    for name, rows in columns.items():
        declared = BOX_TYPES.get(options.types.get(name, ""))
        is_named = BOX_COLUMN.fullmatch(name) and name not in (*options.types, *(options.keep_as_is or ()))
        if not declared and not (is_named and are_boxes(rows) and any(rows)):
            continue
        if not are_boxes(rows):
            raise UsageError(f"The column {name!r} does not have a list of boxes in each row. Leave it out of --types.")
        field = declared or _format_of(probe, name, rows, images)
        companions = [one for one in columns if one not in taken and _goes_with(name, rows, one, columns[one])]
        taken.update(companions)
        found[name] = Boxes(field.format, field.relative, companions)
    return found


def are_boxes(rows: Sequence[Any]) -> bool:
    """In most rows. The others are bad ones."""
    filled = list(filter(None, rows))
    return 2 * sum(map(_has_boxes, filled)) > len(filled) or not filled


def _has_boxes(row: Any) -> bool:
    def is_box(box: Any) -> bool:
        return isinstance(box, list) and len(box) == 4 and all(isinstance(number, int | float) for number in box)

    return isinstance(row, list) and all(map(is_box, row))


def _goes_with(name: str, boxes: Sequence[Any], other: str, rows: Sequence[Any]) -> bool:
    """A column outside a struct may have as many entries by chance, and so needs more rows to agree."""
    struct = name.rpartition(".")[0]
    if other.rpartition(".")[0] != struct or BOX_COLUMN.fullmatch(other) or other == name:
        return False
    pairs = [(own, row) for own, row in zip(boxes, rows, strict=True) if own or row]
    agreeing = sum(isinstance(own, list) and isinstance(row, list) and len(own) == len(row) for own, row in pairs)
    return agreeing > (0.5 if struct else 0.95) * len(pairs)


def _format_of(probe: SourceProbe, name: str, rows: Sequence[Any], images: Sequence[bytes | None]) -> Boxes:
    """The only one under which nearly all boxes have an area and lie in their images."""
    rows = [row if _has_boxes(row) else [] for row in rows]
    boxes = np.array([box for row in rows for box in row], np.float64)
    are_relative = bool((abs(boxes) <= _OVERHANG).all())
    sides = np.repeat([(1, 1) if are_relative else _sides_of(image) for image in images], list(map(len, rows)), 0)
    first, second = boxes[:, :2], boxes[:, 2:]
    corners = {"xywh": (first, first + second), "xyxy": (first, second)}
    if are_relative or len(boxes) >= _ENOUGH_FOR_CENTRES:
        corners["cxcywh"] = first - second / 2, first + second / 2
    fitting = [
        one
        for one, (low, high) in corners.items()
        if ((low <= high) & (low >= sides * (1 - _OVERHANG)) & (high <= sides * _OVERHANG)).all(axis=1).mean() >= 0.98
    ]
    possible = [one for one, (low, high) in corners.items() if (low <= high).all(axis=1).mean() > 0.5] or list(corners)
    types = [f"boxes:{one}{':relative' if are_relative else ''}" for one in fitting or possible]
    if len(fitting) == 1:
        return BOX_TYPES[types[0]]
    readings: dict[str, dict[str, Any]] = {one.split(":")[1]: {"types": {name: one}} for one in types}
    readings["plain numbers"] = {"keep_as_is": [*(probe.options.keep_as_is or ()), name]}
    raise probe.command.choice(
        f"The column {name!r} holds boxes such as {boxes[0].tolist()}, whose format does not show.", readings
    )


def _sides_of(image: bytes | None) -> tuple[float, float]:
    try:
        with opened(image or b"") as file:
            return file.size if exif_orientation(file) == 1 else (max(file.size), max(file.size))
    except BadMediaError:  # the build will name it
        return np.inf, np.inf

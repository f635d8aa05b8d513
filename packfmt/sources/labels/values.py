"""A label list's columns as the values of fields."""

import math
import re
from collections import Counter
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields import Boxes
from packfmt.fields.boxes import BOX_FORMATS
from packfmt.format.report import Report
from packfmt.sources.files.kinds import kind_by_name
from packfmt.sources.inference.classes import Classes, each_label
from packfmt.sources.inference.dirty_labels import (
    class_names,
    find_separator,
    missing_labels,
    split_labels,
    without_missing,
)
from packfmt.sources.inference.fields import stacked_columns
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import Listing
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import field_names_for
from packfmt.sources.text.cells import (
    NULLS,
    Evidence,
    as_cells,
    cell_values,
    choose_readings,
    json_reading,
    json_values,
    needs_reading,
    refuse_stray_words,
)

Columns = dict[str, list[Any]]

_LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "target")
_LIKE_A_LABEL = re.compile("label|class|categor", re.I)
_FEWEST_ROW_NUMBERS = 4
_SEVERAL_NUMBERS = re.compile(r"(\d+(\s*[\s;|]\s*\d+)*)?")


def label_column(sheet: Sheet, probe: SourceProbe, listing: Listing, *, may_be_none: bool) -> tuple[str | None, bool]:
    """The column of classes, and whether one that stood in its place proved to be something else."""
    options = probe.options
    sheet.require(filter(None, [options.label]))
    label = options.label or _named_like_a_label(list(sheet.columns), listing.report, may_be_none)
    if not label or options.label or options.columns:
        return label, False
    cells = [str(cell) for cell in sheet.columns[label]]
    if all(map(kind_by_name, cells)):
        if label not in options.types:
            kinds = {"masks": "mask", "further images": "image", "the paths as text": "str"}
            doubt = f"The column {label!r} of {quoted(sheet.file.path)} holds paths, which are no classes."
            raise probe.command.choice(doubt, {what: {"types": {label: kind}} for what, kind in kinds.items()})
        name, note = "other_path", "paths"
    elif _are_row_numbers(cells, sheet, listing):
        name, note = "row_number", "row numbers, which are no classes. If they are classes, give --label"
        if not sheet.has_header:
            note += " label; to leave them out, call them _ in --columns"
    else:
        return label, False
    name = name if label == "label" else label
    sheet.columns[name] = sheet.columns.pop(label)
    listing.report.notes.append(f"The label list's column that is stored as {name!r} holds {note}.")
    return None, True


def field_values(
    sheet: Sheet, label: str | None, classes: Classes | None, options: Options, listing: Listing
) -> Columns:
    """Typed, stacked and named as they are stored. Labels are not yet numbered."""
    if options.label_separator and not label:
        sheet.require(["label"])
    columns = _typed(sheet, label, options) if sheet.is_text else _typed_json(sheet, label, options)
    if label:
        columns[label] = _labels(sheet, label, columns[label], classes, options, listing)
    numeric = [name for name in columns if all(isinstance(c, int | float | None) for c in columns[name])]
    for name, members in stacked_columns(sheet.file.path, options.stacks, list(columns), numeric, [label]).items():
        rows = zip(*[columns.pop(member) for member in members], strict=True)
        columns[name] = [[math.nan if value is None else value for value in row] for row in rows]
    labels = {"label": columns.pop(label)} if label else {}
    if options.group and listing.kind != "images" and "frame_index" in columns and "frame" not in columns:
        columns["frame"] = columns.pop("frame_index")  # as LeRobot calls it; that name is reserved
    names = field_names_for(columns, ("image", "video", "mask", "key", "label", *listing.side_fields), listing.report)
    return labels | {names[name]: values for name, values in columns.items()}


def _labels(
    sheet: Sheet, column: str, labels: list[Any], classes: Classes | None, options: Options, listing: Listing
) -> list[Any]:
    labels = [list(each_label([label])) if isinstance(label, list) else label for label in labels]
    cells = {cell for cell in each_label(labels) if isinstance(cell, str)}
    separator = find_separator(cells, classes, options, column)
    if separator:
        labels = split_labels(labels, separator)
        listing.understood["labels"] += f", with several names in a cell, split at {separator!r}"

    def place_of(name: str) -> str:
        row = next(row for row, label in enumerate(labels) if name in each_label([label]))
        return sheet.place_of(row, listing.items[row].key)

    names = [name for name in each_label(labels) if isinstance(name, str)]
    missing = missing_labels(names, classes, column, options.types.get(column) == "str", place_of)
    if names and not classes and (others := sheet.of_other_splits.get(column)):
        sheet.classes = class_names(set(names) - missing, split_labels(others, separator))
    return without_missing(labels, missing)


def _are_row_numbers(cells: list[str], sheet: Sheet, listing: Listing) -> bool:
    """With one image for each class, labels count up too. They then follow the path, and share no folder."""
    if len(cells) < _FEWEST_ROW_NUMBERS or not all(map(str.isdecimal, cells)):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    folders = Counter(item.key.rpartition("/")[0] for item in listing.items)
    in_class_folders = 1 < len(folders) < len(cells)
    return 1 in steps and min(steps) > 0 and (in_class_folders or sheet.starts_with_the_label)


def _named_like_a_label(names: list[str], report: Report, may_be_none: bool) -> str | None:
    if named := [name for wanted in _LABEL_COLUMNS for name in names if name.lower() == wanted]:
        return named[0]
    likely = list(filter(_LIKE_A_LABEL.search, names))
    if likely and len(names) == 1:
        return likely[0]
    if likely or (len(names) == 1 and not may_be_none):
        flag = f"--label {quoted((likely or names)[0])}"
        report.notes.append(f"No column is called label, so the pack has none. For a class column, give {flag}.")
    return None


def _typed(sheet: Sheet, label: str | None, options: Options) -> Columns:
    columns = dict(sheet.columns)
    if label:
        columns[label] = _with_numbers_split(columns[label])
    evidence = [Evidence(name, options.types.get(name)) for name in columns]
    for column, cells in zip(evidence, columns.values(), strict=True):
        column.see([one for cell in cells for one in cell] if isinstance(cells[0], list) else cells)

    def fail(cells: list[Any], at: int, message: str) -> PackError:
        """`at` counts the values, of which a row may have several."""
        rows = [row for row, cell in enumerate(cells) for _ in (cell if isinstance(cell, list) else [cell])]
        return sheet.error(rows[at], message)

    def values(cells: list[Any], reading: str) -> list[Any]:
        if not isinstance(cells[0], list):
            return cell_values(cells, reading)
        return [cell_values(cell, reading) for cell in cells]

    last_row = len(sheet.lines) - 1
    readings = choose_readings(evidence, sheet.delimiter, options, lambda at, why: sheet.error(min(at, last_row), why))
    for column in evidence:
        refuse_stray_words(column, column.name == label, options, partial(fail, columns[column.name]))
    return {name: values(columns[name], reading) for name, reading in zip(columns, readings, strict=True)}


def _with_numbers_split(cells: list[Any]) -> list[Any]:
    """Cells such as "3 5" as lists, if most cells are numbers. Any other stays whole, for its line to be named."""
    if isinstance(cells[0], list):
        return cells
    fitting = [cell for cell in cells if cell and _SEVERAL_NUMBERS.fullmatch(cell)]
    if all(map(str.isdigit, fitting)) or 2 * len(fitting) <= sum(cell not in NULLS for cell in cells):
        return cells
    return [re.findall(r"\d+", cell) if _SEVERAL_NUMBERS.fullmatch(cell) else [cell] for cell in cells]


def _typed_json(sheet: Sheet, label: str | None, options: Options) -> Columns:
    columns = dict(sheet.columns)
    for name, values in sheet.columns.items():
        if name in options.types or needs_reading(set(map(type, values))):
            column = Evidence(name, options.types.get(name))
            column.see(as_cells(values))
            reading = json_reading(column, name == label, options, sheet.error)
            columns[name] = json_values(values, reading) if reading else values
    return columns


def make_box_fields(listing: Listing, options: Options, frame_column: str | None) -> None:
    for name in options.stacks:
        if ":" in name:
            raise UsageError(
                f"--stack {name} names no format of boxes. Write NAME:FORMAT or NAME:FORMAT:relative, with one of "
                f"{some_of(BOX_FORMATS)}. For a plain array, choose a name without a colon."
            )
    listing.value_fields |= {name: _box_field(listing, name, options, frame_column) for name in options.boxes}


def _box_field(listing: Listing, name: str, options: Options, frame_column: str | None) -> Boxes:
    """Gives each item a list of boxes. With --group, the other columns have a row for each box, and go with them."""
    items, report = listing.items, listing.report
    field, first = options.boxes[name], items[0].values.get(name)
    if first is None or len(first[0] if options.group else first) != 4:
        raise UsageError(f"--stack {name} needs four columns for a box, and a name that the build does not use itself.")
    companions = [other for other in items[0].values if other != name] if options.group else []
    in_the_key = re.findall(r"\{([^{}:!]+)", options.key or "") or [options.key]
    largest = 0.0
    for item in items:
        boxes = np.array(item.values[name], np.float64).reshape(-1, 4)
        is_box = np.isnan(boxes).sum(axis=1) < 4  # a row with empty cells stands for an image without objects
        report.ignored["rows without a box"] += int((~is_box).sum())
        item.values[name] = boxes[is_box]
        largest = np.fmax.reduce(abs(boxes), axis=None, initial=largest)
        for other in companions:
            rows = item.values[other]
            if len(rows) == len(is_box):
                item.values[other] = [row for row, stays in zip(rows, is_box, strict=True) if stays]
                lost = [row for row, stays in zip(rows, is_box, strict=True) if not stays and _has_value(row)]
                if lost and other not in (*in_the_key, frame_column) and not options.skip_bad:
                    raise PackError(
                        f"{item.key!r} has a row without a box, whose {other!r} ({lost[0]!r}) would be lost: with "
                        "--group every column describes a box. Add --skip-bad to leave such values out."
                    )
    if not field.relative and 0 < largest <= 1:
        raise UsageError(
            f"No value of --stack {name} is above 1, so these are not pixels. "
            f"For fractions of the image's sides, write {name}:{field.format}:relative."
        )
    return Boxes(field.format, field.relative, companions)


def _has_value(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(map(_has_value, cell))
    return cell not in (None, "") and not (isinstance(cell, float) and math.isnan(cell))

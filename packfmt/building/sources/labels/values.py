"""A label list's columns as the values of fields."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.building.options import Options
from packfmt.building.sources.fields.classes import Classes, each_label
from packfmt.building.sources.fields.several import find_separator, split_labels
from packfmt.building.sources.fields.stacking import stacked_columns
from packfmt.building.sources.files.kinds import kind_by_name
from packfmt.building.sources.labels.sheet import Sheet
from packfmt.building.sources.media.items import Listing
from packfmt.building.sources.source import field_names_for
from packfmt.building.sources.text.cells import Evidence, cell_values, choose_readings, text_notes
from packfmt.format.report import Tally

Columns = dict[str, list[Any]]

_LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "target")
_LIKE_A_LABEL = re.compile("label|class|categor", re.I)
_FEWEST_ROW_NUMBERS = 4
_SEVERAL_NUMBERS = re.compile(r"(\d+(\s*[\s;|]\s*\d+)*)?")


def label_column(
    sheet: Sheet, options: Options, listing: Listing, *, may_be_none: bool = False
) -> tuple[str | None, bool]:
    """The column of classes, and whether one that stood in its place proved to be something else."""
    sheet.require(filter(None, [options.label]))
    label = options.label or _named_like_a_label(list(sheet.columns), listing.tally, may_be_none)
    if not label or options.label or options.columns:
        return label, False
    cells = [str(cell) for cell in sheet.columns[label]]
    if all(map(kind_by_name, cells)):
        name, note = "other_path", "paths, which are no classes. For masks, give --masks or --mask-key"
    elif _are_row_numbers(cells, sheet, listing):
        name, note = "row_number", "row numbers, which are no classes. If they are classes, give --label"
        note += "" if sheet.has_header else " label; to leave them out, call them _ in --columns"
    else:
        return label, False
    name = name if label == "label" else label
    sheet.columns[name] = sheet.columns.pop(label)
    listing.tally.notes.append(f"The label list's column that is stored as {name!r} holds {note}.")
    return None, True


def field_values(
    sheet: Sheet, label: str | None, classes: Classes | None, options: Options, listing: Listing
) -> Columns:
    """Typed, stacked and named as they are stored. Labels are not yet numbered."""
    tally = listing.tally
    sheet.require([*options.types, *(["label"] if options.label_separator and not label else [])])
    columns = _typed(sheet, label, options, tally) if sheet.is_text else dict(sheet.columns)
    cells = {cell for cell in each_label(columns[label]) if isinstance(cell, str)} if label else ()
    if label and (separator := find_separator(cells, classes, options, tally)):
        columns[label] = split_labels(columns[label], separator)
        listing.understood["labels"] += f", with several names in a cell, split at {separator!r}"
    numeric = [name for name in columns if all(isinstance(c, int | float | None) for c in columns[name])]
    for name, members in stacked_columns(sheet.file.path, options.stacks, list(columns), numeric, [label]).items():
        rows = zip(*map(columns.pop, members), strict=True)
        columns[name] = [[math.nan if value is None else value for value in row] for row in rows]
    labels = {"label": columns.pop(label)} if label else {}
    names = field_names_for(columns, ("image", "video", "mask", "key", "label"), tally)
    return labels | {names[name]: values for name, values in columns.items()}


def _are_row_numbers(cells: list[str], sheet: Sheet, listing: Listing) -> bool:
    """With one picture for each class, labels count up too. They then follow the path, and share no folder."""
    if len(cells) < _FEWEST_ROW_NUMBERS or not all(map(str.isdecimal, cells)):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    folders = Counter(item.key.rpartition("/")[0] for item in listing.items)
    in_class_folders = 1 < len(folders) < len(cells)
    return 1 in steps and min(steps) > 0 and (in_class_folders or sheet.starts_with_the_label)


def _named_like_a_label(names: list[str], tally: Tally, may_be_none: bool) -> str | None:
    if named := [name for wanted in _LABEL_COLUMNS for name in names if name.lower() == wanted]:
        return named[0]
    likely = list(filter(_LIKE_A_LABEL.search, names))
    if likely and len(names) == 1:
        return likely[0]
    if likely or (len(names) == 1 and not may_be_none):
        flag = f"--label {quoted((likely or names)[0])}"
        tally.notes.append(f"No column is called label, so the pack has none. For a class column, give {flag}.")
    return None


def _typed(sheet: Sheet, label: str | None, options: Options, tally: Tally) -> Columns:
    columns = dict(sheet.columns)
    if label and all(isinstance(cell, str) and _SEVERAL_NUMBERS.fullmatch(cell) for cell in columns[label]):
        several = [re.findall(r"\d+", cell) for cell in columns[label]]
        columns[label] = several if max(map(len, several)) > 1 else columns[label]
    evidence = [Evidence(name, options.types.get(name)) for name in columns]
    for column, cells in zip(evidence, columns.values(), strict=True):
        column.see([one for cell in cells for one in cell] if isinstance(cells[0], list) else cells)

    def line_of(row: int) -> int | None:
        return sheet.lines[min(row, len(sheet.lines) - 1)]

    def fail(row: int, message: str) -> PackError:
        return sheet.error(min(row, len(sheet.lines) - 1), message)

    def values(cells: list[Any], reading: str) -> list[Any]:
        return (
            [cell_values(cell, reading) for cell in cells]
            if isinstance(cells[0], list)
            else cell_values(cells, reading)
        )

    readings = choose_readings(evidence, sheet.delimiter, options, fail)
    others = [(column, reading) for column, reading in zip(evidence, readings, strict=True) if column.name != label]
    tally.notes += text_notes([column for column, _ in others], [reading for _, reading in others], line_of)
    return {name: values(columns[name], reading) for name, reading in zip(columns, readings, strict=True)}

"""A label list's columns as the values of fields."""

import math
import re
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.building.options import Options
from packfmt.building.sources.cells import Evidence, cell_value, choose_readings
from packfmt.building.sources.label_files import Sheet
from packfmt.building.sources.source import field_names_for
from packfmt.building.sources.stacking import stacked_columns
from packfmt.format.report import Tally

Columns = dict[str, list[Any]]

_LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "target")
_LIKE_A_LABEL = re.compile("label|class|categor", re.I)
_SEVERAL_NUMBERS = re.compile(r"(\d+(\s*[\s;|]\s*\d+)*)?")


def field_values(sheet: Sheet, options: Options, tally: Tally) -> Columns:
    """Typed, stacked and named as they are stored. Labels are not yet numbered."""
    sheet.require(filter(None, [options.label, *options.types]))
    label = options.label or _label_column(list(sheet.columns), tally)
    columns = _typed(sheet, label, options) if sheet.is_text else dict(sheet.columns)
    numeric = [name for name in columns if all(isinstance(c, int | float | None) for c in columns[name])]
    for name, members in stacked_columns(sheet.file.path, options.stacks, list(columns), numeric, [label]).items():
        rows = zip(*map(columns.pop, members), strict=True)
        columns[name] = [[math.nan if value is None else value for value in row] for row in rows]
    labels = {"label": columns.pop(label)} if label else {}
    names = field_names_for(columns, ("image", "video", "mask", "key", "label"), tally)
    return labels | {names[name]: values for name, values in columns.items()}


def _label_column(names: list[str], tally: Tally) -> str | None:
    if named := [name for wanted in _LABEL_COLUMNS for name in names if name.lower() == wanted]:
        return named[0]
    likely = list(filter(_LIKE_A_LABEL.search, names))
    if likely and len(names) == 1:
        return likely[0]
    if likely or len(names) == 1:
        flag = f"--label {quoted((likely or names)[0])}"
        tally.notes.append(f"No column is called label, so the pack has none. For a class column, give {flag}.")
    return None


def _typed(sheet: Sheet, label: str | None, options: Options) -> Columns:
    columns = dict(sheet.columns)
    if label and all(isinstance(cell, str) and _SEVERAL_NUMBERS.fullmatch(cell) for cell in columns[label]):
        several = [re.findall(r"\d+", cell) for cell in columns[label]]
        columns[label] = several if max(map(len, several)) > 1 else columns[label]
    evidence = [Evidence(name, options.types.get(name)) for name in columns]
    for column, cells in zip(evidence, columns.values(), strict=True):
        column.see([one for cell in cells for one in cell] if isinstance(cells[0], list) else cells)

    def fail(row: int, message: str) -> PackError:
        return sheet.file.error(sheet.lines[min(row, len(sheet.lines) - 1)], message)

    def value(cell: Any, reading: str) -> Any:
        return [cell_value(one, reading) for one in cell] if isinstance(cell, list) else cell_value(cell, reading)

    readings = choose_readings(evidence, sheet.delimiter, options, fail)
    return {
        name: [value(cell, reading) for cell in columns[name]] for name, reading in zip(columns, readings, strict=True)
    }

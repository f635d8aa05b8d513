"""JSON's values as cells, for a column that has texts among its numbers, or whose type is given."""

import json
from collections.abc import Sequence
from typing import Any

from packfmt.sources.options import Options
from packfmt.sources.text.cells import Evidence, Fail, cell_values, choose_readings, refuse_stray_words


def needs_reading(kinds: set[type]) -> bool:
    """By the types of a column's values."""
    others = kinds - {str, type(None)}
    return str in kinds and bool(others) and others <= {int, float, bool}


def as_cells(values: Sequence[Any]) -> list[str]:
    filled = ("" if value is None else value for value in values)
    return [value if isinstance(value, str) else json.dumps(value) for value in filled]


def json_reading(column: Evidence, is_label: bool, options: Options, fail: Fail) -> str | None:
    """None for a column that truly mixes words and numbers, and keeps each as it is. Classes are of one kind."""
    (reading,) = choose_readings([column], ",", options, fail)
    refuse_stray_words(column, is_label, options, fail)
    return None if reading == "str" and not column.declared and not is_label else reading


def json_values(values: Sequence[Any], reading: str) -> list[Any]:
    read = cell_values(as_cells(values), reading)
    return [None if value is None else new for value, new in zip(values, read, strict=True)]

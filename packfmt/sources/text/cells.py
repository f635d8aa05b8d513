"""Telling a column's type from all of its text, and reading its cells."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.core.decimals import count_shapes, floats_of
from packfmt.fields import Array, Column, Declared, value_field
from packfmt.sources.options import Options

SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}
    | {"#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#N/D", "#VALEUR!"}
)
NULLS = frozenset(
    {"", "NA", "N/A", "n/a", "NULL", "null", "None", "<NA>", "\\N", "?", "-", "--", "\u2013", "\u2014"}
    | SPREADSHEET_ERRORS
)
"""Among numbers, these stand for a missing value."""

_WHOLE = r"[+-]?(0|[1-9]\d{0,14})"  # a float holds no more digits; a leading zero marks a code
_EXPONENT = r"([eE][+-]?\d+)?"
_SPECIAL = r"[+-]?(inf|Inf|Infinity|nan|NaN|NAN)"
_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?" + _EXPONENT
PATTERNS = {
    "int": r"[+-]?(0|[1-9]\d{0,18})",
    "bool": "true|True|TRUE|false|False|FALSE",
    "point": rf"{_WHOLE}(\.\d*)?{_EXPONENT}|[+-]?([1-9]\d*)?\.\d+{_EXPONENT}|{_SPECIAL}",
    "comma": rf"{_WHOLE}(,\d+)?{_EXPONENT}|[+-]?([1-9]\d*)?,\d+{_EXPONENT}|{_SPECIAL}",
    "point with thousands": rf"{_WHOLE}(\.\d+)?|[+-]?[1-9]\d{{0,2}}(,\d{{3}})+(\.\d+)?",
    "comma with thousands": rf"{_WHOLE}(,\d+)?|[+-]?[1-9]\d{{0,2}}(\.\d{{3}})+(,\d+)?",
    "any number": r"[+-]?(0|[1-9]\d*)?[.,]\d+|" + _WHOLE,
    "ints": r"\[ *(-?(0|[1-9]\d{0,17})(, *-?(0|[1-9]\d{0,17}))*)? *\]",
    "floats": rf"\[ *({_NUMBER}(, *{_NUMBER})*)? *\]",
}
"""Each is a way to read a column, and stays possible while every cell matches it."""
_NUMERIC = ("point", "comma", "point with thousands", "comma with thousands")
_TYPESET = "\u2212[0-9.,]+|[-+\u2212]?[0-9]{1,3}(([\u00a0\u202f][0-9]{3})+([.,][0-9]+)?|( [0-9]{3})+[.,][0-9]+)"
"""A number with a real minus sign, or with spaces between its thousands."""
_is_typeset = re.compile(_TYPESET).fullmatch
_is_number = re.compile("|".join(PATTERNS[name] for name in ("int", *_NUMERIC)), re.ASCII).fullmatch
_is_several = re.compile(r"\d+( *[|;] *\d+)+").fullmatch
_is_ambiguous = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
_is_code = re.compile(r".|[A-Z]{1,3}|[A-Z\d_-]*\d[A-Z\d_-]*|[A-Za-z_-]+\d\w*").fullmatch
_MOST_STRAY_WORDS = 100
_DECLARED = {
    "int": {"int": r"[+-]?\d{1,19}"},
    "bool": {"bool": PATTERNS["bool"]},
    "float": {name: PATTERNS[name].replace(_WHOLE, r"[+-]?\d+") for name in _NUMERIC},
    "str": {},
}
_FIELDS: dict[str, Declared] = {"int": int, "bool": bool, "str": str}
_FIELDS |= {"ints": Array("int64", (None,)), "floats": Array("float64", (None,))}

Fail = Callable[[int, str], PackError]
"""Makes the error for a row's number and a message."""


@dataclass
class Evidence:
    """What the cells of one column, seen so far, allow."""

    name: str
    declared: str | None
    possible: dict[str, str] = field(init=False)
    ruled_out: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each reading, the first row and cell that it does not fit."""
    first_value: int | None = None
    numbers: int = 0
    """How many cells hold one."""
    words: Counter[str] = field(default_factory=Counter)
    """The cells that are neither numbers nor nulls, for as long as they are of few kinds."""
    first_word: tuple[int, str] | None = None
    ambiguous: int = 0
    """How many cells may have decimals or thousands, as 1,234 may."""
    clear: int = 0
    """How many have a point or a comma, and show what it means."""

    def __post_init__(self) -> None:
        self.possible = dict(_DECLARED[self.declared] if self.declared else PATTERNS)

    def see(self, cells: Sequence[str], first_row: int = 0) -> None:
        if not self.possible and self.first_value is not None:
            self._count(cells, first_row)
            return
        shapes: Counter[str] = Counter()
        for shape, count in count_shapes(cells).items():
            text = _plain_text(shape)
            if text not in NULLS:
                shapes[text] += count
            if _is_ambiguous(text):
                self.ambiguous += count
            elif "." in text or "," in text:
                self.clear += count
        if all(map(_is_number, shapes)):
            self.numbers += shapes.total()
        else:
            self._count(cells, first_row)
        if shapes and self.first_value is None:
            self.first_value, _ = next(_filled_cells(cells, first_row))
        for reading, pattern in list(self.possible.items()):
            fits = re.compile(pattern, re.ASCII).fullmatch
            may_overflow = reading == "int" and any(len(shape) > 18 for shape in shapes)
            if all(map(fits, shapes)) and not may_overflow:
                continue
            for row, text in _filled_cells(cells, first_row):
                if not fits(text) or (may_overflow and not -(2**63) <= int(text) < 2**63):
                    del self.possible[reading]
                    self.ruled_out[reading] = row, text
                    break

    def _count(self, cells: Sequence[str], first_row: int) -> None:
        if self.declared or len(self.words) > _MOST_STRAY_WORDS:
            return
        for cell, count in Counter(cells).items():
            text = _plain_text(cell)
            if _is_number(text):
                self.numbers += count
            elif text not in NULLS:
                self.words[text] += count
                self.first_word = self.first_word or (first_row + cells.index(cell), text)

    def has_stray_words(self) -> bool:
        """Whether these are numbers but for a slip, unlike sizes or ids, which truly mix words and numbers."""
        if self.numbers < 2 or not 0 < len(self.words) <= _MOST_STRAY_WORDS:
            return False
        if any(map(str.isdecimal, self.words)):  # codes with leading zeros, or too long for a number
            return False
        if any(map(_is_several, self.words)):
            return self.words.total() <= max(self.numbers // 50, 1)
        if len(self.words) == 1:
            return True
        return 2 * self.words.total() <= self.numbers and not all(map(_is_code, self.words))

    def numeric_readings(self) -> list[str]:
        return [reading for reading in _NUMERIC if reading in self.possible]

    def mark_may_be_a_slip(self) -> bool:
        """Whether a few cells alone decide what many such as 1,234 mean."""
        if self.numeric_readings()[0].endswith("thousands"):
            return self.clear < self.ambiguous
        return self.clear == 1 and self.ambiguous >= 10


def choose_readings(columns: Sequence[Evidence], delimiter: str, options: Options, fail: Fail) -> list[str]:
    """The reading of each column, or "str"."""
    shown = set()
    for column in columns:
        marks = set(map(_mark_of, column.numeric_readings()))
        if len(marks) == 1 and not column.mark_may_be_a_slip():
            shown |= marks
    usual = "," if delimiter == ";" else "."
    mark = options.decimal or (shown.pop() if len(shown) == 1 else usual)
    return [_reading(column, mark, options.decimal is not None, fail) for column in columns]


def _reading(column: Evidence, mark: str, is_chosen: bool, fail: Fail) -> str:
    possible, name = column.possible, column.name
    if column.first_value is None and not column.declared:
        return "str"
    for reading in ("int", "bool"):
        if reading in possible:
            return reading
    if column.numeric_readings():
        return _numeric_reading(column, mark, is_chosen, fail)
    if column.declared not in (None, "str"):
        row, cell = max(column.ruled_out.values())
        raise fail(row, f"{cell!r} in the column {name!r} is no valid {column.declared}. Correct it, or --types.")
    if "any number" in possible:
        row, cell = max(column.ruled_out[reading] for reading in ("point", "comma"))
        remedy = f"Use one, or give --types {name}=str."
        raise fail(row, f"the column {name!r} mixes decimal points and commas, as in {cell!r}. {remedy}")
    if column.clear and column.numbers and not column.words and not column.declared:
        row, cell = column.ruled_out["comma" if mark == "," else "point"]
        remedy = f"Give --types {quoted(name + '=float')} or {quoted(name + '=str')}."
        raise fail(row, f"{cell!r} is too long for a float, or unlike the other numbers in {name!r}. {remedy}")
    return next((reading for reading in ("ints", "floats") if reading in possible), "str")


def _numeric_reading(column: Evidence, mark: str, is_chosen: bool, fail: Fail) -> str:
    """`mark` is the decimal mark that the user has chosen, that other columns show, or that is usual."""
    first = column.numeric_readings()[0]
    with_the_mark = [reading for reading in column.numeric_readings() if _mark_of(reading) == mark]
    if not column.ambiguous:
        return first
    if not with_the_mark:
        if not is_chosen and not column.mark_may_be_a_slip():
            return first
        row, cell = column.ruled_out["comma with thousands" if mark == "," else "point with thousands"]
        raise fail(
            row,
            f"{cell!r} does not fit the decimal mark {mark!r}, and would change what other numbers in the column "
            f"{column.name!r} mean. Correct it, or give --decimal {_mark_of(first)}",
        )
    if is_chosen or _mark_of(first) == mark:  # `first` has decimals where the cells allow it
        return with_the_mark[0]
    row, cell = column.ruled_out["point" if mark == "." else "comma"]
    message = f"{cell!r} in the column {column.name!r} may hold decimals or thousands. Give --decimal . or --decimal ,"
    raise fail(row, message)


def _mark_of(reading: str) -> str:
    return "," if reading.startswith("comma") else "."


def _filled_cells(cells: Sequence[str], first_row: int) -> Iterator[tuple[int, str]]:
    for row, cell in enumerate(cells, first_row):
        text = _plain_text(cell)
        if text not in NULLS:
            yield row, text


def refuse_stray_words(column: Evidence, is_label: bool, options: Options, fail: Fail) -> None:
    """They would make text of every number in the column. Labels that are declared to be names lose nothing by it."""
    if is_label and (options.classes is not None or options.label_separator):
        return
    if column.first_word and column.has_stray_words():
        row, cell = column.first_word
        several = " For several labels in a cell, give --label-separator." if is_label and _is_several(cell) else ""
        raise fail(
            row,
            f"the column {column.name!r} holds numbers, but here it has {cell!r:.40}. Correct that cell or empty it. "
            f"To store the whole column as text, give --types {quoted(column.name + '=str')}.{several}",
        )


def field_of(reading: str) -> Declared:
    return _FIELDS.get(reading, float)


def cell_values(cells: Sequence[str], reading: str) -> list[Any]:
    if reading == "str":
        return list(cells)
    numbers = _plain_numbers(cells, reading)
    return [_value(_plain_text(cell), reading) for cell in cells] if numbers is None else list(numbers.tolist())


def cell_column(cells: Sequence[str], reading: str) -> Column:
    numbers, field = _plain_numbers(cells, reading), value_field(field_of(reading))
    if numbers is not None:
        return Column(numbers)
    values = list(cells) if reading == "str" else [_value(_plain_text(cell), reading) for cell in cells]
    if isinstance(field, Array):
        values = [None if value is None else np.array(value, field.dtype) for value in values]
    return field.column_of(values)


def _plain_numbers(cells: Sequence[str], reading: str) -> NDArray | None:
    with contextlib.suppress(ValueError):  # a null, or a typeset number
        if reading == "int":
            return np.fromiter(map(int, cells), np.int64, len(cells))
        if reading == "point":
            return floats_of(cells)
    return None


def _value(text: str, reading: str) -> Any:
    if text in NULLS:
        return None
    if reading == "int":
        return int(text)
    if reading == "bool":
        return text.lower() == "true"
    if reading in ("ints", "floats"):
        return json.loads(text)
    return parse_number(text, _mark_of(reading))


def parse_number(text: str, decimal_mark: str) -> float:
    thousands = "." if decimal_mark == "," else ","
    return float(text.replace(thousands, "").replace(decimal_mark, "."))


def _plain_text(cell: str) -> str:
    text = cell.strip()
    return "".join(text.replace("\u2212", "-").split()) if _is_typeset(text) else text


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

"""From columns to fields: which type holds their values, and which of them `--stack` joins."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields import Array, Declared, Json

_LARGEST_EXACT_FLOAT = 2**53
# What pandas calls the row numbers that it saves. As a feature they would give away a sorted label.
_ROW_NUMBERS = ("column_1", "Unnamed: 0", "index", "__index_level_0__")


class FieldFinder:
    """Show it every value, and it chooses a type that changes none. None is a null."""

    def __init__(self) -> None:
        self._kinds: set[type] = set()
        self._axes: set[int] = set()
        self._largest = 0

    @property
    def scalar_kinds(self) -> set[type]:
        """The types that it has seen, or none if it has seen a list."""
        return self._kinds if self._axes == {0} else set()

    def see(self, value: Any) -> None:
        if isinstance(value, list):
            self._see_list(value)
        elif value is not None:
            self._axes.add(0)
            self._kinds.add(type(value))
            if type(value) is int:
                self._largest = max(self._largest, value, ~value)

    def _see_list(self, values: list[Any]) -> None:
        is_matrix = all(isinstance(row, list) and len(row) == len(values[0]) for row in values) and values and values[0]
        self._axes.add(2 if is_matrix else 1)
        for row in values if is_matrix else [values]:
            kinds = set(map(type, row))
            self._kinds |= kinds
            if int in kinds:
                self._largest = max(self._largest, *(max(v, ~v) for v in row if type(v) is int))

    @property
    def field(self) -> Declared:
        kinds, axes = self._kinds, max(self._axes, default=0)
        if not self._axes:
            return str
        if len(self._axes) > 1 or self._largest >= 2**63 or (float in kinds and self._largest > _LARGEST_EXACT_FLOAT):
            return Json()
        if kinds == {int, float}:
            kinds = {float}
        kind = next(iter(kinds), int)
        if len(kinds) > 1 or kind not in (int, float, bool, str) or (axes and kind is str):
            return Json()
        return Array({int: "int64", float: "float64", bool: "bool"}[kind], (None,) * axes) if axes else kind


def field_for(values: list[Any]) -> Declared:
    finder = FieldFinder()
    for value in values:
        finder.see(value)
    return finder.field


def stacked_columns(
    path: str,
    stacks: Mapping[str, list[str] | None],
    columns: Sequence[str],
    numeric: Sequence[str],
    labels: Sequence[str | None],
) -> dict[str, list[str]]:
    """Members are names, globs or ranges such as a..f. With none, all `numeric` columns not yet taken."""
    chosen: dict[str, list[str]] = {}
    free = [column for column in numeric if column not in labels]
    for name, members in stacks.items():
        if members is None:
            chosen[name] = [column for column in free if column not in _ROW_NUMBERS]
        else:
            chosen[name] = [column for member in members for column in _expanded(member, columns)]
        for column in chosen[name]:
            if column not in free:
                cause = _why_not_free(column, numeric, labels)
                raise UsageError(f"{quoted(path)}: --stack {name} cannot take {column!r}. {cause}")
            free.remove(column)
        if not chosen[name]:
            raise UsageError(f"--stack {name} has no numeric column to take.")
    taken = {column for members in chosen.values() for column in members}
    for name in chosen:
        if name in columns and name not in taken:
            raise UsageError(f"--stack {name} has the name of another column. Choose another name.")
    return chosen


def _why_not_free(column: str, numeric: Sequence[str], labels: Sequence[str | None]) -> str:
    if column in labels:
        return "It is the label. Leave it out of --stack."
    if column in numeric:
        return "It is stacked already. Name each column once."
    flag = quoted(f"{column}=float")
    return f"Not all of its cells are numbers. Correct them, or leave it out. In a CSV file, --types {flag} finds one."


def _expanded(member: str, columns: Sequence[str]) -> Sequence[str]:
    first, _, last = member.partition("..")
    if member in columns:
        return [member]
    if first in columns and last in columns:
        found = columns[columns.index(first) : columns.index(last) + 1]
    else:
        found = [column for column in columns if fnmatchcase(column, member)]
    if not found:
        raise UsageError(f"--stack names {member!r}, which matches none of the columns {some_of(columns, 20)}.")
    return found

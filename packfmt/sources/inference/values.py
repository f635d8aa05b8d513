"""Choosing the field type that holds a column of Python values without changing any."""

from typing import Any

from packfmt.fields import Array, Declared, Json

_LARGEST_EXACT_FLOAT = 2**53


class FieldFinder:
    """Show it every value; None is a null."""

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

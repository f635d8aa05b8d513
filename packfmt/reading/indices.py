"""Checking the record numbers and field names that users give."""

import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import some_of


class OutOfRangeError(PackError, IndexError):
    pass


class NotFoundError(PackError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class NoFieldError(NotFoundError, UsageError):
    pass


def one_number(index: Any, count: int, what: str = "record") -> int:
    number = operator.index(index)
    if not -count <= number < count:
        raise OutOfRangeError(f"There is no {what} {number}: the count is {count:,}.")
    return number % count


def many_numbers(indices: Any, count: int, what: str = "record") -> NDArray:
    """int64 numbers from a slice, a mask or integers, negative ones counting from the end."""
    if isinstance(indices, slice):
        return np.arange(*indices.indices(count))
    if isinstance(indices, Iterable) and not hasattr(indices, "__getitem__"):
        indices = list(indices)
    numbers = np.asarray(indices)
    if numbers.dtype == bool and numbers.shape == (count,):
        return np.flatnonzero(numbers)
    if not numbers.size:
        return np.zeros(numbers.shape, np.int64)
    if numbers.dtype.kind not in "iu":
        given = f"{numbers.dtype} {list(numbers.shape)}"
        raise UsageError(f"Give whole {what} numbers, or {count:,} booleans, not {given}.")
    low = numbers.min()
    one_number(low, count, what)
    one_number(numbers.max(), count, what)
    numbers = numbers.astype(np.int64, copy=False)
    return numbers % count if low < 0 else numbers


def field_names(schema: Collection[str], fields: Sequence[str] | str | None) -> list[str]:
    if isinstance(fields, str):
        fields = [fields]
    names = list(dict.fromkeys(schema if fields is None else fields))
    for name in names:
        if name not in schema:
            raise NoFieldError(f"The pack has no field {name!r}. Its fields are {some_of(list(schema), 20)}.")
    return names

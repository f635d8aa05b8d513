"""Fields whose values lie in rows or in the index: all but images and video."""

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from packfmt.base.arrays import Joining, NDArray, lengths_of, objects, pieces
from packfmt.base.bfloat16 import kind_of
from packfmt.fields.protocol import ArrayType, Field


@dataclass(slots=True)
class Column:
    """The stored values of some records. Those that vary in size lie in an object array."""

    values: NDArray
    nulls: NDArray | None = None

    def map(self, change: Callable[[NDArray], NDArray]) -> "Column":
        return Column(change(self.values), None if self.nulls is None else change(self.nulls))

    @staticmethod
    def join(parts: Sequence["Column"], how: Joining) -> "Column":
        return Column(how.join([part.values for part in parts]), how.join_if_any([part.nulls for part in parts]))


class ValueField(Field):
    """By default a value is stored as bytes of any length. Methods that take `values` get one for each record.

    A type that has the dataclass field `per_frame` can hold a value for each frame, and they then get those.
    """

    fits_in_index: ClassVar[bool] = False
    """Whether the index can hold it as a column."""
    is_array: ClassVar[bool] = False
    """Whether users get NumPy arrays."""
    follows_the_image: ClassVar[bool] = False
    """Whether it lies in the record's primary image, and is moved with that."""

    @property
    def metadata_dtypes(self) -> dict[str, str]:
        return {"frames": "<i4", "fps": "<f8", "block": "<i4"} if self.per_frame else {}

    # Writing.

    def validate(self, value: Any) -> Any:
        """A private copy in the form that is stored, or None for a null. Raises ValueError with the reason."""
        if not self.per_frame:
            return self.validate_one(value)
        if value is None:
            return None
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Sized) or not getattr(value, "ndim", 1):
            raise ValueError(f"it needs a value for each frame, not {value!r:.60}")
        return self.validate_frames(value)

    def validate_one(self, value: Any) -> Any:
        """The same for a record's value, or for one frame's."""
        if value is None or value is np.ma.masked:
            return None
        return self.to_stored(value)

    def validate_frames(self, values: Any) -> Any:
        """Gives a list or an array."""
        stored = []
        for number, value in enumerate(values):
            try:
                stored.append(self.validate_one(value))
            except ValueError as error:
                raise ValueError(f"in frame {number}, {error}") from error
        return stored

    def to_stored(self, value: Any) -> Any:
        """The same for a value that is not null. No value may be changed in silence."""
        raise NotImplementedError

    def size_of(self, value: Any) -> int:
        """The bytes that a value will take, if that shows without copying it, and otherwise 0."""
        return len(value) if isinstance(value, str | bytes | bytearray | memoryview) else 0

    def blank(self) -> Any:
        """What is stored beside a null flag."""
        return blank_array(self.fixed) if self.fixed else b""

    def column_of(self, values: Sequence[Any]) -> Column:
        """From what `validate` gave."""
        nulls = np.fromiter((value is None for value in values), bool, len(values))
        if nulls.any():
            blank = self.blank()
            values = [blank if value is None else value for value in values]
        if self.fixed:
            array = np.array(values, self.fixed.dtype).reshape(len(values), *self.fixed.shape)
        else:
            array = objects(values)
        return Column(array, nulls if nulls.any() else None)

    # Rows, as spec.md describes them: a slot has a value of fixed size, or the lengths of one that lies in the heap.

    @property
    def fixed(self) -> ArrayType | None:
        """None if values vary in size."""
        return None

    @property
    def slot(self) -> ArrayType:
        return self.fixed or ArrayType(np.dtype("uint32"), (1,))

    def to_heap(self, values: NDArray) -> tuple[NDArray, NDArray]:
        """The slots, and each value's bytes."""
        return lengths_of(values)[:, None], values

    def heap_sizes(self, slots: NDArray) -> NDArray:
        """Raises ValueError for lengths that cannot be."""
        return slots[:, 0]

    def from_heap(self, heap: bytes, offsets: NDArray, slots: NDArray) -> NDArray:
        return objects(pieces(heap, offsets))

    # Reading.

    def load(self, values: NDArray) -> NDArray:
        """From the stored form to what users get. Raises ValueError. Only a `fixed` type gets its nulls' blanks."""
        return values

    def each_value(self, values: NDArray) -> list[Any]:
        """Loaded values, which may be masked, record by record."""
        each: list[Any] = values.tolist()
        return each

    @property
    def may_be_companion(self) -> bool:
        """Whether a value can have a row for each box."""
        return False

    def row_count(self, stored: Any) -> int | None:
        """Of what `validate` gave. None for a null, and -1 for a value that has no rows."""
        value = None if stored is None else self.load(objects([stored]))[0]
        has_rows = isinstance(value, list) or getattr(value, "ndim", 0) > 0
        return None if value is None else len(value) if has_rows else -1

    def join_rows(self, values: list[Any]) -> Any:
        """The rows of several loaded values that are not null, as one value."""
        raise NotImplementedError

    def keep_rows(self, values: NDArray, kept: NDArray) -> NDArray:
        """For a companion: the rows of each loaded value that its mask in `kept` marks."""
        raise NotImplementedError


class BuiltinField(ValueField):
    """A field that users write as one of Python's own types."""

    python_type: ClassVar[type]

    @property
    def declared(self) -> type:
        return self.python_type

    def __repr__(self) -> str:
        return self.python_type.__name__

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(self.python_type)


def blank_array(array_type: ArrayType) -> NDArray:
    return np.full(array_type.shape, math.nan if kind_of(array_type.dtype) == "f" else 0, array_type.dtype)

"""NumPy arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np
import numpy.typing as npt

from packfmt.base.arrays import NDArray, as_array, objects, pieces, stacked
from packfmt.base.bfloat16 import BFLOAT16, kind_of, portable_dtype
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.limits import MAX_AXES, MAX_VALUE_BYTES, expect
from packfmt.base.properties import cached_property
from packfmt.fields.protocol import ArrayType
from packfmt.fields.registry import register_field
from packfmt.fields.value import ValueField, blank_array

ARRAY_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


@register_field("array", feature=None)
@dataclass(frozen=True, init=False, repr=False)
class Array(ValueField):
    """A NumPy array. `None` in `shape` marks an axis whose length varies between records.

    With `per_frame`, `shape` is that of one frame's value, and the field follows a clip.
    """

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    per_frame: bool
    is_array = True

    def __init__(
        self, dtype: npt.DTypeLike, shape: Sequence[int | None] | int = (), *, per_frame: bool = False
    ) -> None:
        axes = shape if isinstance(shape, Sequence) else (shape,)
        lengths = tuple(length if length is None else whole_number("An axis", length, 0) for length in axes)
        vars(self).update(dtype=np.dtype(parse_dtype(dtype).name), shape=lengths, per_frame=bool(per_frame))
        if len(axes) > MAX_AXES or math.prod(length or 1 for length in lengths) * self.dtype.itemsize > MAX_VALUE_BYTES:
            raise UsageError(f"{self!r} is past the limit of {MAX_AXES} axes and 2 GiB a record. Split the array.")

    def __repr__(self) -> str:
        return self._call(repr(self.dtype.name), repr(self.shape))

    @property
    def required_features(self) -> list[str]:
        return super().required_features + [BFLOAT16.name] * (self.dtype == BFLOAT16)

    @classmethod
    def known_features(cls) -> list[str]:
        return [*super().known_features(), BFLOAT16.name]

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type_name, "dtype": self.dtype.name, "shape": list(self.shape)}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Array":
        return cls(stored_dtype(entry.get("dtype")), expect(entry.get("shape"), list, "an array's shape"))

    def to_stored(self, value: Any) -> NDArray:
        return checked_array(value, self.dtype, self.shape)

    def validate_frames(self, values: Any) -> Any:
        if not self.fixed:
            return super().validate_frames(values)
        return checked_array(values, self.dtype, (len(values), *self.shape))

    def size_of(self, value: Any) -> int:
        return math.prod(value.shape) * self.dtype.itemsize if hasattr(value, "shape") else 0

    def blank(self) -> NDArray:
        return blank_array(self._smallest)

    @cached_property
    def fixed(self) -> ArrayType | None:
        return None if None in self.shape else self._smallest

    @property
    def slot(self) -> ArrayType:
        return self.fixed or ArrayType(np.dtype("uint32"), (self.shape.count(None),))

    def to_heap(self, values: NDArray) -> tuple[NDArray, NDArray]:
        shapes = np.array([value.shape for value in values])
        return shapes[:, self._varies], objects(map(np.ndarray.tobytes, values))

    def heap_sizes(self, slots: NDArray) -> NDArray:
        unit = math.prod(length for length in self.shape if length is not None) * self.dtype.itemsize
        sizes: NDArray = slots.prod(axis=1, dtype=np.float64) * unit  # floats cannot wrap around
        if sizes.max() > MAX_VALUE_BYTES:
            raise ValueError("an array is larger than 2 GiB")
        return sizes.astype(np.int64)

    def from_heap(self, heap: bytes, offsets: NDArray, slots: NDArray) -> NDArray:
        values = pieces(np.frombuffer(heap, self.dtype), offsets // self.dtype.itemsize)
        if len(self.shape) > 1:
            shapes = np.tile(self._smallest.shape, (len(slots), 1))
            shapes[:, self._varies] = slots
            values = map(np.ndarray.reshape, values, shapes.tolist())
        return objects(map(np.ndarray.copy, values))  # each with memory of its own, which is freed with it

    def each_value(self, values: NDArray) -> list[Any]:
        if not isinstance(values, np.ma.MaskedArray):
            return list(values)
        masks = np.ma.getmaskarray(values)
        return [None if mask.any() else value for value, mask in zip(values.data, masks, strict=True)]

    def collate(self, values: list[Any]) -> Any:
        return stacked(values)

    @property
    def may_be_companion(self) -> bool:
        return self.shape[:1] == (None,)

    def join_rows(self, values: list[Any]) -> NDArray:
        return np.concatenate([value for value in values if len(value)] or values[:1])

    def keep_rows(self, values: NDArray, kept: NDArray) -> NDArray:
        return objects(map(getitem, values, kept), len(values))

    @property
    def _smallest(self) -> ArrayType:
        return ArrayType(self.dtype, tuple(length or 0 for length in self.shape))

    @property
    def _varies(self) -> list[bool]:
        return [length is None for length in self.shape]


def parse_dtype(dtype: Any) -> np.dtype[Any]:
    """A dtype that an Array can hold, in the byte order given. Takes torch's dtypes too."""
    try:
        parsed: np.dtype[Any] = np.dtype(str(dtype)[6:] if str(dtype).startswith("torch.") else dtype)
        if parsed.name in ARRAY_DTYPES and dtype is not None:
            return parsed
    except (TypeError, ValueError, SyntaxError):
        pass
    raise UsageError(f"The dtype {str(dtype)!r} cannot be stored. Use one of {', '.join(ARRAY_DTYPES)}.")


def stored_dtype(name: Any) -> str:
    """A name from a manifest, which must not reach NumPy's parser of dtypes."""
    if name not in ARRAY_DTYPES:
        raise ValueError("a field's dtype is not valid")
    return str(name)


def checked_array(value: Any, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> NDArray:
    """A copy in that dtype. Floats may be rounded; nothing else may change. Raises ValueError."""
    given = as_array(value)
    if given.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, given.shape, strict=True)):
        raise ValueError(f"it needs the shape {shape}, not {given.shape}")
    if given.dtype == dtype:
        return given.copy()
    given = given.astype(portable_dtype(given.dtype), copy=False)
    if given.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise ValueError(f"it needs {dtype}, not {value!r:.60}")
    with np.errstate(all="ignore"):
        cast = given.astype(dtype, order="C")
        if kind_of(dtype) in "fc":
            changed = np.isfinite(given) != np.isfinite(cast)
        else:
            changed = (cast.astype(given.dtype) != given) | ((cast < 0) != (given < 0))
    if changed.any():
        raise ValueError(f"{dtype} cannot hold {given[changed].flat[0]}")
    return cast

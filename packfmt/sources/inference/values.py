"""Choosing a field for the values that a Python program gives."""

import io
import os
from typing import Any

import PIL.Image

from packfmt.base.arrays import as_array
from packfmt.base.errors import UsageError
from packfmt.fields import Array, Declared, Image, Schema
from packfmt.sources.inference.fields import field_for
from packfmt.sources.inference.files import names_a_mask

_SCALARS: dict[str, Declared] = {"b": bool, "i": int, "u": int, "f": float, "U": str, "S": bytes}
_PIXEL_MODES = {"RGB": Image(), "L": Image(channels=1)}


def field_for_values(name: str, values: Any, old: Schema, has_classes: bool) -> Declared:
    """A field that is replaced keeps a type that no values could show, such as Boxes. `old` are the pack's fields."""
    if name in old and (name in old.owner_of or old[name].per_frame or not _shows_in_values(old[name].declared)):
        return old[name].declared
    field = _field_of(name, values)
    if field is None and name in old:
        return old[name].declared
    if field is None:
        raise UsageError(f"The values of {name!r} do not show its type. Give it, as in schema={{{name!r}: ...}}.")
    return int if name == "label" and has_classes and field in (str, float) else field


def _shows_in_values(declared: Declared) -> bool:
    return isinstance(declared, type) or type(declared) is Array


def _field_of(name: str, values: Any) -> Declared | None:
    if hasattr(values, "shape") and values.dtype != object:
        first = as_array(values[:1])
        if first.ndim > 1:
            return Array(first.dtype, first.shape[1:])
        return _SCALARS.get(first.dtype.kind) or Array(first.dtype)
    given = [value for value in values if value is not None]
    kinds = set(map(type, given))
    if not given or any(issubclass(kind, os.PathLike | io.IOBase) for kind in kinds):
        return None
    if any(issubclass(kind, PIL.Image.Image) for kind in kinds):
        modes = {getattr(value, "mode", None) for value in given}
        return _PIXEL_MODES.get(str(modes.pop())) if len(modes) == 1 and not names_a_mask(name) else None
    if kinds == {bytes}:
        return bytes
    if all(getattr(value, "ndim", 0) for value in given):
        return _array_for(given)
    return field_for([value.tolist() if hasattr(value, "tolist") else value for value in given])


def _array_for(values: list[Any]) -> Array | None:
    shapes = {tuple(value.shape) for value in values}
    dtypes = {str(value.dtype) for value in values}
    if len(set(map(len, shapes))) > 1 or len(dtypes) > 1:
        return None
    return Array(
        values[0].dtype, [lengths[0] if len(set(lengths)) == 1 else None for lengths in zip(*shapes, strict=True)]
    )

"""From Arrow's types and arrays to fields and columns. Importing this needs the `tables` extra."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.errors import PackError, needs_extra
from packfmt.base.text import MIB, quoted
from packfmt.fields import Array, Column, Declared, Json, value_field
from packfmt.sources.inference.boxes import BOX_COLUMN

with needs_extra("tables", "pyarrow"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

_TYPES = pa.types


@contextmanager
def opened(path: str, data: bytes | None = None) -> Iterator[Any]:
    try:
        with (
            open(path, "rb") if data is None else io.BytesIO(data) as handle,
            pq.ParquetFile(handle, buffer_size=MIB, page_checksum_verification=True) as file,
        ):
            yield file
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise PackError(f"{quoted(path)} cannot be read as Parquet: {error}. Copy or save it again.") from error


def rows_of(path: str, data: bytes) -> list[dict[str, Any]]:
    with opened(path, data) as file:
        return as_json(file.read())


def as_json(values: Any) -> list[Any]:
    text = json.dumps(values.to_pylist(), default=lambda value: value.hex() if isinstance(value, bytes) else str(value))
    return list(json.loads(text))


def flattened(batch: Any) -> Any:
    """A table in which a struct's members are columns called "struct.member". So are those of a list of objects."""
    table = pa.Table.from_batches([batch])
    for at, (name, kind) in enumerate(zip(table.column_names, table.schema.types, strict=True)):
        members = members_of_list(kind)
        if any(map(BOX_COLUMN.fullmatch, members)):
            rows = table[name].to_pylist()
            lists = [pa.array([row and [one[m] for one in row] for row in rows], pa.list_(members[m])) for m in members]
            table = table.set_column(at, name, pa.StructArray.from_arrays(lists, list(members)))
    while any(map(_TYPES.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def members_of_list(kind: Any) -> dict[str, Any]:
    """Their types, if it is a list of structs."""
    is_so = (_TYPES.is_list(kind) or _TYPES.is_large_list(kind)) and _TYPES.is_struct(kind.value_type)
    return {member.name: member.type for member in kind.value_type} if is_so else {}


def plain(column: Any) -> Any:
    """The same values in the one Arrow type of their kind that the rest of this file knows."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(array, pa.FixedShapeTensorArray):
        return _nested(array)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if _TYPES.is_dictionary(array.type):
        array = array.dictionary_decode()
    if _TYPES.is_list_view(array.type) or _TYPES.is_large_list_view(array.type):
        return pa.array(array.to_pylist(), pa.large_list(array.type.value_type))  # Arrow's own cast misplaces values
    if _TYPES.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if _is_bytes(array.type) else array


def _nested(tensors: Any) -> Any:
    """Fixed-shape tensors, which Arrow stores flat, as lists of lists."""
    kind, size = tensors.type, tensors.type.storage_type.list_size
    axes = kind.permutation or list(range(len(kind.shape)))
    places = np.arange(len(tensors) * size).reshape(-1, *kind.shape).transpose(0, *(axis + 1 for axis in axes))
    nulls = tensors.is_null().to_numpy(zero_copy_only=False)
    array = tensors.storage.flatten().take(places[: int((~nulls).sum())].ravel())
    for length in reversed(places.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, length)
    return array.take(pa.array(np.cumsum(~nulls) - 1, mask=nulls))


def _is_bytes(kind: Any) -> bool:
    tests = (_TYPES.is_binary, _TYPES.is_large_binary, _TYPES.is_fixed_size_binary, _TYPES.is_binary_view)
    return any(test(kind) for test in tests)


def holds_bytes(kind: Any) -> bool:
    return _is_bytes(kind) or any(holds_bytes(kind.field(at).type) for at in range(kind.num_fields))


def field_of(array: Any) -> Declared:
    shape: list[int | None] = []
    while _TYPES.is_list(array.type) or _TYPES.is_large_list(array.type) or _TYPES.is_fixed_size_list(array.type):
        shape.append(getattr(array.type, "list_size", None))
        array = array.flatten()
        if array.null_count:
            return Json()
    kind = array.type
    if not (_TYPES.is_integer(kind) or _TYPES.is_floating(kind) or _TYPES.is_boolean(kind)):
        if not shape and _is_bytes(kind):
            return bytes
        tests = (_TYPES.is_string, _TYPES.is_large_string, _TYPES.is_temporal, _TYPES.is_decimal, _TYPES.is_null)
        return str if not shape and any(test(kind) for test in tests) else Json()
    field = Array({"halffloat": "float16", "float": "float32"}.get(str(kind), str(kind)), shape)
    if None in shape[1:]:
        return Json()
    if shape or field.dtype.name in ("uint64", "float16", "float32"):
        return field
    return {"b": bool, "f": float}.get(field.dtype.kind, int)


def column_of(field: Declared, array: Any) -> Column:
    """For numbers, texts, bytes, and lists of numbers."""
    nulls = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    fixed = value_field(field).fixed
    if isinstance(field, Array) and field.shape:
        values = _lists(field, array, nulls)
    elif fixed:
        filled = array if nulls is None or fixed.dtype.kind == "f" else array.fill_null(pa.scalar(0).cast(array.type))
        values = filled.to_numpy(zero_copy_only=False).astype(fixed.dtype)
    else:
        array = array.cast(pa.large_string()) if field is str else array
        values = objects(array.fill_null(value_field(field).blank()).to_pylist(), len(array))
    return Column(values, nulls)


def _lists(field: Array, array: Any, nulls: NDArray | None) -> NDArray:
    flat = array
    for length in field.shape:
        if length is not None and pc.any(pc.not_equal(pc.list_value_length(flat), length)).as_py():
            raise ValueError(f"not all of its rows have the shape {field.shape}")
        flat = flat.flatten()
    items = flat.to_numpy(zero_copy_only=False).astype(field.dtype).reshape(-1, *field.shape[1:])
    if field.shape[0] is None:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return objects(pieces(items, offsets_of(lengths)), len(array))
    values = np.repeat(field.blank()[None], len(array), axis=0)
    values[slice(None) if nulls is None else ~nulls] = items.reshape(-1, *values.shape[1:])
    return values

"""Parquet tables."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from packfmt.base.errors import PackError
from packfmt.base.text import MIB, quoted
from packfmt.building.sources.arrow import arrow_column, pa, pq
from packfmt.building.sources.tables import TableReader
from packfmt.format.records import Records
from packfmt.format.schema import Array, Field, Json
from packfmt.writing.columns import checked_value, column_of

_TYPES = pa.types


class ParquetReader(TableReader):
    """A struct's members become columns called "struct.member". Times and decimals become text."""

    def __init__(self, path: str) -> None:
        self._path, self.count = path, 0
        self.schema, as_hex = {}, {}
        for table in self._tables():
            if len(set(table.column_names)) < table.num_columns:
                raise PackError(f"{quoted(path)} has two columns of one name. Rename one.")
            self.count += len(table)
            for name in table.column_names:
                if not isinstance(self.schema.get(name), Json):
                    self.schema[name] = _field(_plain(table[name]))
                if _holds_bytes(table[name].type) and isinstance(self.schema[name], Json):
                    as_hex[name] = f"The bytes inside the column {name!r} are stored as hexadecimal text."
        self.notes = list(as_hex.values())

    def read(self, memory: int) -> Iterator[Records]:
        for table in self._tables():
            columns = {}
            for name, field in self.schema.items():
                column = _plain(table[name])
                if isinstance(field, Json):
                    values = json.loads(
                        json.dumps(column.to_pylist(), default=lambda v: v.hex() if isinstance(v, bytes) else str(v))
                    )
                    columns[name] = column_of(field, [checked_value(field, value) for value in values])
                else:
                    columns[name] = arrow_column(field, column.cast(pa.large_string()) if field is str else column)
            yield Records(len(table), columns)

    def _tables(self) -> Iterator[Any]:
        try:
            with (
                open(self._path, "rb") as handle,
                pq.ParquetFile(handle, buffer_size=MIB, page_checksum_verification=True) as file,
            ):
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=1)
                for batch in file.iter_batches(min(max(4 * MIB // max(row_bytes, 1), 1), 16384), use_threads=False):
                    table = pa.Table.from_batches([batch])
                    while any(map(_TYPES.is_struct, table.schema.types)):
                        table = table.flatten()
                    yield table
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise PackError(
                f"{quoted(self._path)} cannot be read as Parquet: {error}. Copy or save it again."
            ) from error


def _plain(column: Any) -> Any:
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


def _holds_bytes(kind: Any) -> bool:
    return _is_bytes(kind) or any(_holds_bytes(kind.field(at).type) for at in range(kind.num_fields))


def _field(array: Any) -> Field:
    shape: list[int | None] = []
    while _TYPES.is_list(array.type) or _TYPES.is_large_list(array.type) or _TYPES.is_fixed_size_list(array.type):
        shape.append(getattr(array.type, "list_size", None))
        array = array.flatten()
        if array.null_count:
            return Json()
    kind = array.type
    if not (_TYPES.is_integer(kind) or _TYPES.is_floating(kind) or _TYPES.is_boolean(kind)):
        is_bytes = _is_bytes(kind)
        is_text = (
            _TYPES.is_string(kind)
            or _TYPES.is_large_string(kind)
            or _TYPES.is_temporal(kind)
            or _TYPES.is_decimal(kind)
            or _TYPES.is_null(kind)
        )
        return Json() if shape or not (is_bytes or is_text) else bytes if is_bytes else str
    field = Array({"halffloat": "float16", "float": "float32"}.get(str(kind), str(kind)), shape)
    if None in shape[1:]:
        return Json()
    if shape or field.dtype.name in ("uint64", "float16", "float32"):
        return field
    return {"b": bool, "f": float}.get(field.dtype.kind, int)

"""Reading Parquet. Importing this needs the `tables` extra."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, islice
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.errors import PackError, needs_extra
from packfmt.base.text import MIB, quoted
from packfmt.fields import Array, Column, Declared, Image, Json, Mask, Video, value_field
from packfmt.format.records import Records
from packfmt.sources.files.kinds import HEAD_BYTES, IMAGE, VIDEO, kind_by_content
from packfmt.sources.inference.fields import image_field
from packfmt.sources.tables.source import TableReader

with needs_extra("tables", "pyarrow"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

_TYPES = pa.types


class ParquetReader(TableReader):
    """A struct's members become columns called "struct.member". Times and decimals become text."""

    def __init__(self, paths: Sequence[str], *, finds_media: bool, is_glance: bool) -> None:
        super().__init__()
        self._paths = paths
        counts, schemas = [], []
        for path in paths:
            with _opened(path) as file:
                counts.append(file.metadata.num_rows)
                schemas.append(file.schema_arrow)
            if not schemas[-1].equals(schemas[0]) or _features(schemas[-1]) != _features(schemas[0]):
                raise PackError(f"{quoted(path)} has other columns or classes than {quoted(paths[0])}. Pack it apart.")
        self.count = sum(counts)
        self.file_offsets = [0, *accumulate(counts[:-1])]
        self.schema = {}
        if not self.count:
            return
        _, first = next(self._tables(0, None))
        if len(set(first.column_names)) < first.num_columns:
            raise PackError(f"{quoted(paths[0])} has two columns of one name. Rename one.")
        self.schema = {name: _field(_plain(first[name])) for name in first.column_names}
        lists = [name for name, field in self.schema.items() if isinstance(field, Array) and field.shape]
        if lists:
            for _, table in islice(self._tables(0, lists), 16 if is_glance else None):
                self.schema |= {name: Json() for name in lists if isinstance(_field(_plain(table[name])), Json)}
        self.notes = [
            f"The bytes inside the column {name!r} are stored as hexadecimal text."
            for name, field in self.schema.items()
            if isinstance(field, Json) and _holds_bytes(first[name].type)
        ]
        features = _features(schemas[0])
        class_names = {name: _class_names(features.get(name)) for name in self.schema}
        self.class_names = {name: names for name, names in class_names.items() if names}
        if finds_media:
            self._find_media(first, features)

    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        for first, table in self._tables(start, names):
            columns = {}
            for name in names or self.schema:
                field, column = self.schema[name], _plain(table[name])
                if isinstance(field, Json):
                    text = json.dumps(column.to_pylist(), default=lambda v: v.hex() if isinstance(v, bytes) else str(v))
                    columns[name] = field.column_of([field.validate(value) for value in json.loads(text)])
                else:
                    columns[name] = _column(field, column.cast(pa.large_string()) if field is str else column)
            yield first, Records(len(table), columns)

    def _find_media(self, first: Any, features: dict[str, Any]) -> None:
        """Hugging Face keeps each file as a struct of its bytes and its path. The primary image is called "image"."""
        media: dict[str, Declared] = {}
        for column in (column for column, field in self.schema.items() if column.endswith(".bytes") and field is bytes):
            name, example = column.removesuffix(".bytes"), next(filter(None, first[column].to_pylist()), b"")
            kind = str(features.get(name, {}).get("_type", "")).lower() or kind_by_content(example[:HEAD_BYTES])
            if kind in (IMAGE, VIDEO) and f"{name}.path" in self.schema:
                media[column] = Video() if kind == VIDEO else image_field(name, example)
        names = {column: column.removesuffix(".bytes") for column in media}
        images = [column for column, field in media.items() if not isinstance(field, Mask)] or list(media)[:1]
        if images:
            primary = next((column for column in images if names[column] in (IMAGE, VIDEO)), images[0])
            media[primary] = Image() if isinstance(media[primary], Mask) else media[primary]
            usual, path = VIDEO if isinstance(media[primary], Video) else IMAGE, f"{names[primary]}.path"
            if len(images) == 1 and usual not in self.schema:
                names[primary] = usual
            if "key" not in self.schema and not first[path].null_count:
                names[path] = "key"
            self.schema = {primary: bytes} | self.schema
        self.media, self.field_names = media, names

    def _tables(self, start: int, names: Sequence[str] | None) -> Iterator[tuple[int, Any]]:
        """From the row group that holds the row `start` on."""
        for path, first in zip(self._paths, self.file_offsets, strict=True):
            with _opened(path) as file:
                groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
                row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=1)
                step = 16384 if names else min(max(4 * MIB // max(row_bytes, 1), 1), 16384)
                for number, group in enumerate(groups):
                    if first + group.num_rows <= start:
                        first += group.num_rows
                        continue
                    for batch in file.iter_batches(step, [number], names, use_threads=False):
                        table = pa.Table.from_batches([batch])
                        while any(map(_TYPES.is_struct, table.schema.types)):
                            table = table.flatten()
                        yield first, table
                        first += len(table)


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        with (
            open(path, "rb") as handle,
            pq.ParquetFile(handle, buffer_size=MIB, page_checksum_verification=True) as file,
        ):
            yield file
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise PackError(f"{quoted(path)} cannot be read as Parquet: {error}. Copy or save it again.") from error


def _features(schema: Any) -> dict[str, Any]:
    """What Hugging Face says of each column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: one if isinstance(one, dict) else {"feature": one[0]} for name, one in features.items()}
    except (TypeError, KeyError, IndexError, ValueError, AttributeError):
        return {}


def _class_names(feature: Any) -> tuple[str, ...]:
    """Of a ClassLabel, or a list of those."""
    feature = feature.get("feature", feature) if feature else None
    is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return tuple(map(str, feature.get("names") or ())) if is_label else ()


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


def _field(array: Any) -> Declared:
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


def _column(field: Declared, array: Any) -> Column:
    """For numbers, texts, bytes, and lists of numbers."""
    nulls = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    fixed = value_field(field).fixed
    if isinstance(field, Array) and field.shape:
        values = _lists(field, array, nulls)
    elif fixed:
        filled = array if nulls is None or fixed.dtype.kind == "f" else array.fill_null(pa.scalar(0).cast(array.type))
        values = filled.to_numpy(zero_copy_only=False).astype(fixed.dtype)
    else:
        values = objects(array.fill_null(value_field(field).blank()).to_pylist(), len(array))
    return Column(values, nulls)


def _lists(field: Array, array: Any, nulls: NDArray | None) -> NDArray:
    flat = array
    for _ in field.shape:
        flat = flat.flatten()
    items = flat.to_numpy(zero_copy_only=False).astype(field.dtype).reshape(-1, *field.shape[1:])
    if field.shape[0] is None:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return objects(pieces(items, offsets_of(lengths)), len(array))
    values = np.repeat(field.blank()[None], len(array), axis=0)
    values[slice(None) if nulls is None else ~nulls] = items.reshape(-1, *values.shape[1:])
    return values

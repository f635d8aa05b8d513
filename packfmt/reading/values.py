"""Stored columns as the values that users get."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.errors import BadMediaError, CorruptError
from packfmt.codecs.decode import decode_picture
from packfmt.format.fetch import record_damage
from packfmt.format.limits import parse_json
from packfmt.format.records import Records
from packfmt.format.schema import Field, Json, Video, is_media
from packfmt.reading.selection import Selection


def plain_column(selection: Selection, records: Records, name: str) -> NDArray:
    """A new array of a field that is not media. Nulls are masked, or None among objects."""
    values = np.array(records[name, "value"], order="C")
    if isinstance(selection.schema[name], Json):
        try:
            return objects(map(parse_json, values), len(values))
        except ValueError as error:
            raise CorruptError(f"The field {name!r} holds invalid JSON ({error}). Run `packfmt verify`.") from error
    return with_nulls(records, name, values) if name in selection.nullable else values


def with_nulls(records: Records, name: str, values: NDArray) -> NDArray:
    """Mark the nulls of a field among its values, which are not copied."""
    nulls = records.arrays.get((name, "null"), np.zeros(len(values), bool))
    if values.dtype == object:
        values[nulls] = None
        return values
    mask = np.broadcast_to(nulls.reshape(-1, *[1] * (values.ndim - 1)), values.shape)
    return np.ma.MaskedArray(values, mask.copy())


def each_value(field: Field, column: NDArray) -> list[Any]:
    """A column from `plain_column`, record by record."""
    if isinstance(field, type) or column.dtype == object:
        values: list[Any] = column.tolist()
        return values
    if not isinstance(column, np.ma.MaskedArray):
        return list(column)
    return [
        None if np.any(mask) else value for value, mask in zip(column.data, np.ma.getmaskarray(column), strict=True)
    ]


def stacked(values: list[Any]) -> Any:
    """Numbers, or arrays of one shape, as one array. Anything else stays a list."""
    first = values[0]
    if isinstance(first, np.ndarray):
        if all(isinstance(value, np.ndarray) and value.shape == first.shape for value in values):
            return np.stack(values)
    elif all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return np.array(values)
    return values


def picture_sizes(records: Records, name: str) -> NDArray:
    """[N, 2]: height and width."""
    return np.column_stack([records[name, "height"], records[name, "width"]]).astype(np.int64)


def decoded(field: Field, stored: Any, size: tuple[int, int]) -> NDArray:
    if not isinstance(field, Video):
        return decode_picture(field, stored, size)
    frames = np.empty((len(stored), *size, 3), np.uint8)
    first_seen: dict[int, int] = {}
    for at, data in enumerate(stored):  # a frame that is chosen twice is one object
        first = first_seen.setdefault(id(data), at)
        frames[at] = decode_picture(field, data, size) if first == at else frames[first]
    return frames


@contextmanager
def blaming(selection: Selection, number: int) -> Iterator[None]:
    """Report stored media that does not decode as damage to its record."""
    try:
        yield
    except BadMediaError as error:
        raise undecodable(selection, number, error) from error


def undecodable(selection: Selection, number: int, cause: object) -> CorruptError:
    store, records, _ = selection.by_store(np.array([number]))[0][0]
    return record_damage(store, int(records[0]), cause)


def record_dicts(
    selection: Selection, numbers: NDArray, records: Records, fields: list[str], *, decode: bool
) -> list[dict[str, Any]]:
    columns = []
    for name in fields:
        field = selection.schema[name]
        if not is_media(field):
            columns.append(each_value(field, plain_column(selection, records, name)))
            continue
        values = records[name, "value"].tolist()
        for at, (height, width) in enumerate(picture_sizes(records, name).tolist() if decode else ()):
            with blaming(selection, numbers[at]):
                values[at] = decoded(field, values[at], (height, width))
        columns.append(values)
    return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]

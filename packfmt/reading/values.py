"""Stored columns as the values that users get."""

from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.errors import CorruptError
from packfmt.base.limits import parse_json
from packfmt.codecs.registry import codec_for
from packfmt.codecs.render.renderer import Renderer
from packfmt.codecs.video.h264_streams import streams_of
from packfmt.format.records import Column, Media, Records
from packfmt.format.schema import Field, Json
from packfmt.reading.selection import Selection


def plain_column(selection: Selection, column: Column, name: str) -> NDArray:
    """A new array of a field that is not media. Nulls are masked, or None among objects."""
    values = np.array(column.values, order="C")
    if isinstance(selection.schema[name], Json):
        try:
            return objects(map(parse_json, values), len(values))
        except ValueError as error:
            raise CorruptError(f"The field {name!r} holds invalid JSON ({error}). Run `packfmt verify`.") from error
    return with_nulls(values, column.nulls) if name in selection.nullable else values


def with_nulls(values: NDArray, nulls: NDArray | None) -> NDArray:
    """Mark the nulls of a field among its values, which are not copied."""
    nulls = np.zeros(len(values), bool) if nulls is None else nulls
    if values.dtype == object:
        values[nulls] = None
        return values
    mask = np.broadcast_to(nulls.reshape(-1, *[1] * (values.ndim - 1)), values.shape)
    return np.ma.MaskedArray(values, mask.copy())


def stored_values(media: Media) -> list[Any]:
    """For each record its image's bytes, a list of its frames', or its Stream."""
    if "gop" in media.metadata:
        return streams_of(media)
    if media.frames is None:
        return [bytes(image) for (image,) in media.images]
    return [list(map(bytes, frames)) for frames in media.images]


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
    if all(map(isinstance, values, repeat(np.ndarray))):
        return np.array(values) if len(set(map(attrgetter("shape"), values))) == 1 else values
    return np.array(values) if all(map(isinstance, values, repeat(int | float | np.number | np.bool_))) else values


def record_dicts(
    selection: Selection, numbers: NDArray, records: Records, fields: list[str], *, decode: bool
) -> list[dict[str, Any]]:
    columns = []
    for name in fields:
        if name not in records.media:
            columns.append(each_value(selection.schema[name], plain_column(selection, records.column(name), name)))
        elif decode:
            columns.append([_decoded(selection, name, records.media[name], at, n) for at, n in enumerate(numbers)])
        else:
            columns.append(stored_values(records.media[name]))
    return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]


def _decoded(selection: Selection, name: str, media: Media, at: int, number: int) -> Any:
    """Each record gets memory of its own, and a mask the dtype that its own ids need."""
    one = media if len(media.images) == 1 else media.map(lambda array: array[at : at + 1])
    rendering = Renderer(codec_for(selection.schema[name]), one)
    if failures := rendering.fill(0, 1):
        raise selection.damage(number, failures[0]).error() from failures[0]
    return rendering.values["whole"][0]

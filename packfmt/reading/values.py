"""Stored records as the values that users get."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces, shapes_of
from packfmt.base.errors import CorruptError
from packfmt.codecs.registry import codec_for
from packfmt.codecs.render.renderer import Renderer
from packfmt.fields import Column, ValueField
from packfmt.format.layout import DISPLAY_ARRAYS, FRAME_ARRAYS
from packfmt.format.records import Media, Records
from packfmt.format.series import chosen_values
from packfmt.reading.selection import Selection


def loaded_column(selection: Selection, column: Column, name: str) -> NDArray:
    """A new array of a field that is not media. Nulls are masked, or None among objects."""
    field, values = selection.schema.value_fields[name], np.array(column.values, order="C")
    try:
        if values.dtype == object and column.nulls is not None:
            values[~column.nulls] = field.load(values[~column.nulls])
        else:
            values = field.load(values)
    except ValueError as error:
        raise _not_valid(name, field, error) from error
    return with_nulls(values, column.nulls) if name in selection.nullable or column.nulls is not None else values


def loaded_values(selection: Selection, records: Records, name: str) -> NDArray:
    """The same of some records. A series has the frames that were read: as an array, or as a list if they vary."""
    if name not in selection.schema.series:
        return loaded_column(selection, records.column(name), name)
    values, frames = loaded_column(selection, stored_frames(selection, records, name), name), records.media[name].frames
    assert frames is not None
    if values.dtype == object:
        return objects((one.tolist() for one in by_record(values, frames)), len(frames))
    if len(set(shapes_of(frames))) == 1:
        return values.reshape(len(frames), *frames[0].shape, *values.shape[1:])
    return by_record(values, frames)


def stored_frames(selection: Selection, records: Records, name: str) -> Column:
    """The values of a series, end to end."""
    field = selection.schema.value_fields[name]
    try:
        return chosen_values(field, records.media[name])
    except ValueError as error:
        raise _not_valid(name, field, error) from error


def by_record(values: NDArray, frames: NDArray) -> NDArray:
    """For each record, its part of the values, with the axes of its frames first."""
    parts = pieces(values, offsets_of(np.array([one.size for one in frames], np.int64)))
    shaped = (part.reshape(*one.shape, *values.shape[1:]) for part, one in zip(parts, frames, strict=True))
    return objects(shaped, len(frames))


def _not_valid(name: str, field: ValueField, error: ValueError) -> CorruptError:
    return CorruptError(f"The field {name!r} holds no valid {field!r} ({error}). Run `packfmt verify`.")


def with_nulls(values: NDArray, nulls: NDArray | None) -> NDArray:
    """Mark the nulls of a field among its values, which are not copied."""
    nulls = np.zeros(len(values), bool) if nulls is None else nulls
    if values.dtype == object:
        values[nulls] = None
        return values
    mask = np.broadcast_to(nulls.reshape(-1, *[1] * (values.ndim - 1)), values.shape)
    return np.ma.MaskedArray(values, mask.copy())


def stored_values(selection: Selection, records: Records, name: str) -> list[Any]:
    """Of a media field that is not decoded."""
    return codec_for(selection.schema.media[name]).undecoded(records.media[name])


def record_dicts(
    selection: Selection, numbers: NDArray, records: Records, fields: list[str], *, decode: bool
) -> list[dict[str, Any]]:
    columns = []
    for name in fields:
        if name not in selection.schema.media:
            columns.append(selection.schema.value_fields[name].each_value(loaded_values(selection, records, name)))
        elif decode:
            columns.append([_decoded(selection, name, records.media[name], at, n) for at, n in enumerate(numbers)])
        else:
            columns.append(stored_values(selection, records, name))
    return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]


def _decoded(selection: Selection, name: str, media: Media, at: int, number: int) -> Any:
    """Each record gets memory of its own, and a mask the dtype that its own ids need."""
    one = media if len(media.images) == 1 else media.map(lambda array: array[at : at + 1])
    renderer = Renderer(codec_for(selection.schema.media[name]), one)
    if failures := renderer.fill(range(1)):
        raise selection.damage(number, name, failures[0]).error() from failures[0]
    return renderer.values["whole"][0]


def metadata_of(selection: Selection, names: Iterable[str], numbers: NDArray) -> dict[str, NDArray]:
    """For those of the names that stand for no field, but for what every build keeps. `Pack.column` lists them."""
    found = {name: _attribute(selection, name, numbers) for name in names if name not in selection.schema}
    return {name: values for name, values in found.items() if values is not None}


def _attribute(selection: Selection, name: str, numbers: NDArray) -> NDArray | None:
    owner, _, attribute = name.rpartition(".")
    if attribute == "position" and not owner:
        return selection.metadata(numbers, lambda part: part.pack.first.positions(part.records))
    named = [field for field in (*selection.schema.media, *selection.schema.series) if owner in ("", field)]
    for field in named:
        is_shown = field in selection.schema.media and attribute in DISPLAY_ARRAYS
        if attribute in selection.schema[field].metadata_dtypes or is_shown:
            return selection.media_metadata(numbers, field, attribute)
    videos = selection.videos(named)
    prefix, _, array = attribute.partition("_")
    if videos and prefix == "frame" and array in FRAME_ARRAYS:
        return selection.frame_metadata(numbers, videos[0], array)
    return None

"""Stored records as the values that users get."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import CorruptError
from packfmt.codecs.registry import codec_for
from packfmt.codecs.render.renderer import Renderer
from packfmt.fields import Column
from packfmt.format.layout import DISPLAY_ARRAYS, FRAME_ARRAYS
from packfmt.format.records import Media, Records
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
        raise CorruptError(f"The field {name!r} holds no valid {field!r} ({error}). Run `packfmt verify`.") from error
    return with_nulls(values, column.nulls) if name in selection.nullable else values


def loaded_values(selection: Selection, records: Records, name: str) -> NDArray:
    """The same, with only the frames that were read of the records' first video."""
    field, values = selection.schema.value_fields[name], loaded_column(selection, records.column(name), name)
    frames = frames_of(records) if field.per_frame else None
    return values if frames is None else field.select_frames(values, frames)


def frames_of(records: Records) -> NDArray | None:
    return next((media.frames for media in records.media.values() if media.frames is not None), None)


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
        if name not in records.media:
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
        raise selection.damage(number, failures[0]).error() from failures[0]
    return renderer.values["whole"][0]


def metadata_of(selection: Selection, names: Iterable[str], numbers: NDArray) -> dict[str, NDArray]:
    """For those of the names that stand for no field, but for what every build keeps. `Pack.column` lists them."""
    found = {name: _attribute(selection, name, numbers) for name in names if name not in selection.schema}
    return {name: values for name, values in found.items() if values is not None}


def _attribute(selection: Selection, name: str, numbers: NDArray) -> NDArray | None:
    owner, _, attribute = name.rpartition(".")
    if attribute == "position" and not owner:
        return selection.metadata(numbers, lambda part: part.pack.positions(part.records))
    media = [field for field in selection.schema.media if owner in ("", field)]
    for field in media:
        if attribute in selection.schema.media[field].metadata_dtypes or attribute in DISPLAY_ARRAYS:
            return selection.media_metadata(numbers, field, attribute)
    videos = selection.videos(media)
    prefix, _, array = attribute.partition("_")
    if videos and prefix == "frame" and array in FRAME_ARRAYS:
        return selection.metadata(numbers, lambda part: part.pack.frame_metadata(videos[0], array, part.records))
    return None

"""Checking Python values against their fields, and putting them in columns. No value is changed in silence."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, as_array, objects
from packfmt.base.limits import MAX_VALUE_BYTES, check_nesting
from packfmt.codecs.image.encode import EncodedImage
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.format.features import BACKGROUND, ORIENTATION
from packfmt.format.layout import SIZE_PARTS
from packfmt.format.records import Column, Media, Records
from packfmt.format.rows import decode_texts, encode_texts
from packfmt.format.schema import Array, Boxes, Field, Json, Keypoints, Schema, fixed_array, fixed_shape, is_media


def records_of(schema: Schema, values: Mapping[str, Sequence[Any]], positions: NDArray) -> Records:
    """From each field's values: encoded media, or what `checked_value` gave."""
    records = Records(len(positions), positions=positions)
    if len(records):
        records.media = {name: media_of(values[name]) for name in values if is_media(schema[name])}
        records.columns = {name: column_of(schema[name], values[name]) for name in values if name not in records.media}
    return records


def media_of(values: Sequence[EncodedImage | EncodedVideo]) -> Media:
    sizes = np.array([(*value.size[::-1], *value.original_size[::-1]) for value in values], np.int32)
    metadata = {part: sizes[:, at] for at, part in enumerate(SIZE_PARTS)}
    if any(value.orientation != 1 for value in values):
        metadata[ORIENTATION] = np.array(
            [0 if value.orientation == 1 else value.orientation for value in values], np.uint8
        )
    if any(value.background for value in values):
        metadata[BACKGROUND] = np.array([value.background for value in values], np.uint32)
    if videos := [value for value in values if isinstance(value, EncodedVideo)]:
        metadata["frames"] = np.array([len(video.frames) for video in videos], np.int32)
        metadata["fps"] = np.array([video.fps for video in videos], np.float64)
        if videos[0].gop:
            metadata["gop"] = np.array([video.gop for video in videos], np.int32)
        metadata["number"], metadata["time"] = objects(v.numbers for v in videos), objects(v.times for v in videos)
    return Media(objects(v.frames for v in values), metadata, seek_tables=objects(v.seek_tables for v in values))


def column_of(field: Field, values: Sequence[Any]) -> Column:
    nulls = np.fromiter((value is None for value in values), bool, len(values))
    fixed = fixed_array(field)
    if nulls.any():
        blank = blank_value(field)
        values = [blank if value is None else value for value in values]
    column = np.array(values, fixed.dtype).reshape(len(values), *fixed_shape(fixed)) if fixed else objects(values)
    return Column(column, nulls if nulls.any() else None)


def blank_value(field: Field) -> Any:
    """What is stored beside a null flag."""
    array = field if isinstance(field, Array) else fixed_array(field)
    if array:
        return np.full(fixed_shape(array), math.nan if array.dtype.kind == "f" else 0, array.dtype)
    return "" if field is str else b""


def check_record_size(schema: Schema, record: Mapping[str, Any]) -> None:
    """Of the fields that are not media, before any is copied. Raises ValueError."""
    size = 0
    for name, field in schema.items():
        value: Any = record.get(name)
        if isinstance(field, Array) and hasattr(value, "shape"):
            size += math.prod(value.shape) * field.dtype.itemsize
        elif isinstance(value, str | bytes | bytearray | memoryview) and not is_media(field):
            size += len(value)
    if size > MAX_VALUE_BYTES:
        raise ValueError("its fields, media apart, take more than the limit of 2 GiB")


def checked_value(field: Field, value: Any) -> Any:
    """A private copy of a value, in the form that is stored. Raises ValueError with the reason."""
    if isinstance(field, Json):
        return _json_text(value)
    if value is None or value is np.ma.masked:
        return None
    if field is str:
        if not isinstance(value, str):
            raise ValueError(f"it needs a str, not {type(value).__name__}")
        if not value.isascii() and next(decode_texts(encode_texts([value]))) != value:
            raise ValueError("its surrogates would not read back the same")
        return str.__str__(value)
    if field is bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise ValueError(f"it needs bytes, not {type(value).__name__}")
        return bytes(value)
    if type(value) is field and (not isinstance(value, int) or -(2**63) <= value < 2**63):
        return value
    array = field if isinstance(field, Array) else fixed_array(field)
    return checked_array(array, value) if array else value


def checked_array(field: Array, value: Any, leading: tuple[int, ...] = ()) -> NDArray:
    """A copy in the field's dtype. Floats may be rounded; nothing else may change."""
    given = as_array(value)
    if isinstance(field, Boxes | Keypoints) and given.shape == (0,):  # an empty list has no other axes
        given = given.reshape(fixed_shape(field))
    wanted = (*leading, *field.shape)
    if given.ndim != len(wanted) or any(n not in (None, m) for n, m in zip(wanted, given.shape, strict=True)):
        raise ValueError(f"it needs the shape {wanted}, not {given.shape}")
    if given.dtype == field.dtype:
        return given.copy()
    if given.dtype.kind not in "biuf" + ("c" if field.dtype.kind == "c" else ""):
        raise ValueError(f"it needs {field.dtype}, not {value!r:.60}")
    with np.errstate(all="ignore"):
        cast = given.astype(field.dtype, order="C")
        if field.dtype.kind in "fc":
            changed = np.isfinite(given) != np.isfinite(cast)
        else:
            changed = (cast.astype(given.dtype) != given) | ((cast < 0) != (given < 0))
    if changed.any():
        raise ValueError(f"{field.dtype} cannot hold {given[changed].flat[0]}")
    return cast


def _json_text(value: Any) -> bytes:
    def plain(item: Any) -> Any:
        if not hasattr(item, "tolist"):
            raise ValueError(f"JSON cannot hold {type(item).__name__}")
        return item.tolist()

    try:
        text = json.dumps(value, separators=(",", ":"), default=plain).encode()
    except (TypeError, RecursionError) as error:
        raise ValueError(f"JSON cannot hold it ({error})") from error
    check_nesting(text)
    return text

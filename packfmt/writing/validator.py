"""From what a Python program gives a writer to values that are ready to store."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import MisalignedError, UsageError
from packfmt.base.text import some_of
from packfmt.codecs.image.encode import Encoding, check_quality
from packfmt.codecs.video.frames import check_fps
from packfmt.codecs.video.h264_encoder import check_h264_settings
from packfmt.fields import Column, Schema
from packfmt.fields.array import checked_array
from packfmt.fields.pixels import TILES
from packfmt.format.records import Records
from packfmt.writing.encoded import records_of
from packfmt.writing.record_encoder import RecordEncoder


class Validator:
    """`names` are the fields that are given. The encoder may have further ones, with which those must line up."""

    def __init__(self, encoder: RecordEncoder, names: list[str], spool_folder: str) -> None:
        self._encoder, self._schema, self._names, self._spool_folder = encoder, encoder.schema, names, spool_folder

    def check_names(self, record: Mapping[str, Any], number: int) -> None:
        if not isinstance(record, Mapping):
            raise UsageError(f"Give a dict with the fields {some_of(self._names)}, not {type(record).__name__}.")
        if missing := [name for name in self._names if name not in record]:
            raise UsageError(f"Record {number} lacks {some_of(missing)}. Give every field; None is a missing value.")
        if len(record) > len(self._names):
            extra = [name for name in record if name not in self._names]
            raise UsageError(f"Record {number} has {some_of(extra)}, which the schema lacks. Add it or leave it out.")

    def count_of(self, columns: Mapping[str, Any], first: int) -> int:
        """The records in a batch."""
        self.check_names(columns, first)
        counts = {name: length_of(values) for name, values in columns.items()}
        count = next(iter(counts.values()))
        if count is None or len(set(counts.values())) > 1:
            raise UsageError(f"Give a list or an array of one length for each field. The lengths are {counts}.")
        return count

    def row(self, record: Mapping[str, Any], ready: Mapping[str, Any], number: int) -> dict[str, Any]:
        """A record's values as they are stored. Those of `ready` have been checked already."""
        encoder, row, name = self._encoder, dict(ready), None
        try:
            encoder.check_size(record)
            for name in encoder.media:
                if name not in row:
                    row[name] = encoder.encode(name, record[name], self._spool_folder, row)
            for name, value in record.items():
                if name not in row:
                    row[name] = self._schema.value_fields[name].validate(value)
            name = None
            return encoder.aligned(row)
        except MisalignedError as error:
            raise UsageError(f"Record {number}: {error}") from error
        except (ValueError, TypeError) as error:
            field = "" if name is None else f", field {name!r} ({self._schema[name]})"
            raise UsageError(f"Record {number}{field}: {error}. Correct the value or the schema.") from error

    def batch(
        self, columns: Mapping[str, Any], numbers: NDArray, others: Callable[[int], dict[str, Any]] | None = None
    ) -> Records:
        """`others` gives the further fields of the record at a place in the batch, ready."""
        checked = {name: self._at_once(name, columns[name], len(numbers)) for name in self._names}
        whole = {name: column for name, column in checked.items() if column is not None}
        rest = [name for name in self._names if name not in whole]
        rows = []
        for at, values in enumerate(zip(*(columns[name] for name in rest), strict=True)):
            ready = {name: column.values[at] for name, column in whole.items()} if self._encoder.media else {}
            ready |= others(at) if others else {}
            rows.append(self.row(dict(zip(rest, values, strict=True)), ready, int(numbers[at])))
        records = records_of(self._schema, {name: [row[name] for row in rows] for name in rest}, numbers)
        records.columns |= whole
        return records

    def _at_once(self, name: str, values: Any, count: int) -> Column | None:
        """None for values that are checked record by record, which also names the one at fault."""
        field = self._schema.value_fields.get(name)
        fixed = field and self._schema.fixed_type(name)
        with suppress(ValueError, TypeError):
            if fixed and hasattr(values, "shape") and not np.ma.is_masked(values):
                return Column(checked_array(values, fixed.dtype, (count, *fixed.shape)))
            if field and fixed and field.fits_in_index:
                return field.column_of(list(map(field.validate, values)))
        return None


def length_of(values: Any) -> int | None:
    """None for what is not a value for each record."""
    is_single = isinstance(values, str | bytes | Mapping | set) or getattr(values, "ndim", 1) == 0
    return len(values) if hasattr(values, "__len__") and not is_single else None


def check_classes(classes: Sequence[str] | None) -> None:
    if classes is not None and (isinstance(classes, str) or not all(isinstance(name, str) for name in classes)):
        raise UsageError(f"classes must be a list of names, not {classes!r:.60}.")


def check_media_options(schema: Schema, encoding: Encoding, fps: float | None) -> None:
    check_quality(encoding.quality)
    check_h264_settings(encoding.gop, encoding.crf)
    check_fps(fps)
    has_key_frames = [field.has_key_frames for field in schema.media.values() if not field.holds_ids]
    if (encoding.gop, encoding.crf) != (None, None) and not any(has_key_frames):
        raise UsageError('gop and crf are for H.264. Give a field of the type Video(codec="h264").')
    if encoding.quality and has_key_frames and all(has_key_frames):
        raise UsageError("quality is for JPEGs. For H.264, give crf.")
    if encoding.quality and schema.media and all(field.codec == TILES for field in schema.media.values()):
        raise UsageError("quality is for JPEGs, and tiles lose nothing. Leave it out.")
    if fps and not schema.clock:
        raise UsageError("fps needs a Video(), or a field with per_frame=True.")

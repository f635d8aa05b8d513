"""The records of a Pack as a build's items. An image or a video that stays as it is keeps its bytes."""

from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packfmt.codecs.encoding import Encoded
from packfmt.codecs.image.decode import opened
from packfmt.codecs.image.orientation import exif_orientation
from packfmt.codecs.video.frames import EncodedVideo
from packfmt.fields import ImageFiles
from packfmt.reading.copying import read_for_copy
from packfmt.reading.pack import Pack
from packfmt.writing.encoded import encoded_of
from packfmt.writing.record_encoder import RecordEncoder


def pack_in(dataset: Any) -> Pack | None:
    """Also of a torch Subset."""
    inner = pack_in(dataset.dataset) if hasattr(dataset, "dataset") and hasattr(dataset, "indices") else None
    return dataset if isinstance(dataset, Pack) else None if inner is None else inner.subset(dataset.indices)


class PackItem:
    """One record. `values` has it as `pack[i]` gives it, but without `decode` its media are only placeholders."""

    def __init__(self, pack: Pack, number: int, *, decode: bool) -> None:
        self._pack, self._number, schema = pack, number, pack.selection.schema
        values = pack.read(number, None if decode else list(schema.value_fields))
        self.values = {name: values[name] if name in values else object() for name in schema}
        self._with_files = [name for name, field in schema.items() if isinstance(field, ImageFiles)]
        self._media = {
            name: (self.values[name], _checksum(self.values[name])) for name in (*schema.media, *self._with_files)
        }
        self._stored: dict[str, Encoded] = {}

    def encoded(self, record: dict[str, Any], encoder: RecordEncoder, spool_folder: str) -> dict[str, Any]:
        """The media of a record that was made from `values`."""
        row: dict[str, Any] = {}
        selection = self._pack.selection
        for name in self._with_files:
            is_same = encoder.schema.get(name) == selection.schema[name] and self._origin_of(record[name]) == name
            if is_same and record[name] is not None:
                row[name] = bytes(selection.read(np.array([self._number]), [name]).column(name).values[0])
        for name in encoder.media:
            origin = self._origin_of(record[name])
            if origin is None or origin in self._with_files:
                row[name] = encoder.encode_named(name, record[name], spool_folder, row)
                continue
            stored = self._stored[name] = self._read(origin)
            if self._pack.selection.schema[origin] == encoder.schema[name] and encoder.keeps_images:
                row[name] = replace(stored, original_size=stored.size)  # the annotations have that size already
            else:
                row[name] = _with_times(
                    encoder.encode_named(name, self._source(origin, stored), spool_folder, row), stored
                )
        return row

    def with_original_sizes(self, row: dict[str, Any]) -> dict[str, Any]:
        return row | {name: replace(row[name], original_size=one.original_size) for name, one in self._stored.items()}

    def _origin_of(self, value: Any) -> str | None:
        """The field that it comes from, unless it was changed."""
        found = (name for name, (own, checksum) in self._media.items() if own is value and checksum == _checksum(own))
        return next(found, None)

    def _read(self, name: str) -> Encoded:
        read = self._pack.selection.gather(
            np.array([self._number]), lambda part: read_for_copy(part.pack, part.records, [name])
        )
        return encoded_of(read.raise_damage().media[name], 0)

    def _source(self, name: str, stored: Encoded) -> Any:
        """Its files, so that a JPEG stays one, if they show by themselves what the pack shows."""
        field = self._pack.selection.schema.media[name]
        if field.holds_image_files and not stored.background:
            files = list(stored.frames)
            with opened(files[0]) as image:
                if exif_orientation(image) == stored.orientation:
                    return files if field.has_frames else files[0]
        return self._pack.read(self._number, [name])[name]


def _checksum(value: Any) -> int:
    if isinstance(value, list):
        return hash(tuple(map(_checksum, value)))
    return xxh3_64_intdigest(np.ascontiguousarray(value).data) if isinstance(value, np.ndarray) else 0


def _with_times(encoded: Encoded, stored: Encoded) -> Encoded:
    if isinstance(encoded, EncodedVideo) and isinstance(stored, EncodedVideo) and np.isnan(encoded.fps):
        return replace(encoded, numbers=stored.numbers, times=stored.times, fps=stored.fps)
    return encoded

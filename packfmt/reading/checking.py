"""Checking the bytes of a shard, and that they mean something."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB
from packfmt.core.extents import failing
from packfmt.fields import Schema, ValueField
from packfmt.format.damage import Damage, RecordDamage, damaged_file
from packfmt.format.layout import unknown_features
from packfmt.format.manifest import Shard
from packfmt.format.records import Media, Records, StreamedFrames, stored_size
from packfmt.format.series import chosen_values
from packfmt.format.table import ALIGNMENT, HEADER_SIZE
from packfmt.reading.copying import read_group, stretches
from packfmt.reading.groups import StoredGroup, open_shard
from packfmt.storage.protocol import Storage

STRETCH_BYTES = 32 * MIB


def check_arrays(stored: StoredGroup) -> None:
    """Touch every array that reading needs, so that none can fail later."""
    read_group(stored, np.zeros(0, np.int64), list(stored.layout.schema))
    stored.group_memory()
    for part in ("offset", "size", "raw_size", "checksum"):
        stored.group_array(part)


def check_framing(stored: StoredGroup) -> None:
    """Check all the bytes of a shard that no extent's checksum covers."""
    try:
        first_array = stored.table.check_every_byte()
        if unknown_features(stored.contents.ignorable_features):  # it may have extents of its own
            return
        extents: list[tuple[NDArray, ...]] = [(stored.group_array("offset"), stored.group_array("size"))]
        for name in stored.layout.in_extents:
            extents.append((stored.extent_array(name, "offset"), stored.extent_array(name, "size")))
            if stored.has_seek_tables(name):
                extents.append(stored.seek_extents(name, np.arange(len(extents[-1][0])))[:2])
        offsets, sizes = map(np.concatenate, zip(*extents, strict=True))
        order = np.lexsort((sizes, offsets))
        ends = HEADER_SIZE + np.cumsum(sizes[order], dtype=np.uint64)
        end = int(ends[-1]) if len(ends) else HEADER_SIZE
        if (offsets[order] + sizes[order] != ends).any() or not 0 <= first_array - end < ALIGNMENT:
            raise ValueError("its extents overlap or leave gaps")
        if stored.table.data[end:first_array].any():
            raise ValueError("the padding before its footer is damaged")
    except ValueError as error:
        raise damaged_file(stored.location, stored.table_name, error) from error


def check_seek_tables(stored: StoredGroup, shard: Shard, numbers: NDArray, records: Records) -> None:
    """Reading does without a damaged table in silence, so they are checked apart. The records lie in `shard`."""
    for name in filter(stored.has_seek_tables, records.media):
        offsets, sizes, checksums = stored.seek_extents(name, stored.images_of(name, numbers)[0])
        tables = records.media[name].seek_tables
        if tables is not None and sum(map(stored_size, tables)) == sizes.sum():
            continue  # all were read, and so have passed their checksums
        exists = sizes > 0
        offsets = np.minimum(offsets[exists], shard.size).astype(np.int64)
        sizes = sizes[exists].astype(np.int64)
        is_too_long = sizes.sum() > shard.size
        if is_too_long or failing(stored.storage.read_each(shard.name, offsets, sizes), offsets, checksums[exists]):
            raise damaged_file(stored.location, shard.name, "a seek table fails its checksum, which costs no record")


def checked_records(stored: StoredGroup, numbers: NDArray, fields: Sequence[str]) -> Records:
    """With every fault noted as damage."""
    records = read_group(stored, numbers, fields)
    if records.damage is None:
        records.damage = np.empty(len(records), object)
    for at, cause in _faults_beyond_checksums(stored.layout.schema, records):
        records.damage[at] = Damage(stored.record_error, int(numbers[at]), cause)
    return records


def _faults_beyond_checksums(schema: Schema, records: Records) -> Iterator[tuple[int, object]]:
    """Long videos have not been read yet, and a value may be one that its field cannot load."""
    for name in filter(records.media.__contains__, (*schema.videos, *schema.series)):
        for at, frames in enumerate(records.media[name].images):
            try:
                if isinstance(frames, StreamedFrames):
                    sum(map(len, frames))
                elif name in schema.series and at not in records.damaged():
                    _load_series(schema.value_fields[name], records.media[name].map(itemgetter(slice(at, at + 1))))
            except RecordDamage as error:
                yield at, error.__cause__ or error.cause
            except ValueError as error:
                yield at, error
    for name, column in records.columns.items():
        field = schema.value_fields[name]
        if type(field).load is ValueField.load:
            continue
        lacking = records.damaged() if column.nulls is None else [*records.damaged(), *np.flatnonzero(column.nulls)]
        for at in np.delete(np.arange(len(records)), lacking).tolist():
            try:
                field.load(column.values[at : at + 1])
            except ValueError as error:
                yield at, error


def _load_series(field: ValueField, media: Media) -> None:
    """Of one record that was read for a copy, which takes a frame from each block."""
    column = chosen_values(field, media)
    field.load(column.values if column.nulls is None else column.values[~column.nulls])


def check_shard(storage: Storage, shard: Shard) -> None:
    """Raises CorruptError unless every byte is sound."""
    stored = open_shard(storage, shard)
    check_framing(stored)
    for numbers in stretches([stored], STRETCH_BYTES):
        records = checked_records(stored, numbers, list(stored.layout.schema))
        check_seek_tables(stored, shard, numbers, records.raise_damage())

"""Finding out what is sound in a pack, from whichever of its manifest, index and footers survive."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import CorruptError, file_errors
from packfmt.base.text import MIB, quoted, some_of
from packfmt.core.extents import failing
from packfmt.fields import Schema, ValueField
from packfmt.format.damage import Damage, RecordDamage, damaged_file
from packfmt.format.index import starts_a_run
from packfmt.format.layout import unknown_features
from packfmt.format.manifest import INDEX_NAME, MANIFEST, SHARD_NAME, Contents, Shard
from packfmt.format.records import Media, Records, StreamedFrames, stored_size
from packfmt.format.series import chosen_values
from packfmt.format.table import ALIGNMENT, HEADER_SIZE, INDEX_MAGIC, SHARD_MAGIC
from packfmt.reading.copying import has_a_wrong_table, read_for_copy, stretches
from packfmt.reading.manifests import pack_files, read_manifest
from packfmt.reading.stored import DAMAGE_ERRNOS, StoredPack, open_shard, read_table
from packfmt.storage.protocol import Storage

_STRETCH_BYTES = 32 * MIB


def check_arrays(stored: StoredPack) -> None:
    """Touch every array that reading needs, so that none can fail later."""
    read_for_copy(stored, np.zeros(0, np.int64))
    stored.group_memory()
    for part in ("offset", "size", "raw_size", "checksum"):
        stored.group_array(part)


def check_framing(stored: StoredPack) -> None:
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


def check_seek_tables(stored: StoredPack, shard: Shard, numbers: NDArray, records: Records) -> None:
    """Reading does without a damaged table in silence, so they are checked apart. The records lie in `shard`."""
    for name in filter(stored.has_seek_tables, stored.layout.media):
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


def checked_stretches(stored: StoredPack, start: int = 0, stop: int | None = None) -> Iterator[tuple[NDArray, Records]]:
    """Record numbers, and their records with every fault noted as damage."""
    for numbers in stretches(stored, _STRETCH_BYTES, start, stop):
        records = read_for_copy(stored, numbers)
        if records.damage is None:
            records.damage = np.empty(len(records), object)
        for at, cause in _faults_beyond_checksums(stored.layout.schema, records):
            records.damage[at] = Damage(stored.record_error, int(numbers[at]), cause)
        yield numbers, records


def _faults_beyond_checksums(schema: Schema, records: Records) -> Iterator[tuple[int, object]]:
    """Long videos have not been read yet, and a value may be one that its field cannot load."""
    for name in (*schema.videos, *schema.series):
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
    for numbers, records in checked_stretches(stored):
        check_seek_tables(stored, shard, numbers, records.raise_damage())


class Survey:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.problems: list[tuple[str, str]] = []
        """The file and the cause, for damage outside the records themselves."""
        self.complete = True
        """False if nothing is left to say how many shards there were."""
        self._index: StoredPack | None = None
        self._first_records: dict[int, int] = {}
        with file_errors(storage.location):
            try:
                manifest = read_manifest(storage)
            except CorruptError as error:
                self._note(MANIFEST, error)
                self.contents = self._from_an_index() or self._from_footers()
            else:
                self.contents = manifest.contents
                try:
                    self._use_index(StoredPack.of(storage, manifest))
                except CorruptError as error:
                    self._note(manifest.index_name, error)

    def shards(self) -> Iterator[tuple[Shard, int, StoredPack | None]]:
        """Each shard, the number of its first record, and an index through which to read it, if there is one."""
        first = 0
        for shard in self.contents.shards:
            first = self._first_records.get(shard.number, first)
            stored = self._index
            try:
                alone = open_shard(self.storage, shard)
                check_arrays(alone)
                if (alone.layout, alone.first_record, alone.count) != (self.contents.layout, first, shard.records):
                    raise damaged_file(self.storage.location, shard.name, "it does not fit the other files")
                stored = stored or alone
                check_framing(alone)
            except (CorruptError, OSError) as error:
                self._note(shard.name, error)
            yield shard, first, stored
            first += shard.records

    def check_seek_tables(self, stored: StoredPack, shard: Shard, numbers: NDArray, records: Records) -> None:
        """Of sound records. One problem is noted for a shard, at most."""
        if self.problems and self.problems[-1][0] == shard.name:
            return
        try:
            check_seek_tables(stored, shard, numbers, records)
            if has_a_wrong_table(stored, numbers, records):
                cause = "a seek table does not describe its image, so crops may be wrong; a repair keeps every record"
                self.problems.append((shard.name, cause))
        except (CorruptError, OSError) as error:
            self._note(shard.name, error)

    def _note(self, name: str, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno not in DAMAGE_ERRNOS:  # such as no permission: it may be sound
            with file_errors(self.storage.location):
                raise error
        self.problems.append((name, getattr(error, "cause", "") or str(error)))

    def _use_index(self, stored: StoredPack) -> None:
        check_arrays(stored)
        self._index = stored
        try:
            if stored.table.check_every_byte() != HEADER_SIZE:
                raise ValueError("it has stray bytes after its header")
        except ValueError as error:
            self._note(stored.table_name, error)

    def _from_an_index(self) -> Contents | None:
        found = []
        for name in filter(INDEX_NAME.fullmatch, pack_files(self.storage)):
            try:
                table = read_table(self.storage, name, INDEX_MAGIC)
                found.append((name, table, Contents.from_json(table.metadata, self.storage.location)))
            except (CorruptError, ValueError, OSError) as error:
                self._note(name, error)
        if len(found) > 1:
            raise self._ambiguous([name for name, _, _ in found])
        if not found:
            return None
        name, table, contents = found[0]
        try:
            self._use_index(StoredPack(self.storage, contents, table, name))
        except CorruptError as error:
            self._note(name, error)
        return contents

    def _from_footers(self) -> Contents:
        self.complete = False
        found: dict[int, Contents] = {}
        extremes: dict[int, tuple[int, int]] = {}
        is_shuffled = False
        for name in filter(SHARD_NAME.fullmatch, pack_files(self.storage)):
            try:
                footer = read_table(self.storage, name, SHARD_MAGIC)
                alone = StoredPack.of_footer(self.storage, footer, name)
                contents = alone.contents
                if contents.shards[0].name != name:
                    raise ValueError("it holds another shard than its name says")
            except (CorruptError, ValueError, OSError) as error:
                self._note(name, error)
                continue
            number = contents.shards[0].number
            if number in found:
                raise self._ambiguous([found[number].shards[0].name, name])
            found[number] = contents
            self._first_records[number] = alone.first_record
            with contextlib.suppress(ValueError, CorruptError):
                positions = alone.positions(np.arange(alone.count))
                extremes[number] = positions.min(), positions.max()
                is_shuffled |= bool((np.diff(positions) < 0).any())
        if not found:
            raise CorruptError(
                f"{quoted(self.storage.location)} has no sound manifest, index or shard. Restore it from a copy."
            )
        last = found[max(found)]
        nullable = tuple(name for name in last.layout.schema if any(name in c.nullable for c in found.values()))
        shards = tuple(found[number].shards[0] for number in sorted(found))
        runs = 0
        if is_shuffled:
            lowest, highest = np.transpose([extremes[number] for number in sorted(extremes)])
            runs = starts_a_run(lowest, highest).sum()
        return replace(last, shards=shards, nullable=nullable, mixed_runs=int(runs))

    def _ambiguous(self, names: list[str]) -> CorruptError:
        return CorruptError(
            f"{quoted(self.storage.location)} has lost its manifest and holds files of more than one build: "
            f"{some_of(names)}. Move the older ones away, then try again."
        )

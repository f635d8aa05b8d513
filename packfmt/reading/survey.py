"""Finding out what is sound in a pack, from whichever of its manifest, index and footers survive."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import CorruptError, file_errors
from packfmt.base.text import MIB, quoted, some_of
from packfmt.format.fetch import DAMAGE_ERRNOS, RecordDamage, record_damage
from packfmt.format.frames import StreamedFrames
from packfmt.format.index import Store
from packfmt.format.limits import parse_json
from packfmt.format.manifest import (
    INDEX_NAME,
    MANIFEST,
    SHARD_NAME,
    Contents,
    Shard,
    damaged_file,
    pack_files,
    read_manifest,
)
from packfmt.format.records import DAMAGE, Records
from packfmt.format.schema import Json, Video
from packfmt.format.table import ALIGNMENT, HEADER_SIZE, INDEX_MAGIC, SHARD_MAGIC, Table
from packfmt.reading.copying import read_for_copy, stretches
from packfmt.storage.mapping import map_path
from packfmt.writing.index import footer_contents, read_footer

_STRETCH_BYTES = 32 * MIB


def shard_store(folder: str, shard: Shard) -> Store:
    """One shard, read through its own footer."""
    footer = read_footer(folder, shard)
    try:
        contents, first_record = footer_contents(footer, folder)
    except ValueError as error:
        raise damaged_file(folder, shard.name, error) from error
    return Store(folder, contents, footer, shard.name, first_record)


def check_arrays(store: Store) -> None:
    """Touch every array that reading needs, so that none can fail later."""
    read_for_copy(store, np.zeros(0, np.int64))
    store.group_memory()
    for part in ("offset", "size", "raw_size", "checksum"):
        store.group_array(part)


def check_framing(store: Store) -> None:
    """Check all the bytes of a shard that no extent's checksum covers."""
    try:
        first_array = store.table.check_every_byte()
        offsets, sizes = (
            np.concatenate([store.group_array(part), *(store.extent_array(name, part) for name in store.layout.media)])
            for part in ("offset", "size")
        )
        order = np.lexsort((sizes, offsets))
        ends = HEADER_SIZE + np.cumsum(sizes[order], dtype=np.uint64)
        end = int(ends[-1]) if len(ends) else HEADER_SIZE
        if (offsets[order] + sizes[order] != ends).any() or not 0 <= first_array - end < ALIGNMENT:
            raise ValueError("its extents overlap or leave gaps")
        if store.table.data[end:first_array].any():
            raise ValueError("the padding before its footer is damaged")
    except ValueError as error:
        raise damaged_file(store.folder, store.table_name, error) from error


def checked_stretches(store: Store, start: int = 0, stop: int | None = None) -> Iterator[tuple[NDArray, Records]]:
    """Record numbers, and their records with every fault noted under DAMAGE."""
    for numbers in stretches(store, _STRETCH_BYTES, start, stop):
        records = read_for_copy(store, numbers)
        errors = records.arrays.setdefault(DAMAGE, np.empty(len(records), object))
        for name, kind in store.layout.schema.items():
            for at, value in enumerate(records[name, "value"] if isinstance(kind, Video | Json) else ()):
                try:
                    if isinstance(value, StreamedFrames):
                        sum(map(len, value))
                    elif isinstance(value, bytes) and value:
                        parse_json(value)
                except RecordDamage as error:
                    errors[at] = error
                except ValueError as error:
                    errors[at] = record_damage(store, int(numbers[at]), error)
        yield numbers, records


def check_shard(folder: str, shard: Shard) -> None:
    """Raises CorruptError unless every byte is sound."""
    store = shard_store(folder, shard)
    check_framing(store)
    for _, records in checked_stretches(store):
        records.raise_damage()


@dataclass
class Survey:
    """`problems` holds (file, cause) for damage outside the records themselves."""

    folder: str
    contents: Contents = field(init=False)
    problems: list[tuple[str, str]] = field(default_factory=list)
    complete: bool = True
    """False if nothing is left to say how many shards there were."""

    def __post_init__(self) -> None:
        self._index: Store | None = None
        self._first_records: dict[int, int] = {}
        with file_errors(self.folder):
            try:
                manifest = read_manifest(self.folder)
            except CorruptError as error:
                self._note(MANIFEST, error)
                self.contents = self._from_an_index() or self._from_footers()
            else:
                self.contents = manifest.contents
                try:
                    self._use_index(Store.at(self.folder, manifest))
                except CorruptError as error:
                    self._note(manifest.index_name, error)

    def shards(self) -> Iterator[tuple[Shard, int, Store | None]]:
        """Each shard, the number of its first record, and a store through which to read it, if there is one."""
        first = 0
        for shard in self.contents.shards:
            first = self._first_records.get(shard.number, first)
            store = self._index
            try:
                alone = shard_store(self.folder, shard)
                check_arrays(alone)
                if (alone.layout, alone.first_record, alone.count) != (self.contents.layout, first, shard.records):
                    raise damaged_file(self.folder, shard.name, "it does not fit the other files")
                store = store or alone
                check_framing(alone)
            except (CorruptError, OSError) as error:
                self._note(shard.name, error)
            yield shard, first, store
            first += shard.records

    def _note(self, name: str, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno not in DAMAGE_ERRNOS:  # such as no permission: it may be sound
            with file_errors(os.path.join(self.folder, name)):
                raise error
        self.problems.append((name, getattr(error, "cause", "") or str(error)))

    def _use_index(self, store: Store) -> None:
        check_arrays(store)
        self._index = store
        try:
            if store.table.check_every_byte() != HEADER_SIZE:
                raise ValueError("it has stray bytes after its header")
        except ValueError as error:
            self._note(store.table_name, error)

    def _from_an_index(self) -> Contents | None:
        found = []
        for name in filter(INDEX_NAME.fullmatch, pack_files(self.folder)):
            try:
                table = Table(map_path(os.path.join(self.folder, name)), INDEX_MAGIC)
                found.append((name, table, Contents.from_json(table.facts, self.folder)))
            except (ValueError, OSError) as error:
                self._note(name, error)
        if len(found) > 1:
            raise self._ambiguous([name for name, _, _ in found])
        for name, table, contents in found:
            try:
                self._use_index(Store(self.folder, contents, table, name))
            except CorruptError as error:
                self._note(name, error)
            return contents
        return None

    def _from_footers(self) -> Contents:
        self.complete = False
        found: dict[int, Contents] = {}
        mixed = False
        for name in filter(SHARD_NAME.fullmatch, pack_files(self.folder)):
            try:
                footer = Table(map_path(os.path.join(self.folder, name)), SHARD_MAGIC)
                contents, first = footer_contents(footer, self.folder)
                if contents.shards[0].name != name:
                    raise ValueError("it holds another shard than its name says")
            except (ValueError, OSError) as error:
                self._note(name, error)
                continue
            number = contents.shards[0].number
            if number in found:
                raise self._ambiguous([found[number].shards[0].name, name])
            found[number], self._first_records[number] = contents, first
            with contextlib.suppress(ValueError):
                mixed = mixed or bool((np.diff(footer.array("position", "<i8")) < 0).any())
        if not found:
            raise CorruptError(f"{quoted(self.folder)} has no sound manifest, index or shard. Restore it from a copy.")
        last = found[max(found)]
        nullable = tuple(name for name in last.layout.schema if any(name in c.nullable for c in found.values()))
        shards = tuple(found[number].shards[0] for number in sorted(found))
        return replace(last, shards=shards, nullable=nullable, mixed_runs=int(mixed))

    def _ambiguous(self, names: list[str]) -> CorruptError:
        return CorruptError(
            f"{quoted(self.folder)} has lost its manifest and holds files of more than one build: {some_of(names)}. "
            "Move the older ones away, then try again."
        )

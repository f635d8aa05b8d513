"""Finding out what is sound in a pack, from whichever of its manifest, index and footers survive."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import CorruptError, file_errors
from packfmt.base.text import quoted, some_of
from packfmt.format.damage import damaged_file
from packfmt.format.index import starts_a_run
from packfmt.format.manifest import INDEX_NAME, MANIFEST, SHARD_NAME, ColumnGroup, Contents, Manifest, Shard, index_name
from packfmt.format.records import Records
from packfmt.format.table import HEADER_SIZE, INDEX_MAGIC, SHARD_MAGIC, Table
from packfmt.reading.checking import check_arrays, check_framing, check_seek_tables
from packfmt.reading.copying import has_a_wrong_table
from packfmt.reading.groups import DAMAGE_ERRNOS, StoredGroup, open_shard, read_index, read_table
from packfmt.reading.manifests import pack_files, read_manifest
from packfmt.storage.protocol import Storage


@dataclass(frozen=True)
class SurveyedGroup:
    contents: Contents
    fields: Sequence[str]
    """Those that the pack uses."""
    index: StoredGroup | None


class Survey:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.problems: list[tuple[str, str]] = []
        """The file and the cause, for damage outside the records themselves."""
        self._first_records: dict[int, int] = {}
        with file_errors(storage.location):
            try:
                manifest: Manifest | None = read_manifest(storage)
            except CorruptError as error:
                self._note(MANIFEST, error)
                manifest = self._from_an_index()
            self.complete = manifest is not None
            """False if nothing is left to say how many shards there were."""
            if manifest is None:
                self.contents = self._from_footers()
                self.groups = [SurveyedGroup(self.contents, list(self.contents.layout.schema), None)]
                return
            self.contents = manifest.contents
            self.groups = [SurveyedGroup(one.contents, one.fields, self._index_of(one)) for one in manifest.groups]
            if manifest.contents.groups:
                self._checked_index(manifest.index_digest)

    def shards(self, group: SurveyedGroup) -> Iterator[tuple[Shard, int, StoredGroup | None]]:
        """Each shard, the number of its first record, and an index through which to read it, if there is one."""
        first = 0
        for shard in group.contents.shards:
            first = self._first_records.get(shard.number, first)
            stored = group.index
            try:
                alone = open_shard(self.storage, shard)
                check_arrays(alone)
                if (alone.layout, alone.first_record, alone.count) != (group.contents.layout, first, shard.records):
                    raise damaged_file(self.storage.location, shard.name, "it does not fit the other files")
                stored = stored or alone
                check_framing(alone)
            except (CorruptError, OSError) as error:
                self._note(shard.name, error)
            yield shard, first, stored
            first += shard.records

    def check_seek_tables(self, stored: StoredGroup, shard: Shard, numbers: NDArray, records: Records) -> None:
        """Of sound records."""
        try:
            check_seek_tables(stored, shard, numbers, records)
            if has_a_wrong_table(stored, numbers, records):
                cause = "a seek table does not describe its image, so crops may be wrong; a repair keeps every record"
                self.note_once(shard.name, cause)
        except (CorruptError, OSError) as error:
            self.note_once(shard.name, self._cause_of(error))

    def note_once(self, name: str, cause: str) -> None:
        """Unless the file has a problem already."""
        if name not in dict(self.problems):
            self.problems.append((name, cause))

    def _note(self, name: str, error: Exception) -> None:
        self.note_once(name, self._cause_of(error))

    def _cause_of(self, error: Exception) -> str:
        if isinstance(error, OSError) and error.errno not in DAMAGE_ERRNOS:  # such as no permission: it may be sound
            with file_errors(self.storage.location):
                raise error
        return getattr(error, "cause", "") or str(error)

    def _index_of(self, group: ColumnGroup) -> StoredGroup | None:
        name, table = index_name(group.index_digest), self._checked_index(group.index_digest)
        if table is None:
            return None
        try:
            stored = StoredGroup(self.storage, group.contents, table, name)
            check_arrays(stored)
            return stored
        except CorruptError as error:
            self._note(name, error)
            return None

    def _checked_index(self, digest: str) -> Table | None:
        """One that is damaged only where nothing reads still serves."""
        table = None
        try:
            table = read_index(self.storage, digest, hold=True)
            if table.check_every_byte() != HEADER_SIZE:
                raise ValueError("it has stray bytes after its header")
        except (CorruptError, ValueError) as error:
            self._note(index_name(digest), error)
        return table

    def _from_an_index(self) -> Manifest | None:
        found = []
        for name in filter(INDEX_NAME.fullmatch, pack_files(self.storage)):
            try:
                table = read_table(self.storage, name, INDEX_MAGIC)
                found.append(Manifest(Contents.from_json(table.metadata, self.storage.location), table.digest))
            except (CorruptError, ValueError, OSError) as error:
                self._note(name, error)
        of_groups = {group.index_digest for manifest in found for group in manifest.contents.groups}
        found = [manifest for manifest in found if manifest.index_digest not in of_groups]
        if len(found) > 1:
            raise self._ambiguous([manifest.index_name for manifest in found])
        return found[0] if found and not found[0].contents.is_an_added_group else None

    def _from_footers(self) -> Contents:
        found: dict[int, Contents] = {}
        extremes: dict[int, tuple[int, int]] = {}
        is_shuffled = False
        for name in filter(SHARD_NAME.fullmatch, pack_files(self.storage)):
            try:
                footer = read_table(self.storage, name, SHARD_MAGIC)
                alone = StoredGroup.of_footer(self.storage, footer, name)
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
            f"{quoted(self.storage.location)} has lost its manifest and holds files of more than one build or change: "
            f"{some_of(names)}. Move the older ones away, then try again."
        )

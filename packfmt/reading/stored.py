"""One pack in its storage, open for reading."""

import errno
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packfmt.base.arrays import NDArray
from packfmt.base.errors import CorruptError, file_errors
from packfmt.base.text import KIB
from packfmt.core.extents import cut
from packfmt.format.damage import damaged_file
from packfmt.format.index import Index
from packfmt.format.limits import expect
from packfmt.format.manifest import Contents, Manifest, Shard
from packfmt.format.read_plan import ChosenFrames, PixelShapes, ReadPlan
from packfmt.format.records import Records
from packfmt.format.table import INDEX_MAGIC, SHARD_MAGIC, Table
from packfmt.reading.manifests import open_storage, read_manifest
from packfmt.storage.files import with_retries
from packfmt.storage.protocol import Read, Storage

DAMAGE_ERRNOS = (errno.ENOENT, errno.EIO, errno.EINVAL, errno.EBADMSG)
# Below this mean size, the work on extents is mostly Python's.
_WORTH_A_THREAD = 4 * KIB


class StoredPack(Index):
    """It holds no descriptor, so it is safe across fork and threads. It pickles as its location and manifest."""

    def __init__(self, storage: Storage, contents: Contents, table: Table, name: str, first_record: int = 0) -> None:
        super().__init__(storage.location, contents, table, name, first_record)
        self.storage = storage

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "StoredPack":
        storage = open_storage(path)
        manifest = read_manifest(storage)
        try:
            return cls.of(storage, manifest)
        except CorruptError:
            return cls.of(storage, read_manifest(storage))  # a build may have replaced the pack in between

    @classmethod
    def at(cls, location: str, manifest: Manifest) -> "StoredPack":
        return cls.of(open_storage(location), manifest)

    @classmethod
    def of(cls, storage: Storage, manifest: Manifest) -> "StoredPack":
        name = manifest.index_name
        with file_errors(storage.location):
            table = read_table(storage, name, INDEX_MAGIC, hold=True)
        if table.digest != manifest.index_digest:
            raise damaged_file(storage.location, name, "it belongs to another pack")
        return cls(storage, manifest.contents, table, name)

    @classmethod
    def of_footer(cls, storage: Storage, footer: Table, name: str) -> "StoredPack":
        """One shard as a pack of its own."""
        try:
            number, records, first = (
                expect(footer.facts.get(n), int, n) for n in ("number", "records", "first_record")
            )
            shard = Shard(number, footer.digest, len(footer.data), records)
            facts = {**footer.facts, "shards": [shard.to_json()], "mixed_runs": 0, "report": {}}
            contents = replace(Contents.from_json(facts, storage.location), shards=(shard,))
        except ValueError as error:
            raise damaged_file(storage.location, name, error) from error
        return cls(storage, contents, footer, name, first)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredPack.at, (self.location, Manifest(self.contents, self.digest))

    def has_gone(self) -> bool:
        """Whether not one of its shards can be found."""
        try:
            return set(self.storage.names()).isdisjoint(shard.name for shard in self.contents.shards)
        except OSError:
            return True

    def read(self, records: NDArray, fields: Sequence[str], frames: ChosenFrames | None = None) -> Records:
        """Damaged records are marked in the result."""
        reading = Reading(self, records, fields, frames or {})
        for read in reading.plan.reads:
            reading.carry_out(read)
        return reading.plan.result()


class Reading:
    """A plan of reads, and the storage that serves it. Any threads may carry its reads out."""

    def __init__(
        self,
        pack: StoredPack,
        records: NDArray,
        fields: Sequence[str],
        frames: ChosenFrames,
        as_pixels: PixelShapes | None = None,
    ) -> None:
        self.storage, self.plan = pack.storage, ReadPlan(pack, records, fields, frames, pack.storage.limits, as_pixels)
        self._has_failed = False

    @property
    def gains_from_threads(self) -> bool:
        """Parsing rows and cutting small pictures keep the GIL busy. Threads that fight for it are slower than one."""
        plan = self.plan
        return plan.is_mostly_copying and sum(read.size for read in plan.reads) >= _WORTH_A_THREAD * plan.extent_count

    def carry_out(self, read: Read, *, keep: bool = True, is_cached: bool = False) -> None:
        try:
            if self._has_failed:  # waiting again for each read would make a dead disk take hours to report
                self._attempt(read, keep, is_cached)
            else:
                with_retries(lambda: self._attempt(read, keep, is_cached))
        except OSError as error:
            self._has_failed = True
            if error.errno not in DAMAGE_ERRNOS:
                with file_errors(f"{self.storage.location}/{read.name}"):
                    raise
            if error.errno == errno.EIO and read.stop - read.first > 1:
                for alone in self.plan.split(read):  # one bad sector should cost one extent
                    self.carry_out(alone)
            else:
                self.plan.reject(read, error)

    def _attempt(self, read: Read, keep: bool, is_cached: bool) -> None:
        offsets, sizes = self.plan.extents_of(read)
        if keep and (is_cached or len(sizes) <= 2):  # two are a picture and its seek table
            self.plan.accept(read, self.storage.read_each(read.name, offsets, sizes))
        else:
            data = self.storage.read(read.name, read.offset, read.size, keep=keep)
            self.plan.accept(read, cut(data, offsets - read.offset, sizes))


def read_table(storage: Storage, name: str, magic: bytes, **how: bool) -> Table:
    """Map an index or a shard. `how` goes to `Storage.map`."""
    try:
        return Table(with_retries(lambda: storage.map(name, **how)), magic)
    except FileNotFoundError:
        raise damaged_file(storage.location, name, "it is missing") from None
    except ValueError as error:
        raise damaged_file(storage.location, name, error) from error


def read_footer(storage: Storage, shard: Shard, *, editable: bool = False) -> Table:
    footer = read_table(storage, shard.name, SHARD_MAGIC, editable=editable)
    if (footer.digest, len(footer.data)) != (shard.digest, shard.size):
        raise damaged_file(storage.location, shard.name, "it is not the shard that the manifest lists")
    return footer


def open_shard(storage: Storage, shard: Shard) -> StoredPack:
    return StoredPack.of_footer(storage, read_footer(storage, shard), shard.name)

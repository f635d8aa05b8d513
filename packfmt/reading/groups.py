"""One column group in its storage: an index, and the shards that it describes."""

import errno
import os
from collections.abc import Sequence
from dataclasses import replace

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, file_errors
from packfmt.base.limits import expect
from packfmt.base.text import KIB, quoted
from packfmt.base.workers import in_parallel
from packfmt.core.extents import Buffer, cut
from packfmt.format.damage import damaged_file
from packfmt.format.index import Index
from packfmt.format.manifest import Contents, Shard, index_name
from packfmt.format.read_plan import ChosenFrames, ReadPlan
from packfmt.format.records import Records
from packfmt.format.table import ALIGNMENT, HEADER_SIZE, INDEX_MAGIC, SHARD_MAGIC, Table, directory_start
from packfmt.storage.files import with_retries
from packfmt.storage.mapping import blank_pages
from packfmt.storage.protocol import REQUESTS_IN_FLIGHT, Read, Readable, Storage
from packfmt.storage.remote import RemoteStorage, read_into

DAMAGE_ERRNOS = (errno.ENOENT, errno.EIO, errno.EINVAL, errno.EBADMSG)
_USUAL_FOOTER = 64 * KIB


class StoredGroup(Index):
    """Most packs are one of these. So is a shard that is opened by itself."""

    def __init__(self, storage: Storage, contents: Contents, table: Table, name: str, first_record: int = 0) -> None:
        super().__init__(storage.location, contents, table, name, first_record)
        self.storage = storage

    @classmethod
    def of_footer(cls, storage: Storage, footer: Table, name: str) -> "StoredGroup":
        try:
            number, records, first = (
                expect(footer.metadata.get(n), int, n) for n in ("number", "records", "first_record")
            )
            shard = Shard(number, footer.digest, len(footer.data), records)
            metadata = {**footer.metadata, "shards": [shard.to_json()], "mixed_runs": 0, "report": {}}
            contents = replace(Contents.from_json(metadata, storage.location), shards=(shard,))
        except ValueError as error:
            raise damaged_file(storage.location, name, error) from error
        return cls(storage, contents, footer, name, first)

    def read(self, records: NDArray, fields: Sequence[str], frames: ChosenFrames | None = None) -> Records:
        """Damaged records are marked in the result."""
        reading = Reading(ReadPlan(self, records, fields, frames or {}, self.storage.limits), self.storage)
        in_parallel(reading.carry_out, reading.plan.reads, REQUESTS_IN_FLIGHT if self.storage.is_remote else 1)
        return reading.plan.result()


class Reading:
    """A plan of reads, and the storage that serves it. Any threads may carry its reads out."""

    def __init__(self, plan: ReadPlan, storage: Readable) -> None:
        self.plan, self.storage = plan, storage
        self._has_failed = False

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
        if not self.plan.accept(read, self._extents(read, keep, is_cached)) and self.storage.forget(read):
            self.plan.accept(read, self._extents(read, keep, is_cached))

    def _extents(self, read: Read, keep: bool, is_cached: bool) -> list[Buffer]:
        offsets, sizes = self.plan.extents_of(read)
        into = self.plan.destinations_of(read)
        if keep and (is_cached or len(sizes) <= 2):  # two are an image and its seek table
            return self.storage.read_each(read.name, offsets, sizes, into)
        data = self.storage.read(read.name, read.offset, read.size, keep=keep)
        return cut(data, offsets - read.offset, sizes, into)


def read_index(storage: Storage, digest: str, *, hold: bool) -> Table:
    with file_errors(storage.location):
        table = read_table(storage, index_name(digest), INDEX_MAGIC, hold=hold)
    if table.digest != digest:
        raise damaged_file(storage.location, index_name(digest), "it belongs to another pack")
    # Windows removes no file that is mapped, and whoever does not hold an index may be about to replace it.
    return Table(table.data.copy(), INDEX_MAGIC) if os.name == "nt" and not hold else table


def read_table(storage: Storage, name: str, magic: bytes, **how: bool) -> Table:
    """Map an index or a shard. `how` goes to `Storage.map`."""
    try:
        if isinstance(storage, RemoteStorage) and magic == SHARD_MAGIC:
            return _fetched_footer(storage, name)
        return Table(with_retries(lambda: storage.map(name, **how)), magic)
    except FileNotFoundError:
        path = os.path.join(storage.location, name)
        if os.path.islink(path):
            cause = f"it is a link to {quoted(os.readlink(path))}, which is missing or on a disk that is not mounted"
            raise damaged_file(storage.location, name, cause) from None
        raise damaged_file(storage.location, name, "it is missing") from None
    except UsageError:
        raise
    except ValueError as error:
        raise damaged_file(storage.location, name, error) from error


def _fetched_footer(storage: RemoteStorage, name: str) -> Table:
    """A shard of which only the header and the footer are there. The zeros between them take no memory."""
    size = storage.size(name)
    data = blank_pages(size)
    fetched = max(size - _USUAL_FOOTER, 0)
    read_into(storage, name, 0, data[:HEADER_SIZE])
    read_into(storage, name, fetched, data[fetched:])
    for needed in (directory_start, lambda data: Table(data, SHARD_MAGIC).first_array() - ALIGNMENT):
        start = min(max(needed(data), 0), fetched)
        read_into(storage, name, start, data[start:fetched])
        fetched = start
    return Table(data, SHARD_MAGIC)


def read_footer(storage: Storage, shard: Shard, *, editable: bool = False) -> Table:
    footer = read_table(storage, shard.name, SHARD_MAGIC, editable=editable)
    if (footer.digest, len(footer.data)) != (shard.digest, shard.size):
        raise damaged_file(storage.location, shard.name, "it is not the shard that the manifest lists")
    return footer


def open_shard(storage: Storage, shard: Shard) -> StoredGroup:
    return StoredGroup.of_footer(storage, read_footer(storage, shard), shard.name)

"""One pack in its storage, open for reading."""

import contextlib
import os
import weakref
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import CorruptError, PackError
from packfmt.base.text import quoted
from packfmt.base.workers import in_parallel
from packfmt.format.damage import damaged_file
from packfmt.format.manifest import Contents, Manifest, index_name
from packfmt.format.read_plan import ChosenFrames
from packfmt.format.records import Records
from packfmt.format.table import Table
from packfmt.reading.groups import StoredGroup, read_index
from packfmt.reading.manifests import StorageOptions, open_storage, read_manifest
from packfmt.storage.address import Address
from packfmt.storage.protocol import REQUESTS_IN_FLIGHT, Storage

_SHARDS_LOOKED_FOR = 8

# One pickle may name a pack many times, and an index that is fetched from a store takes memory.
_reopened: "weakref.WeakValueDictionary[tuple[str, str], StoredPack]" = weakref.WeakValueDictionary()


class StoredPack:
    """It holds no descriptor, so it is safe across fork and threads. It pickles as its address and digest.

    Its first column group decides the order, and has the records' positions.
    """

    def __init__(self, storage: Storage, manifest: Manifest, *, hold: bool = True, index: Table | None = None) -> None:
        """With `hold`, a change leaves the pack's files in place for as long as this lives."""
        self.storage, self.manifest, self.location = storage, manifest, storage.location
        self.contents, self.layout, self.digest = manifest.contents, manifest.contents.layout, manifest.index_digest
        self.count = self.contents.records
        unread = [digest for digest in manifest.index_digests if index is None or digest != index.digest]
        threads = REQUESTS_IN_FLIGHT if storage.is_remote else 1
        tables = [*in_parallel(partial(read_index, storage, hold=hold), unread, threads), *([index] if index else [])]
        self.indexes = {table.digest: table for table in tables}
        self.groups = [
            StoredGroup(storage, one.contents, self.indexes[one.index_digest], index_name(one.index_digest))
            for one in manifest.groups
        ]
        self.first = self.groups[0]
        pairs = zip(self.groups, manifest.groups, strict=True)
        self.group_of = {name: group for group, listed in pairs for name in listed.fields}
        self._in_step: set[str] = set()
        for group in self.groups:
            if group is not self.group_of.get("key"):
                group.keys_from = self.group_of.get("key")

    @classmethod
    def open(cls, path: str | os.PathLike[str], options: StorageOptions = None, *, hold: bool = True) -> "StoredPack":
        storage = open_storage(path, options)
        manifest = read_manifest(storage)
        try:
            return cls(storage, manifest, hold=hold)
        except CorruptError:
            return cls(storage, read_manifest(storage), hold=hold)  # a build may have replaced the pack in between

    @staticmethod
    def reopen(address: str | dict[str, Any], digest: str) -> "StoredPack":
        """The very pack that was pickled. Its index describes it, even if the manifest has been replaced since."""
        storage = open_storage(address if isinstance(address, str) else Address.from_pickle(address))
        key = (repr(address), digest)
        stored = _reopened.get(key)
        if stored is None:
            try:
                table = read_index(storage, digest, hold=True)
                manifest = Manifest(Contents.from_json(table.metadata, storage.location), digest)
                stored = _reopened[key] = StoredPack(storage, manifest, index=table)
            except CorruptError:
                if read_manifest(storage).index_digest != digest:
                    raise changed_since_opened(storage.location) from None
                raise
        return stored

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredPack.reopen, self.reference()

    def reference(self) -> tuple[str | dict[str, Any], str]:
        """The arguments of `reopen`."""
        address = self.storage.address
        return address if isinstance(address, str) else address.to_pickle(), self.digest

    def has_gone(self) -> bool:
        """Whether its shards cannot be found. Not every store can be listed, so some are looked for."""
        shards = self.contents.all_shards
        for shard in shards[:: max(len(shards) // _SHARDS_LOOKED_FOR, 1)]:
            with contextlib.suppress(OSError):
                self.storage.size(shard.name)
                return False
        return True

    def by_group(self, fields: Collection[str]) -> dict[StoredGroup, list[str]]:
        """The column groups that hold these fields, with the ones that each holds. Without fields, it is the first."""
        if len(self.groups) == 1 or not fields:
            return {self.first: list(fields)}
        held = {group: [name for name in fields if self.group_of[name] is group] for group in self.groups}
        return {group: names for group, names in held.items() if names}

    def read(self, records: NDArray, fields: Sequence[str], frames: ChosenFrames | None = None) -> Records:
        """Damaged records are marked in the result."""
        parts = [group.read(records, names, frames) for group, names in self.by_group(fields).items()]
        return Records.side_by_side(parts)

    def media_array(self, field: str, part: str) -> NDArray:
        """A value for each record of a media field, such as its width."""
        if part == "frames" and self.layout.schema[field].per_frame and field not in self._in_step:
            self._check_frames(field)
        return self.group_of[field].media_array(field, part)

    def _check_frames(self, field: str) -> None:
        """Each index checks this for its own fields."""
        own, clock = self.group_of[field], self.layout.schema.clock or field
        if not np.array_equal(own.media_array(field, "frames"), self.group_of[clock].media_array(clock, "frames")):
            raise damaged_file(self.location, own.table_name, f"{field!r} has other frames than {clock!r}")
        self._in_step.add(field)


def changed_since_opened(location: str) -> PackError:
    return PackError(f"{quoted(location)} has changed since it was opened. Open it again.")

"""A pack in a folder of a mounted file system."""

import errno
import os
import sys
from collections.abc import Sequence
from itertools import groupby

from packfmt.base.arrays import NDArray
from packfmt.base.machine import mount_of
from packfmt.base.text import KIB, MIB
from packfmt.storage.durable import try_lock
from packfmt.storage.files import opened, read_pieces, read_range
from packfmt.storage.mapping import CachedPages, map_file
from packfmt.storage.protocol import Device, Read, ReadLimits

# A spinning disk passes over the gap in less than a tenth of the time of a seek.
LIMITS = ReadLimits(request_bytes=2 * MIB, merged_gap=128 * KIB)


class LocalStorage:
    def __init__(self, folder: str) -> None:
        self.location, self.limits = folder, LIMITS

    def device(self) -> Device:
        mount = mount_of(self.location)
        return Device(mount.point, may_spin=sys.platform == "linux" and not mount.is_network)

    def names(self) -> list[str]:
        return os.listdir(self.location)

    def size(self, name: str) -> int:
        return os.path.getsize(self._path(name))

    def read(self, name: str, offset: int, size: int, *, keep: bool = True) -> memoryview:
        return read_range(self._path(name), offset, size, cache=keep)

    def read_each(self, name: str, offsets: NDArray, sizes: NDArray) -> list[bytes]:
        return read_pieces(self._path(name), offsets, sizes)

    def cached(self, reads: Sequence[Read]) -> list[bool]:
        found = []
        for name, group in groupby(reads, lambda read: read.name):
            own = list(group)
            pages = CachedPages(self._path(name), own[0].offset, own[-1].offset + own[-1].size)
            found += [not read.size or pages.hold(read.offset, read.size) for read in own]
        return found

    def map(self, name: str, *, hold: bool = False, editable: bool = False) -> NDArray:
        with opened(self._path(name)) as fd:
            # The lock lasts as long as the mapping.
            if hold and not (try_lock(fd, shared=True) and os.fstat(fd).st_nlink):
                raise FileNotFoundError(errno.ENOENT, "It has just been removed", self._path(name))
            return map_file(fd, editable=editable)

    def _path(self, name: str) -> str:
        return os.path.join(self.location, name)

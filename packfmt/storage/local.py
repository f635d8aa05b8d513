"""A pack in a folder of a mounted file system."""

import contextlib
import errno
import os
import sys
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.machine import drive_of, mount_of
from packfmt.base.properties import cached_property
from packfmt.base.text import KIB, MIB
from packfmt.core.extents import Buffer, Destinations
from packfmt.storage.durable import try_lock
from packfmt.storage.files import opened, read_ahead, read_pieces, read_range
from packfmt.storage.mapping import CachedPages, map_file
from packfmt.storage.protocol import Device, Read, ReadLimits, Storage

# A spinning disk passes over the gap in less than a tenth of the time of a seek.
LIMITS = ReadLimits(request_bytes=2 * MIB, merged_gap=128 * KIB)


class LocalStorage(Storage):
    is_remote = False

    def __init__(self, folder: str) -> None:
        self.address = self.location = folder
        self.limits = LIMITS

    def devices(self) -> set[Device]:
        return set(self._devices.values())

    def device(self, read: Read) -> Device:
        return self._devices.get(read.name) or self._devices[""]

    @cached_property
    def _devices(self) -> dict[str, Device]:
        """The folder's, and that of each link in it: shards may be spread over several disks."""
        folders = {"": self.location}
        with contextlib.suppress(OSError), os.scandir(self.location) as scan:
            folders |= {item.name: os.path.dirname(os.path.realpath(item)) for item in scan if item.is_symlink()}
        devices = {folder: _device_of(folder) for folder in set(folders.values())}
        return {name: devices[folder] for name, folder in folders.items()}

    def names(self) -> list[str]:
        return os.listdir(self.location)

    def size(self, name: str) -> int:
        return os.path.getsize(self._path(name))

    def read(self, name: str, offset: int, size: int, *, keep: bool = True) -> memoryview:
        return read_range(self._path(name), offset, size, cache=keep)

    def read_each(self, name: str, offsets: NDArray, sizes: NDArray, into: Destinations = None) -> list[Buffer]:
        return read_pieces(self._path(name), offsets, sizes, into)

    def read_ahead(self, reads: Sequence[Read]) -> None:
        for read in reads:
            with contextlib.suppress(OSError), opened(self._path(read.name)) as fd:  # the read itself will report it
                read_ahead(fd, read.offset, read.size)

    def cached(self, reads: Sequence[Read]) -> list[bool]:
        found = []
        for name, group in groupby(reads, lambda read: read.name):
            own = list(group)
            pages = CachedPages(self._path(name), own[0].offset, own[-1].offset + own[-1].size)
            found += [not read.size or pages.hold(read.offset, read.size) for read in own]
        return found

    def start_of(self, name: str, most: int) -> NDArray:
        with opened(self._path(name)) as fd, open(fd, "rb", closefd=False) as file:
            return np.frombuffer(file.read(min(os.fstat(fd).st_size, most)), np.uint8)

    def map(self, name: str, *, hold: bool = False, editable: bool = False) -> NDArray:
        with opened(self._path(name)) as fd:
            # The lock lasts as long as the mapping.
            if hold and not (try_lock(fd, shared=True) and os.fstat(fd).st_nlink):
                raise FileNotFoundError(errno.ENOENT, "It has just been removed", self._path(name))
            return map_file(fd, editable=editable)

    def _path(self, name: str) -> str:
        return os.path.join(self.location, name)


def _device_of(folder: str) -> Device:
    mount = mount_of(folder)
    return Device(mount.point, may_spin=sys.platform == "linux" and not mount.is_network, drive=drive_of(mount))

"""A folder on disk as a tree."""

import contextlib
import errno
import os
import stat
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import IO

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB
from packfmt.format.manifest import MANIFEST
from packfmt.reading.manifests import is_pack
from packfmt.sources.files.kinds import (
    HEAD_BYTES,
    LEFTOVER,
    OTHER,
    is_leftover,
    kind_by_content,
    kind_by_name,
    suffix_of,
)
from packfmt.sources.files.tree import Entry, Opener, Tree
from packfmt.storage.files import disk_address, open_regular, read_ahead, with_retries

_MOST_READ_AHEAD = 16 * MIB
_HEADS_IN_FLIGHT = 256
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Folder(Tree):
    """Links are followed, as torchvision follows them. The folders in `excluded` are not entered."""

    def __init__(self, root: str | os.PathLike[str], excluded: Iterable[str | os.PathLike[str]] = ()) -> None:
        self.name, self._root = os.fspath(root), os.path.abspath(root)
        self.entries, self.top_folders, self.ignored = [], set(), Counter()
        skipped = {_identity(os.stat(path)) for path in excluded if os.path.exists(path)}
        waiting: deque[tuple[str, tuple[tuple[int, int], ...]]] = deque([("", (_identity(os.stat(self._root)),))])
        while waiting:
            folder, ancestors = waiting.popleft()
            with os.scandir(self.path_of(folder)) as scan:
                found = sorted(scan, key=os.DirEntry.inode)  # the order in which a disk finds them
            if folder and any(item.name == MANIFEST for item in found) and is_pack(self.path_of(folder)):
                self.ignored["packs"] += 1
                self.top_folders.discard(folder.rstrip("/"))
                continue
            for item in found:
                status = self._visit(item, folder + item.name)
                if status and _identity(status) in ancestors:
                    self.ignored["links that lead in a loop"] += 1
                elif status and _identity(status) not in skipped:
                    waiting.append((f"{folder}{item.name}/", (*ancestors, _identity(status))))
                    if not folder:
                        self.top_folders.add(item.name)
        self._look_into_unknown_files()

    def path_of(self, name: str) -> str:
        return os.path.join(self._root, name)

    def _visit(self, item: os.DirEntry[str], name: str) -> os.stat_result | None:
        """Note a file. Returns the status of a folder that is to be entered."""
        kind = kind_by_name(name)
        try:
            status = with_retries(lambda: os.stat(item.path))
        except OSError as error:
            # With any other error this may be a whole folder of records, which must not be passed over.
            if error.errno not in _LEADS_NOWHERE and not kind:
                raise
            status = None
        is_folder = bool(status and stat.S_ISDIR(status.st_mode))
        if is_leftover(item.name, is_folder=is_folder):
            self.ignored[LEFTOVER] += 1
        elif is_folder:
            return status
        elif status and stat.S_ISREG(status.st_mode):
            stamp = status.st_mtime_ns ^ status.st_ino << 64
            self.entries.append(Entry(name, kind or "", status.st_size, stamp, status.st_ino))
        elif not status and suffix_of(name):
            self.entries.append(Entry(name, kind or OTHER, 0, 0, 0))  # reading it will name it as bad
        else:
            self.ignored["pipes, devices and broken links"] += 1
        return None

    def _look_into_unknown_files(self) -> None:
        unknown = [at for at, entry in enumerate(self.entries) if not entry.kind]
        unknown = [unknown[at] for at in self.reading_order([self.entries[at] for at in unknown])]
        for start in range(0, len(unknown), _HEADS_IN_FLIGHT):
            group = unknown[start : start + _HEADS_IN_FLIGHT]
            for at in group:
                self._read_ahead(self.entries[at], HEAD_BYTES)
            for at in group:
                try:
                    kind = with_retries(partial(_kind_of, self.path_of(self.entries[at].name)))
                except (FileNotFoundError, PermissionError):
                    kind = ""
                    self.ignored["of unknown kind, since they cannot be opened"] += 1
                self.entries[at] = self.entries[at]._replace(kind=kind)
        self.entries = [entry for entry in self.entries if entry.kind]

    def reading_order(self, entries: Sequence[Entry]) -> NDArray:
        addresses = np.array([disk_address(self.path_of(entry.name)) for entry in entries], np.uint64)
        return np.lexsort((np.array([entry.where % 2**64 for entry in entries], np.uint64), addresses))

    def stage(self, entries: Sequence[Entry], spool_folder: str | None) -> list[Opener]:
        room = _MOST_READ_AHEAD
        for entry in entries:
            if room > 0:
                self._read_ahead(entry, min(entry.size, room))
                room -= entry.size
        return [partial(_open, self.path_of(entry.name)) for entry in entries]

    def _read_ahead(self, entry: Entry, size: int) -> None:
        with contextlib.suppress(OSError):
            fd = open_regular(self.path_of(entry.name))
            read_ahead(fd, 0, size)
            os.close(fd)


def _open(path: str) -> IO[bytes]:
    return open(open_regular(path), "rb")


def _kind_of(path: str) -> str:
    with _open(path) as file:
        return kind_by_content(file.read(HEAD_BYTES))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino

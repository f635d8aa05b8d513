"""The room in a cache folder, which ranks and jobs share without a server.

Each user has a private folder there, since a pack's records may not be for others to read. In it, each pack has a
folder of entries, on which its loaders hold a shared lock. The file `used` counts the bytes of all.
Only packs that nobody uses give up entries, so each pack in use keeps a fixed share of itself.
"""

import contextlib
import glob
import os
import secrets
import shutil
import stat
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.storage.access import ONLY_THE_OWNER, PRIVATE_FOLDER
from packfmt.storage.durable import TEMPORARY, locked, open_private, try_lock, unlock

_USED, _LOCK = "used", "lock"
_OF_A_PACK = "[0-9a-f]" * 16  # the pattern of its folder's name
_SECONDS_TO_LOCK, _SECONDS_WHEN_FULL = 5, 2
_SHARE_FREED_AT_ONCE = 1 / 64  # each time, a whole folder is listed


@dataclass
class _Ledger:
    used: int


class CacheDir:
    """In use for the packs with these digests for as long as it lives. Making one can raise OSError."""

    def __init__(self, path: str, limit: int | None, digests: Sequence[str]) -> None:
        self._root = own_folder(path)
        self._full_until = 0.0
        self.failure: str | None = None
        """Why an entry could not be written, if that has happened."""
        _make_like_parent(path)
        _make_private(self._root)
        with self._ledger() as ledger:
            if not any(map(_is_in_use, _pack_folders(self._root))):  # a kill leaves the count too high
                for temporary in glob.glob(os.path.join(glob.escape(self._root), _OF_A_PACK, f"shard-*{TEMPORARY}")):
                    os.unlink(temporary)
                ledger.used = sum(sizes_in(path).values())
            self.limit = usual_limit(path, ledger.used) if limit is None else limit
            for folder in map(self.folder_of, digests):
                os.makedirs(folder, exist_ok=True)
                os.utime(folder)
            self._make_room(ledger, self.limit)  # the limit may have been higher
            for folder in map(self.folder_of, digests):
                lock = _open_lock(folder)
                weakref.finalize(self, os.close, lock)
                try_lock(lock, shared=True)

    def folder_of(self, digest: str) -> str:
        return os.path.join(self._root, digest)

    def reserve(self, size: int) -> bool:
        """Take room for an entry, if there is any. `write` or `release` must follow."""
        if time.monotonic() < self._full_until:
            return False
        with contextlib.suppress(OSError), self._ledger() as ledger:
            if ledger.used + size > self.limit:
                self._make_room(ledger, self.limit - max(size, int(self.limit * _SHARE_FREED_AT_ONCE)))
            if ledger.used + size <= self.limit:
                ledger.used += size
                return True
        self._full_until = time.monotonic() + _SECONDS_WHEN_FULL
        return False

    def release(self, size: int) -> None:
        with contextlib.suppress(OSError), self._ledger() as ledger:
            ledger.used -= size

    def write(self, path: str, data: Any) -> bool:
        """Says whether that made a new entry. It is not synced, since a damaged one is only fetched again."""
        temporary = f"{path}.{secrets.token_hex(4)}{TEMPORARY}"
        try:
            with open(temporary, "wb", opener=open_private) as file:
                file.write(data)
            is_new = not os.path.exists(path)
            os.replace(temporary, path)
        except OSError as error:
            self.failure = error.strerror
            self._full_until = time.monotonic() + _SECONDS_WHEN_FULL
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            return False
        return is_new

    def remove(self, path: str, size: int) -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)
            self.release(size)
            self._full_until = 0

    def _make_room(self, ledger: _Ledger, most_used: int) -> None:
        """The packs that were used longest ago go first."""
        for folder in sorted(_pack_folders(self._root), key=os.path.getmtime):
            if ledger.used <= most_used or _is_in_use(folder):
                continue
            used_at = os.path.getmtime(folder)
            for entry in _entries(folder):
                if ledger.used > most_used:
                    ledger.used -= entry.stat().st_size
                    os.unlink(entry.path)
            os.utime(folder, (used_at, used_at))

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[_Ledger]:
        fd = os.open(os.path.join(self._root, _USED), os.O_RDWR | os.O_CREAT, 0o666)
        with open(fd, "r+b", buffering=0) as file, locked(fd, _SECONDS_TO_LOCK):
            ledger = _Ledger(int.from_bytes(file.read(8), "little"))
            yield ledger
            file.seek(0)
            file.write(max(ledger.used, 0).to_bytes(8, "little"))


def own_folder(path: str) -> str:
    """This user's, in a cache folder."""
    return os.path.join(path, "packfmt" if sys.platform == "win32" else f"packfmt-{os.geteuid()}")


def usual_limit(path: str, used: int) -> int:
    """Half of the free space, counting what the cache has already, so that later jobs come to the same figure."""
    return (shutil.disk_usage(path).free + used) // 2


def sizes_in(path: str) -> dict[str, int]:
    """The bytes that a cache folder has of each pack for this user, by its digest."""
    return {
        os.path.basename(folder): sum(e.stat().st_size for e in _entries(folder) if not e.name.endswith(TEMPORARY))
        for folder in _pack_folders(own_folder(path))
    }


def _make_like_parent(path: str) -> None:
    """Those who could have made the folder, as all can in /tmp, must be able to use it after us."""
    if os.path.lexists(path):
        return
    parent = os.path.dirname(path)
    _make_like_parent(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)
        mode = stat.S_IMODE(os.stat(parent).st_mode)
        if mode & (stat.S_IWGRP | stat.S_IWOTH):
            with contextlib.suppress(OSError):  # not every file system has modes
                os.chmod(path, mode | stat.S_ISVTX)


def _make_private(folder: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, PRIVATE_FOLDER)
    with tempfile.TemporaryFile(dir=folder) as probe:  # a mount may give our files another owner than us
        is_ours = os.lstat(folder).st_uid == os.fstat(probe.fileno()).st_uid
    if not is_ours:
        raise PackError(
            f"{quoted(folder)} belongs to another user, who could read what is cached there. "
            "Have it removed, or choose another cache_dir."
        )
    ONLY_THE_OWNER.limit(folder)


def _pack_folders(root: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(root), _OF_A_PACK))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        return [entry for entry in scan if entry.name.startswith("shard-")]


def _open_lock(folder: str) -> int:
    return os.open(os.path.join(folder, _LOCK), os.O_RDWR | os.O_CREAT, 0o666)


def _is_in_use(folder: str) -> bool:
    fd = _open_lock(folder)
    try:
        return not try_lock(fd)
    finally:
        unlock(fd)
        os.close(fd)

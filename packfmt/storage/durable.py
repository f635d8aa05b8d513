"""Writes that survive a power cut, and the locks that guard them."""

import contextlib
import ctypes
import errno
import filecmp
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import portalocker

from packfmt.base.text import MIB
from packfmt.storage.access import PRIVATE_FILE
from packfmt.storage.files import with_retries

if sys.platform == "darwin":
    import fcntl

if sys.platform == "linux":
    _libc = ctypes.CDLL(None)

TEMPORARY = ".tmp"
_WRITE_BEHIND = 8 * MIB
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE


class NewFile:
    """A file that gets its real name only when all of it is on the disk. It is private until it is published."""

    def __init__(self, temporary_path: str) -> None:
        self._path = temporary_path
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary_path)  # one that was left behind would keep its mode
        self._file = open(temporary_path, "xb", buffering=MIB, opener=open_private)  # noqa: SIM115
        self.size = self._sent = 0

    def write(self, data: Any) -> None:
        self.size += self._file.write(data)
        # Otherwise the disk would idle until the sync, and the CPU during it.
        if self.size - self._sent >= _WRITE_BEHIND:
            self._send(self.size - self.size % MIB)

    def _send(self, end: int) -> None:
        """Have the disk start to write, without waiting for it."""
        self._file.flush()
        if sys.platform == "linux":
            offset, size = ctypes.c_int64(self._sent), ctypes.c_int64(end - self._sent)
            _libc.sync_file_range(self._file.fileno(), offset, size, _START_WRITING)
        self._sent = end

    def seal(self, path: str, *, keep_equal: bool = False, sync: bool = True) -> None:
        """Sync and rename. The new name is durable once its folder is synced.

        With `keep_equal`, a file that has this name and the same bytes already stays in place.
        Without `sync`, nothing may refer to the file until `sync_files` has been called.
        """
        with self._file:
            self._send(self.size)
            if sync:
                _sync(self._file.fileno())
        if keep_equal and _are_equal(self._path, path):
            os.unlink(self._path)
        elif sys.platform == "win32":  # a reader has the manifest open for a moment
            with_retries(lambda: os.replace(self._path, path))
        else:
            os.replace(self._path, path)

    def close(self) -> None:
        """Remove the file unless it was sealed."""
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self._path)


def open_private(path: str, flags: int) -> int:
    """An opener for `open`."""
    return os.open(path, flags, PRIVATE_FILE)


def _are_equal(path: str, other: str) -> bool:
    filecmp.clear_cache()
    try:
        return filecmp.cmp(path, other, shallow=False)
    except OSError:  # missing or unreadable
        return False


def _sync(fd: int) -> None:
    if sys.platform == "darwin":  # its fsync leaves data in the drive's cache
        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def sync_folder(path: str) -> None:
    if sys.platform == "win32":
        return
    fd = os.open(path, os.O_RDONLY)
    try:
        _sync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # some network file systems cannot
            raise
    finally:
        os.close(fd)


def write_unsynced(path: str, data: bytes) -> None:
    with contextlib.closing(NewFile(path + TEMPORARY)) as file:
        file.write(data)
        file.seal(path, sync=False)


def sync_files(folder: str) -> None:
    """Make a new folder durable, with its files. A sync of each as it is written would cost a disk several seeks."""
    # The sync of the newest commits the file system's journal for all.
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime_ns):
        with open(entry.path, "r+b") as file:
            _sync(file.fileno())
    sync_folder(folder)
    sync_folder(os.path.dirname(folder))


def make_folder(path: str) -> None:
    """Like `mkdir -p`, durably."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        make_folder(parent)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
        sync_folder(parent)


def replace_file(path: str, data: bytes, prepare: Callable[[str], None] | None = None) -> None:
    """Give a file new contents in one step. `prepare` gets the temporary path before that."""
    with contextlib.closing(NewFile(path + TEMPORARY)) as file:
        file.write(data)
        if prepare:
            prepare(path + TEMPORARY)
        file.seal(path)
    sync_folder(os.path.dirname(path))


def try_lock(fd: int, *, shared: bool = False) -> bool:
    """Lock an open file unless another holds it. A file system without locks grants every request."""
    try:
        portalocker.lock(fd, (portalocker.LOCK_SH if shared else portalocker.LOCK_EX) | portalocker.LOCK_NB)
    except portalocker.LockException as error:
        return not isinstance(error, portalocker.AlreadyLocked)
    return True


def is_locked(path: str) -> bool:
    """Whether a file is there, and somebody has its exclusive lock."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        return not try_lock(file.fileno(), shared=True)
    return False


@contextlib.contextmanager
def locked(fd: int, seconds: float) -> Iterator[None]:
    """Wait for the lock of an open file, for at most this long."""
    deadline = time.monotonic() + seconds
    while not try_lock(fd):
        if time.monotonic() > deadline:
            raise TimeoutError("Another process keeps it locked")
        time.sleep(0.001)
    try:
        yield
    finally:
        unlock(fd)  # a forked child would keep it locked past the close


def unlock(fd: int) -> None:
    with contextlib.suppress(portalocker.LockException):
        portalocker.unlock(fd)

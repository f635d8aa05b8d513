"""Reading files: through the page cache, around it, and ahead of need."""

import contextlib
import errno
import mmap
import os
import stat
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.text import GIB, KIB, MIB
from packfmt.core.extents import Buffer, Destinations

if sys.platform == "linux":
    import fcntl
    import resource

_DIRECT_ALIGNMENT = 4096
_LONGEST_READ = GIB  # macOS refuses one of 2 GiB, where Linux cuts it short
_KEPT_BUFFER = 3 * MIB  # holds the largest merged request
# Linux cuts each WILLNEED request down to the device's read-ahead, which is rarely below this.
_ADVICE_STEP = 128 * KIB

_MAY_PASS: tuple[int, ...] = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN)
if sys.platform == "win32":  # which refuses while another program, such as a virus scanner, has the file open
    _MAY_PASS += (errno.EACCES,)
RETRY_PAUSES = (0.05, 0.15, 0.5)

_FS_IOC_FIEMAP = 0xC020660B
_FIEMAP_REQUEST = struct.Struct("=QQIIII")  # start, length, flags, extents found, extents wanted, reserved
_FIEMAP_EXTENT = struct.Struct("=QQQ32x")  # logical start, physical start, length

Result = TypeVar("Result")

_local = threading.local()


def open_regular(path: str, flags: int = 0) -> int:
    """Open for reading. A pipe or a device is refused, since reading one could hang."""
    fd = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0) | flags)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "Not a regular file", path)
    return fd


@contextlib.contextmanager
def opened(path: str, flags: int = 0) -> Iterator[int]:
    fd = open_regular(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def with_retries(read: Callable[[], Result]) -> Result:
    """Try again after an error that may pass, as when a drive wakes up or a server restarts."""
    for pause in RETRY_PAUSES:
        try:
            return read()
        except OSError as error:
            if error.errno not in _MAY_PASS:
                raise
        time.sleep(pause)
    return read()


def advise(fd: int, offset: int, size: int, advice: str) -> None:
    """Give a posix_fadvise hint, such as "DONTNEED", where the system takes them."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.posix_fadvise(fd, offset, size, getattr(os, "POSIX_FADV_" + advice))


def read_ahead(fd: int, offset: int, size: int) -> None:
    """Queue a range for reading into the page cache, without waiting for it."""
    for start in range(offset, offset + size, _ADVICE_STEP):
        advise(fd, start, min(_ADVICE_STEP, offset + size - start), "WILLNEED")


def read_range(path: str, offset: int, size: int, *, cache: bool = True) -> memoryview:
    """Read a range, or what the file has of it. The result is valid until this thread's next call.

    With cache=False the bytes do not stay in the page cache.
    """
    if not cache and sys.platform == "linux":
        try:
            return _read_direct(path, offset, size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # how file systems refuse O_DIRECT
                raise
    return read_to(_buffer(size), path, offset, cache=cache)


def read_to(out: memoryview, path: str, offset: int, *, cache: bool = True) -> memoryview:
    """Gives the part of `out` that the file has filled."""
    with opened(path) as fd:
        advise(fd, 0, 0, "RANDOM")  # the kernel's own read-ahead would run past the block
        view = _fill(fd, out, offset)
        if not cache:
            advise(fd, offset, len(out), "DONTNEED")
        return view


def read_pieces(path: str, offsets: NDArray, sizes: NDArray, into: Destinations = None) -> list[Buffer]:
    """Each piece is read straight into memory of its own."""
    with opened(path) as fd:
        advise(fd, 0, 0, "RANDOM")
        if core.kernels:
            return core.native.read(fd, offsets, sizes, into)
        pieces = zip(offsets.tolist(), sizes.tolist(), into or [None] * len(sizes), strict=True)
        return [
            bytes(_fill(fd, _buffer(size), offset)) if out is None else _fill(fd, out, offset)
            for offset, size, out in pieces
        ]


def bytes_from_devices() -> int:
    """What this thread's reads have fetched from block devices, as opposed to a cache; 0 where unknown."""
    return 512 * resource.getrusage(resource.RUSAGE_THREAD).ru_inblock if sys.platform == "linux" else 0


def _read_direct(path: str, offset: int, size: int) -> memoryview:
    skip = offset % _DIRECT_ALIGNMENT
    padded = skip + size + -(skip + size) % _DIRECT_ALIGNMENT
    view, start = _buffer(padded), offset - skip
    # A read that goes on from the last one shares a page with it. Asking again would send the drive backwards.
    place, page = getattr(_local, "last_page", (None, b""))
    known = len(page) if skip and place == (path, start) else 0
    view[:known] = page[:known]
    with opened(path, os.O_DIRECT) as fd:
        filled = known + len(_fill(fd, view[known:], start + known, _DIRECT_ALIGNMENT))
    last_page = bytes(view[-_DIRECT_ALIGNMENT:]) if filled == padded else b""
    _local.last_page = (path, start + padded - _DIRECT_ALIGNMENT), last_page
    return view[:filled][skip : skip + size]


def _buffer(size: int) -> memoryview:
    """Page-aligned memory, private so that forked children do not share it."""
    memory: mmap.mmap | None = getattr(_local, "memory", None)
    if memory is None or size > _KEPT_BUFFER:
        memory = mmap.mmap(-1, max(size, _KEPT_BUFFER), access=mmap.ACCESS_COPY)
        if size <= _KEPT_BUFFER:
            _local.memory = memory
    return memoryview(memory)[:size]


def _fill(fd: int, view: memoryview, offset: int, unit: int = 1) -> memoryview:
    done = 0
    while done < len(view):
        if hasattr(os, "preadv"):
            count = os.preadv(fd, [view[done : done + _LONGEST_READ]], offset + done)
        else:
            with open(fd, "rb", buffering=0, closefd=False) as file:
                file.seek(offset + done)
                count = file.readinto(view[done:])
        done += count
        if not count or count % unit:  # the end of the file
            break
    return view[:done]


def disk_address(path: str) -> int:
    """Where a file starts on the disk, so that files can be read in one sweep. 0 if the file system does not tell."""
    if sys.platform != "linux":
        return 0
    answer = bytearray(_FIEMAP_REQUEST.pack(0, 2**64 - 1, 0, 0, 1, 0) + bytes(_FIEMAP_EXTENT.size))
    try:
        with opened(path) as fd:
            fcntl.ioctl(fd, _FS_IOC_FIEMAP, answer)
    except OSError:
        return 0
    return int(_FIEMAP_EXTENT.unpack_from(answer, _FIEMAP_REQUEST.size)[1])

"""Mapping files into memory, and asking which of their pages are cached.

On Linux this calls libc: Python's mmap holds a descriptor for as long as the mapping
lives, and has no mincore; and conda's Python has no preadv2.
"""

import contextlib
import ctypes
import mmap
import os
import secrets
import sys
import weakref

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.storage.files import bytes_from_devices, opened

_MAP_NORESERVE, _RWF_NOWAIT = 0x4000, 8
_PAGES_PROBED = 16
_OPEN_MAX = 10240  # the highest limit that macOS always accepts
_MAP_FAILED = ctypes.c_void_p(-1).value

if sys.platform != "win32":
    import resource

if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    _libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    _libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]


def _map(fd: int, offset: int, size: int, protection: int, flags: int) -> int:
    address: int = _libc.mmap(None, size, protection, flags, fd, offset)
    if address == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def map_file(fd: int, *, editable: bool = False) -> NDArray:
    """A whole file as bytes, mapped for as long as any view of them lives. Edits never reach the file."""
    size = os.fstat(fd).st_size
    if not size:
        return np.zeros(0, np.uint8)
    if sys.platform == "darwin":
        _allow_more_descriptors()
    if sys.platform != "linux":
        return np.frombuffer(mmap.mmap(fd, 0, access=mmap.ACCESS_COPY if editable else mmap.ACCESS_READ), np.uint8)
    if editable:  # without NORESERVE a file larger than RAM is refused
        address = _map(fd, 0, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    else:
        address = _map(fd, 0, size, mmap.PROT_READ, mmap.MAP_SHARED)
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory) if editable else memoryview(memory).toreadonly(), np.uint8)


def _allow_more_descriptors() -> None:
    """macOS starts a process with 256, and a build maps all of its shards at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < min(_OPEN_MAX, hard):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_MAX, hard), hard))


def blank_pages(size: int) -> NDArray:
    """Zeros that take memory only where they are written, however many they are."""
    if sys.platform != "linux" or not size:
        return np.zeros(size, np.uint8)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE), np.uint8)


class CachedPages:
    """Which parts of a range of a file are in the page cache at this moment. Where that is unknown, none are."""

    def __init__(self, path: str, start: int, stop: int) -> None:
        self._first = start // mmap.PAGESIZE
        self._pages = np.zeros(-(-stop // mmap.PAGESIZE) - self._first, np.uint8)
        if sys.platform != "linux" or not len(self._pages):
            return
        with contextlib.suppress(OSError), opened(path) as fd:  # the read that follows reports it
            # Linux answers "all cached" to those who may not write the file. A page past its end shows that.
            past_end = np.zeros(1, np.uint8)
            _mincore(fd, os.fstat(fd).st_size // mmap.PAGESIZE + 4096, past_end)
            if past_end[0]:
                self._probe(fd)
            else:
                _mincore(fd, self._first, self._pages)

    def _probe(self, fd: int) -> None:
        """Judge the whole range by reading a few bytes of it without waiting."""
        if not hasattr(_libc, "preadv2"):
            return
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        # A miss makes the kernel read that page. Asking about the same pages each time would soon find them all.
        inner = range(len(self._pages))[1:-1] or range(len(self._pages))
        for page in secrets.SystemRandom().sample(inner, min(_PAGES_PROBED, len(inner))):
            if not _comes_from_the_cache(fd, (self._first + page) * mmap.PAGESIZE):
                return
        self._pages[:] = 1

    def hold(self, offset: int, size: int) -> bool:
        first, last = offset // mmap.PAGESIZE - self._first, (offset + size - 1) // mmap.PAGESIZE - self._first
        # A page at either end may be shared with a neighbour that went around the cache.
        return bool(self._pages[first + 1 : last].all() if last - first > 1 else self._pages[first : last + 1].all())


def _comes_from_the_cache(fd: int, offset: int) -> bool:
    byte = ctypes.c_char()
    fetched = bytes_from_devices()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)
    count: int = _libc.preadv2(fd, vector, 1, ctypes.c_int64(offset), _RWF_NOWAIT)
    # A miss succeeds too if the device answers before the kernel looks at the page again.
    return count == 1 and bytes_from_devices() == fetched


def _mincore(fd: int, first_page: int, out: NDArray) -> None:
    size = len(out) * mmap.PAGESIZE
    address = _map(fd, first_page * mmap.PAGESIZE, size, mmap.PROT_READ, mmap.MAP_SHARED)
    _libc.mincore(address, size, out.ctypes.data)
    _libc.munmap(address, size)
    out &= 1

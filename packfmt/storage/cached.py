"""A storage read through a cache folder. Each entry is one chunk of a shard, as it is."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packfmt.base.properties import cached_property
from packfmt.base.text import KIB, MIB
from packfmt.base.workers import watcher
from packfmt.storage.cache_dir import CacheDir
from packfmt.storage.files import read_to
from packfmt.storage.protocol import Device, Read, Readable

_SMALLEST_CHUNK, _LARGEST_CHUNK, _FEWEST_CHUNKS = 64 * KIB, 4 * MIB, 64
_SECONDS_BETWEEN_CHECKS = 0.05


class _Chunk(NamedTuple):
    start: int
    size: int
    path: str

    @property
    def stop(self) -> int:
        return self.start + self.size


class CachedStorage(Readable):
    """Entries have no checksums of their own: each extent has one, and a reader that finds it wrong calls `forget`."""

    def __init__(self, source: Readable, cache: CacheDir, digest: str, shard_sizes: Mapping[str, int]) -> None:
        self.location, self.limits, self.is_remote = source.location, source.limits, source.is_remote
        self._source, self._cache, self._sizes = source, cache, shard_sizes
        self._folder = cache.folder_of(digest)
        self._device = Device(os.path.dirname(self._folder), may_spin=False)
        self._lock = threading.Lock()
        self._being_fetched: dict[str, threading.Event] = {}

    def devices(self) -> set[Device]:
        return {self._device, *self._source.devices()}

    def device(self, read: Read) -> Device:
        is_here = all(os.path.exists(chunk.path) for chunk in self._chunks(read.name, read.offset, read.size))
        return self._device if is_here else self._source.device(read)

    def read(self, name: str, offset: int, size: int, *, keep: bool = True) -> memoryview:
        chunks = self._chunks(name, offset, size)
        out = _Range(offset, size)
        watcher().count(bytes_from_cache_dir=size)
        own, awaited = self._claim(chunks)
        missing = self._fill_entries(name, own, out) if own else []
        for chunk in chunks:
            while chunk in awaited and not awaited[chunk].wait(_SECONDS_BETWEEN_CHECKS):
                watcher().cancellation.check()
            if chunk not in own and not self._from_entry(chunk, out, keep):
                missing.append(chunk)
        for run in _runs(sorted(missing)):
            start, stop = max(run[0].start, offset), min(run[-1].stop, offset + size)
            data = self._fetch(name, start, stop, keep)
            if (start, stop) == (offset, offset + size):
                return data
            out.put(start, data)
        return out.data

    def forget(self, read: Read) -> bool:
        for chunk in self._chunks(read.name, read.offset, read.size):
            self._cache.remove(chunk.path, chunk.size)
        return True

    def _fetch(self, name: str, start: int, stop: int, keep: bool) -> memoryview:
        watcher().count(bytes_from_cache_dir=start - stop)  # so that the figure is what the cache has saved
        return self._source.read(name, start, stop - start, keep=keep)

    def _chunks(self, name: str, offset: int, size: int) -> list[_Chunk]:
        """Their size follows from the shard's alone, so that all jobs agree."""
        whole = self._sizes[name]
        step = min(max(1 << (whole // _FEWEST_CHUNKS).bit_length() >> 1, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        starts = range(offset - offset % step, min(offset + size, whole), step)
        return [_Chunk(at, min(step, whole - at), os.path.join(self._folder, f"{name}.{at}")) for at in starts]

    def _claim(self, chunks: list[_Chunk]) -> tuple[list[_Chunk], dict[_Chunk, threading.Event]]:
        """Those that this thread is to fetch, and those that others are fetching. Neighbouring reads share chunks."""
        with self._lock:
            awaited = {chunk: self._being_fetched[chunk.path] for chunk in chunks if chunk.path in self._being_fetched}
            own = [chunk for chunk in chunks if chunk not in awaited and not os.path.exists(chunk.path)]
            if not own or not self._cache.reserve(sum(chunk.size for chunk in own)):
                return [], awaited
            self._being_fetched |= {chunk.path: threading.Event() for chunk in own}
        return own, awaited

    def _fill_entries(self, name: str, chunks: list[_Chunk], out: "_Range") -> list[_Chunk]:
        """Gives those that the source does not have whole."""
        unused = sum(chunk.size for chunk in chunks)
        missing = []
        try:
            for run in _runs(chunks):
                data = self._fetch(name, run[0].start, run[-1].stop, keep=False)
                out.put(run[0].start, data)
                for chunk in run:
                    entry = data[chunk.start - run[0].start : chunk.stop - run[0].start]
                    if len(entry) < chunk.size:
                        missing.append(chunk)
                    elif self._cache.write(chunk.path, entry):
                        unused -= chunk.size
        except OSError:  # a bad sector may lie in a chunk and outside the range
            missing = list(chunks)
        finally:
            if unused:
                self._cache.release(unused)
            with self._lock:
                for chunk in chunks:
                    self._being_fetched.pop(chunk.path).set()
        return missing

    def _from_entry(self, chunk: _Chunk, out: "_Range", keep: bool) -> bool:
        if not os.path.exists(chunk.path):
            return False
        start, stop = max(chunk.start, out.start), min(chunk.stop, out.stop)
        try:
            data = read_to(out.data[start - out.start : stop - out.start], chunk.path, start - chunk.start, cache=keep)
        except OSError:
            data = memoryview(b"")
        if len(data) < stop - start:
            self._cache.remove(chunk.path, chunk.size)
            return False
        return True


class _Range:
    """What nothing is put into stays zero, and so fails its checksum."""

    def __init__(self, start: int, size: int) -> None:
        self.start, self.stop = start, start + size

    @cached_property
    def data(self) -> memoryview:
        """Not made while a request is still under way."""
        return memoryview(bytearray(self.stop - self.start))

    def put(self, offset: int, data: memoryview) -> None:
        start, stop = max(offset, self.start), min(offset + len(data), self.stop)
        if start < stop:
            self.data[start - self.start : stop - self.start] = data[start - offset : stop - offset]


def _runs(chunks: Sequence[_Chunk]) -> list[list[_Chunk]]:
    runs: list[list[_Chunk]] = []
    for chunk in chunks:
        if runs and runs[-1][-1].stop == chunk.start:
            runs[-1].append(chunk)
        else:
            runs.append([chunk])
    return runs

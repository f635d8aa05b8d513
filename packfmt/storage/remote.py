"""A pack at any URL that fsspec can read in ranges."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError
from packfmt.base.text import MIB, quoted
from packfmt.base.workers import in_parallel, watcher
from packfmt.storage.address import Address
from packfmt.storage.clients import HTTP, Client
from packfmt.storage.protocol import REQUESTS_IN_FLIGHT, Device, Read, ReadLimits, Storage
from packfmt.storage.retrying import PastTheEndError, RefusedError, Retrying

# A request costs the client about as much work as a mebibyte does.
LIMITS = ReadLimits(request_bytes=8 * MIB, merged_gap=MIB)

Result = TypeVar("Result")


class RemoteStorage(Storage):
    is_remote = True

    def __init__(self, address: Address, *, for_writing: bool = False) -> None:
        self.address, self.location, self.limits = address, address.location, LIMITS
        self.client = Client(address, retries=for_writing)
        self._retrying = Retrying(address)
        self._device = Device("/".join(self.location.split("/")[:3]), may_spin=False, is_store=True)
        self._mapped: weakref.WeakValueDictionary[str, NDArray] = weakref.WeakValueDictionary()

    @property
    def is_plain_http(self) -> bool:
        """Such a server can be neither listed nor written."""
        return self.client.protocol in HTTP

    def devices(self) -> set[Device]:
        return {self._device}

    def device(self, read: Read) -> Device:
        return self._device

    def names(self) -> list[str]:
        def listed(files: Any, folder: str) -> list[str]:
            paths = (path.strip("/") for path in files.ls(folder, detail=False))
            return [path.rpartition("/")[2] for path in paths if path != folder.strip("/")]  # a console marks folders

        try:
            return [] if self.is_plain_http else self.request("", listed)
        except FileNotFoundError:
            return []

    def size(self, name: str) -> int:
        size: int | None = self.request(name, lambda files, path: files.size(path))
        if size is None:
            raise PackError(f"The server does not say how large {quoted(f'{self.location}/{name}')} is. Use another.")
        return size

    def read(self, name: str, offset: int, size: int, *, keep: bool = True) -> memoryview:
        def whole_range(files: Any, path: str) -> bytes:
            data = self._fetch(offset, size, files, path)
            if len(data) < size and offset + len(data) < (files.size(path) or 0):
                raise ConnectionError(f"the answer has {len(data):,} of {size:,} bytes")
            return data

        return memoryview(self._ranged(name, whole_range) if size else b"")

    def start_of(self, name: str, most: int) -> NDArray:
        if self.client.remembers_sizes:  # a manifest may have been replaced
            self.request(name, lambda files, path: files.invalidate_cache(path))
        # Three at once, since the first batch waits for each round trip. One byte shows a server without ranges.
        first = partial(self._ranged, name, partial(self._fetch, 0, min(most, self.limits.request_bytes)))
        requests: list[Callable[[], Any]] = [first, partial(self.read, name, 0, 1), partial(self.size, name)]
        head, _, size = in_parallel(lambda request: request(), requests, len(requests))
        data = np.empty(max(min(size, most), len(head)), np.uint8)
        data[: len(head)] = np.frombuffer(head, np.uint8)
        return data[: len(head) + read_into(self, name, len(head), data[len(head) :])]

    def map(self, name: str, *, hold: bool = False, editable: bool = False) -> NDArray:
        data = self._mapped.get(name)
        if data is None:
            data = self._mapped[name] = self.start_of(name, 1 << 62)
            data.flags.writeable = False
        return data.copy() if editable else data

    def request(self, name: str, call: Callable[[Any, str], Result]) -> Result:
        """`call` gets the fsspec file system and the file's path there."""

        def once() -> Result:
            with self.client.file(name) as (files, path):
                return call(files, path)

        if self._retrying.has_answered:
            with suppress(RefusedError):
                return self._retrying(name, once)
            self.client.forget()  # a new client finds credentials that have been renewed
        try:
            return self._retrying(name, once)
        except RefusedError:
            self.client.forget()
            raise

    def _ranged(self, name: str, call: Callable[[Any, str], bytes]) -> bytes:
        try:
            return self.request(name, call)
        except PastTheEndError:
            return b""

    def _fetch(self, offset: int, size: int, files: Any, path: str) -> bytes:
        data: bytes = files.cat_file(path, start=offset, end=offset + size, **self.client.read_options)
        if len(data) > size:
            raise PackError(
                f"The server of {quoted(self.location)} does not answer requests for ranges of a file. "
                "Use one that does, such as nginx or Caddy, or download the pack's files."
            )
        watcher().count(bytes_from_store=len(data))
        return data


def read_into(storage: RemoteStorage, name: str, offset: int, out: NDArray) -> int:
    """With many requests at once. Gives how much of it the file has."""
    step = storage.limits.request_bytes

    def fill(start: int) -> int:
        data = storage.read(name, offset + start, min(step, len(out) - start))
        out[start : start + len(data)] = np.frombuffer(data, np.uint8)
        return len(data)

    return sum(in_parallel(fill, range(0, len(out), step), REQUESTS_IN_FLIGHT // 2))

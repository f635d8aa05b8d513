"""A pack at any URL that fsspec can read in ranges."""

import netrc
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import MissingExtraError, PackError, UsageError, needs_extra
from packfmt.base.text import MIB, quoted
from packfmt.base.workers import in_parallel, watcher
from packfmt.storage.address import Address
from packfmt.storage.protocol import REQUESTS_IN_FLIGHT, Device, Read, ReadLimits, Storage
from packfmt.storage.retrying import PastTheEndError, RefusedError, Retrying

# A request costs the client about as much work as a mebibyte does.
LIMITS = ReadLimits(request_bytes=8 * MIB, merged_gap=MIB)

_EXTRAS = {"s3": ("s3", "s3fs"), "s3a": ("s3", "s3fs"), "gs": ("gcs", "gcsfs"), "gcs": ("gcs", "gcsfs")}
_SECONDS_OF_SILENCE = 15

# A forked child keeps its parent's clients here. Freeing them would close connections that the parent still uses.
_clients: dict[tuple[Any, ...], tuple[Any, str]] = {}
_locks: dict[int, threading.Lock] = {}

Result = TypeVar("Result")


class Client:
    """fsspec's client, set up for many requests at once. Each process makes its own.

    With `retries`, the client library tries again by itself too, which saves the other parts of an upload.
    """

    def __init__(self, address: Address, *, retries: bool = False) -> None:
        self._address, self._retries = address, retries
        self.protocol, _, rest = address.folder.partition("://")
        # Packs in one bucket share a client, unless the environment has changed. "::" chains URLs, as for a zip file.
        place = address.folder if "::" in address.folder else rest.partition("/")[0]
        self._key = self.protocol, place, retries, repr(address.options), hash(frozenset(os.environ.items()))

    def file(self, name: str) -> tuple[Any, str]:
        """An fsspec file system, and the path there of one of the pack's files."""
        key = os.getpid(), *self._key
        connected = _clients.get(key)
        if connected is None:
            with _locks.setdefault(os.getpid(), threading.Lock()):
                connected = _clients[key] = _clients.get(key) or self._connect()
        files, folder = connected
        if "::" not in self._address.folder:
            folder = files._strip_protocol(self._address.folder)
        return files, f"{folder}/{name}".rstrip("/") + self._address.query

    def is_anonymous(self) -> bool:
        """Whether its requests are sure to carry no credentials, so that anybody could make them."""
        address, options = self._address, self._options()
        if self.protocol in ("http", "https"):
            return not options and address.location == address.folder + address.query and not _has_login(address.folder)
        return options.get("anon") is True or options.get("token") == "anon"

    def forget(self) -> None:
        """After a refusal, since the user may mend the credentials and try again."""
        _clients.pop((os.getpid(), *self._key), None)

    def _options(self) -> dict[str, Any]:
        import fsspec

        return dict(fsspec.config.conf.get(self.protocol, {})) | self._address.options

    def _connect(self) -> tuple[Any, str]:
        import fsspec

        if self.protocol in _EXTRAS:
            with needs_extra(*_EXTRAS[self.protocol]):
                fsspec.get_filesystem_class(self.protocol)
        elif self.protocol.partition("::")[0] not in fsspec.available_protocols():
            raise UsageError(f"{quoted(self._address.location)}: fsspec knows no {self.protocol!r}. Check the URL.")
        options = self._options()
        try:
            files, folder = fsspec.url_to_fs(self._address.folder, **self._tuned(options), skip_instance_cache=True)
        except ImportError as error:
            raise MissingExtraError(f"{quoted(self._address.location)} needs another package. {error}.") from error
        files.dircache.use_listings_cache = False
        if self.protocol in ("s3", "s3a"):
            files.retries = files.retries if self._retries else 1
            files.connect()  # or each of the first requests would make a connection pool of its own
        return files, folder

    def _tuned(self, options: dict[str, Any]) -> dict[str, Any]:
        """The user's own settings win."""
        if self.protocol in ("s3", "s3a"):
            ours: dict[str, Any] = {"max_pool_connections": REQUESTS_IN_FLIGHT, "read_timeout": _SECONDS_OF_SILENCE}
            if not self._retries:
                ours |= {"retries": {"total_max_attempts": 1}, "parameter_validation": False}
            return options | {"config_kwargs": ours | options.get("config_kwargs", {})}
        if self.protocol in ("http", "https"):
            import aiohttp

            timeout = aiohttp.ClientTimeout(sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE)
            ours = {"timeout": timeout, "trust_env": True, "skip_auto_headers": ["Accept-Encoding"]}
            return options | {"client_kwargs": ours | options.get("client_kwargs", {})}
        return options


def _has_login(url: str) -> bool:
    """In ~/.netrc, where the HTTP client looks by itself."""
    try:
        return netrc.netrc(os.environ.get("NETRC")).authenticators(urlsplit(url).hostname or "") is not None
    except (OSError, netrc.NetrcParseError) as error:
        return not isinstance(error, FileNotFoundError)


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
        return self.client.protocol in ("http", "https")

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
        try:
            return self._retrying(name, lambda: call(*self.client.file(name)))
        except RefusedError:
            self.client.forget()
            raise

    def _ranged(self, name: str, call: Callable[[Any, str], bytes]) -> bytes:
        try:
            return self.request(name, call)
        except PastTheEndError:
            return b""

    def _fetch(self, offset: int, size: int, files: Any, path: str) -> bytes:
        data: bytes = files.cat_file(path, start=offset, end=offset + size)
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

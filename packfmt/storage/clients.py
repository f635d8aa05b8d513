"""fsspec's clients, set up for many requests at once."""

import netrc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from queue import LifoQueue
from typing import Any
from urllib.parse import quote, urlsplit

from packfmt.base.errors import MissingExtraError, UsageError, needs_extra
from packfmt.base.text import quoted
from packfmt.storage.address import Address
from packfmt.storage.protocol import REQUESTS_IN_FLIGHT

S3, HTTP, _GCS = ("s3", "s3a"), ("http", "https"), ("gs", "gcs")
_EXTRAS = dict.fromkeys(S3, ("s3", "s3fs")) | dict.fromkeys(_GCS, ("gcs", "gcsfs")) | {"hf": ("hf", "huggingface_hub")}
_SECONDS_OF_SILENCE = 15
_ONE_REQUEST_AT_A_TIME = {"sftp", "ssh", "ftp"}
_MOST_CONNECTIONS = 8  # OpenSSH starts to refuse at ten logins at once
_KEPT_IN_A_URL = "%/:=&?~+!$,;'@()*[]"

Connection = tuple[Any, str]
"""An fsspec file system, and the pack's folder there."""

# A forked child keeps its parent's clients here. Freeing them would close connections that the parent still uses.
_shared: dict[tuple[Any, ...], Connection] = {}
_pools: dict[tuple[Any, ...], "LifoQueue[Connection | None]"] = {}
_locks: dict[int, threading.Lock] = {}


class Client:
    """Each process connects by itself.

    With `retries`, the client library tries again by itself too, which saves the other parts of an upload.
    """

    def __init__(self, address: Address, *, retries: bool = False) -> None:
        self._address, self._retries = address, retries
        self.protocol, _, rest = address.folder.partition("://")
        # The Hub limits requests for sizes, and its client needs one for each read. It would also read megabytes ahead.
        self.remembers_sizes = self.protocol == "hf"
        self.read_options = {"cache_type": "none"} if self.protocol == "hf" else {}
        # Packs in one bucket share a client, unless the environment has changed. "::" chains URLs, as for a zip file.
        place = address.folder if "::" in address.folder else rest.partition("/")[0]
        self._key = self.protocol, place, retries, repr(address.options), hash(frozenset(os.environ.items()))

    @contextmanager
    def file(self, name: str) -> Iterator[tuple[Any, str]]:
        """An fsspec file system for one request, and the path there of one of the pack's files."""
        protocols = {part.partition("://")[0] for part in self._address.folder.split("::")}
        with self._borrowed() if protocols & _ONE_REQUEST_AT_A_TIME else nullcontext(self._shared()) as (files, folder):
            if "::" not in self._address.folder:
                folder = files._strip_protocol(self._address.folder)
            path = f"{folder}/{name}".rstrip("/") + self._address.query
            yield files, _as_sent(path) if self.protocol in HTTP else path

    def is_anonymous(self) -> bool:
        """Whether its requests are sure to carry no credentials, so that anybody could make them."""
        address, options = self._address, self._options()
        if self.protocol in HTTP:
            return not options and address.location == address.folder + address.query and not _has_login(address.folder)
        return options.get("anon") is True or options.get("token") == "anon"

    def forget(self) -> None:
        """After a refusal, since the user may mend the credentials and try again."""
        _shared.pop((os.getpid(), *self._key), None)

    def _shared(self) -> Connection:
        key = os.getpid(), *self._key
        connection = _shared.get(key)
        if connection is None:
            with _locks.setdefault(os.getpid(), threading.Lock()):
                connection = _shared[key] = _shared.get(key) or self._connect()
        return connection

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        """One that has failed is not used again, since such clients never connect anew."""
        key = os.getpid(), *self._key
        pool = _pools.get(key) or _pools.setdefault(key, _unconnected_pool())
        connection = pool.get()
        try:
            connection = connection or self._connect()
            yield connection
        except BaseException as error:
            connection = connection if isinstance(error, FileNotFoundError) else None
            raise
        finally:
            pool.put(connection)

    def _options(self) -> dict[str, Any]:
        import fsspec

        return dict(fsspec.config.conf.get(self.protocol, {})) | self._address.options

    def _connect(self) -> Connection:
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
        if not self.remembers_sizes:
            files.dircache.use_listings_cache = False
        if self.protocol in S3:
            files.retries = files.retries if self._retries else 1
            files.connect()  # or each of the first requests would make a connection pool of its own
        return files, folder

    def _tuned(self, options: dict[str, Any]) -> dict[str, Any]:
        """The user's own settings win."""
        if self.protocol in S3:
            ours: dict[str, Any] = {"max_pool_connections": REQUESTS_IN_FLIGHT, "read_timeout": _SECONDS_OF_SILENCE}
            if not self._retries:
                ours |= {"retries": {"total_max_attempts": 1}, "parameter_validation": False}
            return options | {"config_kwargs": ours | options.get("config_kwargs", {})}
        if self.protocol not in (*HTTP, *_GCS):
            return options
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE)
        if self.protocol in _GCS:
            return {"requests_timeout": timeout} | options
        ours = {"timeout": timeout, "trust_env": True, "skip_auto_headers": ["Accept-Encoding"]}
        return {"encoded": True} | options | {"client_kwargs": ours | options.get("client_kwargs", {})}


def _unconnected_pool() -> "LifoQueue[Connection | None]":
    pool = LifoQueue[Connection | None]()
    for _ in range(_MOST_CONNECTIONS):
        pool.put(None)
    return pool


def _as_sent(url: str) -> str:
    """Escapes stay as they are, since a signature may cover the exact text."""
    start, host, path = url.partition(urlsplit(url).netloc)
    return start + host + quote(path, _KEPT_IN_A_URL)


def _has_login(url: str) -> bool:
    """In ~/.netrc, where the HTTP client looks by itself."""
    try:
        return netrc.netrc(os.environ.get("NETRC")).authenticators(urlsplit(url).hostname or "") is not None
    except (OSError, netrc.NetrcParseError) as error:
        return not isinstance(error, FileNotFoundError)

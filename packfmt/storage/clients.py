"""fsspec's clients, set up for many requests at once. Each process makes its own."""

import netrc
import os
import threading
from typing import Any
from urllib.parse import urlsplit

from packfmt.base.errors import MissingExtraError, UsageError, needs_extra
from packfmt.base.text import quoted
from packfmt.storage.address import Address
from packfmt.storage.protocol import REQUESTS_IN_FLIGHT

_EXTRAS = {"s3": ("s3", "s3fs"), "s3a": ("s3", "s3fs"), "gs": ("gcs", "gcsfs"), "gcs": ("gcs", "gcsfs")}
_SECONDS_OF_SILENCE = 15

# A forked child keeps its parent's clients here. Freeing them would close connections that the parent still uses.
_clients: dict[tuple[Any, ...], tuple[Any, str]] = {}
_locks: dict[int, threading.Lock] = {}


class Client:
    """With `retries`, the client library tries again by itself too, which saves the other parts of an upload."""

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

"""A pack's URL with its client's options. Both may hold credentials, which stay in this object."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted
from packfmt.base.urls import with_safe_urls, without_credentials

_PUBLIC_OPTION = re.compile("endpoint|region|host|project")
_SHORTEST_SECRET = 4

_by_ticket: dict[str, "Address"] = {}


class Address:
    """`location` is safe to show."""

    def __init__(
        self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None, ticket: str | None = None
    ) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError(f"storage_options must be a dict, not a {type(options).__name__}.")
        self._url = os.fspath(url)
        self.options = dict(options or {})
        folder, mark, query = self._url.partition("?")
        self.folder, self.query = folder.rstrip("/"), mark + query
        self.location = without_credentials(self._url).rstrip("/")
        self._check()
        self._ticket = None
        if self.options or self.location != self.folder + self.query:
            self._ticket = ticket or secrets.token_hex(8)
            _by_ticket[self._ticket] = self

    def to_pickle(self) -> dict[str, Any]:
        """Plain values for `from_pickle`. They hold the credentials only on their way to a child process."""
        if self._ticket and get_spawning_popen() is None:
            return {"location": self.location, "ticket": self._ticket}
        return {"url": self._url, "options": self.options, "ticket": self._ticket}

    @staticmethod
    def from_pickle(values: dict[str, Any]) -> "Address":
        if "url" in values:
            return Address(**values)
        if values["ticket"] not in _by_ticket:
            raise PackError(
                f"{quoted(values['location'])} was opened with storage_options or credentials, which a pickle does not "
                "carry. Open it in this process, or give the client its settings through the environment."
            )
        return _by_ticket[values["ticket"]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Address.from_pickle, (self.to_pickle(),)

    def censored(self, text: str) -> str:
        """For what a client or a server says."""
        for secret in sorted(_texts_in(self.options), key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return with_safe_urls(text)

    def _check(self) -> None:
        protocol, _, rest = self.folder.partition("://")
        has_password = without_credentials(self.folder) != self.folder
        if not rest:
            raise UsageError(f"The URL {protocol}// names no place. Write it as in s3://bucket/train.pack.")
        if without_credentials(self.folder) != self.location:
            raise UsageError(f"{quoted(self.location)} has a '?' in its password. Write that as %3F.")
        if self.query and protocol not in ("http", "https"):
            raise UsageError(f"{quoted(self.location)} goes on with a '?', which only HTTP takes. Use another name.")
        if has_password and protocol in ("s3", "s3a", "gs", "gcs"):
            raise UsageError(
                f"{quoted(self.location)} was given with keys in it. Put those in the environment or storage_options."
            )


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            if not _PUBLIC_OPTION.search(str(name)):
                yield from _texts_in(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts_in(inner)

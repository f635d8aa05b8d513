"""Checking that what is given as a path is one."""

import os
import re

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted
from packfmt.base.urls import is_url

_LOCAL = "file://"
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+:)[/\\]")  # one slash, since pathlib joins the two


def is_remote(path: object) -> bool:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    return is_url(text) and not str(text).startswith(_LOCAL)


def local_path(path: str | os.PathLike[str]) -> str:
    """The absolute path. A URL is refused, since it would be taken for a folder called "s3:"."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"This takes a path, not a {type(path).__name__}. A whole pack's is `pack.path`.")
    text = os.fspath(path).removeprefix(_LOCAL)
    if is_url(text):
        raise UsageError(
            f"{quoted(text)} is a URL, and this needs a mounted file system. `packfmt copy` moves packs to or from one."
        )
    scheme = _SCHEME.match(text)
    if scheme and not os.path.isdir(scheme[1]):
        raise UsageError(f"This is a URL that lacks a slash after {scheme[1]!r}. Add it. In Python, a Path drops it.")
    return os.path.abspath(text)

"""Checking that what is given as a path is one."""

import os
import re

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+:)/")  # one slash, since pathlib joins the two


def local_path(path: str | os.PathLike[str]) -> str:
    """The absolute path. A URL is refused, since it would be taken for a folder called "s3:"."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"This takes a path, not a {type(path).__name__}. A whole pack's is `pack.path`.")
    if (scheme := _SCHEME.match(os.fspath(path))) and not os.path.isdir(scheme[1]):
        raise UsageError(f"{quoted(path)} is a URL. packfmt needs a folder on a mounted file system.")
    return os.path.abspath(path)

"""Globs and ranges."""

import glob
import os
import re
from collections.abc import Callable

import bracex
from wcmatch import glob as wcglob

from packfmt.base.errors import PackError
from packfmt.base.text import quoted

_MOST_FILES = 1_000_000


def files_named(pattern: str) -> list[str]:
    """The files that a path with * or {0..9} stands for. Each that a range names must exist."""
    try:
        paths = bracex.expand(pattern, keep_escapes=True, limit=_MOST_FILES)
    except bracex.ExpansionLimitException:
        raise PackError(f"{quoted(pattern)} names more than {_MOST_FILES:,} files. Check its range.") from None
    files = []
    for path in paths:
        found = [path] if os.path.isfile(path) else sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))
        if not found and os.path.exists(path):
            raise PackError(f"{quoted(path)} is not a plain file, and a source is read twice. Save it to a file first.")
        if not found:
            raise PackError(f"{quoted(path)} does not exist. Check the path.")
        files += found
    return files


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """A pattern with "/" is matched against the whole path, where * stays within a folder; others against the name."""
    flags = wcglob.GLOBSTAR | wcglob.DOTGLOB | wcglob.FORCEUNIX | (0 if "/" in pattern else wcglob.MATCHBASE)
    return wcglob.compile(re.sub(r"\*\*(?=[^/])", "**/*", pattern.removeprefix("./")), flags=flags).match

"""Sizes and names, to and from the text that people read and type."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence

from packfmt.base.errors import UsageError
from packfmt.base.urls import without_credentials

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(ib|b|i)?|b)?\s*")


def parse_size(name: str, value: int | str, least: int = 1) -> int:
    """Bytes from an integer or a text such as "512MiB". MB is 10**6; MiB and a bare M are 2**20."""
    match = _SIZE.fullmatch(str(value).lower())
    if not match:
        raise UsageError(f'{name} must be a number of bytes or a size such as "512MiB", not {value!r}.')
    number, prefix, unit = match.groups()
    base = 1000 if unit == "b" else 1024
    size = int(float(number) * base ** " kmgt".index(prefix or " "))
    if size < least:
        raise UsageError(f"{name} must be at least {size_text(least)}, not {value!r}.")
    return size


def size_text(size: float) -> str:
    if size < KIB:
        return f"{size:.0f} B"
    for unit in ("KiB", "MiB", "GiB", "TiB"):  # noqa: B007
        size /= KIB
        if size < KIB:
            break
    return f"{size:.1f} {unit}"


def printable(text: object) -> str:
    """Users' text with control characters spelled out, so that a terminal shows it and does not obey it."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quoted(path: str | os.PathLike[str]) -> str:
    """A path as it would be typed in a shell, for messages and the commands that they suggest."""
    text = without_credentials(os.fspath(path))
    return printable(subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some_of(names: Sequence[object], most: int = 5) -> str:
    """The first few of a list that may be long."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name) for name in names[:most]) + more

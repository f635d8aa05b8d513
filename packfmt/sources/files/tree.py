"""A tree of files, in a folder or an archive, and choosing files by globs and ranges."""

import errno
import glob
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import IO, Any, NamedTuple, TypeVar

import bracex
from wcmatch import glob as wcglob

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import quoted
from packfmt.storage.files import with_retries

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
Result = TypeVar("Result")
_MOST_FILES = 1_000_000


class Entry(NamedTuple):
    name: str
    """The path in the tree, with "/"."""
    kind: str
    size: int
    stamp: int
    where: Any = None


class Tree(ABC):
    name: str
    """For messages."""
    entries: list[Entry]
    top_folders: set[str]
    ignored: Counter[str]
    is_archive = False

    @abstractmethod
    def reading_order(self, entries: Sequence[Entry]) -> NDArray:
        """The indices that put entries in the order in which they lie."""

    @abstractmethod
    def stage(self, entries: Sequence[Entry], spool_folder: str | None) -> list[Opener]:
        """Get ready to read entries. Called on one thread, in reading order; the openers may go to others."""

    def sample(self, among: Iterable[Entry], most: int) -> list[Entry]:
        """From all over a folder, or from the start of an archive, which is quick to reach."""
        entries = list(dict.fromkeys(among))
        if self.is_archive:
            return [entries[at] for at in self.reading_order(entries)[:most]]
        count = min(len(entries), most)
        return [entries[number * len(entries) // count] for number in range(count)]

    def close(self) -> None:  # noqa: B027
        """Release what `stage` opened."""

    def read(self, entry: Entry) -> bytes:
        """One file on its own."""
        with closing(self), self.stage([entry], None)[0]() as file:
            return file.read()

    def look_into(self, entries: Sequence[Entry], look: Callable[[IO[bytes]], Result]) -> dict[Entry, Result]:
        """Before a build. Bad files are left out, since the build will name them."""

        def attempt(entry: Entry) -> Result:
            with self.stage([entry], None)[0]() as file:
                return look(file)

        found = {}
        with closing(self):
            for entry in (entries[at] for at in self.reading_order(entries)):
                try:
                    found[entry] = with_retries(partial(attempt, entry))
                except BadMediaError:
                    pass
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.EACCES, errno.EIO):
                        raise
        return found


def files_named(pattern: str) -> list[str]:
    """The files that a path with * or {0..9} stands for. Each that a range names must exist."""
    try:
        paths = bracex.expand(pattern.replace(os.sep, "/"), keep_escapes=True, limit=_MOST_FILES)
    except bracex.ExpansionLimitException:
        raise PackError(f"{quoted(pattern)} names more than {_MOST_FILES:,} files. Check its range.") from None
    files = []
    for path in paths or [pattern]:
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

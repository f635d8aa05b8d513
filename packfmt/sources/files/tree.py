"""A tree of files, in a folder or an archive."""

import errno
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from typing import IO, Any, NamedTuple, TypeVar

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.storage.files import with_retries

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
Result = TypeVar("Result")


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

    def sample(self, entries: Sequence[Entry], most: int) -> list[Entry]:
        """From all over a folder, or from the start of an archive, which is quick to reach."""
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

    def look_into(self, entry: Entry, look: Callable[[IO[bytes]], Result]) -> Result | None:
        """None for a bad file, which the build will name."""

        def attempt() -> Result:
            with self.stage([entry], None)[0]() as file:
                return look(file)

        try:
            return with_retries(attempt)
        except BadMediaError:
            return None
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EACCES, errno.EIO):
                raise
            return None

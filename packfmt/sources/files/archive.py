"""Tar and zip files as a tree, read where they lie."""

import contextlib
import io
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.sources.files.compression import DAMAGE
from packfmt.sources.files.containers import Tar, Zip, open_archive
from packfmt.sources.files.kinds import ARCHIVE_SUFFIX, IMAGE, LEFTOVER, is_leftover, kind_by_content, kind_by_name
from packfmt.sources.files.tree import Entry, Opener, Tree
from packfmt.sources.source import file_stamp

_HELD_IN_MEMORY = 16 * MIB


class Archives(Tree):
    """One or more archives, or the folder `inside` them. A lone folder that wraps all else is looked through.

    An entry lies `where` its archive's number, its offset and what that archive needs to find it.
    """

    is_archive = True

    def __init__(self, name: str, paths: Sequence[str], inside: str = "") -> None:
        self.name, self._paths = name, [os.path.abspath(path) for path in paths]
        self.ignored = Counter()
        self._open: tuple[int, Tar | Zip] | None = None
        entries: dict[tuple[int, str], Entry] = {}
        folders: set[str] = set()
        for number, path in enumerate(self._paths):
            stamp = hash(file_stamp(path))
            with _damage_of(path), contextlib.closing(open_archive(path)) as archive:
                for raw_name, size, offset, info, head in archive.members(self.ignored):
                    parts = [part for part in raw_name.split("/") if part not in ("", ".")]
                    is_folder = raw_name.endswith("/")
                    above = parts if is_folder else parts[:-1]
                    if any(is_leftover(part, is_folder=True) for part in above if part != ".."):
                        self.ignored[LEFTOVER] += 0 if is_folder else 1
                    elif parts and not is_folder and is_leftover(parts[-1], is_folder=False):
                        self.ignored[LEFTOVER] += 1
                    elif is_folder:
                        folders.add("/".join(parts) + "/")
                    elif parts:
                        member = "/".join(parts)
                        if (number, member) in entries:
                            self.ignored["replaced by a later member of the same name"] += 1
                        kind = kind_by_name(member) or kind_by_content(head)
                        entries[number, member] = Entry(member, kind, size, stamp, (number, offset, info))
        self.ignored = +self.ignored
        names = {*(entry.name for entry in entries.values()), *folders} - {"/"}
        prefix = self._prefix(names, inside)
        self.entries = [e._replace(name=e.name[len(prefix) :]) for e in entries.values() if e.name.startswith(prefix)]
        self.top_folders = _top_folders({name[len(prefix) :] for name in names if name.startswith(prefix)})

    @property
    def archive_names(self) -> list[str]:
        """Each archive's path below the folder that they share, without its suffix."""
        root = os.path.commonpath(list(map(os.path.dirname, self._paths)))
        return [ARCHIVE_SUFFIX.sub("", os.path.relpath(path, root)).replace(os.sep, "/") for path in self._paths]

    def put_in_folders(self, folders: Sequence[str]) -> None:
        """One for each archive, or "" for none."""
        self.entries = [e._replace(name=f"{folders[e.where[0]]}/{e.name}".lstrip("/")) for e in self.entries]
        self.top_folders = _top_folders({entry.name for entry in self.entries})

    def _prefix(self, names: set[str], inside: str) -> str:
        tops = _top_folders(names)
        wrapper = f"{min(tops)}/" if len(tops) == 1 and not any(kind_by_name(n) for n in names if "/" not in n) else ""
        if not inside:
            return wrapper
        for prefix in (f"{inside}/", f"{wrapper}{inside}/"):
            if any(name.startswith(prefix) for name in names):
                return prefix
        below = _top_folders({name.removeprefix(wrapper) for name in names})
        raise PackError(
            f"{quoted(self._paths[0])} has no folder {inside!r}. "
            f"Choose one of {some_of(sorted(wrapper + top for top in below), 10) or 'none: give the archive itself'}."
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": None}

    def reading_order(self, entries: Sequence[Entry]) -> NDArray:
        return np.array(sorted(range(len(entries)), key=lambda at: entries[at].where[:2]), np.int64)

    def stage(self, entries: Sequence[Entry], spool_folder: str | None) -> list[Opener]:
        # Images share a file, so that a long burst takes little memory and one descriptor.
        shared = _Spool(spool_folder)
        openers: dict[int, Opener] = {}
        for at in self.reading_order(entries).tolist():
            number, _, info = entries[at].where
            spool = shared if entries[at].kind == IMAGE else _Spool(spool_folder)
            with _damage_of(self._paths[number]):
                if not self._open or self._open[0] != number:
                    self.close()
                    self._open = number, open_archive(self._paths[number])
                openers[at] = spool.add(partial(self._open[1].copy, info, spool_folder), is_alone=spool is not shared)
        return [openers[at] for at in range(len(entries))]

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None


class _Spool:
    def __init__(self, folder: str | None) -> None:
        self._file: Any = tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY, dir=folder)  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def add(self, copy: Callable[[IO[bytes]], None], *, is_alone: bool) -> Opener:
        start = self._file.tell()
        try:
            copy(self._file)
        except BadMediaError as error:
            return partial(_refuse, str(error))
        return self._whole if is_alone else partial(self._part, start, self._file.tell() - start)

    @contextlib.contextmanager
    def _whole(self) -> Iterator[IO[bytes]]:
        self._file.seek(0)
        yield self._file

    def _part(self, start: int, size: int) -> IO[bytes]:
        self._file.seek(start)
        return io.BytesIO(self._file.read(size))


def _refuse(reason: str) -> IO[bytes]:
    raise BadMediaError(reason)


@contextlib.contextmanager
def _damage_of(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, *DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise PackError(f"{quoted(path)} is not a sound archive: {error}. Copy or download it again.") from error


def _top_folders(names: set[str]) -> set[str]:
    return {name.partition("/")[0] for name in names if "/" in name}

"""Tar and zip files as a tree, read where they lie."""

import contextlib
import io
import os
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.sources.files.kinds import (
    ARCHIVE_SUFFIX,
    DAMAGE,
    HEAD_BYTES,
    IMAGE,
    LEFTOVER,
    decompressed,
    is_leftover,
    kind_by_content,
    kind_by_name,
)
from packfmt.sources.files.tree import Entry, Opener, Tree
from packfmt.sources.source import file_stamp
from packfmt.storage.files import open_regular

_HELD_IN_MEMORY = 16 * MIB
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")

Member = tuple[str, int, int, Any, bytes]
"""Name, size, offset, what `copy` needs, and its first bytes if its name does not tell its kind."""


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
            with _damage_of(path), contextlib.closing(_open_archive(path)) as archive:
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
                    self._open = number, _open_archive(self._paths[number])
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


class _Stream:
    """A file's bytes, decompressed if need be. It remembers its last read, which is how a tar's end is checked."""

    def __init__(self, path: str) -> None:
        self._raw = open(open_regular(path), "rb")  # noqa: SIM115
        self.file = decompressed(self._raw)
        self.is_compressed = self.file is not self._raw
        self.seek, self.tell, self.close = self.file.seek, self.file.tell, self._raw.close
        self.last_read = b""

    def read(self, size: int) -> bytes:
        self.last_read = self.file.read(size)
        return self.last_read


class Tar:
    def __init__(self, path: str) -> None:
        self._path, self._stream = path, _Stream(path)
        self._unpacked: IO[bytes] | None = None
        stream: Any = self._stream
        try:
            self._tar = tarfile.TarFile(fileobj=stream, encoding="utf-8")
        except BaseException:
            self._stream.close()
            raise

    def members(self, ignored: Counter[str]) -> Iterator[Member]:
        """tarfile would search all members for each link."""
        files: dict[str, Member] = {}
        links: dict[str, str] = {}
        for info in self._tar:
            name = posixpath.normpath(info.name)
            if info.isdir():
                yield info.name + "/", 0, 0, None, b""
            elif info.isreg():
                head = b"" if kind_by_name(name) else self._stream.read(min(HEAD_BYTES, info.size))
                files[name] = (info.name, info.size, info.offset_data, info, head)
                yield files[name]
            elif info.islnk() or info.issym():
                folder = posixpath.dirname(name) if info.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(folder, info.linkname))
            else:
                ignored["pipes and devices"] += 1
        if self._stream.last_read != bytes(512):  # tarfile takes a damaged header for the end
            raise tarfile.ReadError("it is cut short, or a header is damaged")
        while self._stream.is_compressed and self._stream.read(MIB):  # reaches the checksum
            pass
        for name, target in links.items():
            for _ in range(8):
                target = links.get(target, target)
            if target in files:
                yield name, *files[target][1:]
            elif kind_by_name(name):
                yield name, 0, -1, None, b""
            else:
                ignored["links to folders or out of the archive"] += 1

    def copy(self, info: tarfile.TarInfo | None, spool_folder: str | None, out: IO[bytes]) -> None:
        if info is None:
            raise BadMediaError("it is a link to a file that is not in the archive")
        if self._stream.is_compressed and not self._unpacked and info.offset_data < self._stream.tell():
            # Going back means decompressing from the start. Do that once, not for every record.
            self._unpacked = tempfile.TemporaryFile(dir=spool_folder)  # noqa: SIM115
            with contextlib.closing(_Stream(self._path)) as whole:
                shutil.copyfileobj(whole.file, self._unpacked, MIB)
            self._unpacked.seek(0)
            self._tar = tarfile.TarFile(fileobj=self._unpacked, encoding="utf-8")
        file: Any = self._tar.extractfile(info)
        shutil.copyfileobj(file, out, min(max(info.size, 1), MIB))

    def close(self) -> None:
        self._stream.close()
        if self._unpacked:
            self._unpacked.close()


class Zip:
    def __init__(self, path: str) -> None:
        self._zip = zipfile.ZipFile(path)

    def members(self, ignored: Counter[str]) -> Iterator[Member]:
        for number, info in enumerate(self._zip.infolist()):
            name, head = info.filename.replace("\\", "/"), b""
            if not info.flag_bits & 0x800:  # many tools write UTF-8 and do not say so
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if info.flag_bits & 1:
                raise PackError(f"{quoted(self._zip.filename or '')} is encrypted. Unpack it first.")
            if not name.endswith("/") and not kind_by_name(name):
                with contextlib.suppress(NotImplementedError, *DAMAGE), self._zip.open(info) as file:
                    head = file.read(HEAD_BYTES)
            yield name, info.file_size, info.header_offset, number, head

    def copy(self, number: int, spool_folder: str | None, out: IO[bytes]) -> None:
        try:
            with self._zip.open(self._zip.infolist()[number]) as file:
                shutil.copyfileobj(file, out, MIB)
        except NotImplementedError as error:
            raise BadMediaError("it is compressed in a way that Python does not read; unpack the archive") from error
        except DAMAGE as error:
            raise BadMediaError(f"it cannot be unpacked ({error})") from error

    def close(self) -> None:
        self._zip.close()


def _open_archive(path: str) -> Tar | Zip:
    with open(open_regular(path), "rb") as file:
        return Zip(path) if file.read(4) in ZIP_MAGICS else Tar(path)

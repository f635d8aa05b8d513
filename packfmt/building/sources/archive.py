"""Tar and zip files as a tree, read where they lie."""

import bz2
import contextlib
import gzip
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import zstandard

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.building.sources.source import file_stamp
from packfmt.building.sources.tree import (
    HEAD_BYTES,
    LEFTOVER,
    Entry,
    Opener,
    Tree,
    is_leftover,
    kind_by_content,
    kind_by_name,
)
from packfmt.system.files import open_regular

ARCHIVE_NAME = re.compile(r".*\.(zip|tar(\.(gz|bz2|xz|zst))?|tgz|tbz2|txz)", re.I | re.S)
_DECOMPRESSORS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": zstandard.open,
}
DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
)
_HELD_IN_MEMORY = 16 * MIB

Member = tuple[str, int, int, bytes]
"""Name, size, where it lies in its archive, and its first bytes if its name does not tell its kind."""


def is_archive(path: str) -> bool:
    """By content."""
    with contextlib.suppress(OSError, *DAMAGE), contextlib.closing(_Stream(path)) as stream:
        head = stream.read(512)
        return head[257:262] == b"ustar" or head[:4] in (b"PK\x03\x04", b"PK\x05\x06")
    return False


class Archives(Tree):
    """One or more archives, or the folder `inside` them. A lone folder that wraps all else is looked through."""

    is_archive = True

    def __init__(self, name: str, paths: Sequence[str], inside: str = "") -> None:
        self.name, self._paths = name, [os.path.abspath(path) for path in paths]
        self.ignored = Counter()
        self._open: tuple[int, _Tar | _Zip] | None = None
        entries: dict[tuple[int, str], Entry] = {}
        folders: set[str] = set()
        for number, path in enumerate(self._paths):
            stamp = hash(file_stamp(path))
            with _damage_of(path), contextlib.closing(_open_archive(path)) as archive:
                for raw_name, size, where, head in archive.members(self.ignored):
                    parts = [part for part in raw_name.split("/") if part not in ("", ".")]
                    is_folder = raw_name.endswith("/")
                    if any(
                        is_leftover(p, is_folder=is_folder or n < len(parts))
                        for n, p in enumerate(parts, 1)
                        if p != ".."
                    ):
                        self.ignored[LEFTOVER] += not is_folder
                    elif is_folder:
                        folders.add("/".join(parts) + "/")
                    elif parts:
                        member = "/".join(parts)
                        self.ignored["replaced by a later member of the same name"] += (number, member) in entries
                        kind = kind_by_name(member) or kind_by_content(head)
                        entries[number, member] = Entry(member, kind, size, stamp, (number, where))
        self.ignored = +self.ignored
        names = {*(entry.name for entry in entries.values()), *folders} - {"/"}
        prefix = self._prefix(names, inside)
        self.entries = [e._replace(name=e.name[len(prefix) :]) for e in entries.values() if e.name.startswith(prefix)]
        self.top_folders = _top_folders({name[len(prefix) :] for name in names if name.startswith(prefix)})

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
        return np.array(sorted(range(len(entries)), key=lambda at: entries[at].where), np.int64)

    def stage(self, entries: Sequence[Entry], spool_folder: str | None) -> list[Opener]:
        # All go into one file, so that a long burst takes little memory and one descriptor.
        spool = _Spool(spool_folder)
        openers: dict[int, Opener] = {}
        for at in self.reading_order(entries).tolist():
            (number, where), size = entries[at].where, entries[at].size
            if not self._open or self._open[0] != number:
                self.close()
                self._open = number, _open_archive(self._paths[number])
            with _damage_of(self._paths[number]):
                openers[at] = spool.add(partial(self._open[1].copy, where, size, spool_folder))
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

    def add(self, copy: Callable[[IO[bytes]], None]) -> Opener:
        start = self._file.tell()
        try:
            copy(self._file)
        except BadMediaError as error:
            return partial(_refuse, str(error))
        return partial(self._opened, start, self._file.tell())

    def _opened(self, start: int, stop: int) -> IO[bytes]:
        """tarfile's window onto a part of a file serves for any file."""
        info = tarfile.TarInfo()
        info.offset_data, info.size = start, stop - start
        holder: Any = SimpleNamespace(fileobj=self._file)
        return tarfile.ExFileObject(holder, info)


def _refuse(reason: str) -> IO[bytes]:
    raise BadMediaError(reason)


class _Stream:
    """A file's bytes, decompressed if need be. It remembers its last read, which is how a tar's end is checked."""

    def __init__(self, path: str) -> None:
        with open(open_regular(path), "rb") as file:
            head = file.read(8)
        opener = next((opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        self.is_compressed = opener is not None
        self.file = opener(path) if opener else open(path, "rb", buffering=0)  # noqa: SIM115
        self.seek, self.tell, self.close = self.file.seek, self.file.tell, self.file.close
        self.last_read = b""

    def read(self, size: int) -> bytes:
        self.last_read = self.file.read(size)
        return self.last_read


class _Tar:
    def __init__(self, path: str) -> None:
        self._path, self._stream = path, _Stream(path)
        self._unpacked: IO[bytes] | None = None

    def members(self, ignored: Counter[str]) -> Iterator[Member]:
        files: dict[str, Member] = {}
        links: dict[str, str] = {}
        stream: Any = self._stream
        with tarfile.TarFile(fileobj=stream, encoding="utf-8") as tar:
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                name = posixpath.normpath(info.name)
                if info.isdir():
                    yield info.name + "/", 0, 0, b""
                elif info.isreg() and not info.issparse():
                    head = b"" if kind_by_name(name) else stream.read(min(HEAD_BYTES, info.size))
                    files[name] = (info.name, info.size, info.offset_data, head)
                    yield files[name]
                elif info.islnk() or info.issym():
                    links[name] = posixpath.normpath(
                        posixpath.join(posixpath.dirname(name) * info.issym(), info.linkname)
                    )
                else:
                    ignored["pipes, devices and sparse files"] += 1
        if stream.last_read != bytes(512):  # tarfile takes a damaged header for the end
            raise tarfile.ReadError("it is cut short, or a header is damaged")
        while stream.is_compressed and stream.read(MIB):  # reaches the checksum
            pass
        for name, target in links.items():
            for _ in range(8):
                target = links.get(target, target)
            if target in files:
                yield name, *files[target][1:]
            elif kind_by_name(name):
                yield name, 0, -1, b""
            else:
                ignored["links to folders or out of the archive"] += 1

    def copy(self, offset: int, size: int, spool_folder: str | None, out: IO[bytes]) -> None:
        if offset < 0:
            raise BadMediaError("it is a link to a file that is not in the archive")
        if self._stream.is_compressed and not self._unpacked and offset < self._stream.tell():
            # Going back means decompressing from the start. Do that once, not for every record.
            self._unpacked = tempfile.TemporaryFile(dir=spool_folder)  # noqa: SIM115
            with contextlib.closing(_Stream(self._path)) as whole:
                shutil.copyfileobj(whole.file, self._unpacked, MIB)
        file = self._unpacked or self._stream.file
        file.seek(offset)
        while size:
            if not (data := file.read(min(size, MIB))):
                raise EOFError("it is cut short")
            out.write(data)
            size -= len(data)

    def close(self) -> None:
        self._stream.close()
        if self._unpacked:
            self._unpacked.close()


class _Zip:
    def __init__(self, path: str) -> None:
        self._zip = zipfile.ZipFile(path)
        self._at = {info.header_offset: info for info in self._zip.infolist()}

    def members(self, ignored: Counter[str]) -> Iterator[Member]:
        for info in self._zip.infolist():
            name, head = info.filename.replace("\\", "/"), b""
            if not info.flag_bits & 0x800:  # many tools write UTF-8 and do not say so
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if info.flag_bits & 1:
                raise PackError(f"{quoted(self._zip.filename or '')} is encrypted. Unpack it first.")
            if not name.endswith("/") and not kind_by_name(name):
                with contextlib.suppress(NotImplementedError, *DAMAGE), self._zip.open(info) as file:
                    head = file.read(HEAD_BYTES)
            yield name, info.file_size, info.header_offset, head

    def copy(self, offset: int, size: int, spool_folder: str | None, out: IO[bytes]) -> None:
        try:
            with self._zip.open(self._at[offset]) as file:
                shutil.copyfileobj(file, out, MIB)
        except (NotImplementedError, *DAMAGE) as error:
            raise BadMediaError(f"it cannot be unpacked ({error})") from error

    def close(self) -> None:
        self._zip.close()


def _open_archive(path: str) -> _Tar | _Zip:
    with open(open_regular(path), "rb") as file:
        return _Zip(path) if file.read(4) in (b"PK\x03\x04", b"PK\x05\x06") else _Tar(path)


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

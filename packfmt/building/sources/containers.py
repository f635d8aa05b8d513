"""Listing and copying the members of one tar or zip file."""

import bz2
import contextlib
import gzip
import lzma
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, quoted
from packfmt.building.sources.tree import (
    HEAD_BYTES,
    kind_by_name,
)
from packfmt.storage.files import open_regular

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

Member = tuple[str, int, int, bytes]
"""Name, size, where it lies in its archive, and its first bytes if its name does not tell its kind."""


def is_archive(path: str) -> bool:
    """By content."""
    with contextlib.suppress(OSError, *DAMAGE), contextlib.closing(_Stream(path)) as stream:
        head = stream.read(512)
        return head[257:262] == b"ustar" or head[:4] in (b"PK\x03\x04", b"PK\x05\x06")
    return False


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


class Tar:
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


class Zip:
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


def open_archive(path: str) -> Tar | Zip:
    with open(open_regular(path), "rb") as file:
        return Zip(path) if file.read(4) in (b"PK\x03\x04", b"PK\x05\x06") else Tar(path)

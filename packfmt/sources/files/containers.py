"""Listing and opening the members of one tar or zip file."""

import contextlib
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from packfmt.base.errors import BadMediaError, PackError
from packfmt.base.text import MIB, quoted
from packfmt.sources.files.compression import DAMAGE, decompressed
from packfmt.sources.files.kinds import HEAD_BYTES, kind_by_name
from packfmt.storage.files import open_regular

ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")

Member = tuple[str, int, int, Any, bytes]
"""Name, size, offset, what `copy` needs, and its first bytes if its name does not tell its kind."""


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

    def seekable(self) -> bool:
        return True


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


def open_archive(path: str) -> Tar | Zip:
    with open(open_regular(path), "rb") as file:
        return Zip(path) if file.read(4) in ZIP_MAGICS else Tar(path)

"""Files that may be compressed, whatever their names say."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import filetype
import zstandard

from packfmt.sources.files.kinds import HEAD_BYTES

_DAMAGED_STREAM = (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, *_DAMAGED_STREAM)

_READERS: dict[str | None, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False),
}


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file itself, if it is not compressed."""
    found = filetype.archive_match(file.read(HEAD_BYTES))
    file.seek(0)
    reader = _READERS.get(found and found.extension)
    return reader(file) if reader else file

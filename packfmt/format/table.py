"""Named, checksummed arrays with a JSON directory: the footer of a shard, and the whole of an index."""

import struct
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from packfmt.base.arrays import NDArray
from packfmt.base.limits import MAX_DOCUMENT_BYTES, check_document_size, dump_json, expect, parse_json

VERSION = 1
ALIGNMENT = 64
SHARD_MAGIC = b"\x89PKFMTs\n"
INDEX_MAGIC = b"\x89PKFMTi\n"
HEADER_SIZE = 64
TRAILER = struct.Struct("<QQ8s")  # the directory's size and checksum, and the magic


class Output(Protocol):
    size: int

    def write(self, data: Any) -> None: ...


def header(magic: bytes) -> bytes:
    return (magic + struct.pack("<I", VERSION)).ljust(HEADER_SIZE, b"\0")


def write_table(
    file: Output, magic: bytes, arrays: Iterable[tuple[str, Iterable[NDArray]]], metadata: dict[str, Any]
) -> str:
    """End a file with arrays, each given in pieces, and their directory. Returns the file's digest."""
    entries = {}
    for name, parts in arrays:
        file.write(bytes(-file.size % ALIGNMENT))
        offset = file.size
        checksum = xxh3_64(seed=offset)
        for part in parts:
            data = np.ascontiguousarray(part).view(np.uint8).data
            checksum.update(data)
            file.write(data)
        entries[name] = [offset, file.size - offset, checksum.hexdigest()]
    directory = dump_json({**metadata, "arrays": entries})
    check_document_size(len(directory))
    digest = xxh3_64_intdigest(directory, seed=file.size)
    file.write(directory + TRAILER.pack(len(directory), digest, magic))
    return f"{digest:016x}"


def directory_start(data: NDArray) -> int:
    """As a file's trailer has it, unchecked."""
    size = TRAILER.unpack(data[-TRAILER.size :].tobytes())[0] if len(data) >= TRAILER.size else 0
    return len(data) - TRAILER.size - min(size, MAX_DOCUMENT_BYTES)


class Table:
    """A table at the end of a mapped file. Every method raises ValueError for damage."""

    def __init__(self, data: NDArray, magic: bytes) -> None:
        end = len(data) - TRAILER.size
        if end < HEADER_SIZE:
            raise ValueError("it is cut short")
        size, digest, found_magic = TRAILER.unpack(data[end:].tobytes())
        if found_magic != magic or size > min(end - HEADER_SIZE, MAX_DOCUMENT_BYTES):
            raise ValueError("its end is cut off or damaged")
        self._directory_start = end - size
        directory = data[end - size : end].tobytes()
        if xxh3_64_intdigest(directory, seed=end - size) != digest:
            raise ValueError("its directory fails its checksum")
        self.data = data
        self.magic = magic
        self.digest = f"{digest:016x}"
        self.metadata: dict[str, Any] = expect(parse_json(directory), dict, "the directory")
        self._entries: dict[str, Any] = expect(self.metadata.get("arrays"), dict, "the list of arrays")
        self._checked: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def span(self, name: str) -> tuple[int, int]:
        entry = self._entries.get(name)
        if not isinstance(entry, list) or len(entry) != 3:
            raise ValueError(f"the array {name!r} is not listed")
        start = expect(entry[0], int, "an array's offset")
        stop = start + expect(entry[1], int, "an array's size")
        if start % ALIGNMENT or stop > self._directory_start:
            raise ValueError(f"the array {name!r} lies outside the table")
        return start, stop

    def first_array(self) -> int:
        """Where the arrays start."""
        return min((self.span(name)[0] for name in self._entries), default=self._directory_start)

    def array(self, name: str, dtype: Any, count: int | None = None, *, check: bool = True) -> NDArray:
        """A view of an array, checked whole the first time that it is asked for."""
        start, stop = self.span(name)
        itemsize = np.dtype(dtype).itemsize
        if (stop - start) % itemsize or (count is not None and stop - start != count * itemsize):
            raise ValueError(f"the array {name!r} has the wrong length")
        if check and name not in self._checked:
            if f"{xxh3_64_intdigest(self.data[start:stop].data, seed=start):016x}" != self._entries[name][2]:
                raise ValueError(f"the array {name!r} fails its checksum")
            self._checked.add(name)
        values: NDArray = self.data[start:stop].view(dtype)
        return values

    def check_every_byte(self) -> int:
        """Check the header, the arrays and the padding between them. Returns where the first array starts."""
        if self.data[:HEADER_SIZE].tobytes() != header(self.magic):
            raise ValueError("its header is damaged")
        spans = sorted(self.span(name) for name in self._entries)
        for name in self._entries:
            self.array(name, np.uint8)
        ends = [start for start, _ in spans[1:]] + [self._directory_start]
        if any(self.data[stop:end].any() for (_, stop), end in zip(spans, ends, strict=False)):
            raise ValueError("the padding between its arrays is damaged")
        return self.first_array()

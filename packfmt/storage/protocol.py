"""What packfmt needs from the place where a pack lies."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from packfmt.base.arrays import NDArray


class ReadLimits(NamedTuple):
    request_bytes: int
    """A longer stretch is read in several requests."""
    merged_gap: int
    """Extents this close together are read in one request, with the bytes between them."""


class Read(NamedTuple):
    """One request. In a ReadPlan it covers the neighbouring extents `first` to `stop`."""

    name: str
    offset: int
    size: int
    address: int
    """Where the read starts, counting through all the files of the pack."""
    first: int = 0
    stop: int = 0


class Device(NamedTuple):
    """Packs on an equal device share one queue of reads."""

    name: str
    may_spin: bool
    """If so, `name` is a local folder, through which its readers take turns."""


class Storage(Protocol):
    """The files of one pack. Any thread may call it, it holds nothing open, and a failure is an OSError."""

    location: str
    limits: ReadLimits

    def device(self) -> Device: ...

    def names(self) -> list[str]: ...

    def size(self, name: str) -> int: ...

    def read(self, name: str, offset: int, size: int, *, keep: bool = True) -> memoryview:
        """A range, or what the file has of it, valid until this thread's next call. `keep` lets a cache hold it."""

    def read_each(self, name: str, offsets: NDArray, sizes: NDArray) -> list[bytes]:
        """Ranges that are cached, or a single one, each in bytes of its own."""

    def cached(self, reads: Sequence[Read]) -> list[bool]:
        """Which of these reads, in ascending order, would not reach the device."""

    def map(self, name: str, *, hold: bool = False, editable: bool = False) -> NDArray:
        """A whole file. With `hold`, a build leaves the pack's files in place for as long as the result lives."""

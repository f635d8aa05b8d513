"""What packfmt needs from the place where a pack lies."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB
from packfmt.core.extents import Buffer, Destinations, cut

# A store takes 100 ms or more to the first byte, so its speed comes from requests that overlap.
REQUESTS_IN_FLIGHT, STORE_BYTES_IN_FLIGHT = 64, 128 * MIB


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
    """Reads from an equal device share one queue."""

    name: str
    may_spin: bool
    """If so, `name` is a local folder, through which its readers take turns."""
    is_store: bool = False
    drive: str = ""
    """Devices on one drive are not read side by side."""


class Allocator(Protocol):
    """Gives the memory that extents are read into. arena.py has the loader's."""

    def take(self, size: int) -> NDArray: ...
    def take_each(self, sizes: NDArray) -> list[Buffer]: ...


class Readable(Protocol):
    """The shards of one pack. Any thread may call it, and it holds nothing open.

    A file that is missing or cannot be read is an OSError. A store that cannot be reached is a PackError.
    """

    location: str
    limits: ReadLimits
    is_remote: bool

    def devices(self) -> set[Device]: ...

    def device(self, read: Read) -> Device: ...

    def read(self, name: str, offset: int, size: int, *, keep: bool = True) -> memoryview:
        """A range, or what the file has of it, valid until this thread's next call. `keep` lets a cache hold it."""

    def read_each(self, name: str, offsets: NDArray, sizes: NDArray, into: Destinations = None) -> list[Buffer]:
        """Ranges that are cached or near each other, each in memory of its own. By default, in one request."""
        if not len(offsets):
            return []
        start = int(offsets.min())
        data = self.read(name, start, int((offsets + sizes).max()) - start)
        return cut(data, offsets - start, sizes, into)

    def read_ahead(self, reads: Sequence[Read]) -> None:
        """Queue these reads into the page cache, where there is one, without waiting for them."""
        return

    def cached(self, reads: Sequence[Read]) -> list[bool]:
        """Which of these reads, in ascending order, the page cache holds. The others wait in a device's queue."""
        return [False] * len(reads)

    def forget(self, read: Read) -> bool:
        """Called when its bytes prove damaged. Says whether reading them again may give others."""
        return self.is_remote  # they may have been spoiled on their way


class Storage(Readable, Protocol):
    """All the files of one pack."""

    address: Any
    """What `open_storage` takes, and a pickle holds."""

    def names(self) -> list[str]: ...

    def size(self, name: str) -> int: ...

    def start_of(self, name: str, most: int) -> NDArray:
        """The bytes of a file, up to a limit."""

    def map(self, name: str, *, hold: bool = False, editable: bool = False) -> NDArray:
        """A whole file. With `hold`, a build leaves the pack's files in place for as long as the result lives."""

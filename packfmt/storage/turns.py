"""Taking turns on a spinning disk, between ranks and between unrelated jobs.

Each process that wants the disk posts a note as a one-byte read lock on the disk's mount point.
The byte's offset is the message, and all can read all notes. That needs no write access, file or
server, and the kernel removes a dead process's note. A note that stops being renewed is ignored.
"""

import contextlib
import os
import secrets
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

if sys.platform == "linux":
    import fcntl

_F_OFD_GETLK, _F_OFD_SETLK = 36, 37  # Pythons built on an old C library, such as conda's, lack the names
_HOLDING, URGENT, READING_AHEAD, NEXT_EPOCH = range(4)
_CLOCK_BITS, _READER_BITS = 20, 19
_CLOCK = 1 << _CLOCK_BITS  # milliseconds, wrapping around
_FIRST_NOTE = 1 << 62  # far above any offset that another program would lock
_STALE_MS, _RENEW_MS = 600, 50
_QUIET_SECONDS = 0.05  # longer than a rank pauses between two of its turns
_FLOCK = struct.Struct("@hhqqi4x")


class _Note(NamedTuple):
    """Notes sort in the order in which they get the disk."""

    state: int
    newness: int
    reader: int


class Turns:
    """One reader's place in the queue for the disk that is mounted at `point`."""

    def __init__(self, point: str) -> None:
        self._point, self._reader = point, secrets.randbits(_READER_BITS)
        self._fd = self._posted = self._posted_state = -1
        self._since = self._renewed = 0
        self._lock = threading.Lock()

    def wait(self, need: Callable[[], int], is_stopped: Callable[[], bool]) -> bool:
        """Return when the disk is ours, or False at once if it has no such locks.

        Call `renew` at each sign of progress, and `release` in any case.
        """
        self._since, last_busy = _now(), time.monotonic()
        try:
            self._fd = os.open(self._point, os.O_RDONLY)
            while not is_stopped():
                state = need()
                self._post(state)
                own = _Note(state, -((_now() - self._since) % _CLOCK), self._reader)
                ahead = sum(note < own for note in self._notes())
                if ahead:
                    last_busy = time.monotonic()
                elif state != NEXT_EPOCH or time.monotonic() - last_busy > _QUIET_SECONDS:
                    self._post(_HOLDING)
                    if not any(note.state == _HOLDING for note in self._notes()):
                        break
                    self._post(state)
                time.sleep(0.001 + secrets.randbelow(500) / 1e6 if ahead <= 1 else 0.01)
        except OSError:  # a file system or a sandbox without such locks
            self.release()
            return False
        return True

    def renew(self) -> None:
        """May be called on any thread."""
        with self._lock, contextlib.suppress(OSError):
            if self._fd >= 0:
                self._post(_HOLDING)

    def release(self) -> None:
        with self._lock:
            fd = self._fd
            self._fd = self._posted = self._posted_state = -1
        if fd >= 0:
            with contextlib.suppress(OSError):  # a forked child would keep it alive past the close
                _lock(fd, _F_OFD_SETLK, fcntl.F_UNLCK, _FIRST_NOTE, 0)
            os.close(fd)

    def _post(self, state: int) -> None:
        now = _now()
        if state == self._posted_state and (now - self._renewed) % _CLOCK < _RENEW_MS:
            return
        offset = _FIRST_NOTE | ((self._reader << 2 | state) << _CLOCK_BITS | self._since) << _CLOCK_BITS | now
        _lock(self._fd, _F_OFD_SETLK, fcntl.F_RDLCK, offset, 1)
        if self._posted not in (-1, offset):
            _lock(self._fd, _F_OFD_SETLK, fcntl.F_UNLCK, self._posted, 1)
        self._posted, self._posted_state, self._renewed = offset, state, now

    def _notes(self) -> Iterator[_Note]:
        """The other processes' fresh notes. The kernel names one lock per question, so ask on either side of each."""
        ranges = [(_FIRST_NOTE, _FIRST_NOTE + (1 << 61))]
        while ranges:
            low, high = ranges.pop()
            kind, start, length = _lock(self._fd, _F_OFD_GETLK, fcntl.F_WRLCK, low, high - low)
            if kind == fcntl.F_UNLCK or not length:
                continue
            ranges += [(a, b) for a, b in ((low, start), (start + length, high)) if a < b]
            now, message = _now(), start - _FIRST_NOTE
            if (now - message) % _CLOCK < _STALE_MS:
                waited = (now - (message >> _CLOCK_BITS)) % _CLOCK
                yield _Note(message >> 2 * _CLOCK_BITS & 3, -waited, message >> 2 * _CLOCK_BITS + 2)


def _now() -> int:
    return time.monotonic_ns() // 1_000_000 % _CLOCK


def _lock(fd: int, command: int, kind: int, start: int, length: int) -> tuple[int, int, int]:
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    kind, _, start, length, _ = _FLOCK.unpack(answer)
    return kind, start, length

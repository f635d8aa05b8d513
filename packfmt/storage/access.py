"""Who may read some files, and keeping everybody else from a copy of them."""

import contextlib
import errno
import os
import stat
import struct
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700

# How the system refuses for another user's file, for a group that is not ours, and where files have no modes.
_NOT_OURS_TO_CHANGE = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
_ACL, _ACL_HEADER_SIZE, _ACL_ENTRY = "system.posix_acl_access", 4, "<HHI"
_USER, _OWN_GROUP, _GROUP, _MASK, _OTHERS = 2, 4, 8, 16, 32  # the kinds of entry in an ACL


class _Entry(NamedTuple):
    kind: int
    number: int
    """Of the user or the group."""
    may_read: bool
    """Or, for a folder, enter it."""


@dataclass(frozen=True)
class Readers:
    """Beside the owner: everyone, or some groups and users."""

    everyone: bool = False
    groups: frozenset[int] = frozenset()
    users: frozenset[int] = frozenset()

    def __and__(self, other: "Readers") -> "Readers":
        if self.everyone or other.everyone:
            return other if self.everyone else self
        return Readers(False, self.groups & other.groups, self.users & other.users)

    def limit(self, path: str | os.PathLike[str], mode: int | None = None) -> None:
        """Give a file or a folder `mode`, or else its own, less the rights of those who are not readers."""
        own_mode = stat.S_IMODE(os.stat(path).st_mode)
        mode = own_mode if mode is None else mode
        if not self.everyone:
            mode &= ~stat.S_IRWXO
            if not self._give_group(path):
                mode &= ~stat.S_IRWXG
        if mode != own_mode:
            try:
                os.chmod(path, mode)
            except OSError as error:
                if error.errno not in _NOT_OURS_TO_CHANGE:
                    raise

    def _give_group(self, path: str | os.PathLike[str]) -> bool:
        """Says whether the group's bits would now serve readers alone. With an ACL, they serve all whom it names."""
        if self.groups and os.stat(path).st_gid not in self.groups:
            with contextlib.suppress(OSError):
                os.chown(path, -1, min(self.groups))
        entries = _acl_of(path) or [_Entry(_GROUP, os.stat(path).st_gid, True)]
        served = _named_in(entries)
        return served & self == served


EVERYONE, ONLY_THE_OWNER = Readers(everyone=True), Readers()


def readers_of(files: Iterable[str], places: Sequence[str | os.PathLike[str]]) -> Readers:
    """Those who can reach and read all of the files, for a copy in `places`.

    Folders that hold the places too are left out, since they guard the copy as they do the files.
    """
    paths = {Path(os.path.realpath(file)) for file in files}
    folders = {folder for path in paths for folder in path.parents}
    targets = [Path(os.path.realpath(place)) for place in places]
    readers = EVERYONE
    for path in paths | folders:
        if not all(target.is_relative_to(path) for target in targets):
            with contextlib.suppress(FileNotFoundError):  # a damaged pack may lack files
                readers &= _let_through(path)
    return readers


def _let_through(path: Path) -> Readers:
    found = path.stat()
    bit = _reading_bit(found)
    entries = _acl_of(path) or [
        _Entry(_GROUP, found.st_gid, bool(found.st_mode >> 3 & bit)),
        _Entry(_OTHERS, 0, bool(found.st_mode & bit)),
    ]
    refused = {entry.kind for entry in entries if not entry.may_read}
    if refused & {_MASK, _USER}:  # a user who is refused may be in any of the groups
        return ONLY_THE_OWNER
    return _named_in(entries) if refused else EVERYONE


def _named_in(entries: list[_Entry]) -> Readers:
    groups = frozenset(entry.number for entry in entries if entry.may_read and entry.kind == _GROUP)
    users = frozenset(entry.number for entry in entries if entry.may_read and entry.kind == _USER)
    return Readers(False, groups, users)


def _acl_of(path: str | os.PathLike[str]) -> list[_Entry]:
    """Its POSIX access control list, if it has one."""
    if sys.platform != "linux":
        return []
    try:
        stored = os.getxattr(path, _ACL)[_ACL_HEADER_SIZE:]
    except OSError:
        return []
    found = os.stat(path)
    entries = []
    for kind, rights, number in struct.iter_unpack(_ACL_ENTRY, stored):
        may_read = bool(rights & _reading_bit(found))
        entries.append(_Entry(_GROUP, found.st_gid, may_read) if kind == _OWN_GROUP else _Entry(kind, number, may_read))
    return entries


def _reading_bit(found: os.stat_result) -> int:
    return stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else stat.S_IROTH

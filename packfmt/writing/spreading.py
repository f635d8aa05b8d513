"""Shards that lie outside their pack's folder.

Packs may share such a shard. So the note beside it has a line for each link that is made to it, and for each that is
removed, and the shard goes with its last link.
"""

import contextlib
import glob
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import BinaryIO

from packfmt.reading.manifests import SPREAD_NOTE
from packfmt.storage.durable import TEMPORARY, NewFile, locked, sync_folder

_MADE, _REMOVED = "is linked from", "is no longer linked from"
_UNKNOWN_PACK = "an unknown pack"
_SECONDS_TO_LOCK = 600  # another copy holds the lock while it syncs a shard


def place_shard(file: NewFile, path: str, link: str, pack: str) -> None:
    """Seal a file as `path`, and put `link` in its place in a pack. `path` may be the link's own."""
    earlier = _spread_shard_at(link)
    owner = _owner_of(link, pack)
    if path == link or earlier == os.path.realpath(path):
        file.seal(path, keep_equal=True)
        sync_folder(os.path.dirname(path))
    else:
        _seal_and_link(file, path, link, os.path.realpath(pack))
    if earlier and earlier != _spread_shard_at(link):
        _release(earlier, link, owner, pack)


def remove_from_pack(path: str, pack: str) -> None:
    """Remove one of a pack's files. If it is the last link to a spread shard, that goes too."""
    shard = _spread_shard_at(path)
    owner = _owner_of(path, pack)
    os.unlink(path)
    if shard:
        _release(shard, path, owner, pack)


def is_shared(path: str) -> bool:
    """Whether one of a pack's files is a link to a shard that may be another pack's too."""
    if shard := _spread_shard_at(path):
        with _note_on(shard) as note:
            return note.links.total() != 1
    return os.path.islink(path)


def _spread_shard_at(path: str) -> str | None:
    shard = os.path.realpath(path)
    is_spread = os.path.islink(path) and os.path.exists(os.path.join(os.path.dirname(shard), SPREAD_NOTE))
    return shard if is_spread else None


def _seal_and_link(file: NewFile, path: str, link: str, pack: str) -> None:
    """The link is counted before it is made, so that a kill may leave a shard behind, but never loses one."""
    with _note_on(path) as note:
        is_there = os.path.exists(path)
        if is_there and not note.links:
            note.add(_MADE, _UNKNOWN_PACK)
        if is_there or not note.links[pack]:  # otherwise a copy that failed here has counted it
            note.add(_MADE, pack)
        file.seal(path, keep_equal=True)
        sync_folder(os.path.dirname(path))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(link + TEMPORARY)
        os.symlink(path, link + TEMPORARY)
        os.replace(link + TEMPORARY, link)
        note.add(_identity(link), pack)


def _identity(link: str) -> str:
    """Renaming the pack's folder keeps this, and no copy of the link has it."""
    status = os.lstat(link)
    return f"has the link {status.st_dev}:{status.st_ino}:{status.st_ctime_ns} in"


def _owner_of(link: str, pack: str) -> str:
    """The path under which the note counts a link, which is an earlier one if the pack was renamed."""
    if shard := _spread_shard_at(link):
        with _note_on(shard) as note:
            return next(iter(note.counts[_identity(link)]), os.path.realpath(pack))
    return pack


def _release(shard: str, link: str, owner: str, pack: str) -> None:
    sync_folder(os.path.dirname(link))  # or a power cut could bring the link back without its shard
    with _note_on(shard) as note:
        if note.links[owner]:
            note.add(_REMOVED, owner)
            if not note.links and not _has_link_beside(owner, shard) and not _has_link_beside(pack, shard):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(shard)


def _has_link_beside(pack: str, shard: str) -> bool:
    """`cp -r` copies a pack's links, and the note does not learn of it."""
    pattern = os.path.join(glob.escape(os.path.dirname(os.path.realpath(pack))), "*", os.path.basename(shard))
    return any(_spread_shard_at(path) == shard for path in glob.iglob(pattern))


class _Note:
    """What a note says of one shard. Lines are only ever added, so that a power cut cannot lose earlier ones."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        file.seek(0)
        for line in file:
            if name.encode() in line:
                with contextlib.suppress(ValueError, TypeError):
                    shard, change, pack = json.loads(line)
                    if shard == name:
                        self.counts[change][pack] += 1

    @property
    def links(self) -> Counter[str]:
        """How many each pack has."""
        return self.counts[_MADE] - self.counts[_REMOVED]

    def add(self, change: str, pack: str) -> None:
        self._file.write(b"\n" + json.dumps([self._name, change, pack]).encode())  # the last line may be cut
        self._file.flush()
        os.fsync(self._file.fileno())
        self.counts[change][pack] += 1


@contextlib.contextmanager
def _note_on(shard: str) -> Iterator[_Note]:
    folder, name = os.path.split(shard)
    with open(os.path.join(folder, SPREAD_NOTE), "a+b") as file, locked(file.fileno(), _SECONDS_TO_LOCK):
        yield _Note(file, name)

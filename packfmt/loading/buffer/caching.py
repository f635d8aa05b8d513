"""What a loader caches from one epoch to the next: records in memory, and parts of the pack in a `cache_dir`."""

import errno
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from packfmt.base.arrays import NDArray, objects, pieces
from packfmt.base.errors import UsageError, file_errors, warn
from packfmt.base.text import parse_size, quoted
from packfmt.format.read_plan import ChosenFrames
from packfmt.format.records import Records
from packfmt.reading.groups import StoredGroup
from packfmt.storage.cache_dir import CacheDir
from packfmt.storage.cached import CachedStorage
from packfmt.storage.paths import local_path
from packfmt.storage.protocol import Readable

CacheChoice = tuple[str, int | None] | None  # the folder and its limit


def cache_choice(path: str | os.PathLike[str] | None, size: int | str | None) -> CacheChoice:
    if path is None and size is not None:
        raise UsageError("cache_dir_size needs a cache_dir. For the page cache, the argument is `cache`.")
    if path is None:
        return None
    return local_path(os.path.expanduser(path)), None if size is None else parse_size("cache_dir_size", size, 0)


class Caching:
    """A `cache_dir` in one process. `storages` has what each column group is read through, by its digest."""

    def __init__(self, groups: Sequence[StoredGroup], choice: CacheChoice) -> None:
        self.storages: dict[str, Readable] = {group.digest: group.storage for group in groups}
        self._cache: CacheDir | None = None
        if choice is None:
            return
        self._path, limit = choice
        with file_errors(self._path):
            try:
                self._cache = CacheDir(self._path, limit, list(self.storages))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) and not isinstance(error, TimeoutError):
                    raise
                warn(f"The cache_dir {quoted(self._path)} is not used: {error.strerror or error}.")
                return
        for group in groups:
            sizes = {shard.name: shard.size for shard in group.contents.shards}
            self.storages[group.digest] = CachedStorage(group.storage, self._cache, group.digest, sizes)

    def warn_of_a_failure(self) -> None:
        if self._cache and self._cache.failure:
            warn(
                f"The cache_dir {quoted(self._path)} takes no more: {self._cache.failure}. The rest is read from the "
                "pack in each epoch. Free some space, or lower cache_dir_size."
            )
            self._cache = None  # once is enough


@dataclass(frozen=True, eq=False)
class CachedRecords:
    """Those that weights draw often, which are read once. It holds sound records only, and videos whole."""

    asked_for: NDArray = field(default_factory=lambda: np.zeros(0, np.int64))
    indices: NDArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Sorted."""
    records: Records = field(default_factory=lambda: Records(0))
    size: int = 0
    all_fit: bool = True

    def take(self, indices: NDArray, frames: ChosenFrames) -> Records:
        records = self.records.take(self.indices.searchsorted(indices))
        for name, chosen in frames.items():
            video = records.media[name]
            video.frames = chosen.copy()  # other fields may have the same
            needed = video.needed()
            stored = chosen if needed is None else objects(pieces(needed.numbers, needed.offsets), len(chosen))
            video.images = _frames_of(video.images, stored)
            if video.seek_tables is not None:
                video.seek_tables = _frames_of(video.seek_tables, chosen)
        return records


def _frames_of(videos: NDArray, chosen: NDArray) -> NDArray:
    pairs = zip(videos, chosen, strict=True)
    return objects(tuple(video[at] for at in numbers.ravel().tolist()) for video, numbers in pairs)

"""A loader's `cache_dir`."""

import errno
import os

from packfmt.base.errors import UsageError, file_errors, warn
from packfmt.base.text import parse_size, quoted
from packfmt.reading.selection import Selection
from packfmt.storage.cache_dir import CacheDir
from packfmt.storage.cached import CachedStorage
from packfmt.storage.paths import local_path
from packfmt.storage.protocol import Readable

CacheChoice = tuple[str, int | None] | None
"""The folder and its limit."""


def cache_choice(path: str | os.PathLike[str] | None, size: int | str | None) -> CacheChoice:
    if path is None and size is not None:
        raise UsageError("cache_dir_size needs a cache_dir. For the page cache, the argument is `cache`.")
    if path is None:
        return None
    return local_path(os.path.expanduser(path)), None if size is None else parse_size("cache_dir_size", size, 0)


class Caching:
    """Belongs to one process. `storages` has what each pack of the selection is read through."""

    def __init__(self, selection: Selection, choice: CacheChoice) -> None:
        self.storages: list[Readable] = [pack.storage for pack in selection.packs]
        self._cache: CacheDir | None = None
        self._has_warned = False
        if choice is None:
            return
        self._path, limit = choice
        with file_errors(self._path):
            try:
                self._cache = CacheDir(self._path, limit, [pack.digest for pack in selection.packs])
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) and not isinstance(error, TimeoutError):
                    raise
                warn(f"The cache_dir {quoted(self._path)} is not used: {error.strerror or error}.")
                return
        self.storages = [
            CachedStorage(pack.storage, self._cache, pack.digest, {s.name: s.size for s in pack.contents.shards})
            for pack in selection.packs
        ]

    def warn_of_a_failure(self) -> None:
        if self._cache and self._cache.failure and not self._has_warned:
            self._has_warned = True
            warn(
                f"The cache_dir {quoted(self._path)} takes no more: {self._cache.failure}. The rest is read from the "
                "pack in each epoch. Free some space, or lower cache_dir_size."
            )

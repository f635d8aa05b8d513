"""Copying a pack from any place to any other."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from packfmt.base.errors import CorruptError, PackError, UsageError, file_errors
from packfmt.base.limits import MAX_DOCUMENT_BYTES
from packfmt.base.progress import Progress, progress_display
from packfmt.base.text import quoted
from packfmt.format.damage import damaged_file
from packfmt.format.manifest import MANIFEST, Manifest, Shard
from packfmt.format.table import INDEX_MAGIC
from packfmt.reading.manifests import StorageOptions
from packfmt.reading.stored import StoredPack, changed_since_opened, read_table
from packfmt.reading.survey import check_shard
from packfmt.reading.whole import PackOrPath, one_whole_pack
from packfmt.storage.address import Address
from packfmt.storage.paths import is_remote
from packfmt.storage.protocol import Storage
from packfmt.writing.destinations import Destination, LocalDestination, RemoteDestination

Path = str | os.PathLike[str]

_AGAIN = "run the same command again; it goes on where it stopped"


@dataclass(frozen=True)
class Copied:
    """What a copy made. It serves as the pack's path too."""

    path: str
    records: int
    size: int
    shards: int
    seconds: float
    resumed: bool

    def __fspath__(self) -> str:
        return self.path


def copy(
    src: PackOrPath,
    dst: Path,
    *,
    spread: Sequence[Path] | Path = (),
    overwrite: bool = False,
    progress: bool = False,
    storage_options: StorageOptions = None,
) -> Copied:
    """Copy a pack between folders and URLs. Each file is read back and checked, and a stopped copy resumes.

    With `spread`, the shards are shared out between `dst` and these further folders, one on each disk.
    `storage_options` are for both URLs. If those need different ones, open the source first.
    """
    if storage_options and not is_remote(src) and not is_remote(dst):
        raise UsageError("storage_options are for a URL, and neither path is one. Leave them out.")
    folders = [spread] if isinstance(spread, str | os.PathLike) else list(spread)
    if folders and is_remote(dst):
        raise UsageError("--spread is for folders on several disks, and DST is a URL. Leave it out.")
    source = one_whole_pack("copy", src, storage_options if is_remote(src) else None)
    with file_errors(dst, _AGAIN), progress_display(progress) as display:
        if is_remote(dst):
            return copy_pack(source, RemoteDestination(Address(dst, storage_options), overwrite), display)
        with LocalDestination(dst, folders, overwrite, source.storage) as destination:
            return copy_pack(source, destination, display)


def copy_pack(source: StoredPack, destination: Destination, progress: Progress) -> Copied:
    started, manifest, shards = time.monotonic(), Manifest(source.contents, source.digest), source.contents.shards
    text = _manifest_text(source)
    is_resumed = destination.begin(manifest, progress)
    sizes = [*(shard.size for shard in shards), len(source.table.data)]
    progress.stage("Copying, in MB", sum(sizes) // 10**6)
    files: list[Shard | Manifest] = [*shards, manifest]
    advance = _Megabytes(progress)
    for file, size in zip(files, sizes, strict=True):
        _copy_file(source.storage, destination, file, size, advance)
    destination.publish(manifest, text)
    contents, seconds = source.contents, time.monotonic() - started
    return Copied(destination.location, contents.records, contents.size, len(shards), seconds, is_resumed)


def _manifest_text(source: StoredPack) -> bytes:
    """As it is stored, with the members that a later release may have added."""
    with file_errors(source.location):
        text = source.storage.start_of(MANIFEST, MAX_DOCUMENT_BYTES).tobytes()
    with contextlib.suppress(ValueError):
        if Manifest.from_bytes(text, source.location).index_digest == source.digest:
            return text
    raise changed_since_opened(source.location)


def _copy_file(
    source: Storage, destination: Destination, file: Shard | Manifest, size: int, advance: "_Megabytes"
) -> None:
    """A file that is there already is checked too: it may have been damaged since an earlier run wrote it."""
    name = file.name if isinstance(file, Shard) else file.index_name
    if name in destination.names:
        if destination.is_in_its_place(name) and _is_sound(destination.storage, file):
            advance(size)
            return
        _check(source, file)  # since the file that it replaces may be sound
    try:
        destination.write(source, name, size, advance)
        _check(destination.storage, file)
    except (CorruptError, FileNotFoundError) as error:
        _check(source, file)  # if the damage is the source's, this says so
        if isinstance(error, FileNotFoundError):
            raise
        raise PackError(
            f"The copy of {name} in {quoted(destination.location)} is not what was written: {error.cause}. "
            f"Check that place, then {_AGAIN}."
        ) from error


def _is_sound(storage: Storage, file: Shard | Manifest) -> bool:
    try:
        _check(storage, file)
    except CorruptError:
        return False
    return True


def _check(storage: Storage, file: Shard | Manifest) -> None:
    if isinstance(file, Shard):
        check_shard(storage, file)
        return
    table = read_table(storage, file.index_name, INDEX_MAGIC)
    try:
        table.check_every_byte()
        if table.digest != file.index_digest:
            raise ValueError("it belongs to another pack")
    except ValueError as error:
        raise damaged_file(storage.location, file.index_name, error) from error


class _Megabytes:
    """Counts bytes, and shows them."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._size = progress, 0

    def __call__(self, size: int) -> None:
        before, self._size = self._size, self._size + size
        self._progress.advance(self._size // 10**6 - before // 10**6, size)

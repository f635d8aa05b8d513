"""Copying a pack from any place to any other."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xxhash import xxh32_hexdigest

from packfmt.base.errors import CorruptError, PackError, UsageError, file_errors
from packfmt.base.limits import MAX_DOCUMENT_BYTES
from packfmt.base.progress import Progress, progress_display
from packfmt.base.text import quoted
from packfmt.format.damage import damaged_file
from packfmt.format.manifest import MANIFEST, Manifest, index_name
from packfmt.reading.checking import check_shard
from packfmt.reading.groups import read_index
from packfmt.reading.manifests import StorageOptions
from packfmt.reading.stored import StoredPack, changed_since_opened
from packfmt.reading.whole import PackOrPath, one_whole_pack
from packfmt.storage.access import ONLY_THE_OWNER
from packfmt.storage.address import Address
from packfmt.storage.paths import is_remote
from packfmt.storage.protocol import Storage
from packfmt.writing.destinations import Advance, Destination, LocalDestination, RemoteDestination
from packfmt.writing.staging import Staging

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
        with contextlib.closing(LocalDestination(dst, folders, overwrite, source.storage)) as destination:
            return copy_pack(source, destination, display)


def copy_pack(source: StoredPack, destination: Destination, progress: Progress) -> Copied:
    started = time.monotonic()
    contents, manifest = source.contents, source.manifest
    text = _manifest_text(source)
    is_resumed = destination.begin(manifest, progress)
    progress.stage(
        "Copying, in MB", (contents.size + sum(len(index.data) for index in source.indexes.values())) // 10**6
    )
    copied = 0

    def advance(size: int) -> None:
        nonlocal copied
        progress.advance((copied + size) // 10**6 - copied // 10**6, size)
        copied += size

    for shard in contents.all_shards:
        _copy_file(source.storage, destination, shard.name, shard.size, partial(check_shard, shard=shard), advance)
    for digest, index in source.indexes.items():
        check = partial(_check_index, digest=digest)
        _copy_file(source.storage, destination, index_name(digest), len(index.data), check, advance)
    destination.publish(manifest, text)
    seconds = time.monotonic() - started
    return Copied(destination.location, contents.records, contents.size, len(contents.all_shards), seconds, is_resumed)


def _manifest_text(source: StoredPack) -> bytes:
    """As it is stored, with the members that a later release may have added."""
    with file_errors(source.location):
        text = source.storage.start_of(MANIFEST, MAX_DOCUMENT_BYTES).tobytes()
    with contextlib.suppress(ValueError):
        if Manifest.from_bytes(text, source.location).index_digest == source.digest:
            return text
    raise changed_since_opened(source.location)


def _copy_file(
    source: Storage, destination: Destination, name: str, size: int, check: Callable[[Storage], None], advance: Advance
) -> None:
    """A file that is there already is checked too: it may have been damaged since an earlier run wrote it."""
    if name in destination.names:
        if destination.is_in_its_place(name):
            with contextlib.suppress(CorruptError):
                check(destination.storage)
                advance(size)
                return
        check(source)  # since the file that it replaces may be sound
    try:
        destination.write(source, name, size, advance)
        check(destination.storage)
    except (CorruptError, FileNotFoundError) as error:
        check(source)  # if the damage is the source's, this says so
        if isinstance(error, FileNotFoundError):
            raise
        raise PackError(
            f"The copy of {name} in {quoted(destination.location)} is not what was written: {error.cause}. "
            f"Check that place, then {_AGAIN}."
        ) from error


def _check_index(storage: Storage, digest: str) -> None:
    try:
        read_index(storage, digest, hold=False).check_every_byte()
    except ValueError as error:
        raise damaged_file(storage.location, index_name(digest), error) from error


@contextlib.contextmanager
def staged(
    dst: Path,
    sources: Sequence[Storage],
    storage_options: StorageOptions,
    progress: Progress,
    *,
    append: bool,
    overwrite: bool,
) -> Iterator[Staging]:
    """The body must publish. A pack for a URL is made in the current folder, copied, and removed."""
    if not is_remote(dst):
        with Staging(dst, append=append, overwrite=overwrite, sources=sources) as staging:
            yield staging
        return
    if append:
        raise UsageError("A pack in a store cannot be appended to. Append to a local copy, then `copy --overwrite`.")
    address = Address(dst, storage_options)
    RemoteDestination(address, overwrite)  # wrong credentials and a name that is taken show before any work is done
    with Staging(upload_folder(dst), overwrite=True, readers=ONLY_THE_OWNER) as staging:
        yield staging
        staging.load_journal()
        copy_pack(StoredPack.open(staging.destination), RemoteDestination(address, overwrite), progress)
        staging.forget()
    shutil.rmtree(staging.destination)


def upload_folder(url: Path) -> str:
    """The same for each run, so that the work can be resumed."""
    location = Address(url).location
    name = re.sub(r"[^\w.-]", "_", location.rpartition("/")[2])[:64]
    return f"{name}.{xxh32_hexdigest(location.encode(errors='replace'))}.upload"

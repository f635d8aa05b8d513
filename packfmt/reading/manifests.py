"""Finding the pack at a path, or saying why there is none."""

import os

from packfmt.base.errors import PackError, file_errors
from packfmt.base.text import quoted, size_text
from packfmt.format.damage import damaged_file
from packfmt.format.limits import MAX_DOCUMENT_BYTES
from packfmt.format.manifest import MANIFEST, MANIFEST_START, Manifest, is_pack_file
from packfmt.storage.files import with_retries
from packfmt.storage.local import LocalStorage
from packfmt.storage.paths import local_path
from packfmt.storage.protocol import Storage


def open_storage(path: str | os.PathLike[str]) -> Storage:
    """The one place that chooses a kind of storage."""
    return LocalStorage(local_path(path))


def pack_files(storage: Storage) -> list[str]:
    """The shards and indexes, whichever manifest they belong to."""
    return sorted(filter(is_pack_file, storage.names()))


def is_pack(path: str) -> bool:
    """Whether a folder is a pack, sound or not."""
    try:
        return _has_our_manifest(open_storage(path))
    except OSError:
        return False


def read_manifest(storage: Storage) -> Manifest:
    with file_errors(f"{storage.location}/{MANIFEST}"):
        try:
            return Manifest.from_bytes(with_retries(lambda: _manifest_bytes(storage)), storage.location)
        except (FileNotFoundError, NotADirectoryError):
            raise _no_pack(storage) from None
        except ValueError as error:
            raise damaged_file(storage.location, MANIFEST, error) from error


def _has_our_manifest(storage: Storage) -> bool:
    """Many other folders hold a manifest.json too."""
    return storage.read(MANIFEST, 0, len(MANIFEST_START)) == MANIFEST_START or bool(pack_files(storage))


def _manifest_bytes(storage: Storage) -> bytes:
    if not _has_our_manifest(storage):
        raise _no_pack(storage)
    if (size := storage.size(MANIFEST)) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"it is larger than the limit of {size_text(MAX_DOCUMENT_BYTES)}")
    # A build may replace it after its size was taken, so the read must find the end for itself.
    while len(text := bytes(storage.read(MANIFEST, 0, size + 1))) > size and size <= MAX_DOCUMENT_BYTES:
        size = 2 * size + 1
    return text


def _no_pack(storage: Storage) -> PackError:
    folder, name = storage.location, quoted(storage.location)
    if os.path.isdir(folder + ".partial") or os.path.isdir(os.path.join(folder, ".partial")):
        return PackError(f"{name} is not a pack yet: its build has not finished. Wait, or run the build again.")
    if not os.path.exists(folder):
        return PackError(f"{name} does not exist. Check the path, or make a pack with `packfmt build SRC {name}`.")
    if not os.path.isdir(folder):
        return PackError(f"{name} is a file, and a pack is a folder. Give the folder that `packfmt build` made.")
    if pack_files(storage):
        return damaged_file(folder, MANIFEST, "it is missing")
    return PackError(f"{name} is not a pack: it has no packfmt {MANIFEST}. Make one with `packfmt build {name} DST`.")

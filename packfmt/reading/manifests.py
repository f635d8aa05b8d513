"""Finding the pack at a path, its files and who may read them, or saying why there is none."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from packfmt.base.errors import PackError, UsageError, file_errors
from packfmt.base.limits import MAX_DOCUMENT_BYTES
from packfmt.base.text import quoted, size_text
from packfmt.format.damage import damaged_file
from packfmt.format.manifest import MANIFEST, MANIFEST_START, Manifest, is_pack_file
from packfmt.storage.access import EVERYONE, ONLY_THE_OWNER, Readers, readers_of
from packfmt.storage.address import Address
from packfmt.storage.files import with_retries
from packfmt.storage.local import LocalStorage
from packfmt.storage.paths import is_remote, local_path
from packfmt.storage.protocol import Storage
from packfmt.storage.remote import RemoteStorage

COPY_JOURNAL = "packfmt-copy.json"
"""Lies in a store for as long as a copy to it is unfinished."""

SPREAD_NOTE = "packfmt-shards.txt"
"""Marks a folder that holds shards of a pack that lies elsewhere."""

StorageOptions = Mapping[str, Any] | None


def open_storage(path: str | os.PathLike[str] | Address, options: StorageOptions = None) -> Storage:
    """The one place that chooses a kind of storage."""
    if isinstance(path, Address):
        return RemoteStorage(path)
    if is_remote(path):
        return RemoteStorage(Address(path, options))
    if options:
        raise UsageError(f"storage_options are for a URL, and {quoted(local_path(path))} is none. Leave them out.")
    return LocalStorage(local_path(path))


def pack_files(storage: Storage) -> list[str]:
    """The shards and indexes, whichever manifest they belong to."""
    return sorted(filter(is_pack_file, storage.names()))


def is_pack(path: str | Address) -> bool:
    """Whether a folder is a pack, sound or not. Many other folders hold a manifest.json too."""
    try:
        storage = open_storage(path)
        return storage.read(MANIFEST, 0, len(MANIFEST_START)) == MANIFEST_START or bool(pack_files(storage))
    except OSError:
        return False


def read_manifest(storage: Storage) -> Manifest:
    with file_errors(f"{storage.location}/{MANIFEST}"):
        try:
            text = with_retries(lambda: storage.start_of(MANIFEST, MAX_DOCUMENT_BYTES + 1)).tobytes()
        except (FileNotFoundError, NotADirectoryError):
            raise _no_pack(storage) from None
        if not text.startswith(MANIFEST_START) and not pack_files(storage):
            raise _no_pack(storage)
    try:
        if len(text) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than the limit of {size_text(MAX_DOCUMENT_BYTES)}")
        return Manifest.from_bytes(text, storage.location)
    except ValueError as error:
        raise damaged_file(storage.location, MANIFEST, error) from error


def _no_pack(storage: Storage) -> PackError:
    folder, name = storage.location, quoted(storage.location)
    if storage.is_remote:
        names = storage.names()
        if COPY_JOURNAL in names:
            return PackError(f"{name} is not a pack yet: its copy has not finished. Wait, or run the command again.")
        if any(map(is_pack_file, names)):
            return damaged_file(folder, MANIFEST, "it is missing")
        return PackError(f"{name} has no packfmt {MANIFEST}. Check the URL, or put a pack there with `packfmt copy`.")
    if os.path.isdir(folder + ".partial") or os.path.isdir(os.path.join(folder, ".partial")):
        return PackError(f"{name} is not a pack yet: its build has not finished, or its copy. Wait, or run that again.")
    if not os.path.exists(folder):
        return PackError(f"{name} does not exist. Check the path, or make a pack with `packfmt build SRC {name}`.")
    if not os.path.isdir(folder):
        return PackError(f"{name} is a file, and a pack is a folder. Give the folder that `packfmt build` made.")
    if os.path.exists(os.path.join(folder, SPREAD_NOTE)):
        return PackError(f"{name} holds only some shards of a pack. Its {SPREAD_NOTE} says which folder to give.")
    if pack_files(storage):
        return damaged_file(folder, MANIFEST, "it is missing")
    return PackError(f"{name} is not a pack: it has no packfmt {MANIFEST}. Make one with `packfmt build {name} DST`.")


def readers_of_packs(packs: Iterable[Storage], places: Sequence[str | os.PathLike[str]]) -> Readers:
    """Those who may read all of the packs, for a copy in `places`."""
    folders = [local_path(place) for place in places]
    readers = EVERYONE
    for storage in packs:
        if isinstance(storage, RemoteStorage):
            readers &= EVERYONE if storage.client.is_anonymous() else ONLY_THE_OWNER
        else:
            with file_errors(storage.location):
                readers &= readers_of((os.path.join(storage.location, name) for name in _names(storage)), folders)
    return readers


def _names(storage: Storage) -> set[str]:
    """Not those of an unfinished append, which are private until it publishes."""
    try:
        return {MANIFEST, *read_manifest(storage).files}
    except PackError:
        return {MANIFEST, *pack_files(storage)}

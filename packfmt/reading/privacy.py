"""Who may read what is made from some packs."""

import os
from collections.abc import Iterable, Sequence

from packfmt.base.errors import PackError, file_errors
from packfmt.format.manifest import MANIFEST
from packfmt.reading.manifests import files_of, pack_files, read_manifest
from packfmt.storage.access import EVERYONE, ONLY_THE_OWNER, Readers, readers_of
from packfmt.storage.paths import local_path
from packfmt.storage.protocol import Storage
from packfmt.storage.remote import RemoteStorage


def readers_of_packs(packs: Iterable[Storage], places: Sequence[str | os.PathLike[str]]) -> Readers:
    """Those who may read all of the packs, for a copy in `places`."""
    folders = [local_path(place) for place in places]
    readers = EVERYONE
    for storage in packs:
        if isinstance(storage, RemoteStorage):
            readers &= EVERYONE if storage.is_anonymous else ONLY_THE_OWNER
        else:
            with file_errors(storage.location):
                readers &= readers_of((os.path.join(storage.location, name) for name in _names(storage)), folders)
    return readers


def _names(storage: Storage) -> set[str]:
    """Not those of an unfinished append, which are private until it publishes."""
    try:
        return {MANIFEST, *files_of(read_manifest(storage))}
    except PackError:
        return {MANIFEST, *pack_files(storage)}

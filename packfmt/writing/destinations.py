"""The places that a pack is copied to. Each gets its manifest last."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh32_hexdigest

from packfmt.base.errors import PackError, UnavailableError, UsageError, file_errors
from packfmt.base.progress import Progress
from packfmt.base.text import KIB, MIB, counted, quoted
from packfmt.format.manifest import MANIFEST, Manifest, is_pack_file
from packfmt.reading.manifests import COPY_JOURNAL, SPREAD_NOTE, is_pack, read_manifest
from packfmt.storage.address import Address
from packfmt.storage.clients import S3
from packfmt.storage.durable import TEMPORARY, NewFile, make_folder
from packfmt.storage.files import with_retries
from packfmt.storage.local import LocalStorage
from packfmt.storage.paths import local_path
from packfmt.storage.protocol import STORE_BYTES_IN_FLIGHT, Storage
from packfmt.storage.remote import RemoteStorage, read_into
from packfmt.storage.retrying import RefusedError
from packfmt.writing.spreading import place_shard
from packfmt.writing.staging import Staging, already_exists

Advance = Callable[[int], None]

_LOCAL_PIECE = 32 * MIB  # keeps the seeks few where both places are on one disk


class LocalDestination:
    """A shard that lies in one of the `further` folders has a link in the pack's own."""

    def __init__(
        self, path: str | os.PathLike[str], further: Sequence[str | os.PathLike[str]], overwrite: bool, source: Storage
    ) -> None:
        self.location = local_path(path)
        self._further = [local_path(folder) for folder in further]
        real = [os.path.realpath(folder) + os.sep for folder in (self.location, *self._further)]
        if len(set(real)) < len(real) or any(folder.startswith(real[0]) for folder in real[1:]):
            raise UsageError("Each --spread folder must differ from the others, and lie outside DST.")
        for one in self._further:
            if os.path.exists(os.path.join(one, MANIFEST)):
                raise UsageError(f"{quoted(one)} is a pack, and could lose these shards. Give --spread another folder.")
        self._staging = Staging(path, overwrite=overwrite, may_append=False, sources=[source], further=self._further)
        self.storage = LocalStorage(self._staging.folder)
        self._folder_of: dict[str, str] = {}
        self.names: set[str] = set()  # of the files that were there before

    def close(self) -> None:
        self._staging.close()

    def begin(self, manifest: Manifest, progress: Progress) -> bool:
        """Says whether an earlier run had begun this copy."""
        shards = manifest.contents.all_shards
        if self._further and len(shards) <= len(self._further):
            raise UsageError(
                f"The pack has {counted(len(shards), 'shard')}, too few for {len(self._further) + 1} folders. "
                "Cut it smaller first, with `packfmt merge --no-shuffle --shard-size`."
            )
        loads = dict.fromkeys([self._staging.folder, *self._further], 0)
        for shard in sorted(shards, key=lambda shard: -shard.size):
            self._folder_of[shard.name] = folder = min(loads, key=loads.__getitem__)
            loads[folder] += shard.size
        if self._staging.start(ascii(["copy", manifest.index_digest, self._further])):
            progress.note("The earlier work here was for another pack or other folders, so the copy starts afresh.")
        for folder in self._further:
            make_folder(folder)
            open(os.path.join(folder, SPREAD_NOTE), "ab").close()
        self.names = set(self.storage.names()).union(*map(os.listdir, self._further))  # those may be another pack's
        return bool(self._staging.journal)

    def is_in_its_place(self, name: str) -> bool:
        folder = os.path.realpath(self._folder_of.get(name, self._staging.folder))
        return os.path.dirname(os.path.realpath(os.path.join(self._staging.folder, name))) == folder

    def write(self, source: Storage, name: str, size: int, advance: Advance) -> None:
        folder = self._folder_of.get(name, self._staging.folder)
        # Other packs may be copied to this folder too, and our next copy replaces what a kill leaves.
        temporary = os.path.join(folder, f"copy-{xxh32_hexdigest(os.fsencode(self.location))}{TEMPORARY}")
        with contextlib.closing(NewFile(temporary)) as file:
            _transfer(source, name, size, file.write, advance)
            place_shard(file, os.path.join(folder, name), os.path.join(self._staging.folder, name), self.location)
        if not self._staging.journal:
            self._staging.save()  # there is now something to resume

    def publish(self, manifest: Manifest, text: bytes) -> None:
        self._staging.publish(manifest, text)


class RemoteDestination:
    """A store has no locks and no renaming. But a file appears there whole, and its name says what it holds.

    Its readers cannot be seen. So a pack's files outlast the overwrite that replaces it, and go with the next one.
    """

    def __init__(self, address: Address, overwrite: bool) -> None:
        self.storage, self._writer = RemoteStorage(address), RemoteStorage(address, for_writing=True)
        self.location, self._overwrite = address.location, overwrite
        if self.storage.is_plain_http:
            raise UsageError(f"{quoted(self.location)} cannot be written. Copy to the folder that the server shows.")
        self.names = set(self.storage.names())
        self._journal: dict[str, Any] = {}
        if COPY_JOURNAL in self.names:
            with contextlib.suppress(ValueError, TypeError):
                self._journal = dict(json.loads(self.storage.start_of(COPY_JOURNAL, KIB).tobytes()))
        elif self.names and not any(map(is_pack_file, self.names)) and not is_pack(address):
            raise PackError(
                f"{quoted(self.location)} already exists and is not a pack, so it is left alone. Choose a new name."
            )
        elif self.names and not overwrite:
            raise already_exists(self.location)

    def begin(self, manifest: Manifest, progress: Progress) -> bool:
        digest = manifest.index_digest
        is_resumed = self._journal.get("index") == digest
        if MANIFEST in self.names and not self._overwrite:
            published = self._published()
            if not (is_resumed and published and published.index_digest == digest):
                raise already_exists(self.location)
        self._writer.request("", _make_folder)
        if self._journal and self._writer.client.protocol in S3:
            self._abort_uploads(manifest, progress)
        self._put(COPY_JOURNAL, json.dumps({"index": digest}).encode())
        return is_resumed

    def is_in_its_place(self, name: str) -> bool:
        return True

    def write(self, source: Storage, name: str, size: int, advance: Advance) -> None:
        """From a local file, which clients send in parts side by side."""
        if not source.is_remote:
            path = os.path.join(source.location, name)
            os.stat(path)  # or the store would be blamed
            self._writer.request(name, lambda files, target: files.put_file(path, target))
            advance(size)
            return
        with tempfile.TemporaryDirectory(prefix="packfmt-") as folder:
            with file_errors(folder), open(os.path.join(folder, name), "wb") as file:
                _transfer(source, name, size, file.write, lambda size: None)
            self.write(LocalStorage(folder), name, size, advance)

    def publish(self, manifest: Manifest, text: bytes) -> None:
        replaced = self._published()
        if not replaced or replaced.index_digest != manifest.index_digest:
            # First, since a run that resumes after the new manifest could not tell which files it had replaced.
            self._remove_earlier_files(manifest, replaced)
            self._put(MANIFEST, text)
            read_manifest(self.storage)
        self._remove(COPY_JOURNAL)

    def _abort_uploads(self, manifest: Manifest, progress: Progress) -> None:
        """S3 keeps the parts of a killed upload, and charges for them. MinIO lists them only by whole name."""
        try:
            for name in ("", *sorted(manifest.files - self.names)):
                self._writer.request(name, partial(_abort_uploads, is_folder=not name))
        except RefusedError:
            progress.note("The earlier copy may have left a multipart upload open, and this user may not abort it.")

    def _published(self) -> Manifest | None:
        """None unless there is a manifest that this release can read."""
        try:
            return read_manifest(self.storage) if MANIFEST in self.names else None
        except (UnavailableError, RefusedError):
            raise
        except PackError:
            return None

    def _remove_earlier_files(self, manifest: Manifest, replaced: Manifest | None) -> None:
        if MANIFEST in self.names and not replaced:  # nothing says which files its readers use
            return
        used = manifest.files | (replaced.files if replaced else set())
        for name in sorted(set(filter(is_pack_file, self.names)) - used):
            self._remove(name)

    def _put(self, name: str, data: bytes) -> None:
        self._writer.request(name, lambda files, path: files.pipe_file(path, data))

    def _remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._writer.request(name, lambda files, path: files.rm_file(path))


Destination = LocalDestination | RemoteDestination


def _make_folder(files: Any, path: str) -> None:
    """Object stores, whose clients are the asynchronous ones, have no folders. There it would make a bucket."""
    if not files.async_impl:
        files.makedirs(path, exist_ok=True)


def _abort_uploads(files: Any, path: str, *, is_folder: bool) -> None:
    bucket, key, _ = files.split_path(path)
    start = f"{key}/".lstrip("/") if is_folder else key
    for upload in files.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=start).get("Uploads", ()):
        if upload["Key"] == key or (is_folder and is_pack_file(upload["Key"].removeprefix(start))):
            files.call_s3("abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])


def _transfer(source: Storage, name: str, size: int, write: Callable[[Any], object], advance: Advance) -> None:
    step = STORE_BYTES_IN_FLIGHT if source.is_remote else _LOCAL_PIECE
    for start in range(0, size, step):
        length = min(step, size - start)
        if isinstance(source, RemoteStorage):
            data = np.empty(length, np.uint8)
            write(data[: read_into(source, name, start, data)].data)
        else:
            write(with_retries(partial(source.read, name, start, length, keep=False)))
        advance(length)

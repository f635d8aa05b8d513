"""A destination while it is being written: its lock, its work folder, and the one step that publishes it."""

import contextlib
import glob
import json
import os
import shutil
import stat
import sys
from collections.abc import Sequence
from typing import Any

from packfmt.base.errors import PackError, UsageError
from packfmt.base.limits import dump_json
from packfmt.base.text import quoted
from packfmt.format.manifest import MANIFEST, Contents, Manifest
from packfmt.format.table import INDEX_MAGIC, Table
from packfmt.reading.manifests import SPREAD_NOTE, is_pack, pack_files, read_manifest, readers_of_packs
from packfmt.reading.stored import StoredPack
from packfmt.storage.access import EVERYONE, PRIVATE_FILE, Readers
from packfmt.storage.durable import is_locked, make_folder, replace_file, sync_folder, try_lock
from packfmt.storage.local import LocalStorage
from packfmt.storage.paths import local_path
from packfmt.storage.protocol import Storage
from packfmt.writing.spreading import is_shared, remove_from_pack

SUFFIX = ".partial"
FIELD_WORK = "fields.partial"
"""The folder in a pack where FieldWriters keep their work, which outlasts other changes."""
_LOCK, _JOURNAL, _WAS_EMPTY = "packfmt.lock", "journal.json", "was-empty"


class Staging(contextlib.AbstractContextManager["Staging"]):
    """A new pack grows in DST.partial and is renamed. An existing one gains files, then a new manifest.

    Files are private until they are published. Then they get the usual mode, but only for those `readers` who may read
    the pack that is replaced and those in `sources`. Shards may lie in `further` folders.
    """

    def __init__(
        self,
        destination: str | os.PathLike[str],
        *,
        append: bool = False,
        overwrite: bool = False,
        may_append: bool = True,
        readers: Readers = EVERYONE,
        sources: Sequence[Storage] = (),
        further: Sequence[str] = (),
        is_field_writer: bool = False,
    ) -> None:
        if append and overwrite:
            raise UsageError("Choose one of append and overwrite.")
        if not os.fspath(destination):
            raise UsageError("The destination is empty. Give a path, such as train.pack.")
        self.destination = local_path(destination)
        self._may_replace = append or overwrite
        self._may_append, self._overwrites = may_append, overwrite
        self.work = self._choose_work_folder()
        self.journal: dict[str, Any] = {}
        self._job: dict[str, Any] = {}
        self._lock = self._take_lock()
        self._in_place = os.path.isdir(self.destination)
        self.folder = self.destination if self._in_place else os.path.join(self.work, "pack")
        self._files_before: list[str] | None = None
        try:
            sync_folder(self.work)  # the lock is what marks the folder as ours
            if not is_field_writer:
                refuse_beside_writers(self.destination)
            self.load_journal()
            self._check_destination()
            places = [self.destination, *further]
            replaced = [LocalStorage(self.destination)] if self._holds_a_pack() else []
            self._readers_of_sources = readers & readers_of_packs(sources, places)
            self._readers = self._readers_of_sources & readers_of_packs(replaced, places)
            self._readers.limit(self.work)
            self._files_before = pack_files(LocalStorage(self.folder)) if self._in_place else None
            self.base = StoredPack.open(self.destination) if append and self._holds_a_pack() else None
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    def load_journal(self) -> None:
        """After a publication too, if more work follows that may fail: the same job then finds its pack finished."""
        with contextlib.suppress(FileNotFoundError, ValueError), open(self._path(_JOURNAL), "rb") as file:
            self.journal = json.load(file)

    def published_earlier(self, fingerprint: str | None = None) -> Manifest | None:
        """The pack, if an earlier run of this very job was stopped after it had published."""
        if "publishing" in self.journal and fingerprint in (None, self.journal["fingerprint"]):
            with contextlib.suppress(PackError):
                manifest = read_manifest(LocalStorage(self.destination))
                return manifest if manifest.index_digest == self.journal["publishing"] else None
        return None

    def start(self, fingerprint: str | None, **metadata: Any) -> bool:
        """Keep the journal if it is this job's, else clear the work folder. Says whether work was thrown away.

        `metadata` goes into a new journal.
        """
        job = {"fingerprint": fingerprint, "base": self.base.digest if self.base else None}
        if fingerprint and job.items() <= self.journal.items():
            return False
        if self._holds_a_pack() and not self._may_replace:
            raise already_exists(self.destination, self._may_append)
        had_work = bool(self.journal) and not self.published_earlier()
        self.forget()
        self._clear_work()
        make_folder(self.folder)
        self._job = job | metadata
        return had_work

    def save(self, **entries: Any) -> None:
        """Record a point to resume from. What it refers to must be on the disk already."""
        journal = {**(self.journal or self._job), **entries}
        if journal["fingerprint"]:
            replace_file(self._path(_JOURNAL), dump_json(journal))
            self.journal = journal

    def forget(self) -> None:
        self.journal = {}
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(_JOURNAL))
            sync_folder(self.work)

    def publish(self, manifest: Manifest, text: bytes | None = None) -> None:
        for name in manifest.files:
            self._open_to_readers(os.path.join(self.folder, name))
        if not self._in_place:
            self._readers.limit(self.folder)
        sync_folder(self.folder)
        self.save(publishing=manifest.index_digest)
        self._files_before = None
        replace_file(os.path.join(self.folder, MANIFEST), text or manifest.to_bytes(), self._open_to_readers)
        if not self._in_place:
            os.rename(self.folder, self.destination)
        self.finish(manifest)

    def finish(self, manifest: Manifest) -> None:
        """Make a publication durable, and remove what it replaced."""
        sync_folder(self.destination if self._in_place else os.path.dirname(self.destination))
        self.base = self._files_before = None
        self.journal = {}
        with contextlib.suppress(OSError):
            _remove_unused(self.destination, manifest)
        if self._overwrites:
            shutil.rmtree(os.path.join(self.destination, FIELD_WORK), ignore_errors=True)

    def close(self) -> None:
        """Release the lock. The work folder stays only if there is something to resume."""
        self.base = None  # while it is open, its files count as in use
        if self._lock < 0:
            return
        try:
            if not self.journal:
                with contextlib.suppress(OSError):
                    self._remove_work()
        finally:
            self._unlock()

    def _open_to_readers(self, path: str) -> None:
        """A file that the pack had before, and keeps, is left alone unless a source is more private."""
        if stat.S_IMODE(os.stat(path).st_mode) == PRIVATE_FILE:
            # The lock was made as any file is, so its mode shows the umask, or the folder's default ACL.
            self._readers.limit(path, stat.S_IMODE(os.fstat(self._lock).st_mode))
            if not self._readers.everyone and sys.platform != "win32":
                with contextlib.suppress(OSError):  # root, as in a container, must not lock the pack's owner out
                    os.chown(path, os.stat(os.path.join(self.destination, MANIFEST)).st_uid, -1)
        elif not self._readers_of_sources.everyone and not is_shared(path):
            self._readers_of_sources.limit(path)

    def _remove_work(self) -> None:
        if self._files_before is not None:
            for name in set(pack_files(LocalStorage(self.folder))) - set(self._files_before):
                remove_from_pack(os.path.join(self.folder, name), self.destination)
        self._clear_work()
        for name in (_WAS_EMPTY, _JOURNAL):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path(name))
        sync_folder(self.work)
        if os.name == "nt":  # where an open file cannot be removed
            self._unlock()
        os.unlink(self._path(_LOCK))
        self._unlock()  # until then, NFS keeps the file in the folder under another name
        os.rmdir(self.work)

    def _unlock(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1

    def _path(self, name: str) -> str:
        return os.path.join(self.work, name)

    def _clear_work(self) -> None:
        unpublished = self._path("pack")
        if os.path.isdir(unpublished):
            for name in pack_files(LocalStorage(unpublished)):
                remove_from_pack(os.path.join(unpublished, name), self.destination)
        for name in set(os.listdir(self.work)) - {_LOCK, _JOURNAL, _WAS_EMPTY}:
            remove = shutil.rmtree if os.path.isdir(self._path(name)) else os.unlink
            remove(self._path(name))

    def _choose_work_folder(self) -> str:
        beside, inside = self.destination + SUFFIX, os.path.join(self.destination, SUFFIX)
        if os.path.lexists(self.destination) and not os.path.isdir(self.destination):
            raise PackError(f"{quoted(self.destination)} already exists and is not a pack. Choose another name.")
        work = beside if _is_work_folder(beside) or not os.path.isdir(self.destination) else inside
        if os.path.lexists(work) and not _is_work_folder(work):
            raise PackError(
                f"{quoted(work)} is in the way: a build keeps its work there. Move it, or choose another name."
            )
        return work

    def _take_lock(self) -> int:
        make_folder(self.work)
        fd = os.open(self._path(_LOCK), os.O_RDWR | os.O_CREAT, 0o666)
        if not try_lock(fd) or not os.fstat(fd).st_nlink:
            os.close(fd)
            raise being_changed(self.destination)
        return fd

    def _holds_a_pack(self) -> bool:
        if not self._in_place:
            return False
        was_empty = os.path.exists(self._path(_WAS_EMPTY))
        return is_pack(self.folder) or (not was_empty and bool(pack_files(LocalStorage(self.folder))))

    def _check_destination(self) -> None:
        if os.path.exists(os.path.join(self.destination, SPREAD_NOTE)):
            raise PackError(f"{quoted(self.destination)} holds shards of another pack. Choose a new name.")
        if self._holds_a_pack():
            if not self._may_replace and not self.published_earlier():
                raise already_exists(self.destination, self._may_append)
        elif self._in_place and not os.path.exists(self._path(_WAS_EMPTY)):
            if set(os.listdir(self.destination)) - {SUFFIX, "lost+found", ".DS_Store"}:
                raise PackError(
                    f"{quoted(self.destination)} already exists and is not a pack, so it is left alone. "
                    "Choose a new name or an empty folder."
                )
            replace_file(self._path(_WAS_EMPTY), b"")


def is_being_written(pack: str) -> bool:
    """Whether a Staging has it."""
    return is_locked(os.path.join(pack, SUFFIX, _LOCK)) or is_locked(os.path.join(pack + SUFFIX, _LOCK))


def field_writers(pack: str) -> list[str]:
    """The lock files of the FieldWriters that are open."""
    return list(filter(is_locked, glob.glob(os.path.join(glob.escape(pack), FIELD_WORK, "*", "*.lock"))))


def refuse_beside_writers(pack: str) -> None:
    if field_writers(pack):
        raise being_changed(pack)


def being_changed(pack: str) -> PackError:
    return PackError(f"Another build or change of fields is writing {quoted(pack)}. Try again when it has ended.")


def already_exists(location: str, may_append: bool = False) -> PackError:
    append = " --append to add to it," if may_append else ""
    return PackError(
        f"{quoted(location)} already exists. Use --overwrite to replace it,{append} or choose another name."
    )


def _is_work_folder(path: str) -> bool:
    return os.path.isdir(path) and (os.path.exists(os.path.join(path, _LOCK)) or not os.listdir(path))


def _remove_unused(folder: str, manifest: Manifest) -> None:
    """Remove the files of earlier manifests, except those that a running reader still uses."""
    used = manifest.files
    for name in pack_files(LocalStorage(folder)):  # indexes sort before shards
        path = os.path.join(folder, name)
        if name in used:
            continue
        if name.startswith("index"):
            with open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:  # NFS locks only for writers
                if not try_lock(file.fileno()):
                    with contextlib.suppress(ValueError):
                        index = Table(LocalStorage(folder).map(name), INDEX_MAGIC)
                        used |= Manifest(Contents.from_json(index.metadata, path), index.digest).files
                    continue
                if os.name != "nt":
                    os.unlink(path)
                    continue
        remove_from_pack(path, folder)

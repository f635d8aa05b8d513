"""The folder in which the ranks of a FieldWriter keep their values until all records have one.

Values lie in runs: small packs whose positions are the numbers of the records. The ranks that work together form an
attempt. They all see the same runs of earlier attempts, and so agree on which records are missing.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from packfmt.base.arrays import NDArray, by_owner, offsets_of, pieces, stretch_offsets
from packfmt.base.errors import CorruptError, PackError
from packfmt.base.limits import dump_json
from packfmt.base.text import quoted
from packfmt.format.damage import UnreadableRecord
from packfmt.format.manifest import Contents
from packfmt.format.records import Records
from packfmt.reading.copying import read_for_copy
from packfmt.reading.manifests import readers_of_packs
from packfmt.reading.selection import Selection
from packfmt.reading.stored import StoredPack
from packfmt.storage.durable import locked, make_folder, replace_file, sync_files, sync_folder, try_lock
from packfmt.writing.runs import write_run_in
from packfmt.writing.staging import FIELD_WORK, being_changed, field_writers, is_being_written

_RUN = re.compile(r"run-(?P<precedence>\d+)-(?P<attempt>\d+)-(?P<time>\d+)-\d+")
_ATTEMPT, _GATE = "attempt.json", "gate"
_SECONDS_AT_THE_GATE = 600


@dataclass
class _Attempt:
    shards: list[str]
    """The digests of the pack's first column group. An append adds to them, and leaves the records' numbers."""
    holders: dict[str, str]
    """The column group of each field of the pack, by the digest of its first shard."""
    number: int = 0
    world_size: int = 0
    opened: list[int] = field(default_factory=list)
    closed: list[int] = field(default_factory=list)
    is_publishing: bool = False


class FieldWork:
    """One rank's part in an attempt to write a column group, which is `empty` so far. Call `leave` in any case."""

    def __init__(self, pack: StoredPack, empty: Contents, rank: int, world_size: int) -> None:
        self._pack, self._count, self._empty, self._rank = pack.location, pack.count, empty, rank
        self._root = os.path.join(pack.location, FIELD_WORK)
        self.folder = os.path.join(self._root, xxh3_64_hexdigest(dump_json(empty.layout.to_json())))
        self._lock, self._has_closed = -1, False
        self._has_written = False
        try:
            with self._gate():
                readers_of_packs([pack.storage], [pack.location]).limit(self._root)
                self._join(pack, world_size)
        except BaseException:
            self.leave()
            raise

    def add_run(self, slabs: Iterable[Records], since: int, *, starts_over: bool) -> None:
        """`since` is when its first value came. A job that starts over may have been mended, so its values win."""
        name = f"run-{self._attempt if starts_over else 0}-{self._attempt}-{since}-{self._rank}"
        write_run_in(self._path(name + ".tmp"), self._empty, slabs)
        sync_files(self._path(name + ".tmp"))
        os.rename(self._path(name + ".tmp"), self._path(name))
        sync_folder(self.folder)
        self._has_written = True

    def doubt_attempt(self) -> None:
        """Its values may lie on the wrong records. They count for nothing, unless some rank trusts it."""
        replace_file(self._path(f"doubted-{self._attempt}"), b"")

    def trust_attempt(self) -> None:
        replace_file(self._path(f"trusted-{self._attempt}"), b"")

    def is_in_doubt(self) -> bool:
        return _is_doubted(self._attempt, self._names())

    def missing(self, *, before_this_attempt: bool = False) -> NDArray:
        """The records that have no value."""
        runs = self._runs(self._attempt if before_this_attempt else None)
        return np.flatnonzero(self._sources(runs) < 0)

    def close(self) -> bool:
        """Says whether this rank is the last, and so has to publish or to say what is missing."""
        with self._gate():
            attempt = self._saved()
            assert attempt is not None
            attempt.closed.append(self._rank)
            is_last = len(set(attempt.closed)) == attempt.world_size
            if not is_last and self._has_written and len(field_writers(self._pack)) == 1:
                is_last = not len(self.missing())  # the others may have done their share in an earlier attempt
            attempt.is_publishing, self._has_closed = is_last, True
            self._save(attempt)
            if not is_last:
                self._unlock()
        return is_last

    def records(self, memory: int) -> Iterator[Records]:
        """Each record's first value, in order, about `memory` bytes at a time."""
        runs = self._runs(None)
        sources, sizes = self._sources(runs), np.zeros(self._count, np.int64)
        for run in reversed(runs):
            sizes[_records_in(run)] = Selection((run,), None).record_memory()
        for numbers in pieces(np.arange(self._count), stretch_offsets(offsets_of(sizes)[:-1] // memory)):
            wanted, back = by_owner(sources[numbers])
            yield Records.concat([self._read(runs[source], numbers[own]) for source, own in wanted]).take(back)

    def remove(self) -> None:
        """Once it is published."""
        with self._gate():
            self._unlock()
            self._remove_job()

    def leave(self) -> None:
        """The folder stays only if it has values, or ranks that are still to come."""
        with contextlib.suppress(OSError), self._gate():
            attempt, was_in = self._saved(), self._lock >= 0
            self._unlock()
            if was_in and attempt and self._rank in attempt.opened and not self._has_written and not self._has_closed:
                attempt.opened.remove(self._rank)  # it only looked, and may come again
                self._save(attempt)
            is_awaited = attempt and attempt.opened and not attempt.is_publishing
            if not is_awaited and not any(map(_RUN.fullmatch, self._names())) and not self._writers_of_the_job():
                self._remove_job()
        self._unlock()

    def _join(self, pack: StoredPack, world_size: int) -> None:
        shards = [shard.digest for shard in pack.first.contents.shards]
        others, attempt = field_writers(self._pack), self._saved()
        if others and (others != self._writers_of_the_job() or not attempt):
            raise being_changed(self._pack)
        holders = {name: shard.digest for name, group in pack.group_of.items() for shard in group.contents.shards[:1]}
        if attempt is None or attempt.shards != shards[: len(attempt.shards)] or self._is_stale(attempt, holders):
            self._remove_job()
            attempt = _Attempt(shards, holders)
        if others and (attempt.world_size != world_size or attempt.is_publishing):
            raise being_changed(self._pack)
        # Only a rank that closed may have gone while its attempt goes on.
        has_ended = self._rank in attempt.opened or set(attempt.opened) != set(attempt.closed)
        if not others and (has_ended or attempt.is_publishing or attempt.world_size != world_size):
            attempt = _Attempt(shards, holders, attempt.number + 1, world_size)
        make_folder(self.folder)
        lock = os.open(self._path(f"rank-{self._rank}.lock"), os.O_RDWR | os.O_CREAT, 0o666)
        if not try_lock(lock) or is_being_written(self._pack):
            os.close(lock)
            raise being_changed(self._pack)
        self._lock, self._attempt = lock, attempt.number
        attempt.opened = sorted({*attempt.opened, self._rank})
        attempt.closed = [rank for rank in attempt.closed if rank != self._rank]
        self._save(attempt)

    def _is_stale(self, attempt: _Attempt, holders: dict[str, str]) -> bool:
        """If its fields have been published since, or a field that their values may come from has been replaced."""
        names = {*self._empty.layout.schema, *(attempt.holders.keys() & holders.keys())}
        return any(attempt.holders.get(name) != holders.get(name) for name in names)

    def _runs(self, before: int | None) -> list[StoredPack]:
        """Of the attempts before one, or of all. Where two have a record, the value of the first counts."""
        names = self._names()
        found = [match for match in map(_RUN.fullmatch, names) if match and not _is_doubted(match["attempt"], names)]
        found = [match for match in found if before is None or int(match["attempt"]) < before]
        found.sort(key=lambda match: (-int(match["precedence"]), int(match["attempt"]), int(match["time"])))
        runs = []
        for match in found:
            try:
                run = StoredPack.open(self._path(match[0]), hold=False)
                _records_in(run)
                runs.append(run)
            except CorruptError:
                self._remove(match[0])
        return runs

    def _sources(self, runs: list[StoredPack]) -> NDArray:
        """For each record, the number of the run that has its value, or -1."""
        sources = np.full(self._count, -1, np.int32)
        for number, run in reversed(list(enumerate(runs))):
            sources[_records_in(run)] = number
        return sources

    def _read(self, run: StoredPack, numbers: NDArray) -> Records:
        try:
            return read_for_copy(run, _records_in(run).searchsorted(numbers)).raise_damage()
        except CorruptError as error:
            if not isinstance(error, UnreadableRecord):
                self._remove(os.path.basename(run.location))
            raise PackError(
                f"Some values in {quoted(self.folder)} cannot be read: {error.cause}. Check the disk. A new "
                "FieldWriter's missing() then says which records to write again."
            ) from error

    @contextlib.contextmanager
    def _gate(self) -> Iterator[None]:
        """Ranks come and go one at a time. The last one takes the folder with it."""
        path = os.path.join(self._root, _GATE)
        while True:
            make_folder(self._root)
            try:
                fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            except FileNotFoundError:
                continue
            with open(fd, "rb"), locked(fd, _SECONDS_AT_THE_GATE):
                if os.fstat(fd).st_nlink:
                    yield
                    self._remove_the_gate()
                    break
        if os.name == "nt":  # where only a file that nobody has open can be removed
            self._remove_the_gate()

    def _remove_the_gate(self) -> None:
        with contextlib.suppress(OSError):
            if os.listdir(self._root) == [_GATE]:
                os.unlink(os.path.join(self._root, _GATE))
                os.rmdir(self._root)

    def _writers_of_the_job(self) -> list[str]:
        return [path for path in field_writers(self._pack) if os.path.dirname(path) == self.folder]

    def _saved(self) -> _Attempt | None:
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError), open(self._path(_ATTEMPT), "rb") as file:
            entries: dict[str, Any] = json.load(file)
            return _Attempt(**entries)
        return None

    def _save(self, attempt: _Attempt) -> None:
        replace_file(self._path(_ATTEMPT), dump_json(asdict(attempt)))

    def _names(self) -> list[str]:
        return os.listdir(self.folder) if os.path.isdir(self.folder) else []

    def _remove(self, run: str) -> None:
        """Renamed first, so that no part of it is taken for a run."""
        with contextlib.suppress(FileNotFoundError):
            os.rename(self._path(run), self._path(run + ".old"))
        shutil.rmtree(self._path(run + ".old"), ignore_errors=True)

    def _remove_job(self) -> None:
        """Without its attempt, what is left of it counts for nothing."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(_ATTEMPT))
            sync_folder(self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _unlock(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)


def _records_in(run: StoredPack) -> NDArray:
    return run.first.positions(np.arange(run.count))


def _is_doubted(attempt: int | str, names: list[str]) -> bool:
    return f"doubted-{attempt}" in names and f"trusted-{attempt}" not in names

"""Shuffling as an external sort: small packs, called runs, sorted by a hash of each record's position, then a merge.

A run may hold a signature for each record: a hash of the file that it came from, as that file was. If the source
changes, the signatures show which runs still hold, and where their records now lie in the source.
"""

import bisect
import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from packfmt.base.arrays import NDArray, pieces
from packfmt.base.text import MIB
from packfmt.format.manifest import MANIFEST, Contents
from packfmt.format.records import Records
from packfmt.order.keys import sort_keys
from packfmt.reading.copying import read_ahead_for_copy, read_for_copy, stretches
from packfmt.reading.stored import StoredPack
from packfmt.storage.durable import write_unsynced
from packfmt.writing.shards import ShardWriter, write_index

_SHARD_BYTES = 64 * MIB
_SIGNATURES = "signatures.bin"
_SLAB_BYTES = 8 * MIB


@dataclass(frozen=True)
class Signatures:
    """Distinct 16-byte values, for the positions from `first` on."""

    values: NDArray
    first: int

    def write(self, run: str) -> None:
        write_unsynced(os.path.join(run, _SIGNATURES), self.values[positions_in(run) - self.first].tobytes())

    def locate(self, runs: Iterable[str]) -> list[NDArray] | None:
        """Where each run's records lie in the source now. None if any of them has changed or gone."""
        order = np.argsort(self.values)
        found = []
        for run in runs:
            stored = np.fromfile(os.path.join(run, _SIGNATURES), self.values.dtype)
            if len(stored) > len(order):
                return None
            places = order[self.values.searchsorted(stored, sorter=order).clip(max=len(order) - 1)]
            if (self.values[places] != stored).any():
                return None
            found.append(places + self.first)
        return found


def write_run(work: str, taken: Iterable[str], empty: Contents, slabs: Iterable[Records]) -> str:
    """Write sorted records into a new folder of `work`. Returns its name, which is none of those `taken`."""
    taken = set(taken)
    names = (f"run-{number}" for number in itertools.count(len(taken)))
    name = next(name for name in names if name not in taken)
    write_run_in(os.path.join(work, name), empty, slabs)
    return name


def write_run_in(folder: str, empty: Contents, slabs: Iterable[Records]) -> None:
    """The run is durable only after `sync_files`."""
    shutil.rmtree(folder, ignore_errors=True)
    os.mkdir(folder)
    with contextlib.closing(ShardWriter(folder, empty, _SHARD_BYTES, sync=False)) as writer:
        for records in slabs:
            writer.add(records)
        manifest = write_index(folder, writer.finish(), sync=False)
    write_unsynced(os.path.join(folder, MANIFEST), manifest.to_bytes())


def positions_in(run: str) -> NDArray:
    stored = StoredPack.open(run)
    return stored.first.positions(np.arange(stored.count))


def in_order(parts: Sequence[Records], seed: int | None) -> Iterator[Records]:
    """Records sorted in memory, a few megabytes at a time."""
    if parts:
        records = Records.concat(parts)
        order = np.argsort(sort_keys(records.placed(), seed))
        step = max(1, len(order) * _SLAB_BYTES // max(sum(array.nbytes for array in records.arrays()), 1))
        yield from map(records.take, pieces(order, np.arange(0, len(order) + step, step)))


class Merge:
    """Joins sorted runs, reading each in large pieces, in about `memory` bytes."""

    def __init__(self, runs: Sequence[StoredPack], seed: int | None, memory: int) -> None:
        self._runs, self._seed = runs, seed
        self.count = sum(run.count for run in runs)
        weights = [sum(int(group.group_memory().sum()) for group in run.groups) for run in runs]
        # Shuffled runs drain in proportion to their sizes.
        self._quotas = [max(1, memory // 6 * weight // max(sum(weights), 1)) for weight in weights]

    def records(self, after: int | None) -> Iterator[Records]:
        """All that follows the record whose position is `after`."""
        runs = [
            _Run(run, self._seed, quota, self._done(run, after))
            for run, quota in zip(self._runs, self._quotas, strict=True)
        ]
        while runs := [run for run in runs if run.refill()]:
            bound = min((run.keys[-1] for run in runs if run.has_more), default=None)
            parts = [run.take(bound) for run in runs]
            yield from in_order([part for part in parts if len(part)], self._seed)

    def free(self, through: int | None) -> None:
        """Remove the shards whose records have all been written, up to the one whose position is `through`."""
        for run in self._runs:
            for shard in np.flatnonzero(run.first.shard_offsets[1:] <= self._done(run, through)).tolist():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(run.location, run.contents.shards[shard].name))

    def _done(self, run: StoredPack, position: int | None) -> int:
        if position is None:
            return 0
        last = sort_keys(np.array([position]), self._seed)[0]
        numbers = range(run.count)
        return bisect.bisect(numbers, last, key=lambda n: sort_keys(run.first.positions(np.array([n])), self._seed)[0])


class _Run:
    def __init__(self, stored: StoredPack, seed: int | None, quota: int, start: int) -> None:
        self._stored, self._seed = stored, seed
        self._stretches = stretches(stored.groups, quota, start)
        self._buffer: list[Records] = []
        self._low_water = 0
        self.keys = np.zeros(0, np.uint64)
        self._plan_next()

    @property
    def has_more(self) -> bool:
        return self._next is not None

    def _plan_next(self) -> None:
        """A read that had to wait behind the merge's writes would leave the disk without work afterwards."""
        self._next = next(self._stretches, None)
        if self._next is not None:
            read_ahead_for_copy(self._stored, self._next)

    def refill(self) -> bool:
        """Says whether any record is left."""
        numbers = self._next
        if numbers is not None and len(self.keys) <= self._low_water:
            records = Records.concat([*self._buffer, read_for_copy(self._stored, numbers).raise_damage()])
            self._buffer = [records]
            self.keys = sort_keys(records.placed(), self._seed)
            self._low_water = len(numbers) // 2
            self._plan_next()
        return bool(len(self.keys))

    def take(self, bound: np.uint64 | None) -> Records:
        records = self._buffer[0]
        count = len(records) if bound is None else int(self.keys.searchsorted(bound, "right"))
        if count:
            self._buffer = [records.take(np.arange(count, len(records)))]
            self.keys = self.keys[count:]
        return records.slice(0, count)

"""Shuffling as an external sort: small packs, called runs, sorted by a hash of each record's position, then a merge.

A run may hold a signature for each record: a hash of the file that it came from, as that file was. If the source
changes, the signatures show which runs still hold, and where their records now lie in the source.
"""

import bisect
import contextlib
import itertools
import os
import shutil
from collections.abc import Generator, Iterable, Iterator, Sequence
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

RUN_SHARD_BYTES = 64 * MIB
_SIGNATURES = "signatures.bin"
_SLAB_BYTES = 8 * MIB
_LARGEST_READ = 32 * MIB  # a larger one saves no time, and delays the first write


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
    os.makedirs(folder, exist_ok=True)  # Windows does not remove a file that is mapped
    with contextlib.closing(ShardWriter(folder, empty, RUN_SHARD_BYTES, sync=False)) as writer:
        for records in slabs:
            writer.add(records)
        manifest = write_index(folder, writer.finish(), sync=False)
    write_unsynced(os.path.join(folder, MANIFEST), manifest.to_bytes())


def positions_in(run: str) -> NDArray:
    stored = StoredPack.open(run)
    return stored.first.positions(np.arange(stored.count))


def come_after(positions: NDArray, last: int | None, seed: int | None) -> NDArray:
    """For each, whether its record follows the one at the position `last` in the pack."""
    if last is None:
        return np.ones(len(positions), bool)
    return np.asarray(sort_keys(positions, seed) > sort_keys(np.array([last]), seed))


def in_order(parts: Sequence[Records], seed: int | None, after: int | None = None) -> Iterator[Records]:
    """Records sorted in memory, a few megabytes at a time. With `after`, those that follow this position's record."""
    if parts:
        records = Records.concat(parts)
        order = np.argsort(sort_keys(records.placed(), seed))
        step = max(1, len(order) * _SLAB_BYTES // max(records.memory(), 1))
        if after is not None:
            order = order[come_after(records.placed()[order], after, seed)]
        yield from map(records.take, pieces(order, np.arange(0, len(order) + step, step)))


class Merge:
    """Joins sorted runs, reading each in large pieces, in about `memory` bytes. `held` are records in no run."""

    def __init__(self, runs: Sequence[StoredPack], seed: int | None, memory: int, held: Sequence[Records] = ()) -> None:
        self._runs, self._seed, self._held = runs, seed, held
        self.count = sum(run.count for run in runs) + sum(map(len, held))
        weights = [sum(int(group.group_memory().sum()) for group in run.groups) for run in runs]
        # Shuffled runs drain in proportion to their sizes.
        # The buffers take up to twice this. Held records take half of the memory.
        room = min(memory // (16 if held else 6), len(runs) * _LARGEST_READ)
        self._quotas = [max(1, room * weight // max(sum(weights), 1)) for weight in weights]

    def records(self, after: int | None) -> Generator[Records, None, None]:
        """All that follows the record whose position is `after`."""
        slabs = [_read(run, quota, self._done(run, after)) for run, quota in zip(self._runs, self._quotas, strict=True)]
        runs = [_Run(own, self._seed) for own in (*slabs, in_order(self._held, self._seed, after))]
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
        """How many of its records come no later than the one at this position."""

        def is_left(number: int) -> bool:
            return bool(come_after(run.first.positions(np.array([number])), position, self._seed)[0])

        return bisect.bisect_left(range(run.count), True, key=is_left)


def _read(run: StoredPack, quota: int, start: int) -> Iterator[Records]:
    """The disk gets each read early, so that it has work while the merge waits or computes."""
    rest = stretches(run.groups, quota, start)
    following = next(rest, None)
    while following is not None:
        numbers, following = following, next(rest, None)
        if following is not None:
            read_ahead_for_copy(run, following)
        yield read_for_copy(run, numbers).raise_damage()


class _Run:
    def __init__(self, slabs: Iterator[Records], seed: int | None) -> None:
        self._slabs, self._seed = slabs, seed
        self._buffer: list[Records] = []
        self._low_water = 0
        self.keys = np.zeros(0, np.uint64)
        self.has_more = True

    def refill(self) -> bool:
        """Says whether any record is left."""
        if self.has_more and len(self.keys) <= self._low_water:
            slab = next(self._slabs, None)
            self.has_more = slab is not None
            if slab is not None:
                self._buffer = [Records.concat([*self._buffer, slab])]
                self.keys = sort_keys(self._buffer[0].placed(), self._seed)
                self._low_water = len(slab) // 2
        return bool(len(self.keys))

    def take(self, bound: np.uint64 | None) -> Records:
        records = self._buffer[0]
        count = len(records) if bound is None else int(self.keys.searchsorted(bound, "right"))
        if count:
            self._buffer = [records.take(np.arange(count, len(records)))]
            self.keys = self.keys[count:]
        return records.slice(0, count)

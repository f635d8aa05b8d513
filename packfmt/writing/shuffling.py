"""Shuffling as an external sort: runs sorted by a hash of each record's position, then a merge."""

import bisect
import contextlib
import os
from collections.abc import Iterator, Sequence

import numpy as np

from packfmt.base.arrays import pieces
from packfmt.base.text import MIB
from packfmt.format.records import Records
from packfmt.order.keys import sort_keys
from packfmt.reading.copying import read_for_copy, stretches
from packfmt.reading.stored import StoredPack

_SLAB_BYTES = 8 * MIB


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
        weights = [int(run.group_memory().sum()) for run in runs]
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

    def free(self, through: int) -> None:
        """Remove the shards whose records have all been written, up to the one whose position is `through`."""
        for run in self._runs:
            for shard in np.flatnonzero(run.shard_offsets[1:] <= self._done(run, through)).tolist():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(run.location, run.contents.shards[shard].name))

    def _done(self, run: StoredPack, position: int | None) -> int:
        if position is None:
            return 0
        last = sort_keys(np.array([position]), self._seed)[0]
        numbers = range(run.count)
        return bisect.bisect(numbers, last, key=lambda n: sort_keys(run.positions(np.array([n])), self._seed)[0])


class _Run:
    def __init__(self, stored: StoredPack, seed: int | None, quota: int, start: int) -> None:
        self._stored, self._seed = stored, seed
        self._stretches = stretches(stored, quota, start)
        self._buffer: list[Records] = []
        self._low_water = 0
        self.keys = np.zeros(0, np.uint64)
        self.has_more = start < stored.count

    def refill(self) -> bool:
        """Says whether any record is left."""
        if self.has_more and len(self.keys) <= self._low_water:
            numbers = next(self._stretches)
            records = Records.concat([*self._buffer, read_for_copy(self._stored, numbers).raise_damage()])
            self._buffer = [records]
            self.keys = sort_keys(records.placed(), self._seed)
            self._low_water = len(numbers) // 2
            self.has_more = numbers[-1] + 1 < self._stored.count
        return bool(len(self.keys))

    def take(self, bound: np.uint64 | None) -> Records:
        records = self._buffer[0]
        count = len(records) if bound is None else int(self.keys.searchsorted(bound, "right"))
        if count:
            self._buffer = [records.take(np.arange(count, len(records)))]
            self.keys = self.keys[count:]
        return records.slice(0, count)

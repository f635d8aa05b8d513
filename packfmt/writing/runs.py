"""The sorted runs of a build: small packs in its work folder, which are merged at the end.

A run may hold a signature for each record: a hash of the file that it came from, as that file was. If the source
changes, the signatures show which runs still hold, and where their records now lie in the source.
"""

import itertools
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB
from packfmt.format.manifest import MANIFEST, Contents
from packfmt.format.records import Records
from packfmt.reading.stored import StoredPack
from packfmt.storage.durable import make_folder, replace_file
from packfmt.writing.index import write_index
from packfmt.writing.shards import ShardWriter

_SHARD_BYTES = 64 * MIB
_SIGNATURES = "signatures.bin"


@dataclass(frozen=True)
class Signatures:
    """Distinct 16-byte values, for the positions from `first` on."""

    values: NDArray
    first: int

    def write(self, run: str) -> None:
        replace_file(os.path.join(run, _SIGNATURES), self.values[positions_in(run) - self.first].tobytes())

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
    folder = os.path.join(work, name)
    shutil.rmtree(folder, ignore_errors=True)
    make_folder(folder)
    writer = ShardWriter(folder, empty, _SHARD_BYTES)
    try:
        for records in slabs:
            writer.add(records)
        manifest = write_index(folder, writer.finish())
    finally:
        writer.discard()
    replace_file(os.path.join(folder, MANIFEST), manifest.to_bytes())
    return name


def positions_in(run: str) -> NDArray:
    stored = StoredPack.open(run)
    return stored.positions(np.arange(stored.count))

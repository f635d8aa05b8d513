"""Reading records into the page cache only, for a DataLoader's workers to find there."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from xxhash import xxh3_64_hexdigest

from packfmt.base.arrays import NDArray, stretch_offsets
from packfmt.format.read_plan import ChosenFrames, ReadPlan
from packfmt.format.records import Records
from packfmt.loading.buffer.read_queues import Need, ReadJob, ReadQueues
from packfmt.loading.buffer.samples import Samples, UnderWay, Wanted
from packfmt.order.costs import Costs, Placement, Strata
from packfmt.order.plan import Plan
from packfmt.reading.array_files import BareArray
from packfmt.reading.clips import FrameChooser
from packfmt.reading.selection import Selection
from packfmt.storage.local import LocalStorage
from packfmt.storage.protocol import Read, Storage
from packfmt.storage.turns import URGENT
from packfmt.transforms.clips import ClipChoice, is_fixed


@dataclass(frozen=True)
class Warmer:
    """Stands where a Loader has its SampleReader, and keeps nothing."""

    rows: "PackRows | FileRows"

    def keep(self, records: NDArray, room: int, queues: ReadQueues) -> tuple[int, bool]:
        """The page cache holds them, since they are used all the time."""
        for future in self._warm(records, queues, lambda: URGENT):
            future.result()
        return 0, True

    def wanted(self, plan: Plan, numbers: NDArray) -> Wanted:
        return Wanted(numbers, plan.population.identify(numbers)[0], {})

    def pieces(self, wanted: Wanted) -> list[Wanted]:
        return [wanted]

    def sizes_of(self, wanted: Wanted) -> None:
        return None

    def start(self, plan: Plan, wanted: Wanted, queues: ReadQueues, need: Need) -> UnderWay:
        streamed = wanted.indices[~np.isin(wanted.indices, plan.population.cached.records)]
        return UnderWay(self._warm(streamed, queues, need), lambda: self.unread(wanted, queues))

    def unread(self, wanted: Wanted, queues: ReadQueues) -> Samples:
        return Samples(Records(len(wanted.numbers)), wanted.numbers)

    def _warm(self, indices: NDArray, queues: ReadQueues, need: Need) -> list[Future[None]]:
        """What comes from a store would stay nowhere."""
        if not len(indices):
            return []
        futures = []
        for storage, reads in self.rows.reads(indices):
            if not storage.is_remote:
                futures += queues.start(ReadJob(storage, reads, partial(_warm, storage), None), need)
        return futures


def _warm(storage: Storage, read: Read) -> None:
    with contextlib.suppress(OSError):  # the worker that needs these bytes will report it
        storage.read(read.name, read.offset, read.size)


@dataclass(frozen=True)
class PackRows:
    selection: Selection
    fields: Sequence[str] | None
    clip: ClipChoice | None = None

    def placement(self) -> Placement:
        return self.selection.placement(self.fields or list(self.selection.schema))

    def subset(self, numbers: NDArray) -> "PackRows":
        return replace(self, selection=self.selection.subset(numbers))

    def reads(self, indices: NDArray) -> Iterator[tuple[Storage, list[Read]]]:
        """Of a clip that the workers draw at random, any frame may be needed."""
        fields = self.fields or list(self.selection.schema)
        frames: ChosenFrames = {}
        if is_fixed(self.clip):
            zeros = np.zeros_like(indices)
            frames = FrameChooser(self.selection, fields, self.clip).frames(indices, zeros, zeros)
        for pack, records, own_frames in self.selection.by_pack(indices, frames)[0]:
            for group, names in pack.by_group(fields).items():
                yield pack.storage, ReadPlan(group, records, names, own_frames, pack.storage.limits).reads


@dataclass(frozen=True, eq=False)
class FileRows:
    """The records of a .npy or a bare binary file, or the `chosen` ones."""

    path: str
    array: BareArray
    chosen: NDArray | None = None

    def placement(self) -> Placement:
        chosen = b"" if self.chosen is None else self.chosen.astype("<i8").tobytes()
        identity = xxh3_64_hexdigest(ascii((os.path.basename(self.path), self.array)).encode() + chosen)
        costs = Costs(np.array([0, self.array.shape[0]]), np.array([self.array.stride + 16]))
        return Placement(costs, self.chosen, 0, identity, Strata(costs.offsets, np.array([False])))

    def subset(self, numbers: NDArray) -> "FileRows":
        return replace(self, chosen=np.array(numbers if self.chosen is None else self.chosen[numbers]))

    def reads(self, indices: NDArray) -> Iterator[tuple[Storage, list[Read]]]:
        if self.array.fortran_order:  # a record has no place of its own
            return
        folder, name = os.path.split(self.path)
        storage, stride = LocalStorage(folder), self.array.stride
        step, gap = storage.limits
        starts = self.array.offset + np.unique(indices if self.chosen is None else self.chosen[indices]) * stride
        offsets = stretch_offsets(np.cumsum(np.diff(starts, prepend=0) > stride + gap))
        spans = zip(starts[offsets[:-1]].tolist(), (starts[offsets[1:] - 1] + stride).tolist(), strict=True)
        reads = [Read(name, at, min(step, stop - at), at) for start, stop in spans for at in range(start, stop, step)]
        yield storage, reads

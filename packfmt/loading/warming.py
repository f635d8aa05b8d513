"""Reading records into the page cache only, for a DataLoader's workers to find there."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_64_hexdigest

from packfmt.base.arrays import NDArray, stretch_edges
from packfmt.format.fetch import MERGED_GAP, REQUEST_BYTES, Request
from packfmt.format.records import Records
from packfmt.loading.disk import Disk, Job
from packfmt.loading.samples import INDEX
from packfmt.order.costs import Costs, Placement
from packfmt.order.plan import Plan
from packfmt.reading.array_files import BareArray
from packfmt.reading.selection import Gather, Selection
from packfmt.storage.files import read_range


@dataclass
class _Warming:
    requests: list[Request]
    gains_from_threads = True

    def read(self, request: Request, *, cache: bool = True, resident: bool = False) -> None:
        with contextlib.suppress(OSError):  # the worker that needs these bytes will report it
            read_range(request.path, request.offset, request.size)


@dataclass(frozen=True)
class PackRows:
    selection: Selection
    fields: Sequence[str] | None

    @property
    def path(self) -> str:
        return self.selection.stores[0].folder

    @property
    def identity(self) -> str:
        return self.selection.identity

    def placement(self) -> Placement:
        return self.selection.placement()

    def subset(self, numbers: NDArray) -> "PackRows":
        return replace(self, selection=self.selection.subset(numbers))

    def warm(self, plan: Plan, samples: NDArray, disk: Disk) -> Records:
        indices, _ = plan.population.identify(samples)
        for fetch in Gather(self.selection, indices, self.fields or list(self.selection.schema), None).fetches:
            disk.run(fetch.store.folder, Job(_Warming(fetch.requests), float("inf"), fills_cache_only=True))
        return Records(len(indices), {INDEX: indices})


@dataclass(frozen=True, eq=False)
class FileRows:
    """The records of a .npy or a bare binary file, or the `chosen` ones."""

    path: str
    array: BareArray
    chosen: NDArray | None = None

    @property
    def identity(self) -> str:
        chosen = b"" if self.chosen is None else self.chosen.astype("<i8").tobytes()
        return xxh3_64_hexdigest(ascii((os.path.basename(self.path), self.array)).encode() + chosen)

    def placement(self) -> Placement:
        costs = Costs(np.array([0, self.array.shape[0]]), np.array([self.array.stride + 16]))
        return Placement(costs, self.chosen, 0, self.identity)

    def subset(self, numbers: NDArray) -> "FileRows":
        return replace(self, chosen=np.array(numbers if self.chosen is None else self.chosen[numbers]))

    def warm(self, plan: Plan, samples: NDArray, disk: Disk) -> Records:
        indices, _ = plan.population.identify(samples)
        if not self.array.fortran_order:  # where a record has no place of its own
            starts = (
                self.array.offset
                + np.unique(indices if self.chosen is None else self.chosen[indices]) * self.array.stride
            )
            edges = stretch_edges(np.cumsum(np.diff(starts, prepend=0) > self.array.stride + MERGED_GAP))
            spans = zip(starts[edges[:-1]].tolist(), (starts[edges[1:] - 1] + self.array.stride).tolist(), strict=True)
            requests = [
                Request(self.path, offset, min(REQUEST_BYTES, stop - offset), offset, 0, 0)
                for start, stop in spans
                for offset in range(start, stop, REQUEST_BYTES)
            ]
            disk.run(self.path, Job(_Warming(requests), float("inf"), fills_cache_only=True))
        return Records(len(indices), {INDEX: indices})

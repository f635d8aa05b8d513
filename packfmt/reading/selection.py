"""Which records of which stores a Pack stands for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xxhash import xxh3_64

from packfmt.base.arrays import NDArray, by_owner, edges_of
from packfmt.format.fetch import Fetch, FrameChoice
from packfmt.format.index import Store
from packfmt.format.records import Records
from packfmt.format.schema import Schema
from packfmt.order.costs import Placement
from packfmt.transforms.clips import ClipChoice

Frames = dict[str, NDArray]
"""For a video field, an object array with each record's frame numbers."""


@dataclass(frozen=True, eq=False)
class Selection:
    """A record's place counts through the stores, end to end. `chosen` lists places; None stands for all."""

    stores: tuple[Store, ...]
    classes: tuple[str, ...] | None
    chosen: NDArray | None = None

    def __len__(self) -> int:
        return int(self.store_edges[-1]) if self.chosen is None else len(self.chosen)

    @property
    def schema(self) -> Schema:
        return self.stores[0].layout.schema

    @cached_property
    def store_edges(self) -> NDArray:
        return edges_of(np.array([store.count for store in self.stores]))

    @cached_property
    def nullable(self) -> set[str]:
        return {name for store in self.stores for name in store.contents.nullable}

    @cached_property
    def identity(self) -> str:
        """Equal for selections of the same bytes, wherever those lie."""
        digest = xxh3_64(" ".join(store.digest for store in self.stores).encode())
        if self.chosen is not None:
            digest.update(self.chosen.astype("<i8", copy=False).data)
        return digest.hexdigest()

    def placement(self, clip: ClipChoice | None = None) -> Placement:
        return Placement.of(self.stores, self.chosen, self.identity, clip)

    def places(self, numbers: NDArray) -> NDArray:
        return numbers if self.chosen is None else self.chosen[numbers]

    def subset(self, numbers: NDArray) -> "Selection":
        return Selection(self.stores, self.classes, np.array(self.places(numbers), np.int64))

    def by_store(self, numbers: NDArray) -> tuple[list[tuple[Store, NDArray, NDArray | slice]], NDArray | None]:
        """Each store, its records and which of `numbers` those are; and the indices that restore the order."""
        places = self.places(numbers)
        if len(self.stores) == 1 or not len(places):
            return [(self.stores[0], places, slice(None))], None
        groups, back = by_owner(self.store_edges.searchsorted(places, "right") - 1)
        return [(self.stores[n], places[which] - self.store_edges[n], which) for n, which in groups], back

    def facts(self, numbers: NDArray, lookup: Callable[[Store, NDArray], NDArray]) -> NDArray:
        """Something that the index knows about each record."""
        groups, back = self.by_store(numbers)
        values = [lookup(store, records) for store, records, _ in groups]
        return values[0] if back is None else np.concatenate(values)[back]

    def media_facts(self, numbers: NDArray, field: str, part: str) -> NDArray:
        return self.facts(numbers, lambda store, records: store.media_array(field, part)[records])

    def read(self, numbers: NDArray, fields: Sequence[str], frames: Frames | None = None) -> Records:
        """Raises CorruptError if any of the records is damaged."""
        return Gather(self, numbers, fields, frames).run().raise_damage()


class Gather:
    """The fetches, one for each store, that some records of a selection need."""

    def __init__(self, selection: Selection, numbers: NDArray, fields: Sequence[str], frames: Frames | None) -> None:
        groups, self._back = selection.by_store(numbers)
        self.fetches = [
            Fetch(store, records, fields, {name: _choice(chosen[which]) for name, chosen in (frames or {}).items()})
            for store, records, which in groups
        ]

    def result(self) -> Records:
        records = Records.concat([fetch.result() for fetch in self.fetches])
        return records if self._back is None else records.take(self._back)

    def run(self) -> Records:
        for fetch in self.fetches:
            for request in fetch.requests:
                fetch.read(request)
        return self.result()


def _choice(chosen: NDArray) -> FrameChoice:
    flat = [numbers.ravel() for numbers in chosen]
    return np.fromiter(map(len, flat), np.int64, len(flat)), np.concatenate([np.zeros(0, np.int64), *flat])

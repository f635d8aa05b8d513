"""The reads that some records need, and the only path by which stored bytes become values. It checks them all."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, distinct, objects, pieces
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.base.text import KIB, MIB
from packfmt.core.extents import Buffer, Destinations, failing, views
from packfmt.fields import Column
from packfmt.format.damage import Damage
from packfmt.format.index import Index
from packfmt.format.layout import EXTENT_ARRAYS, slot_view
from packfmt.format.records import Media, Records
from packfmt.format.rows import Group
from packfmt.storage.protocol import Allocator, Read, ReadLimits

ChosenFrames = Mapping[str, NDArray]
"""For a video field, an object array with each record's array of frame numbers."""

PixelShapes = Mapping[str, tuple[int, int, int]]

_WORTH_A_THREAD = 4 * KIB  # below this mean size, the work on extents is mostly Python's


class _MediaPlan(NamedTuple):
    images: NDArray
    """Sorted, and each once. They are the extents from `first` on."""
    shards: NDArray
    first: int
    extents: NDArray
    """Of each wanted image."""
    offsets: NDArray
    """Between the records, in `extents`."""


class ReadPlan:
    """Give each of `reads` to `accept` or `reject`, on any threads, then take `result`.

    Records may repeat and come in any order: each extent is read and checked once. The raw images of the fields in
    `as_pixels` come as one array. Other images come as bytes, or with `arenas` as buffers that lie in those. `due`
    then ranks the records by when they will be freed.
    """

    def __init__(
        self,
        index: Index,
        records: NDArray,
        fields: Sequence[str],
        frames: ChosenFrames,
        limits: ReadLimits,
        as_pixels: PixelShapes | None = None,
        arenas: Allocator | None = None,
        due: NDArray | None = None,
    ) -> None:
        self._index, self._records, self._fields, self._frames = index, records, fields, frames
        self._arenas = arenas
        self._extents_by_field: list[tuple[NDArray, ...]] = []
        self.extent_count = 0
        self._media = {name: self._plan_media(name) for name in fields if name in index.layout.in_extents}
        self._seek_tables = {name: self._plan_seek_tables(name) for name in self._media if index.has_seek_tables(name)}
        self._first_group = self.extent_count  # the extents of groups follow those of images and seek tables
        self._row_fields = [name for name in fields if name in index.layout.slots]
        if self._row_fields:
            self._plan_rows()
        self._errors: dict[int, object] = {}
        self.reads = self._plan_reads(limits) if self._extents_by_field else []
        self._contents = np.empty(self.extent_count + 1, object)
        self._contents[-1] = b""  # for an image that has no seek table
        self._destinations = np.empty(self.extent_count, object)
        self._pixels = {name: self._place_pixels(name, shape) for name, shape in (as_pixels or {}).items()}
        if self._row_fields and self._is_bare.any():
            bare = np.flatnonzero(self._is_bare)
            self._place(self._first_group + bare, self._rows, self._row_offsets[bare] * self._rows.shape[1])
        if arenas and self._first_group:
            self._place_images(arenas, np.arange(len(records)) if due is None else due)

    @property
    def gains_from_threads(self) -> bool:
        """Parsing rows and cutting small images keep the GIL busy. Threads that fight for it are slower than one."""
        is_mostly_copying = self._first_group > 0 or bool(self._row_fields and self._is_bare.any())
        return is_mostly_copying and sum(read.size for read in self.reads) >= _WORTH_A_THREAD * self.extent_count

    def extents_of(self, read: Read) -> tuple[NDArray, NDArray]:
        """Their offsets and sizes."""
        return self._offsets[read.first : read.stop], self._sizes[read.first : read.stop]

    def destinations_of(self, read: Read) -> Destinations:
        destinations: Destinations = self._destinations[self._numbers[read.first : read.stop]].tolist()
        return destinations

    def split(self, read: Read) -> list[Read]:
        """One read for each extent."""
        return [
            read._replace(offset=int(self._offsets[at]), size=int(self._sizes[at]), first=at, stop=at + 1)
            for at in range(read.first, read.stop)
        ]

    def accept(self, read: Read, extents: Sequence[Buffer]) -> bool:
        """Check and keep a read's extents, which were read to `destinations_of` it. Says whether all are sound."""
        numbers = self._numbers[read.first : read.stop]
        offsets, sizes = self.extents_of(read)
        if self._errors:  # this read is perhaps a retry
            for number in numbers.tolist():
                self._errors.pop(number, None)
        failed = failing(extents, offsets, self._checksums[read.first : read.stop])
        for at in failed:
            is_whole = len(extents[at]) == sizes[at]
            self._errors[int(numbers[at])] = "it fails its checksum" if is_whole else "the file is cut short"
        if len(self._pixels) < len(self._media):
            self._contents[numbers] = objects(extents, len(extents))
        if self._row_fields:
            self._parse_groups(numbers, extents)
        return not failed

    def reject(self, read: Read, error: OSError) -> None:
        self._errors.update(dict.fromkeys(self._numbers[read.first : read.stop].tolist(), error.with_traceback(None)))

    def result(self) -> Records:
        records = self._row_result() if self._row_fields else Records(len(self._records))
        records.media = {name: self._media_result(name) for name in self._media}
        for name in self._fields:
            if name not in self._media and name not in self._index.layout.slots:
                records.columns[name] = self._index.column(name, self._records)
        if self._errors:
            records.damage = self._damage()
        return records

    def _add_extents(self, shards: NDArray, arrays: Iterable[NDArray]) -> int:
        """`arrays` are their offsets, sizes and checksums. Gives the number of the first."""
        self._extents_by_field.append((shards, *arrays))
        self.extent_count += len(shards)
        return self.extent_count - len(shards)

    def _plan_media(self, name: str) -> _MediaPlan:
        wanted, offsets = self._index.images_of(name, self._records, self._frames.get(name))
        chosen, back = distinct(wanted)
        arrays = (self._index.extent_array(name, part)[chosen] for part in EXTENT_ARRAYS)
        shards = self._index.shards_of_images(name, chosen)
        first = self._add_extents(shards, arrays)
        return _MediaPlan(chosen, shards, first, first + (np.arange(len(chosen)) if back is None else back), offsets)

    def _plan_seek_tables(self, name: str) -> NDArray:
        """The extent of each wanted image's table, or -1."""
        plan = self._media[name]
        offsets, sizes, checksums = self._index.seek_extents(name, plan.images)
        present = sizes.nonzero()[0]
        first = self._add_extents(plan.shards[present], (offsets[present], sizes[present], checksums[present]))
        extents = np.full(len(sizes), -1)
        extents[present] = np.arange(first, self.extent_count)
        tables: NDArray = extents[plan.extents - plan.first]
        return tables

    def _plan_rows(self) -> None:
        """Find the groups that hold the records, and make room for the wanted rows of each."""
        index, layout = self._index, self._index.layout
        self._row_records, self._row_back = distinct(self._records)
        low, high = index.groups_of(self._row_records[[0, -1]]).tolist() if len(self._records) else (0, -1)
        if high - low < len(self._row_records):
            bounds = self._row_records.searchsorted(index.group_offsets[low : high + 2])
            self._groups = low + np.flatnonzero(bounds[1:] > bounds[:-1])
        else:
            self._groups = np.unique(index.groups_of(self._row_records))
        starts = index.group_offsets[self._groups]
        self._row_offsets = np.append(self._row_records.searchsorted(starts), len(self._row_records))
        self._add_extents(index.shards_of(starts), (index.group_array(part)[self._groups] for part in EXTENT_ARRAYS))
        count = len(self._row_records)
        wanted = set(self._row_fields)
        self._heaps = {name: np.empty(count, object) for name in layout.heap_fields if name in wanted}
        self._nulls = {name: np.zeros(count, bool) for name in index.contents.nullable if name in wanted}
        self._rows = self._empty((count, layout.stride if len(self._heaps) < len(wanted) else 0))
        # A bare group is wanted whole and holds nothing but its rows, so it is read straight into place.
        self._is_bare = np.zeros(len(self._groups), bool)
        if self._rows.size and not layout.heap_fields and count > len(self._groups):
            counts = index.group_offsets[self._groups + 1] - starts
            sizes = index.group_array("size")[self._groups]
            is_plain = (sizes == index.group_array("raw_size")[self._groups]) & (sizes == counts * layout.stride)
            self._is_bare = is_plain & (np.diff(self._row_offsets) == counts)

    def _plan_reads(self, limits: ReadLimits) -> list[Read]:
        """Sort the extents by their place. A read ends at a shard's end, at a wide gap, or when it is large enough."""
        index = self._index
        shards, offsets, sizes, checksums = map(np.concatenate, zip(*self._extents_by_field, strict=True))
        offsets = np.minimum(offsets, 1 << 62).astype(np.int64)
        self._all_sizes = sizes.astype(np.int64)
        possible = (offsets + self._all_sizes <= index.shard_sizes[shards]) & (sizes <= MAX_VALUE_BYTES + MIB)
        self._errors = dict.fromkeys(np.flatnonzero(~possible).tolist(), "it lies outside its shard")
        if self._errors:
            self._all_sizes[~possible] = 0
        order = np.lexsort((offsets, shards))
        order = order[possible[order]]
        if not len(order):
            return []
        shards, offsets, sizes = shards[order], offsets[order], self._all_sizes[order]
        self._numbers, self._offsets, self._sizes, self._checksums = order, offsets, sizes, checksums[order]
        ends = offsets + sizes
        apart = np.concatenate([[True], (shards[1:] != shards[:-1]) | (offsets[1:] - ends[:-1] > limits.merged_gap)])
        steps = (offsets - offsets[apart][np.cumsum(apart) - 1]) // limits.request_bytes
        apart[1:] |= steps[1:] != steps[:-1]
        firsts = np.flatnonzero(apart)
        starts, shards = offsets[firsts], shards[firsts]
        names = {shard: index.contents.shards[shard].name for shard in set(shards.tolist())}
        lengths = np.maximum.reduceat(ends, firsts) - starts
        addresses = index.shard_addresses[shards] + starts
        stops = [*firsts[1:].tolist(), len(order)]
        columns = (starts.tolist(), lengths.tolist(), addresses.tolist(), firsts.tolist(), stops)
        return list(map(Read, [names[shard] for shard in shards.tolist()], *columns))

    def _empty(self, shape: tuple[int, ...]) -> NDArray:
        size = math.prod(shape)
        return self._arenas.take(size).reshape(shape) if self._arenas and size else np.empty(shape, np.uint8)

    def _place(self, numbers: NDArray, memory: NDArray, offsets: NDArray) -> None:
        """Have these extents read straight into `memory`."""
        self._destinations[numbers] = objects(views(memory.reshape(-1), offsets, self._all_sizes[numbers]))

    def _place_pixels(self, name: str, shape: tuple[int, int, int]) -> NDArray:
        plan, size = self._media[name], math.prod(shape)
        pixels = self._empty((len(plan.images), *shape))
        rows = np.flatnonzero(self._all_sizes[plan.first : plan.first + len(pixels)] == size)
        self._place(plan.first + rows, pixels, rows * size)
        return pixels

    def _place_images(self, arenas: Allocator, due: NDArray) -> None:
        """In the order in which they are last needed, so that the arenas become free one after another."""
        last_due = np.full(self._first_group + 1, -1)  # the extra one stands for the seek tables that are absent
        for name, plan in self._media.items():
            due_of_images = np.repeat(due, np.diff(plan.offsets))
            if name not in self._pixels:
                np.maximum.at(last_due, plan.extents, due_of_images)
            if name in self._seek_tables:
                # Given an index of -1, NumPy 1.25.0 would write before the array.
                np.maximum.at(last_due, self._seek_tables[name] % len(last_due), due_of_images)
        numbers = np.flatnonzero(last_due[:-1] >= 0)
        numbers = numbers[np.argsort(last_due[numbers])]
        self._destinations[numbers] = objects(arenas.take_each(self._all_sizes[numbers]))

    def _parse_groups(self, numbers: NDArray, extents: Sequence[Buffer]) -> None:
        places = np.flatnonzero(numbers >= self._first_group)
        if self._media:
            self._contents[numbers[places]] = None
        places = places[~self._is_bare[numbers[places] - self._first_group]]
        for at, number in zip(places.tolist(), numbers[places].tolist(), strict=True):
            if number in self._errors:
                continue
            try:
                self._keep_rows(number - self._first_group, memoryview(extents[at]))
            except ValueError as error:
                self._errors[number] = str(error)

    def _keep_rows(self, number: int, data: memoryview) -> None:
        index = self._index
        group_number = self._groups[number]
        first, stop = index.group_offsets[group_number : group_number + 2].tolist()
        group = Group(index.layout, data, int(index.group_array("raw_size")[group_number]), stop - first)
        place = slice(*self._row_offsets[number : number + 2].tolist())
        rows: Any = slice(None) if place.stop - place.start == stop - first else self._row_records[place] - first
        if self._rows.size:
            self._rows[place] = group.rows[rows]
        for name, values in self._heaps.items():
            values[place] = group.heap_values(name, rows)
        if group.nulls is not None:
            for name, nulls in self._nulls.items():
                nulls[place] = group.nulls[index.layout.row_fields.index(name)][rows]

    def _row_result(self) -> Records:
        records = Records(len(self._row_records))
        for name in self._row_fields:
            slot = self._index.layout.slots[name]
            if name in self._heaps:
                records.columns[name] = Column(self._heaps[name], self._nulls.get(name))
            elif name in self._nulls:
                records.columns[name] = Column(slot_view(self._rows, slot).copy(), self._nulls[name])
            else:
                records.rows, records.slots[name] = self._rows, slot
        return records if self._row_back is None else records.take(self._row_back)

    def _media_result(self, name: str) -> Media:
        index, records = self._index, self._records
        extents = self._media[name].extents
        if name in index.layout.schema.series:
            metadata = {part: index.media_array(name, part)[records] for part in ("frames", "block")}
            return Media(self._by_record(name, self._contents[extents].tolist()), metadata, self._frames_of(name))
        raw = index.layout.schema.media[name].raw_type
        if raw and len(extents):
            for extent in extents[self._all_sizes[extents] != raw.nbytes].tolist():
                self._errors.setdefault(extent, "its size is not that of its pixels")
        parts = ("height", "width", "gop") if name in index.layout.with_key_frames else ("height", "width")
        metadata = {part: index.media_array(name, part)[records] for part in (*parts, *index.display_parts(name))}
        if name in self._pixels:
            rows, pixels = extents - self._media[name].first, self._pixels[name]
            return Media(pixels if np.array_equal(rows, np.arange(len(pixels))) else pixels[rows], metadata)
        media = Media(self._by_record(name, self._contents[extents].tolist()), metadata)
        if name in index.layout.videos:
            media.frames = self._frames_of(name)
        if name in self._seek_tables:
            if self._errors:  # an image decodes without its table
                self._contents[np.intersect1d(self._seek_tables[name], list(self._errors))] = b""
            media.seek_tables = self._by_record(name, self._contents[self._seek_tables[name]].tolist())
        elif name in index.layout.seekable:
            media.seek_tables = self._by_record(name, [b""] * len(extents))
        return media

    def _frames_of(self, name: str) -> NDArray:
        """Each field gets an array of its own, since shuffling moves the objects out of it."""
        if name in self._frames:
            return self._frames[name].copy()
        return objects(map(np.arange, self._index.media_array(name, "frames")[self._records].tolist()))

    def _by_record(self, name: str, images: list[Buffer]) -> NDArray:
        """A tuple for each record."""
        if name in self._index.layout.with_frames:
            return objects(pieces(tuple(images), self._media[name].offsets), len(self._records))
        return objects(zip(images), len(self._records))

    def _damage(self) -> NDArray:
        failed = np.zeros(self.extent_count, bool)
        failed[list(self._errors)] = True
        culprits = np.full(len(self._records), -1)
        owned = [(plan.extents, plan.offsets) for plan in self._media.values()]
        if self._row_fields:
            groups = self._groups.searchsorted(self._index.groups_of(self._records))
            owned.append((self._first_group + groups, np.arange(len(groups) + 1)))
        for extents, offsets in owned:
            hits = np.flatnonzero(failed[extents])
            culprits[offsets.searchsorted(hits, "right") - 1] = extents[hits]
        damage = np.empty(len(self._records), object)
        for at in np.flatnonzero(culprits >= 0).tolist():
            damage[at] = Damage(self._index.record_error, int(self._records[at]), self._errors[int(culprits[at])])
        return damage

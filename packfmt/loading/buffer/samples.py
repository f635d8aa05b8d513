"""Reading samples: their records, their chosen frames, and substitutes for damaged ones.

Each column group's records get a ReadPlan (format/read_plan.py), whose reads go through the device's queue.
"""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter, methodcaller
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import Joining, NDArray, blank, offsets_of, stretch_offsets, sums_between, taken
from packfmt.base.text import MIB
from packfmt.format.read_plan import ChosenFrames, PixelShapes, ReadPlan
from packfmt.format.records import Change, Records, changed
from packfmt.loading.buffer.caching import CachedRecords
from packfmt.loading.buffer.read_queues import Need, ReadJob, ReadQueues
from packfmt.order.keys import sample_keys
from packfmt.order.plan import Plan
from packfmt.reading.clips import FrameChooser
from packfmt.reading.groups import Reading, StoredGroup
from packfmt.reading.selection import Part, Selection
from packfmt.storage.arena import Arenas
from packfmt.storage.protocol import Readable
from packfmt.storage.turns import URGENT

MOST_SUBSTITUTES_TRIED = 256
_SECONDS_TO_FIND_A_SUBSTITUTE = 5
_PIECE_BYTES = 96 * MIB  # more than a block, so that an ordinary chunk is one piece
_OBJECT_BYTES = 64  # what Python takes for a view or a tuple, beside its contents
_size_of = methodcaller("__sizeof__")  # several times as fast as sys.getsizeof


@dataclass(slots=True)
class Samples:
    records: Records
    numbers: NDArray
    """Among the samples of the epoch."""
    sizes: NDArray | None = None
    """The memory of each one's Python objects, if it has any."""
    is_deferred: NDArray | None = None
    """Those that did not fit in memory. They are blanks until their batch is due."""
    replaced: NDArray | None = None
    """For a substitute, the Damage of the record whose place it takes."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def object_bytes(self) -> int:
        return 0 if self.sizes is None else int(self.sizes.sum())

    def map(self, change: Change) -> "Samples":
        numbers = change(self.numbers)
        records = self.records.map(change, len(numbers))
        is_deferred = changed(change, self.is_deferred)
        return Samples(records, numbers, changed(change, self.sizes), is_deferred, changed(change, self.replaced))

    def take(self, indices: NDArray) -> "Samples":
        return self.map(partial(taken, indices))

    def cut_out(self, start: int, stop: int) -> "Samples":
        """Their objects leave this, so that each image is freed once it is delivered."""

        def piece_of(array: NDArray) -> NDArray:
            piece = array[start:stop]
            if array.dtype == object:
                piece = piece.copy()
                array[start:stop] = None
            return piece

        return self.map(piece_of)

    def with_others_at(self, places: NDArray, others: "Samples") -> "Samples":
        source = np.arange(len(self))
        source[places] = len(self) + np.arange(len(others))
        return Samples.concat([self, others]).take(source)

    @staticmethod
    def concat(parts: Sequence["Samples"]) -> "Samples":
        return parts[0] if len(parts) == 1 else Samples.join(parts, Joining(map(len, parts)))

    @staticmethod
    def join(parts: Sequence["Samples"], how: Joining) -> "Samples":
        return Samples(
            Records.join([part.records for part in parts], how),
            how.join([part.numbers for part in parts]),
            how.join_if_any([part.sizes for part in parts]),
            how.join_if_any([part.is_deferred for part in parts]),
            how.join_if_any([part.replaced for part in parts]),
        )


@dataclass
class Wanted:
    """Samples that are about to be read."""

    numbers: NDArray
    indices: NDArray
    frames: ChosenFrames
    image_bytes: NDArray | None = None
    """The memory that each one's images will take. An image that several share counts for the first."""
    due: NDArray | None = None
    """Each one's rank in the order of delivery, if that is not their own order."""

    def __getitem__(self, which: slice | NDArray) -> "Wanted":
        frames = {name: chosen[which] for name, chosen in self.frames.items()}
        sizes = None if self.image_bytes is None else self.image_bytes[which]
        due = None if self.due is None else self.due[which]
        return Wanted(self.numbers[which], self.indices[which], frames, sizes, due)


class UnderWay(NamedTuple):
    """Samples whose reads have been started."""

    futures: Sequence[Future[None]]
    assemble: Callable[[], Samples]

    def is_done(self) -> bool:
        return all(future.done() for future in self.futures)

    def result(self) -> Samples:
        for future in self.futures:
            future.result()
        return self.assemble()

    def then(self, change: Callable[[Samples], Samples]) -> "UnderWay":
        return UnderWay(self.futures, lambda: change(self.assemble()))


@dataclass
class SampleReader:
    """One serves all epochs of a loader. What lies below a column group's limit stays in the page cache."""

    selection: Selection
    fields: Sequence[str]
    chooser: FrameChooser
    seed: int
    page_cache_limits: Mapping[str, float]
    """By the digests of the groups, as `through` is."""
    skips: bool
    as_pixels: PixelShapes
    through: Mapping[str, Readable] = field(default_factory=dict)
    """For those that are not read straight from their own storage."""
    cached: CachedRecords = field(default_factory=CachedRecords)
    arenas: Arenas = field(default_factory=Arenas)

    @property
    def _media_in_bytes(self) -> list[str]:
        media = self.selection.packs[0].layout.in_extents
        return [name for name in self.fields if name in media and name not in self.as_pixels]

    def keep(self, records: NDArray, room: int, queues: ReadQueues) -> tuple[int, bool]:
        """Read as many of these as fit, unless they are held already. Gives their bytes, and whether all did fit."""
        if not np.array_equal(records, self.cached.asked_for):
            self.cached = CachedRecords()  # the old ones must go before the new ones come
            if len(records):
                self.cached = self._read_whole(records, room, queues)
        return self.cached.size, self.cached.all_fit

    def wanted(self, plan: Plan, numbers: NDArray) -> Wanted:
        indices, draws = plan.population.identify(numbers)
        frames: ChosenFrames = {}
        if self.chooser.names:
            keys = sample_keys("clip", self.seed, plan.start.epoch, indices, draws)
            frames = self.chooser.frames(indices, keys, draws)
        sizes = self._bytes_of_images(indices, frames)
        if sizes is not None and self.cached.size:
            sizes[np.isin(indices, self.cached.indices)] = _OBJECT_BYTES
        return Wanted(numbers, indices, frames, sizes)

    def pieces(self, wanted: Wanted) -> list[Wanted]:
        """Stretches that are safe to read at once. A subset's records can be far larger than their costs say."""
        sizes = self.sizes_of(wanted)
        if sizes is None:
            return [wanted]
        offsets = stretch_offsets(offsets_of(sizes)[:-1] // _PIECE_BYTES).tolist()
        return [wanted[start:stop] for start, stop in pairwise(offsets)]

    def sizes_of(self, wanted: Wanted) -> NDArray | None:
        """About the memory of each one's images and values of varying size."""
        varying = {name for group in self.selection.groups(self.fields) for name in group.layout.heap_fields}
        if varying.isdisjoint(self.fields):
            return wanted.image_bytes
        in_rows = self.selection.metadata(wanted.indices, partial(_row_bytes, varying.intersection(self.fields)))
        return in_rows if wanted.image_bytes is None else wanted.image_bytes + in_rows

    def start(self, plan: Plan, wanted: Wanted, queues: ReadQueues, need: Need = lambda: URGENT) -> UnderWay:
        under_way = self._start(wanted, queues, need)
        return under_way.then(lambda samples: self.with_substitutes(plan, samples, queues)) if self.skips else under_way

    def unread(self, wanted: Wanted, queues: ReadQueues) -> Samples:
        """Blanks, for `with_deferred` to fill."""
        blanks = self._start(wanted[:0], queues).result().map(lambda array: blank(array, len(wanted.numbers)))
        return replace(blanks, numbers=wanted.numbers, is_deferred=np.ones(len(blanks), bool))

    def with_deferred(self, plan: Plan, samples: Samples, queues: ReadQueues) -> Samples:
        if samples.is_deferred is None or not samples.is_deferred.any():
            return samples
        places = np.flatnonzero(samples.is_deferred)
        wanted = self.wanted(plan, samples.numbers[places])
        return samples.with_others_at(places, self.start(plan, wanted, queues).result())

    def with_substitutes(self, plan: Plan, samples: Samples, queues: ReadQueues, first_try: int = 0) -> Samples:
        """Try the next record, then ones far away. Neighbours get neighbours, so a lost shard costs few seeks."""
        draws = plan.population.draws
        entries = plan.population.costs.count // draws
        stride = next(n for n in range(int(entries * 0.618) + 1, 2 * entries + 2) if math.gcd(n, entries) == 1)
        deadline = time.monotonic() + _SECONDS_TO_FIND_A_SUBSTITUTE
        for attempt in range(first_try, first_try + min(entries, MOST_SUBSTITUTES_TRIED)):
            damaged = samples.records.damaged()
            if not len(damaged) or time.monotonic() > deadline:
                break
            numbers = (samples.numbers[damaged] + (1 + attempt * stride) * draws) % (entries * draws)
            # One record shows whether the rest are worth trying, so a pack that has gone is soon given up.
            if self._start(self.wanted(plan, numbers[:1]), queues).result().records.losses():
                continue
            tried = self._start(self.wanted(plan, numbers), queues).result()
            assert samples.records.damage is not None
            tried.replaced = samples.records.damage[damaged]
            if samples.replaced is not None:  # a substitute that fails still stands for the record that failed first
                earlier = samples.replaced[damaged]
                tried.replaced = np.where(earlier.astype(bool), earlier, tried.replaced)
            sound = np.delete(np.arange(len(tried)), tried.records.damaged())
            samples = samples.with_others_at(damaged[sound], tried.take(sound))
            deadline = time.monotonic() + _SECONDS_TO_FIND_A_SUBSTITUTE
        samples.records.raise_damage()
        return samples

    def _read_whole(self, asked_for: NDArray, room: int, queues: ReadQueues) -> CachedRecords:
        """In the order of the disk. A damaged record is left out, and so is read again whenever it is drawn."""
        records = asked_for[np.argsort(self.selection.places(asked_for))]
        parts: list[Samples] = []
        size, all_fit = 0, True
        for piece in self.pieces(Wanted(records, records, {}, self._bytes_of_images(records, {}))):
            read = self._start_stored(piece, queues).result()
            each = sum(array.nbytes for array in read.records.arrays()) // len(read)
            sizes = np.full(len(read), each) if read.sizes is None else read.sizes + each
            fits = size + np.cumsum(sizes) <= room
            chosen = np.setdiff1d(np.flatnonzero(fits), read.records.damaged())
            parts.append(read.take(chosen))
            size += int(sizes[chosen].sum())
            all_fit = bool(fits[-1])
            if not all_fit:
                break
        held = Samples.concat(parts)
        del parts, read
        held = held.take(np.argsort(held.numbers))
        return CachedRecords(asked_for, held.numbers, replace(held.records, damage=None), size, all_fit)

    def _start(self, wanted: Wanted, queues: ReadQueues, need: Need = lambda: URGENT) -> UnderWay:
        is_cached = np.isin(wanted.indices, self.cached.indices) if self.cached.size else None
        if is_cached is None or not is_cached.any():
            return self._start_stored(wanted, queues, need)
        return self._start_stored(wanted[~is_cached], queues, need).then(partial(self._with_cached, wanted, is_cached))

    def _with_cached(self, wanted: Wanted, is_cached: NDArray, stored: Samples) -> Samples:
        cached = wanted[is_cached]
        records = self.cached.take(cached.indices, cached.frames)
        both = Samples.concat([stored, Samples(records, cached.numbers, cached.image_bytes)])
        if not is_cached[-len(records) :].all():  # in a chunk they come last already
            both = both.take(np.argsort(np.argsort(is_cached, kind="stable")))
        return both

    def _start_stored(self, wanted: Wanted, queues: ReadQueues, need: Need = lambda: URGENT) -> UnderWay:
        parts, back = self.selection.by_pack(wanted.indices, wanted.frames)
        dues: Iterable[NDArray | None] = [wanted.due] * len(parts)
        if wanted.due is not None and back is not None:
            dues = np.split(wanted.due[np.argsort(back)], np.cumsum([len(part.records) for part in parts[:-1]]))
        plans, futures = [], []
        for part, due in zip(parts, dues, strict=True):
            jobs = [self._job(group, names, part, due) for group, names in part.pack.by_group(self.fields).items()]
            plans.append([plan for plan, _ in jobs])
            futures += [future for _, job in jobs for future in queues.start(job, need)]
        return UnderWay(futures, partial(self._assemble, wanted, parts, plans, back))

    def _job(self, group: StoredGroup, names: list[str], part: Part, due: NDArray | None) -> tuple[ReadPlan, ReadJob]:
        storage = self.through.get(group.digest, group.storage)
        as_pixels = {name: shape for name, shape in self.as_pixels.items() if name in names}
        plan = ReadPlan(group, part.records, names, part.frames, storage.limits, as_pixels, self.arenas, due)
        reading, limit = Reading(plan, storage), self.page_cache_limits.get(group.digest, 0)
        return plan, ReadJob(
            storage,
            plan.reads,
            from_device=lambda read: reading.carry_out(read, keep=read.address < limit),
            from_cache=partial(reading.carry_out, is_cached=True),
            gains_from_threads=reading.plan.gains_from_threads,
            page_cache_limit=limit,
        )

    def _assemble(
        self, wanted: Wanted, parts: list[Part], plans: list[list[ReadPlan]], back: NDArray | None
    ) -> Samples:
        results = [Records.side_by_side([plan.result() for plan in own]) for own in plans]
        for part, records in zip(parts, results, strict=True):
            if self.skips and records.damage is not None and part.pack.has_gone():  # no other pack may stand in for it
                records.raise_damage()
        records = Records.concat(results) if back is None else Records.concat(results).take(back)
        sizes = wanted.image_bytes
        for column in records.columns.values():
            if column.values.dtype == object:
                own = np.fromiter(map(_size_of, column.values.tolist()), np.int64, len(records)) + 16
                own[~_is_first(self.selection.places(wanted.indices))] = 0
                sizes = own if sizes is None else sizes + own
        return Samples(records, wanted.numbers, sizes)

    def _bytes_of_images(self, indices: NDArray, frames: ChosenFrames) -> NDArray | None:
        return self.selection.metadata(indices, self._image_bytes, frames) if self._media_in_bytes else None

    def _image_bytes(self, part: Part) -> NDArray:
        sizes = np.zeros(len(part.records), np.int64)
        for name in self._media_in_bytes:
            group = part.pack.group_of[name]
            images, offsets = group.images_of(name, part.records, part.frames.get(name))
            is_first = _is_first(images)
            for array in ("size", "seek_size") if group.has_seek_tables(name) else ("size",):
                each = is_first * (group.extent_array(name, array)[images].astype(np.int64) + _OBJECT_BYTES - 8) + 8
                sizes += sums_between(each, offsets)
            sizes += _OBJECT_BYTES
        for frames in {id(frames): frames for frames in part.frames.values()}.values():  # fields may share them
            sizes += 2 * _OBJECT_BYTES + np.fromiter(map(attrgetter("nbytes"), frames), np.int64, len(frames))
        return sizes


def _row_bytes(fields: set[str], part: Part) -> NDArray:
    """The index knows only what a whole group of rows takes."""
    held = part.pack.by_group(fields)
    sizes: NDArray = np.sum([_once(one.groups_of(part.records), one.group_array("raw_size")) for one in held], axis=0)
    return sizes


def _once(numbers: NDArray, sizes: NDArray) -> NDArray:
    """`sizes[numbers]`, with 0 where a number has come before."""
    return np.where(_is_first(numbers), sizes[numbers].astype(np.int64), 0)


def _is_first(numbers: NDArray) -> NDArray:
    is_first = np.ones(len(numbers), bool)
    if not (numbers[1:] > numbers[:-1]).all():
        is_first[:] = False
        is_first[np.unique(numbers, return_index=True)[1]] = True
    return is_first

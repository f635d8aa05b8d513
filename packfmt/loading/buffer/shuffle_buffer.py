"""What an epoch holds in memory: the chunks in its window, and those read ahead of it.

A Loader's chunks are read by a SampleReader, through format/read_plan.py. tasks.py takes their samples.
"""

import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.properties import cached_property
from packfmt.base.text import MIB
from packfmt.base.workers import CancelledError, to_pass_on
from packfmt.core.gathering import Gathering
from packfmt.loading.buffer.budget import trim_if_grown
from packfmt.loading.buffer.read_queues import Need, ReadQueues
from packfmt.loading.buffer.samples import Samples, UnderWay, Wanted
from packfmt.order.plan import Order, Plan
from packfmt.order.stages import Start
from packfmt.order.window import Chunk, Slot
from packfmt.storage.turns import NEXT_EPOCH, READING_AHEAD, URGENT

# 256 MiB of read-ahead are promised. The slot being delivered, the threads' buffers, and spare or half-empty arenas
# take part of that. Costs limit how far ahead chunks are read, and real bytes limit all that is held.
_READ_AHEAD_COST = 196 * MIB
_BYTES_BEYOND_THE_WINDOW = 128 * MIB
_BUFFERS_SIDE_BY_SIDE = 128 * MIB
_COST_GATHERED_TOGETHER = 4 * MIB
_BYTES_BETWEEN_TRIMS = 16 * MIB


class ChunkReader(Protocol):
    """A Loader's reads samples. A WindowSampler's only brings them into the page cache."""

    def keep(self, records: NDArray, room: int, queues: ReadQueues) -> tuple[int, bool]: ...
    def wanted(self, plan: Plan, numbers: NDArray) -> Wanted: ...
    def pieces(self, wanted: Wanted) -> list[Wanted]: ...
    def sizes_of(self, wanted: Wanted) -> NDArray | None: ...
    def start(self, plan: Plan, wanted: Wanted, queues: ReadQueues, need: Need) -> UnderWay: ...
    def unread(self, wanted: Wanted, queues: ReadQueues) -> Samples: ...


@dataclass
class BufferedChunk:
    number: int
    cost: int
    samples: Samples
    delivery: NDArray
    """The samples that are left, in the order in which they are due."""

    @cached_property
    def cost_of_each(self) -> float:
        return self.cost / len(self.samples)

    @property
    def array_bytes(self) -> int:
        """What stays until the last sample has gone."""
        samples = self.samples
        arrays = (*samples.records.arrays(), samples.numbers, samples.sizes)
        return sum(array.nbytes for array in arrays if array is not None) + 4 * len(samples)

    def charge_last_repeats(self, records: NDArray) -> None:
        """Samples of one record share its bytes, which are freed only with the last of them."""
        sizes, last_first = self.samples.sizes, self.delivery[::-1]
        if sizes is None or (records[1:] > records[:-1]).all():
            return
        _, lasts, owners = np.unique(records[last_first], return_index=True, return_inverse=True)
        totals = np.bincount(owners, sizes[last_first])
        sizes[...] = 0
        sizes[last_first[lasts]] = totals

    def next_due(self, count: int) -> NDArray:
        chosen, self.delivery = self.delivery[:count], self.delivery[count:]
        return chosen


class _Started(NamedTuple):
    chunk: Chunk
    size: int
    """The memory that is set aside for it."""
    samples: UnderWay


@dataclass
class HeadStart:
    """The first chunks of the next epoch, read while this one's window empties."""

    start: Start
    plan: Plan | None = None
    chunks: list[BufferedChunk] = field(default_factory=list)


class ShuffleBuffer:
    """One thread runs `read_ahead`, and another takes the samples. They wait only on queues, so `wake` never blocks.

    Each count has one thread that adds to it, and so needs no lock.
    """

    def __init__(
        self,
        order: Order,
        start: Start,
        following: Start,
        reader: ChunkReader,
        queues: ReadQueues,
        read: HeadStart | None,
    ) -> None:
        self._order, self._reader, self.queues = order, reader, queues
        self._is_first_loop = read is None
        if not read or read.start != start or not read.plan:
            read = HeadStart(start)
        self.plan = read.plan or order.plan(start)
        already_read = list(read.chunks)
        chunks, self._slots = self.plan.window.rest(self.plan.batches.first_to_read)
        self._chunks = islice(chunks, len(already_read), None)
        self.head_start = HeadStart(following)
        self._ready: queue.SimpleQueue[BufferedChunk | BaseException] = queue.SimpleQueue()
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._cost_read = self._cost_entered = self._bytes_read = self._bytes_freed = self._next_trim = 0
        self._waited: tuple[float, float | None] = (0.0, None)
        self._is_full = self.has_overflowed = False
        for chunk in already_read:
            self._bytes_read += chunk.array_bytes + chunk.samples.object_bytes
            self._cost_read += chunk.cost
            self._ready.put(chunk)

    def wake(self) -> None:
        """After the cancellation has been set."""
        self._ready.put(CancelledError())
        self._wake_ups.put(None)

    def seconds_waited(self) -> float:
        """For how long, so far, the taking thread has had to wait for reads."""
        total, since = self._waited
        return total if since is None else total + time.perf_counter() - since

    def read_ahead(self) -> None:
        try:
            # The order gives cached records half of the window at most, but their real sizes may be above their costs.
            room = self._order.window * 3 // 4
            size, all_fit = self._reader.keep(self.plan.population.cached.records, room, self.queues)
            self._bytes_read += size
            self.has_overflowed |= not all_fit
            for chunk in self._read_all():
                self._ready.put(chunk)
                del chunk
            if self._is_first_loop and not self.queues.has_read_a_device:
                return  # there may be no second loop, and new memory takes longer to get than cached data to read
            self._wait_until(lambda: self._cost_entered == self._cost_read)
            plan = self.head_start.plan = self._order.plan(self.head_start.start)
            for first in plan.window.rest(0)[0]:  # one at a time, since the end of the loop drops what is under way
                chunk = self._read_alone(plan, first, self._pieces(plan, first), lambda: NEXT_EPOCH)
                self.head_start.chunks.append(chunk)
        except BaseException as error:  # once this epoch is read nobody takes it, and the next epoch meets it again
            self._ready.put(to_pass_on(error))

    def slots(self) -> Iterator[Samples]:
        """The samples in the order of their delivery: a slot at a time, or several that are small."""
        held: dict[int, BufferedChunk] = {}
        waiting: list[Slot] = []
        cost = 0.0
        for slot in self._slots:
            due = {number: count for number, count in zip(slot.chunks, slot.counts, strict=True) if count}
            if waiting and not due.keys() <= held.keys():  # no sample waits for a later one's chunk
                yield self._gather_slots(held, waiting)
                waiting, cost = [], 0
            while not due.keys() <= held.keys():
                chunk = self._next_chunk()
                held[chunk.number] = chunk
                del chunk
            if due:
                waiting.append(Slot(list(due), list(due.values()), slot.order))
                cost += sum(count * held[number].cost_of_each for number, count in due.items())
            if cost >= _COST_GATHERED_TOGETHER:
                yield self._gather_slots(held, waiting)
                waiting, cost = [], 0
        if waiting:
            yield self._gather_slots(held, waiting)

    def _gather_slots(self, held: dict[int, BufferedChunk], slots: list[Slot]) -> Samples:
        numbers = sorted({number for slot in slots for number in slot.chunks})
        owner_of = {number: at for at, number in enumerate(numbers)}
        owners, places = [], []
        for chunks, counts, order in slots:
            chosen = [held[number].next_due(count) for number, count in zip(chunks, counts, strict=True)]
            shuffle = slice(None) if order is None else order
            owners.append(np.repeat([owner_of[number] for number in chunks], counts)[shuffle])
            places.append(np.concatenate(chosen)[shuffle])
        gathering = Gathering(np.concatenate(owners, dtype=np.int64), np.concatenate(places, dtype=np.int64))
        samples = Samples.join([held[number].samples for number in numbers], gathering)
        for number in numbers:
            if not len(held[number].delivery):
                self.free(held.pop(number).array_bytes)
        return samples

    def free(self, size: int) -> None:
        """Count bytes that have left the window."""
        self._bytes_freed += size
        if self._is_full:
            self._wake_ups.put(None)

    def waiting_for(self, read: Callable[[], Samples]) -> Samples:
        """Count the time of a read that the taking thread does itself."""
        self._waited = (self.seconds_waited(), time.perf_counter())
        samples = read()
        self._waited = (self.seconds_waited(), None)
        return samples

    def _next_chunk(self) -> BufferedChunk:
        self._waited = (self.seconds_waited(), time.perf_counter())
        self.free(0)  # a full window must now let the awaited chunk in
        chunk = self._ready.get()
        self._waited = (self.seconds_waited(), None)
        if isinstance(chunk, BaseException):
            raise chunk
        self._cost_entered += chunk.cost
        self._wake_ups.put(None)
        return chunk

    def _need(self) -> int:
        is_awaited = self._waited[1] is not None and self._cost_entered == self._cost_read
        return URGENT if is_awaited else READING_AHEAD

    def _pieces(self, plan: Plan, chunk: Chunk) -> list[Wanted]:
        wanted = self._reader.wanted(plan, chunk.samples)
        if wanted.image_bytes is not None:
            wanted.due = np.empty_like(chunk.delivery)
            wanted.due[chunk.delivery] = np.arange(len(chunk.delivery))
        return self._reader.pieces(wanted)

    def _read_all(self) -> Iterator[BufferedChunk]:
        """In order. The next chunk is started before this one is read, so that a disk never waits for its plan."""
        started: deque[_Started] = deque()
        for chunk in self._chunks:
            pieces = self._pieces(self.plan, chunk)
            # The first batch waits for the first chunk, which therefore has the devices to itself.
            may_overlap = self._cost_read > 0 and len(pieces) == 1
            sizes = self._reader.sizes_of(pieces[0]) if may_overlap else None
            size = max(chunk.cost, 0 if sizes is None else int(sizes.sum()))
            has_room = partial(self._has_room, started, chunk.cost, size)
            yield from self._finish(started, until=has_room if may_overlap else None)
            if may_overlap and has_room():
                started.append(_Started(chunk, size, self._reader.start(self.plan, pieces[0], self.queues, self._need)))
                for future in started[-1].samples.futures:
                    future.add_done_callback(partial(_wake, self._wake_ups))
            else:
                yield self._read_alone(self.plan, chunk, pieces, self._need)
        yield from self._finish(started, until=None)

    def _has_room(self, started: deque[_Started], cost: int, size: int) -> bool:
        ahead = self._cost_read - self._cost_entered + sum(one.chunk.cost for one in started) + cost
        if self.queues.side_by_side:  # random blocks keep two disks busy only if many are under way
            is_near = ahead <= _READ_AHEAD_COST + self._order.window // 2  # a window of images is half empty
        else:
            is_near = ahead <= _READ_AHEAD_COST and len(started) < 2
        return is_near and self._fits(size + sum(one.size for one in started) + _BUFFERS_SIDE_BY_SIDE)

    def _finish(self, started: deque[_Started], until: Callable[[], bool] | None) -> Iterator[BufferedChunk]:
        """The chunks that have been read. It waits for more `until` something holds, or else for all."""
        while started:
            self._is_full = True
            self._wait_until(lambda: started[0].samples.is_done() or bool(until and until()))
            self._is_full = False
            if not started[0].samples.is_done():
                return
            chunk = started[0].chunk
            samples = started.popleft().samples.result()
            self._bytes_read += samples.object_bytes
            self._trim()
            yield self._hold(self.plan, chunk, samples)
            del samples

    def _read_alone(self, plan: Plan, chunk: Chunk, pieces: list[Wanted], need: Need) -> BufferedChunk:
        def has_room_ahead() -> bool:
            ahead = self._cost_read - self._cost_entered
            return not ahead or ahead + chunk.cost <= _READ_AHEAD_COST

        self._wait_until(has_room_ahead)
        self._wait_for_room(0, need)
        return self._hold(plan, chunk, Samples.concat([self._read_piece(plan, piece, need) for piece in pieces]))

    def _hold(self, plan: Plan, chunk: Chunk, samples: Samples) -> BufferedChunk:
        held = BufferedChunk(chunk.number, max(chunk.cost, 1), samples, chunk.delivery.astype(np.int32))
        if held.samples.sizes is not None:
            held.charge_last_repeats(self._order.placement.places_of(plan.population.identify(chunk.samples)[0]))
        self._bytes_read += held.array_bytes
        self._cost_read += held.cost
        return held

    def _trim(self) -> None:
        if self._bytes_read >= self._next_trim:
            trim_if_grown(side_by_side=self.queues.side_by_side)
            self._next_trim = self._bytes_read + _BYTES_BETWEEN_TRIMS

    def _read_piece(self, plan: Plan, piece: Wanted, need: Need) -> Samples:
        image_bytes = 0 if piece.image_bytes is None else int(piece.image_bytes.sum())
        if self._wait_for_room(image_bytes, need):
            samples = self._reader.start(plan, piece, self.queues, need).result()
            self._trim()
            if self._wait_for_room(samples.object_bytes, need):
                self._bytes_read += samples.object_bytes
                return samples
        self.has_overflowed = True
        return self._reader.unread(piece, self.queues)

    def _wait_for_room(self, size: int, need: Need) -> bool:
        """Says whether there is room. It stops waiting when the batches are waiting for this very read."""
        self._is_full = not self._fits(size)
        self._wait_until(lambda: self._fits(size) or need() == URGENT)
        self._is_full = False
        return self._fits(size) or not size

    def _fits(self, size: int) -> bool:
        return self._bytes_read - self._bytes_freed + size <= self._order.window + _BYTES_BEYOND_THE_WINDOW

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not self.queues.cancellation.is_set and not condition():
            self._wake_ups.get()
        self.queues.cancellation.check()


def _wake(wake_ups: queue.SimpleQueue[None], future: object) -> None:
    wake_ups.put(None)

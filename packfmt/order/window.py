"""The fine order: one rank's partition, read chunk by chunk and delivered through a sliding window.

Time is counted in slots. A chunk is read for the slot `first`, and its samples, shuffled, are spread
evenly over `span` slots from there. Each slot is shuffled in turn. So new chunks are needed at a
steady pace, and how much of each has been delivered is arithmetic: resuming replays nothing.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges, offsets_of
from packfmt.base.rng import key_of, permutation
from packfmt.base.text import MIB
from packfmt.order.blocks import CHUNK_BYTES, RangeCosts, Ranges, parts_of_blocks
from packfmt.order.costs import Costs

# Up to this many samples, waiting for all of an unshuffled partition to be read takes about as long as a disk needs.
_MOST_SHUFFLED_WHOLE = 2_000_000
_IN_ORDER_CHUNK = 8 * MIB
_SLOTS_PER_CHUNK = 4  # a slot is copied whole, so it should be small beside the window
_SCATTER = 7919  # a prime, so that neighbouring chunks start at unrelated points


class Chunk(NamedTuple):
    number: int
    samples: NDArray
    """Sorted."""
    delivery: NDArray
    """Indices into `samples`, in the order in which they are delivered."""
    cost: int


class Slot(NamedTuple):
    chunks: list[int]
    counts: list[int]
    order: NDArray | None
    """How to shuffle what those chunks give, end to end."""


class Window:
    """`key` is None for no shuffling. `repeat` is a sample to deliver once more, at the very end.

    With `is_cut`, the partition's cuts are those between its chunks already.
    """

    def __init__(
        self,
        partition: Ranges,
        costs: Costs,
        size: int,
        mixed_runs: int,
        key: int | None,
        repeat: int | None = None,
        *,
        is_cut: bool = False,
    ) -> None:
        self._key, self._repeat = key, repeat
        self.total = int(RangeCosts(partition, costs).before(np.array([partition.count]))[0]) if partition.count else 0
        whole = key is not None and not mixed_runs and self.total <= size and partition.count <= _MOST_SHUFFLED_WHOLE
        self._partition = partition.in_disk_order() if whole else partition
        along = RangeCosts(self._partition, costs)
        self._offsets, cost_offsets = self._cut(along, size, mixed_runs, is_cut and not whole)
        self._counts, self._costs = np.diff(self._offsets), np.diff(cost_offsets)
        chunks = len(self._counts)
        self._first, self._span = np.arange(chunks), np.ones(chunks, np.int64)
        if key is not None and chunks:
            self._spread(cost_offsets, size, mixed_runs, whole)
        self._end = self._first + self._span
        self._slots = int(self._end.max(initial=0))

    def _cut(self, costs: RangeCosts, size: int, mixed_runs: int, is_cut: bool) -> tuple[NDArray, NDArray]:
        partition = self._partition
        if not partition.count:
            return np.zeros(1, np.int64), np.zeros(1, np.int64)
        if is_cut:
            offsets = partition.cuts
        elif self._key is None or not mixed_runs:
            chunk = min(_IN_ORDER_CHUNK if self._key is None else CHUNK_BYTES, size // 8 + 1)
            starts = np.arange(0, self.total, max(chunk, self.total // partition.count))
            offsets = np.append(costs.reaching(starts), partition.count)
        else:
            bounds = costs.before(partition.cuts)
            parts = parts_of_blocks(np.diff(bounds), np.diff(partition.cuts), size)
            part = np.arange(parts.sum()) - np.repeat(offsets_of(parts)[:-1], parts)
            inner = np.repeat(bounds[:-1], parts) + part * np.repeat(np.diff(bounds) // parts, parts)
            offsets = np.append(costs.reaching(inner), partition.count)
        offsets = np.unique(offsets)
        return offsets, costs.before(offsets)

    def _spread(self, cost_offsets: NDArray, size: int, mixed_runs: int, whole: bool) -> None:
        chunks = len(self._counts)
        fitting = bisect.bisect(range(1, chunks + 1), size, key=lambda n: (cost_offsets[n:] - cost_offsets[:-n]).max())
        held = max(fitting, 1)
        # The first slot waits for the head. One block is a fair sample only of a pack that was shuffled as one.
        head_bytes = CHUNK_BYTES if mixed_runs <= 1 else 8 * CHUNK_BYTES
        head = int(cost_offsets.searchsorted(head_bytes, "right")) - 1
        head = chunks if whole or (head >= chunks and held == chunks) else max(1, min(head, held // 2))
        self._first = np.maximum(self._first - head + 1, 0)
        widest = held if head == chunks else held - head + 1
        # While the window grows, more is read than is delivered.
        span = np.minimum(head + self._first * 2 // 5, widest) if mixed_runs == 1 else np.full(chunks, widest)
        # The last chunks are delivered faster, so that the last slots still draw on many.
        end = self._first[-1] + (span[-1] if head == chunks else (span[-1] + 1) // 2)
        self._first, self._span = self._first * _SLOTS_PER_CHUNK, np.minimum(span, end - self._first) * _SLOTS_PER_CHUNK

    def rest(self, delivered: int) -> tuple[Iterator[Chunk], Iterator[Slot]]:
        """What is still to be read and handed out after `delivered` samples. The two may run on different threads."""
        slot, done, order = self._locate(delivered)
        return self._chunks(slot, done), self._slots_from(slot, done, order)

    def sequence(self, delivered: int, count: int) -> NDArray:
        """The next `count` samples after that many."""
        chunks, slots = self.rest(delivered)
        waiting: dict[int, NDArray] = {}
        parts: list[NDArray] = []
        while sum(map(len, parts)) < count:
            slot, due = next(slots), [np.zeros(0, np.int64)]
            for number, taken in zip(slot.chunks, slot.counts, strict=True):
                while taken and number not in waiting:
                    chunk = next(chunks)
                    waiting[chunk.number] = chunk.samples[chunk.delivery]
                if taken:
                    due.append(waiting[number][:taken])
                    waiting[number] = waiting[number][taken:]
            parts.append(np.concatenate(due)[slice(None) if slot.order is None else slot.order])
        return np.concatenate(parts)[:count]

    def left(self, delivered: int) -> Ranges:
        """The samples not yet delivered, as blocks."""
        slot, done, _ = self._locate(delivered)
        low, high = self._live(slot)
        chunks = (self._chunk(number, slot, done) for number in range(low, high))
        untouched = self._partition.between(int(self._offsets[high]), self._partition.count)
        return Ranges.join([*(Ranges.of(chunk.samples) for chunk in chunks), untouched])

    def _live(self, slot: int) -> tuple[int, int]:
        return int(self._end.searchsorted(slot, "right")), int(self._first.searchsorted(slot, "right"))

    def _delivered_before(self, slot: int, chunks: slice) -> NDArray:
        span, counts = self._span[chunks], self._counts[chunks]
        # Chunks of fewer samples than slots would otherwise all wait for their last slot.
        phase = (np.arange(len(self._counts))[chunks] * _SCATTER) % span
        delivered: NDArray = (counts * (slot - self._first[chunks]).clip(0, span) + phase) // span
        return delivered

    def _slot(self, slot: int) -> Slot:
        low, high = self._live(slot)
        counts = self._delivered_before(slot + 1, slice(low, high)) - self._delivered_before(slot, slice(low, high))
        order = None if self._key is None else permutation(key_of("slot", self._key, slot), int(counts.sum()))
        return Slot(list(range(low, high)), counts.tolist(), order)

    def _locate(self, delivered: int) -> tuple[int, dict[int, NDArray], NDArray | None]:
        """The slot under way, what each chunk has delivered in it, and the order of the rest of it."""
        everything = slice(None)
        later_slots = range(1, self._slots + 1)
        slot = bisect.bisect(later_slots, delivered, key=lambda t: self._delivered_before(t, everything).sum())
        offset = delivered - int(self._delivered_before(slot, everything).sum())
        if not offset or slot == self._slots:
            return slot, {}, None
        chunks, counts, order = self._slot(slot)
        gone = np.zeros(sum(counts), bool)
        gone[slice(offset) if order is None else order[:offset]] = True
        done = dict(zip(chunks, np.split(gone, np.cumsum(counts)[:-1]), strict=True))
        return slot, done, None if order is None else (np.cumsum(~gone) - 1)[order[offset:]]

    def _chunk(self, number: int, slot: int, done: dict[int, NDArray]) -> Chunk:
        start, stop = self._offsets[number : number + 2].tolist()
        ranges = self._partition.between(start, stop).in_disk_order()
        samples = expand_ranges(ranges.starts, ranges.lengths)
        count = len(samples)
        delivery = np.arange(count) if self._key is None else permutation(key_of("unit", self._key, number), count)
        delivered = int(self._delivered_before(slot, slice(number, number + 1))[0])
        if delivered or number in done:
            delivery = np.delete(delivery[delivered:], np.flatnonzero(done.get(number, ())))
            wanted = np.zeros(count, bool)
            wanted[delivery] = True
            samples, delivery = samples[wanted], (np.cumsum(wanted) - 1)[delivery]
        return Chunk(number, samples, delivery, int(self._costs[number]) * len(samples) // count)

    def _chunks(self, slot: int, done: dict[int, NDArray]) -> Iterator[Chunk]:
        for number in range(self._live(slot)[0], len(self._counts)):
            chunk = self._chunk(number, slot, done)
            if len(chunk.samples):
                yield chunk
        if self._repeat is not None:
            yield Chunk(len(self._counts), np.array([self._repeat]), np.zeros(1, np.int64), 1)

    def _slots_from(self, start: int, done: dict[int, NDArray], order: NDArray | None) -> Iterator[Slot]:
        if done:
            yield Slot(list(done), [int((~gone).sum()) for gone in done.values()], order)
        for slot in range(start + 1 if done else start, self._slots):
            yield self._slot(slot)
        if self._repeat is not None:
            yield Slot([len(self._counts)], [1], None)

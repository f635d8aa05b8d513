"""Cutting an epoch into tasks for the decode threads, with padding, and substitutes for what does not decode."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, repeat

import numpy as np

from packfmt.base.arrays import offsets_of, pieces
from packfmt.base.text import MIB
from packfmt.codecs.protocol import Failures
from packfmt.format.damage import Damage
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.collate import BatchBuilder
from packfmt.loading.batch.pixels import Part
from packfmt.loading.batch.spec import Batch
from packfmt.loading.buffer.samples import MOST_SUBSTITUTES_TRIED, SampleReader, Samples
from packfmt.loading.buffer.shuffle_buffer import ShuffleBuffer
from packfmt.loading.stats import Counters

TASK_BYTES = 8 * MIB
TASK_BYTES_OF_ROWS = 2 * MIB  # these stay in the CPU's cache, and malloc uses their memory again

Results = Iterator[tuple[Batch, list[Damage]]]
"""Each batch, with the damage that its substitutes cover."""


@dataclass
class Batching:
    """Cuts an epoch's slots into tasks. One task makes many small batches, which keeps their cost to microseconds."""

    buffer: ShuffleBuffer
    reader: SampleReader
    adapter: Adapter
    counters: Counters
    threads: int
    batches_together: int

    def tasks(self) -> Iterator["BatchTask | Results"]:
        np.empty(16 * MIB, np.uint8)  # glibc gives freed pages back at once, until it has seen a large block freed
        buffer = self.buffer
        left = buffer.plan.start.batches_left
        for samples, sizes in self._whole_batches():
            buffer.free(samples.object_bytes)
            if samples.is_deferred is not None:
                samples = buffer.waiting_for(partial(self.reader.with_deferred, buffer.plan, samples, buffer.queues))
            damaged = samples.records.damaged()
            if len(damaged):
                sound = int(np.cumsum(sizes).searchsorted(damaged[0], "right"))
                if sound:  # the batches before the damage are still delivered
                    yield self._task(samples.take(np.arange(sum(sizes[:sound]))), sizes[:sound], is_last=False)
                samples.records.raise_damage()
            left -= len(sizes)
            yield self._task(samples, sizes, is_last=not left)

    def _task(self, samples: Samples, sizes: list[int], *, is_last: bool) -> "BatchTask | Results":
        task = BatchTask(self, samples, sizes, is_last=is_last)
        return task if self.adapter.spec.needs_threads else task.finish()

    def _whole_batches(self) -> Iterator[tuple[Samples, list[int]]]:
        """The samples of whole batches, and the sizes of those."""
        slots, sampler = self.buffer.slots(), self.buffer.plan.batches
        slot, used = None, 0
        for pool in sampler.pools(self.batches_together):
            parts, sizes, wanted = [], pool.sizes, sum(pool.sizes)
            while wanted:
                if slot is None or used == len(slot):
                    del slot
                    slot, used = next(slots), 0
                parts.append(slot.cut_out(used, used + wanted))
                used += len(parts[-1])
                wanted -= len(parts[-1])
            samples = Samples.concat(parts)
            del parts
            order = sampler.arranged(pool, samples.numbers)
            if order is not None:
                samples = samples.take(order)
            elif len(sizes) == 1 or (samples.is_deferred is None and samples.object_bytes <= 2 * TASK_BYTES):
                yield samples, sizes
                continue
            offsets = offsets_of(np.array(sizes)).tolist()  # they were sorted, or are larger than they seemed
            self.buffer.free(samples.cut_out(0, offsets[pool.done]).object_bytes)
            for start, stop in pairwise(offsets[pool.done :]):
                yield samples.cut_out(start, stop), [stop - start]


class BatchTask:
    def __init__(self, batching: Batching, samples: Samples, sizes: list[int], *, is_last: bool) -> None:
        started = time.perf_counter()
        self._batching, self._samples, self._sizes = batching, samples, sizes
        self._plan, self._spec = batching.buffer.plan, batching.adapter.spec
        self._ends_with_a_repeat = is_last and self._plan.start.ends_with_a_repeat
        self._begin()
        self._parts = self._builder.parts(batching.threads)
        self.parts = len(self._parts)
        batching.counters.add(decode_work=time.perf_counter() - started)

    def run(self, part: int) -> None:
        self._fill(self._parts[part])

    def finish(self) -> Results:
        attempt = 0
        while self._failures:
            self._replace_undecodable(attempt)
            attempt += 1
        self._batching.counters.add(**self._builder.paths())
        skipped: Iterator[list[Damage]] = repeat([])
        replaced = self._samples.replaced
        if replaced is not None:
            skipped = (list(filter(None, losses)) for losses in pieces(replaced, offsets_of(np.array(self._sizes))))
        sizes = [len(self._rows) // len(self._sizes)] * len(self._sizes) if self._spec.pad_last else self._sizes
        return zip(map(self._batching.adapter.hand_over, self._builder.batches(sizes)), skipped, strict=False)

    def _begin(self) -> None:
        """`_rows` has the sample that each row of the batches holds."""
        samples, extras = self._samples, {}
        self._rows = np.arange(len(samples))
        if self._spec.pad_last:
            valid = np.ones(len(samples), bool) if samples.replaced is None else ~samples.replaced.astype(bool)
            valid[-1] &= not self._ends_with_a_repeat
            sizes, within = np.array(self._sizes)[:, None], np.arange(self._plan.start.stages[-1].batch_size)
            self._rows = (offsets_of(sizes[:, 0])[:-1, None] + within % sizes).ravel()
            samples = samples.take(self._rows)
            extras["valid"] = valid[self._rows] & (within < sizes).ravel()
        self._builder = BatchBuilder(self._batching.adapter, self._plan, samples, extras)
        self._failures: Failures = {}

    def _fill(self, part: Part) -> None:
        started = time.perf_counter()
        cancellation = self._batching.buffer.queues.cancellation
        cancellation.check()
        failures = self._builder.render(part)
        self._failures.update(failures)
        rendered = time.perf_counter()
        if not failures:
            self._builder.transform(part, cancellation)
        self._batching.counters.add(decode_work=rendered - started, transform_work=time.perf_counter() - rendered)

    def _replace_undecodable(self, attempt: int) -> None:
        """Make the batch again, with substitutes. That is rare enough to be done on one thread."""
        reader, samples = self._batching.reader, self._samples
        indices, _ = self._plan.population.identify(samples.numbers)
        damage = np.empty(len(samples), object)
        for row, error in self._failures.items():
            damage[self._rows[row]] = self._spec.selection.damage(indices[self._rows[row]], None, error)
        samples = replace(samples, records=replace(samples.records, damage=damage))
        if not reader.skips or attempt == MOST_SUBSTITUTES_TRIED - 1:
            samples.records.raise_damage()
        self._samples = reader.with_substitutes(self._plan, samples, self._batching.buffer.queues, attempt)
        self._begin()
        self._fill(range(len(self._rows)))

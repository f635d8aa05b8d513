"""Which samples of a rank's sequence make each batch.

Usually a batch is the next so many. With buckets, the samples of a pool of batches are sorted by their proportions
first. The number and the sizes of the batches stay the same, so ranks agree and a state still only counts batches.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges, offsets_of
from packfmt.base.rng import key_of, permutation
from packfmt.base.text import MIB
from packfmt.order.blocks import Ranges
from packfmt.order.stages import Stage
from packfmt.order.window import Window

_FEWEST_IN_A_POOL, _MOST_IN_A_POOL = 16, 64
_POOL_BYTES = 128 * MIB  # less than is read ahead, so that the disk need not pause


class Pool(NamedTuple):
    """Batches that take their samples from the sequence together."""

    first: int
    """The number of the first, in its stage."""
    sizes: list[int]
    done: int = 0
    """How many were delivered before this loop. Their samples are read again, but not decoded."""


@dataclass(frozen=True)
class BatchSampler:
    """For one rank in one stage, which divides `samples`. `proportions` gives width over height for some samples."""

    stage: Stage
    samples: int
    rank: int
    key: int | None
    proportions: Callable[[NDArray], NDArray]

    @property
    def first_to_read(self) -> int:
        """The place in the sequence at which the first of `pools` starts."""
        return self.stage.delivered(self.samples, self.rank, self.stage.batches // self.stage.pool * self.stage.pool)

    def pools(self, together: int = 1) -> Iterator[Pool]:
        """Those that are left. Without buckets, each has `together` batches."""
        first, done = self.stage.batches // self.stage.pool * self.stage.pool, self.stage.batches % self.stage.pool
        all_sizes = self.stage.batch_sizes(self.samples, self.rank, first)
        while sizes := list(islice(all_sizes, self.stage.pool if self.stage.pooled_by else together)):
            yield Pool(first, sizes, done)
            first, done = first + len(sizes), 0

    def arranged(self, pool: Pool, numbers: NDArray) -> NDArray | None:
        """The order of a pool's samples, batch after batch. None if it is the one in which they come."""
        if not self.stage.pooled_by:
            return None
        sizes, count = np.array(pool.sizes), len(pool.sizes)
        is_last = pool.first + count == self.stage.total_batches(self.samples)
        repeats = int(is_last and self.stage.needs_repeat(self.samples, self.rank))  # it stays at the very end
        sizes[-1] -= repeats
        by_shape = np.argsort(self.proportions(numbers[: sizes.sum()]), kind="stable")
        turns = np.arange(count) if self.key is None else permutation(key_of("pool", self.key, pool.first), count)
        starts = np.empty(count, np.int64)
        starts[turns] = offsets_of(sizes[turns])[:-1]
        return np.append(by_shape[expand_ranges(starts, sizes)], np.arange(len(by_shape), len(numbers)))

    def left(self, window: Window) -> Ranges:
        """The samples that the stage has not delivered."""
        start, pool = self.first_to_read, next(self.pools(), None)
        if not pool or not pool.done:
            return window.left(self.stage.delivered(self.samples, self.rank, self.stage.batches))
        numbers, own = window.sequence(start, sum(pool.sizes)), self.stage.own_samples(self.samples, self.rank)
        order = self.arranged(pool, numbers)
        assert order is not None
        waiting = numbers[order[sum(pool.sizes[: pool.done]) : own - start]]
        return Ranges.join([Ranges.of(np.sort(waiting)), window.left(min(start + len(numbers), own))])


def pool_size(batch_bytes: int, window: int) -> int:
    """In batches. A larger pool has more images of each shape, and takes more of the window."""
    return min(max(min(_POOL_BYTES, window // 2) // max(batch_bytes, 1), _FEWEST_IN_A_POOL), _MOST_IN_A_POOL)

"""The coarse order: the samples cut into blocks, the blocks shuffled, and that sequence cut into partitions."""

from collections.abc import Sequence

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges, offsets_of
from packfmt.base.properties import cached_property
from packfmt.base.rng import key_of, permutation
from packfmt.base.text import KIB, MIB
from packfmt.order.costs import Costs, Population

# At 200 MB/s and 13 ms a seek, this keeps a drive streaming for 96% of the time.
_LARGEST_BLOCK = 64 * MIB
_SHUFFLED_BLOCKS, _UNSHUFFLED_BLOCKS = 32, 1024


class Ranges:
    """A sequence of sample numbers, held as ranges of consecutive ones. `cuts` are where its blocks meet."""

    def __init__(self, starts: NDArray, lengths: NDArray, cuts: NDArray | None = None) -> None:
        self.starts, self.lengths = starts[lengths > 0], lengths[lengths > 0]
        self.offsets = offsets_of(self.lengths)
        self.count = int(self.offsets[-1])
        self.cuts = self.offsets
        if cuts is not None:
            self.cuts = np.unique(np.concatenate([[0], cuts, [self.count]]).astype(np.int64))

    @classmethod
    def of(cls, samples: NDArray) -> "Ranges":
        """Sorted samples as one block."""
        firsts = np.flatnonzero(np.diff(samples, prepend=-2) != 1)
        return cls(samples[firsts], np.diff(firsts, append=len(samples)), firsts[:0])

    @classmethod
    def join(cls, parts: Sequence["Ranges"]) -> "Ranges":
        offsets = offsets_of(np.array([part.count for part in parts]))
        cuts = np.concatenate([part.cuts + offset for part, offset in zip(parts, offsets, strict=False)])
        return cls(np.concatenate([p.starts for p in parts]), np.concatenate([p.lengths for p in parts]), cuts)

    def between(self, start: int, stop: int) -> "Ranges":
        first = max(self.offsets.searchsorted(start, "right") - 1, 0)
        last = self.offsets.searchsorted(stop)
        offsets = self.offsets[first : last + 1].clip(start, stop)
        cuts = self.cuts[self.cuts.searchsorted(start) : self.cuts.searchsorted(stop)]
        return Ranges(self.starts[first:last] + offsets[:-1] - self.offsets[first:last], np.diff(offsets), cuts - start)

    def picked(self, firsts: NDArray, counts: NDArray, cuts: NDArray) -> "Ranges":
        """Many stretches of this sequence, end to end."""
        firsts, stops = firsts[counts > 0], (firsts + counts)[counts > 0]
        low = self.offsets.searchsorted(firsts, "right") - 1
        spanned = self.offsets.searchsorted(stops) - low
        owners = expand_ranges(low, spanned)
        begin = np.maximum(self.offsets[owners], np.repeat(firsts, spanned))
        end = np.minimum(self.offsets[owners + 1], np.repeat(stops, spanned))
        return Ranges(self.starts[owners] + begin - self.offsets[owners], end - begin, cuts)

    def count_below(self, samples: NDArray) -> NDArray:
        """For ranges that are in disk order."""
        owners = np.maximum(self.starts.searchsorted(samples, "right") - 1, 0)
        counts: NDArray = self.offsets[owners] + (samples - self.starts[owners]).clip(0, self.lengths[owners])
        return counts

    def in_disk_order(self) -> "Ranges":
        """With ranges that meet joined."""
        order = np.argsort(self.starts)
        starts, lengths = self.starts[order], self.lengths[order]
        firsts = np.flatnonzero(starts != np.append(-1, (starts + lengths)[:-1]))
        return Ranges(starts[firsts], np.add.reduceat(lengths, firsts))

    def samples(self) -> NDArray:
        return expand_ranges(self.starts, self.lengths)

    def partition(self, rank: int, world_size: int) -> "Ranges":
        """One of equal parts. The first ranks get the samples left over."""
        each, extra = divmod(self.count, world_size)
        start = rank * each + min(rank, extra)
        return self.between(start, (rank + 1) * each + min(rank + 1, extra))


class RangeCosts:
    """Costs along a sequence of ranges."""

    def __init__(self, ranges: Ranges, costs: Costs) -> None:
        self._ranges, self._costs = ranges, costs
        self._at_starts = costs.before(ranges.starts)

    @cached_property
    def _offsets(self) -> NDArray:
        return offsets_of(self._costs.before(self._ranges.starts + self._ranges.lengths) - self._at_starts)

    def before(self, positions: NDArray) -> NDArray:
        ranges = self._ranges
        owner = ranges.offsets[:-1].searchsorted(positions, "right") - 1
        samples = ranges.starts[owner] + positions - ranges.offsets[owner]
        costs: NDArray = self._costs.before(samples) - self._at_starts[owner] + self._offsets[owner]
        return costs

    def reaching(self, costs: NDArray) -> NDArray:
        ranges = self._ranges
        owner = self._offsets[:-1].searchsorted(costs, "right") - 1
        samples = self._costs.reaching(costs - self._offsets[owner] + self._at_starts[owner])
        positions: NDArray = ranges.offsets[owner] + samples - ranges.starts[owner]
        return positions.clip(max=ranges.offsets[owner + 1])


def block_bytes(total: int, is_shuffled: bool) -> int:
    """From the data alone: ranks that disagreed on it would lose records."""
    if is_shuffled:
        return max(1, min(total // _SHUFFLED_BLOCKS, _LARGEST_BLOCK))
    # Large blocks of sorted data would fill whole batches with one class.
    return min(max(total // _UNSHUFFLED_BLOCKS, min(32 * KIB, total // 256 + 1)), MIB)


def shuffled_again(ranges: Ranges, costs: Costs, key: int) -> Ranges:
    """What ranks left of an unshuffled pack lies sorted within each of their windows. Cut it small, and permute it."""
    along = RangeCosts(ranges, costs)
    total = int(along.before(np.array([ranges.count]))[0])
    size = max(block_bytes(total, is_shuffled=False), total // ranges.count)
    blocks = np.unique(along.reaching(np.arange(0, total, size)))
    firsts = np.union1d(ranges.offsets[:-1], blocks[blocks < ranges.count])
    owner = ranges.offsets.searchsorted(firsts, "right") - 1
    order = np.argsort(permutation(key, len(blocks))[blocks.searchsorted(firsts, "right") - 1], kind="stable")
    starts = ranges.starts[owner] + firsts - ranges.offsets[owner]
    return Ranges(starts[order], np.diff(firsts, append=ranges.count)[order])


def shuffled_blocks(population: Population, is_shuffled: bool, key: int) -> Ranges:
    costs = population.costs
    size = block_bytes(costs.total, is_shuffled)
    offsets = costs.reaching(np.arange(key_of("phase", key) % size, costs.total, size))
    offsets = np.unique(np.concatenate([[0], offsets - offsets % population.draws, [costs.count]]))
    order = permutation(key_of("blocks", key), len(offsets) - 1)
    return Ranges(offsets[order], np.diff(offsets)[order])

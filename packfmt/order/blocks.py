"""The coarse order: the samples cut into blocks, the blocks shuffled, and that sequence cut into partitions."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges, offsets_of
from packfmt.base.properties import cached_property
from packfmt.base.rng import key_of, permutation
from packfmt.base.text import KIB, MIB
from packfmt.order.costs import Costs, Population, Strata

# At 200 MB/s and 13 ms a seek, this keeps a drive streaming for 96% of the time.
_LARGEST_BLOCK = 64 * MIB
_SHUFFLED_BLOCKS, _LIGHT_BLOCKS, _UNSHUFFLED_BLOCKS = 32, 16, 1024
CHUNK_BYTES = 32 * MIB
# A window then holds hundreds of stretches of video, and a disk still streams for half of the time.
_BLOCKS_OF_CLIPS, _USUAL_BLOCK_OF_CLIPS = 64, 4 * MIB
_CLIPS_IN_A_BLOCK = 16  # at least, since the frames that clips share across a block's edge are read twice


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


def block_bytes(total: int, is_shuffled: bool, clip_bytes: int = 0, *, is_light: bool = False) -> int:
    """From the data alone: ranks that disagreed on it would lose records. `clip_bytes` is as in a Placement.

    `is_light` is for an added column that is read alone, which is often so small that the seeks would count.
    """
    if clip_bytes:
        return min(
            max(min(total // _BLOCKS_OF_CLIPS, _USUAL_BLOCK_OF_CLIPS), _CLIPS_IN_A_BLOCK * clip_bytes), _LARGEST_BLOCK
        )
    if is_shuffled:
        return max(1, min(total // (_LIGHT_BLOCKS if is_light else _SHUFFLED_BLOCKS), _LARGEST_BLOCK))
    # Large blocks of sorted data would fill whole batches with one class.
    return min(max(total // _UNSHUFFLED_BLOCKS, min(32 * KIB, total // 256 + 1)), MIB)


def parts_of_blocks(costs: NDArray, counts: NDArray, size: int) -> NDArray:
    """Into how many chunks each block is cut, so that the window holds at least four."""
    most = np.full(len(costs), size // 4 + 1)
    most[0] = min(most[0], CHUNK_BYTES)  # the first batch waits for it
    parts: NDArray = np.minimum(-(-costs // most), counts)
    return parts


def shuffled_again(ranges: Ranges, costs: Costs, key: int, clip_bytes: int = 0) -> Ranges:
    """What ranks left of an unshuffled pack lies sorted within each of their windows. Cut it small, and permute it."""
    along = RangeCosts(ranges, costs)
    total = int(along.before(np.array([ranges.count]))[0])
    size = max(block_bytes(total, False, clip_bytes), total // ranges.count)
    blocks = np.unique(along.reaching(np.arange(0, total, size)))
    firsts = np.union1d(ranges.offsets[:-1], blocks[blocks < ranges.count])
    owner = ranges.offsets.searchsorted(firsts, "right") - 1
    order = np.argsort(permutation(key, len(blocks))[blocks.searchsorted(firsts, "right") - 1], kind="stable")
    starts = ranges.starts[owner] + firsts - ranges.offsets[owner]
    return Ranges(starts[order], np.diff(firsts, append=ranges.count)[order])


def shuffled_blocks(population: Population, size: int, key: int) -> Ranges:
    costs = population.costs
    offsets = costs.reaching(np.arange(key_of("phase", key) % size, costs.total, size))
    offsets = np.unique(np.concatenate([[0], offsets - offsets % population.draws, [costs.count]]))
    order = permutation(key_of("blocks", key), len(offsets) - 1)
    return Ranges(offsets[order], np.diff(offsets)[order])


class Weave:
    """Version 2 reads strata side by side, in stripes of about one block. Each has a piece of every stratum.

    It divides `samples`, of which there is at least one. Which rank gets which stripe does not depend on the window.
    """

    def __init__(self, samples: Ranges, strata: Strata, costs: Costs, world_size: int, key: int) -> None:
        sequences = _sequences(samples.in_disk_order(), strata, costs, key)
        self._sequence = Ranges.join(sequences)
        self._costs = RangeCosts(self._sequence, costs)
        total = int(self._costs.before(np.array([samples.count]))[0])
        stripes = -(-total // (block_bytes(total, is_shuffled=True) * world_size))
        self._stripes_of_a_rank = max(min(stripes, samples.count // world_size), 1)
        lengths = np.array([sequence.count for sequence in sequences])
        # Both are [stripe, stratum], and say which part of `_sequence` each piece is.
        self._counts = _in_proportion(lengths, self._stripe_offsets(world_size), key)
        self._starts = np.empty_like(self._counts)
        for stratum, first in enumerate(offsets_of(lengths)[:-1]):
            order = permutation(key_of("pieces", key, stratum), len(self._counts))
            self._starts[order, stratum] = first + offsets_of(self._counts[order, stratum])[:-1]

    def partition(self, rank: int, window: int) -> Ranges:
        """A rank's samples, cut into chunks that each hold the strata in proportion."""
        own = slice(rank * self._stripes_of_a_rank, (rank + 1) * self._stripes_of_a_rank)
        starts, counts = self._starts[own], self._counts[own]
        costs = (self._costs.before(starts + counts) - self._costs.before(starts)).sum(axis=1)
        parts = parts_of_blocks(costs, counts.sum(axis=1), window)
        stripe = np.repeat(np.arange(len(parts)), parts)
        part = (np.arange(len(stripe)) - offsets_of(parts)[stripe])[:, None]
        of = parts[stripe][:, None]
        phase = np.arange(counts.shape[1]) % of  # or every piece of one sample would go to the last part
        low, high = ((counts[stripe] * end + phase) // of for end in (part, part + 1))
        cuts = offsets_of((high - low).sum(axis=1))
        return self._sequence.picked((starts[stripe] + low).ravel(), (high - low).ravel(), cuts)

    def _stripe_offsets(self, world_size: int) -> NDArray:
        each, extra = divmod(self._sequence.count, world_size)
        partitions = each + (np.arange(world_size) < extra)
        within = partitions[:, None] * np.arange(self._stripes_of_a_rank) // self._stripes_of_a_rank
        return np.append(offsets_of(partitions)[:-1, None] + within, self._sequence.count)


def _sequences(samples: Ranges, strata: Strata, costs: Costs, key: int) -> list[Ranges]:
    """What there is of each stratum, in an order of which any stretch is a fair sample."""
    sequences = []
    for number, (start, stop) in enumerate(pairwise(samples.count_below(strata.offsets).tolist())):
        if stop > start:
            phase = start + key_of("phase", key, number) % (stop - start)
            turned = Ranges.join([samples.between(phase, stop), samples.between(start, phase)])
            is_shuffled = strata.is_shuffled[number]
            sequences.append(turned if is_shuffled else shuffled_again(turned, costs, key_of("blocks", key, number)))
    return sequences


def _in_proportion(lengths: NDArray, offsets: NDArray, key: int) -> NDArray:
    """How many samples of each stratum lie between each two offsets. Both the rows and the columns add up exactly."""
    # Python's integers, since the product of two counts can pass 64 bits.
    wanted, left = offsets.astype(object), int(lengths.sum())
    columns = []
    for stratum, length in enumerate(lengths.tolist()):
        before = (wanted * length + key_of("rounding", key, stratum) % left) // left
        wanted, left = wanted - before, left - length
        columns.append(np.diff(before.astype(np.int64)))
    return np.stack(columns, axis=1)

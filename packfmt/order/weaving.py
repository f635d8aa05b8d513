"""The coarse order of version 2: strata read side by side, so that every stretch holds them in proportion.

An epoch is cut into stripes of about one block each. A stripe has a piece of every stratum, and belongs to one rank.
"""

from itertools import pairwise

import numpy as np

from packfmt.base.arrays import NDArray, offsets_of
from packfmt.base.rng import key_of, permutation
from packfmt.order.blocks import RangeCosts, Ranges, block_bytes, shuffled_again
from packfmt.order.costs import Costs, Strata
from packfmt.order.window import parts_of_blocks


class Weave:
    """Divides `samples`, of which there is at least one. Which rank gets which does not depend on the window."""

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

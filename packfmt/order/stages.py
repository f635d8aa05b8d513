"""How an epoch's samples are counted out to ranks and batches, also after a resume with other sizes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Stage:
    """A stretch of an epoch that was run with one set of sizes. Each stage divides what earlier ones left."""

    world_size: int
    batch_size: int
    window: int
    drop_last: bool
    batches: int = 0
    pooled_by: str | None = None
    """With buckets: the field by whose proportions the samples of each `pool` batches are sorted."""
    pool: int = 1

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if self.pooled_by or not name.startswith("pool")}

    def total_batches(self, samples: int) -> int:
        """For every rank."""
        step = self.world_size * self.batch_size
        return samples // step if self.drop_last else -(-samples // step)

    def own_samples(self, samples: int, rank: int) -> int:
        return (samples + self.world_size - 1 - rank) // self.world_size

    def needs_repeat(self, samples: int, rank: int) -> bool:
        """Whether a rank has fewer samples than batches."""
        return self.own_samples(samples, rank) < self.total_batches(samples)

    def delivered(self, samples: int, rank: int, batches: int) -> int:
        """How many samples a rank's first batches hold. A last batch that would be empty splits the one before."""
        total, size = self.total_batches(samples), self.batch_size
        own = max(self.own_samples(samples, rank), total)  # with a repeat, if it needs one
        if batches == total - 1 > 0 and own == batches * size:
            return own - size // 2
        return min(batches * size, own)

    def batch_sizes(self, samples: int, rank: int, first: int) -> Iterator[int]:
        """Of a rank's batches from `first` on."""
        total = self.total_batches(samples)
        full = max(total - 2 - first, 0)
        ends = [self.delivered(samples, rank, batches) for batches in range(first + full, total + 1)]
        return chain(repeat(self.batch_size, full), (stop - start for start, stop in pairwise(ends)))

    def left(self, samples: int) -> int:
        if self.batches >= self.total_batches(samples):
            return 0
        extra = samples % self.world_size
        longer, shorter = (self.delivered(samples, rank, self.batches) for rank in (0, self.world_size - 1))
        return samples - extra * longer - (self.world_size - extra) * shorter


class Variant(NamedTuple):
    """Of the order. An epoch ends with the one that it began with."""

    version: int = 1
    scale: float = 1
    """Of the costs, for a loader that reads fields which were added."""


@dataclass(frozen=True)
class Start:
    """Where a loop starts. The last stage is the one that it runs."""

    epoch: int
    stages: tuple[Stage, ...]
    rank: int
    samples: int
    """What the last stage divides among the ranks."""
    variant: Variant

    @property
    def total_batches(self) -> int:
        return self.stages[-1].total_batches(self.samples)

    @property
    def ends_with_a_repeat(self) -> bool:
        return self.stages[-1].needs_repeat(self.samples, self.rank)

    def delivered(self, batches: int) -> int:
        return self.stages[-1].delivered(self.samples, self.rank, batches)

    @property
    def batches_left(self) -> int:
        return self.total_batches - self.stages[-1].batches

    def batch_sizes(self) -> Iterator[int]:
        """Of the batches that are left."""
        return self.stages[-1].batch_sizes(self.samples, self.rank, self.stages[-1].batches)

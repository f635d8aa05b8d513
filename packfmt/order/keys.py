"""The hashes that decide where a build puts each record, and what each sample draws."""

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.rng import hashed, key_of


def sort_keys(positions: NDArray, seed: int | None) -> NDArray:
    """Distinct keys that put records in their stored order. With no seed that is the order of the source."""
    return positions.astype(np.uint64) if seed is None else hashed(key_of("mix", seed), positions)


def sample_keys(use: str, seed: int, epoch: int, indices: NDArray, draws: NDArray) -> NDArray:
    """The source of one kind of randomness for each sample, such as its "crop" or its "clip"."""
    return hashed(hashed(key_of(use, seed, epoch), indices), draws)

"""Which of the records that weights draw often stay in memory, so that their repeats can come at any time."""

from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.rng import hashed, key_of

# Fewer repeats than this seldom meet in a batch, and each cached record costs a seek. It lies just below 8, so that
# rounding does not decide for weights that give exactly 8.
_OFTEN = 7.99


class Cached(NamedTuple):
    records: NDArray
    """Sorted."""
    cost: int

    def rest_of(self, window: int) -> int:
        """What is left for shuffling. After a resume, the window may be smaller than it was at the choice."""
        return window - min(self.cost, window // 2)


NONE_CACHED = Cached(np.zeros(0, np.int64), 0)


def expected_draws(weights: NDArray) -> NDArray:
    """In an epoch. `cumsum` adds in one order on every machine, which `sum` does not promise."""
    draws: NDArray = weights / np.cumsum(weights)[-1] * len(weights)
    return draws


def choose_cached(draws: NDArray, costs: NDArray, window: int) -> Cached:
    """Those with which the fewest repeats share a batch, in at most half of the window. Both arrays are by record."""
    pairs = draws * draws
    often = np.flatnonzero(draws >= _OFTEN)
    # Ties go by a hash, so that the records which are not cached still lie evenly along the pack.
    often = often[np.lexsort((hashed(key_of("kept"), often), -pairs[often] / costs[often]))]
    held = np.append(0, np.cumsum(costs[often]))
    held = held[held <= window // 2]
    # The pairs of repeats that are not cached meet more often as the rest of the window shrinks.
    pairs_left = np.cumsum(pairs)[-1] - np.append(0, np.cumsum(pairs[often]))[: len(held)]
    count = int(np.argmin(pairs_left / (window - held)))
    return Cached(np.sort(often[:count]), int(held[count]))

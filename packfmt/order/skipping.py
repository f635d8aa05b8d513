"""An order that skips forward by heavy-tailed steps and wraps around, visiting each record once."""

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.rng import key_of, uniform

_FEWEST_STEPS = 64


def skip_order(count: int, key: int, scale: float, df: float) -> NDArray:
    """Each step passes over floor(scale * |t|) records not yet visited, with t from Student's t (Cauchy at df=1).

    The walk is taken in rounds. A round draws many steps at once over the records that were unvisited when it
    began; where it comes round and lands on a record that it has taken already, it simply steps on.
    """
    left = np.arange(count)
    order = np.empty(count, np.int64)
    at = key_of("start", key) % max(count, 1)
    round_number = 0
    while len(left):
        draws = np.arange(max(len(left) // 4, _FEWEST_STEPS))
        skips = np.floor(scale * _student(key_of("steps", key, round_number), draws, df))
        steps = 1 + np.fmod(np.minimum(skips, 2.0**52), len(left)).astype(np.int64)
        landings = (at + np.cumsum(steps) - 1) % len(left)
        first_visit = np.full(len(left), len(draws))
        np.minimum.at(first_visit, landings, draws)
        taken = landings[first_visit[landings] == draws]
        order[count - len(left) :][: len(taken)] = left[taken]
        last = left[taken[-1]]
        left = left[first_visit == len(draws)]
        at = int(left.searchsorted(last))
        round_number += 1
    return order


def _student(key: int, counters: NDArray, df: float) -> NDArray:
    """Absolute values, by Bailey's polar method."""
    radius, angle = 1 - uniform(key, 2 * counters), uniform(key, 2 * counters + 1)
    with np.errstate(over="ignore"):
        values: NDArray = np.sqrt(df * np.expm1(-2 / df * np.log(radius))) * np.cos(angle * (np.pi / 2))
    return values

"""The hashes that decide where a build puts each record, which part of a split gets it, and what each sample draws."""

from collections.abc import Sequence

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.rng import hashed, key_of, permutation


def sort_keys(positions: NDArray, seed: int | None) -> NDArray:
    """Distinct keys that put records in their stored order. With no seed that is the order of the source."""
    return positions.astype(np.uint64) if seed is None else hashed(key_of("mix", seed), positions)


def sample_keys(use: str, seed: int, epoch: int, indices: NDArray, draws: NDArray) -> NDArray:
    """The source of one kind of randomness for each sample, such as its "crop" or its "clip"."""
    return hashed(hashed(key_of(use, seed, epoch), indices), draws)


def split_numbers(
    count: int, fractions: float | Sequence[float], seed: int, strata: NDArray | None, groups: NDArray | None
) -> list[NDArray]:
    """The sorted record numbers of each part, in proportion within each class, and with groups kept whole."""
    shares = list(fractions) if isinstance(fractions, Sequence) else [fractions, 1 - fractions]
    if len(shares) < 2 or min(shares) <= 0 or abs(sum(shares) - 1) > 1e-6:
        raise UsageError(f"Give a fraction between 0 and 1, or fractions that add up to 1, not {fractions!r}.")
    group_of = np.arange(count) if groups is None else _codes(groups, count, "group")
    firsts = np.unique(group_of, return_index=True)[1]
    left = permutation(key_of("split", seed), len(firsts))
    if strata is not None:
        left = left[np.argsort(_codes(strata, count, "stratify")[firsts][left], kind="stable")]
    part_of = np.zeros(len(firsts), np.int64)
    for part in range(len(shares) - 1, 0, -1):
        # Taking every so many of a list sorted by class gives each class its share, to within one.
        share = round(shares[part] / sum(shares[: part + 1]), 12)
        taken = np.diff(np.floor(np.arange(len(left) + 1) * share + 0.5)) > 0
        part_of[left[taken]] = part
        left = left[~taken]
    return [np.flatnonzero(part_of[group_of] == part) for part in range(len(shares))]


def _codes(values: NDArray, count: int, name: str) -> NDArray:
    """A number for each distinct value."""
    if values.shape[:1] != (count,):
        raise UsageError(f"{name} must be a field's name or {count:,} values, one for each record.")
    if values.dtype == object or values.ndim > 1 or np.ma.is_masked(values):
        values = np.array([repr(v.tolist() if isinstance(v, np.ndarray) else v) for v in values.tolist()], object)
    return np.unique(np.asarray(values), return_inverse=True)[1]

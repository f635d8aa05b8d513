"""Random numbers as pure functions of a key and a counter.

NumPy may change its generators' streams between releases. These never change, so an order
or a saved place means the same on every machine.
"""

import numpy as np
import xxhash

from packfmt.base.arrays import NDArray

_IN_CACHE = 16384  # values that stay in the CPU's cache through all the steps of a hash
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def key_of(*parts: int | str) -> int:
    """A 64-bit key for one use of randomness, such as key_of("crop", seed, epoch)."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode())


def hashed(key: int | NDArray, counters: NDArray) -> NDArray:
    """SplitMix64 outputs. For one key, distinct counters give distinct values."""
    values: NDArray = counters.astype(np.uint64) * _GOLDEN + np.asarray(key, np.uint64)
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def uniform(key: int | NDArray, counters: NDArray) -> NDArray:
    """Floats in [0, 1)."""
    floats: NDArray = (hashed(key, counters) >> np.uint64(11)) * 2.0**-53
    return floats


def uniform_rows(keys: NDArray, count: int) -> NDArray:
    """`count` floats in [0, 1) for each key, as [len(keys), count]."""
    return uniform(keys[:, None], np.arange(1, count + 1))


def permutation(key: int, count: int) -> NDArray:
    """A shuffle of range(count). Sorting values that carry their index is several times as fast as argsort."""
    low = np.uint64((1 << count.bit_length()) - 1)
    values = np.empty(count, np.uint64)
    for start in range(0, count, _IN_CACHE):
        indices = np.arange(start, min(start + _IN_CACHE, count), dtype=np.uint64)
        values[start : start + _IN_CACHE] = hashed(key, indices) & ~low | indices
    values.sort()
    values &= low
    return values.view(np.int64)

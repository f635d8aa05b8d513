"""Dealing rows from several arrays into one, with the core or by its plain twin."""

from collections.abc import Sequence

import numpy as np

from packfmt import core
from packfmt.base.arrays import Joining, NDArray


class Dealing(Joining):
    """Takes the `chosen` rows of each part, puts those end to end, and shuffles them by `order`.

    No row may be chosen twice. Objects are moved and leave None behind, so each picture is freed once it is delivered.
    """

    def __init__(self, chosen: Sequence[NDArray], order: NDArray | None) -> None:
        super().__init__(map(len, chosen))
        self._chosen, self._order = chosen, slice(None) if order is None else order
        self._owners = np.arange(len(chosen)).repeat(self._counts)[self._order]
        self._places = np.concatenate(chosen, dtype=np.int64)[self._order]

    def join(self, arrays: Sequence[NDArray | None]) -> NDArray:
        sources = tuple(array for array in arrays if array is not None and array.flags.c_contiguous)
        is_alike = len(sources) == len(arrays) and len({(array.dtype, array.shape[1:]) for array in sources}) == 1
        if not (core.kernels and is_alike):
            return super().join(list(map(_taken_out, arrays, self._chosen)))[self._order]
        out = np.empty((len(self._places), *sources[0].shape[1:]), sources[0].dtype)
        core.native.gather(sources, self._owners, self._places, out)
        return out


def _taken_out(array: NDArray | None, chosen: NDArray) -> NDArray | None:
    if array is None:
        return None
    rows = array.take(chosen, 0)
    if array.dtype == object:
        array[chosen] = None
    return rows

"""Gathering rows from several arrays into one, with the core or with NumPy."""

from collections.abc import Sequence

import numpy as np

from packfmt import core
from packfmt.base.arrays import Joining, NDArray, by_owner
from packfmt.base.bfloat16 import as_buffer
from packfmt.base.properties import cached_property


class Gathering(Joining):
    """Row `n` of the result is row `places[n]` of part `owners[n]`, and each part gives at least one.

    No row may be taken twice. Objects are moved and leave None behind, so each image is freed once it is delivered.
    """

    def __init__(self, owners: NDArray, places: NDArray) -> None:
        super().__init__(np.bincount(owners).tolist())
        self._owners, self._places = owners, places

    def join(self, arrays: Sequence[NDArray | None]) -> NDArray:
        sources = tuple([array for array in arrays if array is not None and array.flags.c_contiguous])
        is_alike = len(sources) == len(arrays) and len({(array.dtype, array.shape[1:]) for array in sources}) == 1
        if not (core.kernels and is_alike):
            groups, back = self._by_owner
            return super().join([_taken_out(arrays[owner], self._places[own]) for owner, own in groups]).take(back, 0)
        out = np.empty((len(self._places), *sources[0].shape[1:]), sources[0].dtype)
        core.native.gather(tuple(map(as_buffer, sources)), self._owners, self._places, as_buffer(out))
        return out

    @cached_property
    def _by_owner(self) -> tuple[list[tuple[int, NDArray]], NDArray]:
        # NumPy sorts small integers several times as fast.
        return by_owner(self._owners.astype(np.min_scalar_type(len(self._counts))))


def _taken_out(array: NDArray | None, places: NDArray) -> NDArray | None:
    if array is None:
        return None
    rows = array.take(places, 0)
    if array.dtype == object:
        array[places] = None
    return rows

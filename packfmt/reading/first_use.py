"""Checking mapped records against their checksums, a block at a time, when they are first copied."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from packfmt.base.arrays import NDArray
from packfmt.base.text import KIB
from packfmt.format.table import HEADER_SIZE
from packfmt.reading.indices import many_numbers
from packfmt.reading.stored import StoredPack

_BLOCK_BYTES = 64 * KIB  # about a group of rows


class FirstUse:
    """For a field whose records lie `stride` bytes apart in `shard`, which is the pack's only one."""

    def __init__(self, stored: StoredPack, name: str, shard: NDArray, stride: int) -> None:
        self._stored, self._name, self._stride = stored, name, stride
        self._shard = shard.data
        is_in_rows = name in stored.layout.slots
        self._records_in_a_block = int(stored.group_offsets[1]) if is_in_rows else max(_BLOCK_BYTES // stride, 1)
        self._is_sound = np.zeros(-(-stored.count // self._records_in_a_block), bool)
        self._is_all_sound = False

    def check(self, index: Any) -> None:
        """Raises CorruptError if a record that this index takes from the field is damaged. It must be in range."""
        if self._is_all_sound:
            return
        numbers = self._records_of(index)
        is_known = self._is_sound[numbers // self._records_in_a_block]
        if not (is_known.all() if is_known.ndim else is_known):
            self._check_new(np.asarray(numbers)[~is_known])

    def _records_of(self, index: Any) -> Any:
        count = self._stored.count
        if isinstance(index, int | np.integer) and not isinstance(index, bool):
            return int(index) % count
        if isinstance(index, np.ndarray) and index.dtype == np.int64:
            return index % count
        first = index[0] if isinstance(index, tuple) and index else index
        if isinstance(first, slice) or np.asarray(first).dtype.kind in "iu" or np.shape(first) == (count,):
            return many_numbers(first, count)
        return np.arange(count)  # such as `...`, or a mask of several axes

    def _check_new(self, numbers: NDArray) -> None:
        step = self._records_in_a_block
        for block in set((numbers // step).tolist()):
            self._is_sound[block] = self._passes(block * step, min((block + 1) * step, self._stored.count))
        self._is_all_sound = bool(self._is_sound.all())
        for number in numbers[~self._is_sound[numbers // step]].tolist():  # the damage may be a neighbour's
            if not self._passes(number, number + 1):
                raise self._stored.record_error(number, "it fails its checksum")

    def _passes(self, start: int, stop: int) -> bool:
        """The extents are taken from where the mapping has them, whatever offsets the index gives."""
        stored = self._stored
        if self._name in stored.layout.slots:
            first, last = stored.groups_of(np.array([start, stop - 1])).tolist()
            starts = stored.group_offsets[first : last + 2] * self._stride
            checksums = stored.group_array("checksum")[first : last + 1]
        else:
            checksums = stored.extent_array(self._name, "checksum")
            frames = len(checksums) // stored.count
            starts = np.arange(start * frames, stop * frames + 1) * (self._stride // frames)
            checksums = checksums[start * frames : stop * frames]
        offsets = (HEADER_SIZE + starts).tolist()
        return all(
            xxh3_64_intdigest(self._shard[offset:end], offset) == checksum
            for offset, end, checksum in zip(offsets, offsets[1:], checksums.tolist(), strict=False)
        )

"""Fixed-shape fields as arrays over the files, with nothing loaded."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError, file_errors
from packfmt.base.text import KIB, quoted
from packfmt.fields import ArrayType
from packfmt.format.damage import damaged_file
from packfmt.format.layout import slot_view
from packfmt.format.table import HEADER_SIZE
from packfmt.reading.groups import StoredGroup, read_footer
from packfmt.reading.indices import many_numbers
from packfmt.reading.selection import Selection
from packfmt.reading.values import loaded_column

_BLOCK_BYTES = 64 * KIB  # about a group of rows


class FirstUse:
    """Checks a field's records when they are first copied. They lie `stride` bytes apart in the pack's only shard."""

    def __init__(self, stored: StoredGroup, name: str, shard: NDArray, stride: int) -> None:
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


class NotMappableError(PackError):
    """A field does not lie in one file at a constant stride."""


class LazyArray:
    """A read-only array [N, ...] that reads the records asked for. `numpy.asarray` loads them all."""

    def __init__(self, take: Callable[[NDArray], NDArray], count: int, item: ArrayType) -> None:
        self._take = take
        self.dtype, self.shape = item.dtype, (count, *item.shape)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = (index or (...,)) if isinstance(index, tuple) else (index,)
        if first is Ellipsis or first is None:
            return self[:][index]
        numbers = many_numbers(first, len(self))
        values = self._take(numbers.ravel())
        if not rest:
            return values.reshape((*numbers.shape, *self.shape[1:]))[()]
        rows = slice(None) if isinstance(first, slice) else np.arange(len(values)).reshape(numbers.shape)
        return values[(rows, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape}, dtype={self.dtype})"


class MappedField(NamedTuple):
    view: NDArray
    """Zero-copy, and so unchecked."""
    first_use: FirstUse | None = None
    """None where there is nothing left to check."""

    def copy(self, index: Any) -> NDArray:
        """Of `view[index]`, checked."""
        view = self.view
        if isinstance(index, np.ndarray) and index.ndim and index.dtype.kind == "i" and view.flags.c_contiguous:
            values = view.take(index, 0)  # twice as fast as indexing, but would copy all of a strided array
        else:
            values = np.array(view[index], order="C")
        if self.first_use:
            self.first_use.check(index)
        return values


def item_type(selection: Selection, name: str) -> ArrayType:
    """The dtype and shape of one record's value."""
    item = selection.schema.fixed_type(name)
    if item is None:
        raise UsageError(
            f"The field {name!r} is {selection.schema[name]}, which has no fixed shape and cannot be mapped. "
            "Read it with a Loader, or build images with `--raw HxW`."
        )
    if name not in selection.schema.videos:
        return item
    counts = np.unique(selection.media_metadata(np.arange(len(selection)), name, "frames")).tolist()
    if len(counts) > 1:
        raise UsageError(f"The videos of {name!r} have {counts[0]} to {counts[-1]} frames. Use a Loader with `clip`.")
    return ArrayType(item.dtype, (counts[0] if counts else 0, *item.shape))


def mapped_or_lazy(selection: Selection, name: str) -> MappedField | LazyArray:
    item = item_type(selection, name)
    try:
        whole = map_field(Selection(selection.packs, None), name)
    except (NotMappableError, UsageError):
        return LazyArray(lambda numbers: _read_stacked(selection, numbers, name, item), len(selection), item)
    if selection.chosen is None:
        return whole
    return LazyArray(lambda numbers: whole.copy(selection.places(numbers)), len(selection), item)


def _read_stacked(selection: Selection, numbers: NDArray, name: str, item: ArrayType) -> NDArray:
    """A fixed-shape field through the checked path."""
    records = selection.read(numbers, [name])
    if name not in records.media:
        return loaded_column(selection, records.column(name), name)
    data = bytearray().join(chain.from_iterable(records.media[name].images))
    return np.frombuffer(data, item.dtype).reshape(len(numbers), *item.shape)


def map_field(selection: Selection, name: str, *, editable: bool = False) -> MappedField:
    """Raises NotMappableError with the reason where the field does not map."""
    item, stored = item_type(selection, name), selection.packs[0].group_of[name]
    shape = (stored.count, *item.shape)

    def refuse(reason: str) -> NotMappableError:
        return NotMappableError(
            f"The field {name!r} of {quoted(stored.location)} does not map as one tensor: {reason}."
        )

    if selection.chosen is not None or len(selection.packs) > 1:
        raise refuse("this is a subset or a concatenation. Index it, or map the whole pack")
    if name in selection.nullable:
        raise refuse("it holds nulls. Index it, or use `pack.column`")
    if not stored.count:
        return MappedField(np.zeros(shape, item.dtype))
    with file_errors(stored.location):
        if name in stored.layout.columns:
            stored.column(name, np.zeros(0, np.int64))  # checks the array
            start, stop = stored.table.span(stored.layout.array_name(name, "value"))
            data = stored.storage.map(stored.table_name, editable=editable)
            return MappedField(data[start:stop].view(item.dtype))
        if reason := _obstacle(stored, name):
            raise refuse(reason)
        data = read_footer(stored.storage, stored.contents.shards[0], editable=editable).data
    is_in_rows = name in stored.layout.slots
    stride = stored.layout.stride if is_in_rows else math.prod(shape[1:]) * item.dtype.itemsize
    try:
        rows = data[HEADER_SIZE : HEADER_SIZE + stored.count * stride].reshape(stored.count, stride)
        view = slot_view(rows, stored.layout.slots[name]) if is_in_rows else rows.view(item.dtype).reshape(shape)
    except ValueError as error:
        raise damaged_file(stored.location, stored.table_name, "it lists more records than its shard holds") from error
    return MappedField(view, FirstUse(stored, name, data, stride))


def _obstacle(stored: StoredGroup, name: str) -> str | None:
    layout, sizes = stored.layout, stored.group_array("size")
    if stored.storage.is_remote:
        return "it lies in a store. Index it, or bring it here with `packfmt copy`"
    if len(stored.contents.shards) > 1:
        return f"it lies in {len(stored.contents.shards)} shards. `packfmt merge --no-shuffle` joins them"
    if (sizes != stored.group_array("raw_size")).any():
        return "its rows are compressed. Build it with `--compress none`"
    if name in layout.slots:
        between = [*layout.in_extents, *layout.heap_fields, *(n for n in stored.contents.nullable if n in layout.slots)]
    else:
        between = [other for other in (*layout.in_extents, *layout.row_fields) if other != name]
    if between:
        return f"the field {between[0]!r} lies between its records. Index it, or build a pack without that field"
    return None

"""Small array operations that replace loops over records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter, is_not
from typing import Any

import numpy as np
import numpy.typing as npt

from packfmt.base.bfloat16 import BFLOAT16

NDArray = npt.NDArray[Any]


def objects(values: Iterable[Any], count: int = -1) -> NDArray:
    """A 1-D object array, even where the values are themselves sequences of one length."""
    return np.fromiter(values, dtype=object, count=count)


def lengths_of(values: NDArray) -> NDArray:
    return np.fromiter(map(len, values), np.int64, len(values))


def shapes_of(arrays: Iterable[NDArray]) -> list[tuple[int, ...]]:
    return list(map(attrgetter("shape"), arrays))


def are_given(values: NDArray) -> NDArray:
    """Which items of an object array are not None."""
    return np.fromiter(map(is_not, values, repeat(None)), bool, len(values))


def stacked(values: list[Any]) -> Any:
    """Numbers, or arrays of one shape, as one array. Anything else stays a list."""
    types = set(map(type, values))
    if all(issubclass(kind, np.ndarray) for kind in types):
        return np.array(values) if len(set(shapes_of(values))) == 1 else values
    return np.array(values) if all(issubclass(kind, int | float | np.number | np.bool_) for kind in types) else values


def offsets_of(lengths: NDArray) -> NDArray:
    """Where consecutive pieces start, followed by where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def expand_ranges(starts: NDArray, lengths: NDArray) -> NDArray:
    """The numbers start, start + 1, ... of every range, end to end."""
    if len(starts) == 1:
        return np.arange(starts[0], starts[0] + lengths[0], dtype=np.int64)
    offsets = offsets_of(lengths)
    numbers: NDArray = np.repeat(starts - offsets[:-1], lengths)
    numbers += np.arange(offsets[-1])
    return numbers


def stretch_offsets(values: NDArray) -> NDArray:
    """The offsets of the stretches of equal neighbours."""
    if not len(values):
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])


def pieces(sequence: Any, offsets: NDArray) -> Iterator[Any]:
    """The slices of a sequence between offsets, with no Python code run per slice."""
    bounds = offsets.tolist()
    return map(sequence.__getitem__, map(slice, bounds, bounds[1:]))


def flattened(arrays: NDArray) -> tuple[NDArray, NDArray]:
    """The whole numbers in an object array of arrays, end to end, and how many each has."""
    counts = np.fromiter(map(attrgetter("size"), arrays), np.int64, len(arrays))
    return np.concatenate([counts[:0], *arrays], axis=None), counts


def connected(count: int, firsts: NDArray, seconds: NDArray) -> NDArray:
    """Of `count` things, those that these pairs link get one number. The numbers count from 0."""
    groups = np.arange(count)
    while (groups[firsts] != groups[seconds]).any():
        np.minimum.at(groups, np.maximum(groups[firsts], groups[seconds]), np.minimum(groups[firsts], groups[seconds]))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return np.unique(groups, return_inverse=True)[1]


def sums_between(values: NDArray, offsets: NDArray) -> NDArray:
    return np.diff(offsets_of(values)[offsets])


def distinct(values: NDArray) -> tuple[NDArray, NDArray | None]:
    """The sorted distinct values, and the indices that give `values` back (None if they are the same)."""
    if (values[1:] > values[:-1]).all():
        return values, None
    unique, inverse = np.unique(values, return_inverse=True)
    return unique, inverse


def by_owner(owners: NDArray) -> tuple[list[tuple[int, NDArray]], NDArray]:
    """Group positions by owner. Also returns the indices that put the joined groups back in order."""
    order = np.argsort(owners, kind="stable")
    offsets = stretch_offsets(owners[order])
    back = np.empty(len(order), np.int64)
    back[order] = np.arange(len(order))
    return list(zip(owners[order[offsets[:-1]]].tolist(), pieces(order, offsets), strict=True)), back


def blank(example: NDArray, count: int) -> NDArray:
    """`count` items like those of an array: None among objects, and otherwise zeros."""
    return np.empty(count, object) if example.dtype == object else np.zeros((count, *example.shape[1:]), example.dtype)


class Joining:
    """Makes one array from the like arrays of several parts, by putting them end to end. `counts` are their lengths."""

    def __init__(self, counts: Iterable[int]) -> None:
        self._counts = list(counts)

    def __len__(self) -> int:
        return sum(self._counts)

    def join(self, arrays: Sequence[NDArray | None]) -> NDArray:
        """A part that lacks the array gives blanks."""
        example = next(array for array in arrays if array is not None)
        pairs = zip(arrays, self._counts, strict=True)
        return np.concatenate([blank(example, count) if array is None else array for array, count in pairs])

    def join_if_any(self, arrays: Sequence[NDArray | None]) -> NDArray | None:
        return None if all(array is None for array in arrays) else self.join(arrays)


def as_array(value: Any) -> NDArray:
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach().cpu()
    return np.asarray(tensor.float()).astype(BFLOAT16) if str(tensor.dtype) == "torch.bfloat16" else np.asarray(tensor)


def taken(indices: NDArray, array: NDArray) -> NDArray:
    """`take` is quicker for rows, but gives up the GIL even for a few values, and must then wait to get it back."""
    return array[indices] if array.ndim == 1 else array.take(indices, 0)

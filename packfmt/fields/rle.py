"""Binary masks as COCO has them: outlines, and runs down the columns.

Here a mask is its edges: the rising places, counted column by column, at which it changes between False and True.
All raise ValueError for what is not valid.
"""

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges

Size = tuple[int, int]

_FINENESS = 5  # COCO traces outlines on a finer grid
_FARTHEST = 4  # in sides of the image; beyond that an outline is surely meant for another
_MOST_DIGITS = 7


def edges_of_mask(mask: NDArray) -> NDArray:
    return np.flatnonzero(np.diff(mask.T.ravel(), prepend=False, append=False))


def mask_of(text: bytes, size: Size) -> NDArray:
    """From compressed counts."""
    lengths = np.diff(edges_of_counts(counts_in_text(text), size), prepend=0, append=size[0] * size[1])
    columns: NDArray = (np.arange(len(lengths)) % 2 == 1).repeat(lengths)
    return columns.reshape(size[::-1]).T


def edges_of_counts(counts: NDArray, size: Size) -> NDArray:
    """The first count is of False."""
    if (counts < 0).any() or counts.sum(dtype=float) != size[0] * size[1]:
        raise ValueError(f"its runs do not add up to {size[1]}x{size[0]} pixels")
    return _odd_ones(np.cumsum(counts)[: len(counts) // 2 * 2])


def counts_of(edges: NDArray, size: Size) -> NDArray:
    counts = np.diff(edges, prepend=0, append=size[0] * size[1])
    return counts if counts[-1] else counts[:-1]


def edges_of_outlines(outlines: list[NDArray], size: Size) -> NDArray:
    """The union of polygons [P, 2] of x and y, with exactly the pixels of pycocotools."""
    parts = [_traced(outline, size) for outline in outlines if len(outline)]
    places = np.concatenate([np.zeros(0, np.int64), *parts])
    order = places.argsort()
    is_inside = np.cumsum(np.where(order % 2, -1, 1))  # each part has an even number of edges
    is_last = np.diff(places[order], append=-1) != 0
    is_inside = is_inside[is_last] > 0
    edges: NDArray = places[order][is_last][np.diff(is_inside, prepend=False)]
    return edges


def counts_in_text(text: bytes) -> NDArray:
    """COCO's compressed counts. Each byte has 5 bits of a number, and from the fourth on a number is a difference."""
    digits = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits < 32) + 1
    lengths = np.diff(ends, prepend=0)
    if not len(ends) or ends[-1] < len(digits) or digits.min() < 0 or digits.max() > 63 or lengths.max() > _MOST_DIGITS:
        raise ValueError("its compressed runs are not valid")
    shifts = 5 * expand_ranges(0 * lengths, lengths)
    counts: NDArray = np.add.reduceat((digits & 31) << shifts, ends - lengths)
    counts -= (digits[ends - 1] >> 4) << 5 * lengths  # the highest bit is the sign
    for first in (1, 2):
        counts[first::2] = np.cumsum(counts[first::2])
    return counts


def text_of(counts: NDArray) -> bytes:
    numbers = counts.copy()
    numbers[3:] -= counts[1:-2]
    bits = np.frexp(np.maximum(numbers, ~numbers))[1] + 1
    lengths = -(-bits.astype(np.int64) // 5)
    digits = numbers.repeat(lengths) >> 5 * expand_ranges(0 * lengths, lengths) & 31 | 32
    digits[np.cumsum(lengths) - 1] -= 32
    return bytes((digits + 48).astype(np.uint8))


def _odd_ones(places: NDArray) -> NDArray:
    """Two changes in one place are none."""
    distinct, counts = np.unique(places, return_counts=True)
    odd: NDArray = distinct[counts % 2 == 1]
    return odd


def _traced(outline: NDArray, size: Size) -> NDArray:
    """Walks along each side, and notes where it crosses the middle of a column."""
    height, width = size
    if not (abs(outline) <= _FARTHEST * max(size)).all():
        raise ValueError(f"its outline lies far outside the image of {width}x{height}")
    starts = (_FINENESS * outline + 0.5).astype(np.int64)
    stops, sides = np.roll(starts, -1, axis=0), np.arange(len(starts))
    is_steep = (abs(stops - starts)[:, 1] > abs(stops - starts)[:, 0]).astype(int)
    signed = (stops - starts)[sides, is_steep]
    low, high = np.where(signed[:, None] < 0, [stops, starts], [starts, stops])
    lengths = abs(signed)
    slopes = (high - low)[sides, 1 - is_steep] / np.maximum(lengths, 1)
    side, steps = sides.repeat(lengths + 1), expand_ranges(0 * lengths, lengths + 1)
    steps = np.where(signed[side] < 0, lengths[side] - steps, steps)
    along = low[sides, is_steep][side] + steps
    beside = (low[sides, 1 - is_steep][side] + slopes[side] * steps + 0.5).astype(np.int64)
    xs, ys = np.where(is_steep[side], [beside, along], [along, beside])
    crossed = np.where(xs[1:] < xs[:-1], xs[1:], xs[1:] - 1)
    columns = crossed // _FINENESS
    counts = (xs[1:] != xs[:-1]) & (crossed % _FINENESS == _FINENESS // 2) & (columns >= 0) & (columns < width)
    rows = np.ceil(((np.minimum(ys[1:], ys[:-1])[counts] + 0.5) / _FINENESS - 0.5).clip(0, height)).astype(np.int64)
    edges = _odd_ones(columns[counts] * height + rows)
    return np.append(edges, height * width) if len(edges) % 2 else edges

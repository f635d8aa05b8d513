"""Records in memory, column by column, so that no step needs Python code per record."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.format.frames import StreamedFrames, frame_sizes
from packfmt.format.layout import Layout

Key = tuple[str, str]
"""(field, part). The part is "value", "null", or a fact about media such as "width". No field is named ""."""

POSITION: Key = ("", "position")
ROWS: Key = ("", "rows")
DAMAGE: Key = ("", "damage")
"""For each record None, or the error that reading it met. Left out where all are sound."""


@dataclass(slots=True)
class Records:
    """Arrays of one length. Values that vary in size lie in object arrays.

    A picture is its bytes, a video a sequence of those, JSON its text in bytes. Fixed-size fields
    may still lie side by side under ROWS, as `layout` says: whole rows are far quicker to shuffle.
    """

    count: int
    arrays: dict[Key, NDArray]
    layout: Layout | None = None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, key: Key) -> NDArray:
        if key not in self.arrays and self.layout and key[1] == "value":
            return self.layout.slot_view(self.arrays[ROWS], key[0])
        return self.arrays[key]

    def take(self, indices: NDArray) -> "Records":
        return Records(len(indices), {key: a.take(indices, 0) for key, a in self.arrays.items()}, self.layout)

    def slice(self, start: int, stop: int) -> "Records":
        stop = min(stop, self.count)
        return Records(stop - start, {key: a[start:stop] for key, a in self.arrays.items()}, self.layout)

    def unpacked(self) -> "Records":
        """The same records with every field in an array of its own."""
        if not self.layout:
            return self
        fixed = set(self.layout.row_fields) - set(self.layout.heap_fields)
        arrays = {key: array for key, array in self.arrays.items() if key != ROWS}
        return Records(self.count, arrays | {(name, "value"): self[name, "value"] for name in fixed})

    def memory(self) -> int:
        """About how many bytes these records hold."""
        values = [array for array in self.arrays.values() if array.dtype == object]
        return sum(array.nbytes for array in self.arrays.values()) + sum(sum(map(memory_of, a)) for a in values)

    def damaged(self) -> NDArray:
        """The positions of the records that could not be read."""
        return np.flatnonzero(self.arrays[DAMAGE].astype(bool)) if DAMAGE in self.arrays else np.zeros(0, np.int64)

    def raise_damage(self) -> "Records":
        for position in self.damaged()[:1]:
            raise self.arrays[DAMAGE][position]
        return self

    @staticmethod
    def concat(parts: Sequence["Records"]) -> "Records":
        if len(parts) == 1:
            return parts[0]
        if any(part.layout is not parts[0].layout for part in parts):
            parts = [part.unpacked() for part in parts]
        examples = {key: array for part in parts for key, array in part.arrays.items()}
        arrays = {
            key: np.concatenate([p.arrays[key] if key in p.arrays else _absent(example, len(p)) for p in parts])
            for key, example in examples.items()
        }
        return Records(sum(map(len, parts)), arrays, parts[0].layout)


def memory_of(value: Any) -> int:
    if isinstance(value, list | StreamedFrames):
        return int(frame_sizes(value).sum()) + 64 * len(value)
    return value.nbytes + 128 if isinstance(value, np.ndarray) else sys.getsizeof(value)


def _absent(example: NDArray, count: int) -> NDArray:
    """Null flags and damage are left out where there are none, and so are rows that only some packs had to read."""
    filler: Any = None if example.dtype == object else 0
    return np.full((count, *example.shape[1:]), filler, example.dtype)

"""The pixels of one InstanceMasks field of some samples, in one view."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges, objects, offsets_of, pieces
from packfmt.codecs.runs import draw_masks
from packfmt.loading.batch.pixels import followed
from packfmt.transforms.geometry import Geometry


class InstancePixels:
    """For each part of the crop, `parts` has each row's Runs or None. `values` has the memory that `fill` fills."""

    def __init__(
        self,
        parts: Sequence[NDArray],
        geometries: Sequence[Geometry],
        moves: Sequence[NDArray],
        allocate: Callable[[tuple[int, ...], Any], NDArray],
    ) -> None:
        self._parts, self._geometries, self._moves = parts, geometries, moves
        self._counts = np.array([[len(runs.texts) if runs else 0 for runs in part] for part in parts]).T
        self._starts = offsets_of(self._counts.ravel())[:-1].reshape(self._counts.shape)
        totals, size = self._counts.sum(axis=1), geometries[0].size
        if size:
            self._pixels: Any = allocate((int(totals.sum()), *size), np.uint8)
            self._by_row = list(pieces(self._pixels, offsets_of(totals)))
        else:
            self._by_row = [np.empty(shape, np.uint8) for shape in np.column_stack([totals, geometries[0].sizes])]
            self._pixels = [mask for masks in self._by_row for mask in masks]
        rows = zip(self._by_row, *parts, strict=True)
        self.values = objects((masks.view(bool) if any(runs) else None for masks, *runs in rows), len(totals))
        self.paths: list[tuple[int, int]] = []

    def fill(self, rows: NDArray) -> None:
        """On any thread. Raises BadMediaError."""
        for at, (part, geometry) in enumerate(zip(self._parts, self._geometries, strict=True)):
            own = rows[self._counts[rows, at] > 0]
            if len(own):
                places = expand_ranges(self._starts[own, at], self._counts[own, at])
                self.paths.append(draw_masks(part[own].tolist(), geometry.of_rows(own), self._pixels, places))
        for row in rows if self._moves else ():
            height, width = self._geometries[0].sizes[row]
            for mask in self._by_row[row][:, :height, :width]:
                mask[...] = followed(mask, [matrices[row] for matrices in self._moves])

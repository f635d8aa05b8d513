"""One media field of some records, from stored bytes to pixels. Packs, datasets and loaders all decode through it."""

from collections.abc import Callable
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, edges_of, flattened
from packfmt.codecs.protocol import Decoder, Failures
from packfmt.codecs.render_plan import RenderPlan
from packfmt.format.records import Media
from packfmt.transforms.crops import Geometry

Allocate = Callable[[tuple[int, ...], Any], Any]
"""Gives memory of a shape and a dtype."""


class Rendering:
    """`value` is the memory that `fill` fills: one array if all records have one shape, and otherwise a list."""

    def __init__(
        self,
        decoder: Decoder,
        media: Media,
        boxes: Geometry | None = None,
        allocate: Allocate = np.empty,
        levels: NDArray | None = None,
    ) -> None:
        self._decoder, sizes = decoder, media.sizes
        if media.frames is None:
            self._edges = originals = np.arange(len(sizes) + 1)
            owners: NDArray | slice = slice(None)
            leading: list[tuple[int, ...]] = [()]
        else:
            numbers, counts = flattened(media.frames)
            self._edges, owners = edges_of(counts), np.repeat(np.arange(len(sizes)), counts)
            originals, leading = _originals(owners, numbers), list(map(attrgetter("shape"), media.frames))
        pictures = _flat(media.pictures) if media.pictures.dtype == object else media.pictures
        tables = None if media.seek_tables is None else _flat(media.seek_tables)
        self._plan = RenderPlan(pictures, sizes[owners], boxes and boxes.of_rows(owners), originals, tables, levels)
        dtype, channels = decoder.dtype(self._plan), decoder.channels
        sides = [boxes.size] if boxes else list(map(tuple, sizes.tolist()))
        self.value: Any
        if len(set(sides)) == len(set(leading)) == 1:
            self.value = allocate((len(sizes), *leading[0], *sides[0], *channels), dtype)
            self._rows = self.value.reshape(len(pictures), *sides[0], *channels)
        else:
            pairs = zip(_for_each(leading, len(sizes)), _for_each(sides, len(sizes)), strict=True)
            self.value, self._rows = [], []
            for frames, side in pairs:
                self.value.append(allocate((*frames, *side, *channels), dtype))
                self._rows.extend(self.value[-1].reshape(-1, *side, *channels))

    @property
    def is_one_step(self) -> bool:
        return self._decoder.renders_at_once(self._plan)

    @property
    def paths(self) -> list[tuple[int, int]]:
        return self._plan.paths

    def fill(self, start: int, stop: int) -> Failures:
        """Render some of the records, on any thread. The failures are by record."""
        failures = self._decoder.render(self._plan, slice(int(self._edges[start]), int(self._edges[stop])), self._rows)
        return {int(self._edges.searchsorted(row, "right")) - 1: error for row, error in failures.items()}


def _flat(by_record: NDArray) -> list[bytes]:
    return list(chain.from_iterable(by_record.tolist()))


def _for_each(shapes: list[Any], count: int) -> list[Any]:
    return shapes if len(shapes) == count else shapes * count


def _originals(owners: NDArray, numbers: NDArray) -> NDArray:
    """A frame that a record holds twice is decoded once."""
    _, firsts, back = np.unique(owners << 32 | numbers, return_index=True, return_inverse=True)
    return firsts[back]

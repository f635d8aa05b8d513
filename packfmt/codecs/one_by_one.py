"""The loop that codecs of separate pictures share."""

from abc import ABC, abstractmethod
from itertools import repeat
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render_plan import Cut, RenderPlan

Size = tuple[int, int]


class OneByOne(ABC):
    channels: tuple[int, ...] = (3,)
    feature: str | None = None

    @abstractmethod
    def decode(self, data: Any, size: Size, out: NDArray) -> None:
        """The whole picture. Raises BadMediaError."""

    @abstractmethod
    def crop(self, data: Any, size: Size, cut: Cut, out: NDArray) -> None:
        """The cut's region, resized to fill `out` and flipped. Raises BadMediaError."""

    def dtype(self, plan: RenderPlan) -> Any:
        return np.uint8 if plan.levels is None else plan.levels.dtype

    def as_file(self, data: bytes) -> bytes:
        return data

    def renders_at_once(self, plan: RenderPlan) -> bool:
        return False

    def render(self, plan: RenderPlan, rows: slice, out: Any) -> Failures:
        return self.render_each(plan, np.arange(rows.start, rows.stop), out)

    def render_each(self, plan: RenderPlan, rows: NDArray, out: Any) -> Failures:
        failures = {}
        sizes, cuts = map(tuple, plan.sizes[rows].tolist()), plan.cuts(rows) or repeat(None)
        for row, size, original, cut in zip(rows.tolist(), sizes, plan.originals[rows].tolist(), cuts, strict=False):
            if original != row:
                out[row][...] = out[original]
                continue
            pixels = out[row] if plan.levels is None else np.empty(out[row].shape, np.uint8)
            try:
                if cut is None:
                    self.decode(plan.pictures[row], size, pixels)
                elif (target := _padded(pixels, cut)).size:
                    self.crop(plan.pictures[row], size, cut, target)
            except BadMediaError as error:
                failures[row] = error
            if plan.levels is not None:
                look_up(plan.levels, pixels, out[row])
        return failures


def look_up(levels: NDArray, pixels: NDArray, out: NDArray) -> None:
    for channel, table in enumerate(levels):
        out[..., channel] = table.take(pixels[..., channel])


def _padded(out: NDArray, cut: Cut) -> NDArray:
    """Blacken what the picture does not cover, and give the rest."""
    top, left, height, width = cut.target
    if (height, width) == out.shape[:2]:
        return out
    out[...] = 0
    left = out.shape[1] - left - width if cut.flip else left
    return out[top : top + height, left : left + width]

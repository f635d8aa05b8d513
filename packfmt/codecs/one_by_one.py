"""The loop that codecs of separate pictures share."""

from abc import ABC, abstractmethod
from itertools import repeat
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.protocol import Cut, Failures, RenderPlan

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
        return np.uint8

    def as_file(self, data: bytes) -> bytes:
        return data

    def renders_at_once(self, plan: RenderPlan) -> bool:
        return False

    def render(self, plan: RenderPlan, rows: slice, out: Any) -> Failures:
        failures = {}
        sizes, cuts = map(tuple, plan.sizes[rows].tolist()), plan.cuts(rows) or repeat(None)
        work = zip(plan.pictures[rows], sizes, plan.originals[rows].tolist(), cuts, strict=False)
        for row, (data, size, original, cut) in enumerate(work, rows.start):
            try:
                if original != row:
                    out[row][...] = out[original]
                elif cut is None:
                    self.decode(data, size, out[row])
                elif (target := _padded(out[row], cut)).size:
                    self.crop(data, size, cut, target)
            except BadMediaError as error:
                failures[row] = error
        return failures


def _padded(out: NDArray, cut: Cut) -> NDArray:
    """Blacken what the picture does not cover, and give the rest."""
    top, left, height, width = cut.target
    if (height, width) == out.shape[:2]:
        return out
    out[...] = 0
    left = out.shape[1] - left - width if cut.flip else left
    return out[top : top + height, left : left + width]

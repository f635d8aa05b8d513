"""Bounding boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import one_of
from packfmt.base.limits import expect, expect_list
from packfmt.fields.annotation import Annotation, Warped, are_fractions
from packfmt.fields.protocol import Sketch
from packfmt.fields.registry import register_field
from packfmt.transforms.point_map import PointMap

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")

_THINNEST = 1e-3  # in pixels; float32 could round a thinner box to nothing
_LARGEST_RELATIVE = 2  # a relative box may overhang its image, but beyond this it is in pixels


@register_field("boxes", feature="coordinates")
@dataclass(frozen=True, init=False, repr=False)
class Boxes(Annotation):
    """[K, 4] in the record's first image, which they follow through resizing, crops and flips.

    `format` is "xyxy", "xywh" or "cxcywh". They are in pixels, or with `relative` in fractions of the image's sides.
    `companions` names the fields that have a row for each box. A box that leaves the image takes its rows along.
    """

    format: str
    relative: bool
    row_shape = (4,)

    def __init__(
        self, format: str = "xyxy", relative: bool = False, companions: Sequence[str] = (), *, per_frame: bool = False
    ) -> None:
        super().__init__(companions, per_frame=per_frame)
        one_of("format", format, BOX_FORMATS)
        vars(self).update(format=format, relative=bool(relative))

    def __repr__(self) -> str:
        companions = f"companions={self.companions}" if self.companions else ""
        return self._call(repr(self.format), "relative=True" if self.relative else "", companions)

    def to_json(self) -> dict[str, Any]:
        return {"type": "boxes", "format": self.format, "relative": self.relative, "companions": [*self.companions]}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Boxes":
        companions = expect_list(entry.get("companions"), str, "a companion")
        return cls(entry.get("format", ""), expect(entry.get("relative"), bool, "relative"), companions)

    def check(self, name: str, value: NDArray) -> None:
        super().check(name, value)
        corners = self._corners_of(value)
        backwards = value[(corners[:, 1] < corners[:, 0]).any(axis=1)]
        if len(backwards):
            raise ValueError(
                f"the box {_text(backwards[0])} of {name!r} has a negative side, so it is not {self.format}"
            )
        large = value[(abs(value) > _LARGEST_RELATIVE).any(axis=1)]
        if self.relative and len(large):
            raise ValueError(f"the box {_text(large[0])} of {name!r} is not relative, which means from 0 to 1")
        if not self.relative and are_fractions(value):
            raise ValueError(
                f"no value of {name!r} is above 1, so they are not in pixels, and need Boxes(relative=True)"
            )

    def warp_objects(self, rows: NDArray, point_map: PointMap) -> Warped:
        source_sides, sides = point_map.source_sides[:, None], point_map.sides[:, None]
        corners = self._corners_of(rows)
        if self.relative:
            corners = corners * source_sides
        if point_map.clips:
            corners = corners.clip(0, source_sides)
        had_an_area = (corners[:, 1] - corners[:, 0]).min(axis=1) > 0
        all_four = point_map.apply(np.stack([corners[:, [0, 0, 1, 1], 0], corners[:, [0, 1, 0, 1], 1]], axis=2))
        corners = np.stack([all_four.min(axis=1), all_four.max(axis=1)], axis=1)
        if point_map.clips:
            corners = corners.clip(0, sides)
        shortest = (corners[:, 1] - corners[:, 0]).min(axis=1)
        kept = had_an_area & (shortest > _THINNEST) & (shortest >= point_map.shortest_side)
        return Warped(self._boxes_of(corners / sides if self.relative else corners), kept)

    def draw(self, sketch: Sketch, value: Any, record: Mapping[str, Any]) -> None:
        """The first companion that holds a whole number for each box gives the colours."""
        labels = np.zeros(len(value), int)
        for rows in (record[name] for name in reversed(self.companions)):
            if isinstance(rows, np.ndarray) and rows.dtype.kind in "iu" and rows.shape == labels.shape:
                labels = rows
        sketch.boxes(self._corners_of(value) * (sketch.sides if self.relative else 1), labels)

    def _corners_of(self, boxes: NDArray) -> NDArray:
        """[K, 2, 2]: the x and y of each box's top left and bottom right."""
        first, second = boxes[:, :2].astype(np.float64), boxes[:, 2:]
        if self.format == "xyxy":
            return np.stack([first, second], axis=1)
        start = first - second / 2 if self.format == "cxcywh" else first
        return np.stack([start, start + second], axis=1)

    def _boxes_of(self, corners: NDArray) -> NDArray:
        start, stop = corners[:, 0], corners[:, 1]
        first = (start + stop) / 2 if self.format == "cxcywh" else start
        return np.hstack([first, stop if self.format == "xyxy" else stop - start]).astype(self.dtype)


def _text(box: NDArray) -> str:
    return f"[{', '.join(f'{value:g}' for value in box.tolist())}]"

"""Keypoints, such as the joints of people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.base.limits import expect_list
from packfmt.fields.annotation import Annotation, Warped, are_fractions
from packfmt.fields.protocol import Sketch
from packfmt.fields.registry import register_field
from packfmt.transforms.point_map import PointMap


@register_field("keypoints", feature="coordinates")
@dataclass(frozen=True, init=False, repr=False)
class Keypoints(Annotation):
    """[K, P, 3]: x and y in pixels of the record's first image, and a visibility, which is 0 outside the crop.

    `flip_pairs` are the numbers of the points that change places in a flip, such as the left and the right eye.
    """

    flip_pairs: tuple[tuple[int, ...], ...]
    row_shape = (None, 3)
    drops_objects = False

    def __init__(self, flip_pairs: Sequence[Sequence[int]] = (), *, per_frame: bool = False) -> None:
        super().__init__(per_frame=per_frame)
        try:
            pairs = tuple(tuple(whole_number("A point", point, 0) for point in pair) for pair in flip_pairs)
        except TypeError:
            pairs = ((),)
        if any(len(pair) != 2 for pair in pairs) or len({point for pair in pairs for point in pair}) < 2 * len(pairs):
            raise UsageError(f"flip_pairs must be pairs that name no point twice, not {flip_pairs!r:.80}.")
        vars(self).update(flip_pairs=pairs)

    def __repr__(self) -> str:
        return self._call(f"flip_pairs={self.flip_pairs}" if self.flip_pairs else "")

    def to_json(self) -> dict[str, Any]:
        return {"type": "keypoints", "flip_pairs": [list(pair) for pair in self.flip_pairs]}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Keypoints":
        return cls(expect_list(entry.get("flip_pairs"), list, "a flip pair"))

    def check(self, name: str, value: NDArray) -> None:
        super().check(name, value)
        if value.size and np.max(self.flip_pairs, initial=0) >= value.shape[1]:
            raise ValueError(f"{name!r} has {value.shape[1]} points, numbered from 0, and its flip_pairs name more")
        if are_fractions(value[..., :2]):
            raise ValueError(
                f"no x or y of {name!r} is above 1, so they are not in pixels. Multiply them by the image's sides"
            )

    def warp_objects(self, rows: NDArray, point_map: PointMap) -> Warped:
        moved = rows.copy()
        moved[..., :2] = point_map.apply(rows[..., :2])
        if point_map.clips:
            is_inside = _is_inside(rows, point_map.source_sides) & _is_inside(moved, point_map.sides)
            moved[~is_inside, 2] = 0
        if moved.size:
            order = np.arange(rows.shape[1])
            for left, right in self.flip_pairs:
                order[left], order[right] = right, left
            moved[point_map.mirrors] = moved[point_map.mirrors][:, order]
        return Warped(moved)

    def draw(self, sketch: Sketch, value: Any, record: Mapping[str, Any]) -> None:
        sketch.points(value[value[..., 2] > 0, :2])


def _is_inside(keypoints: NDArray, sides: NDArray) -> NDArray:
    points = keypoints[..., :2]
    return np.asarray(((points >= 0) & (points <= sides[:, None])).all(axis=-1))

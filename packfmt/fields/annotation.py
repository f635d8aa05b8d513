"""Arrays of coordinates, which follow their record's primary image through resizing, turns, crops and flips."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, are_given, as_array, objects, offsets_of, pieces, shapes_of
from packfmt.base.errors import UsageError
from packfmt.base.limits import expect_list
from packfmt.fields.array import Array
from packfmt.transforms.point_map import PointMap


class Warped(NamedTuple):
    values: NDArray
    kept: NDArray | None = None
    """For each object, whether it is still in the image. None for a type that drops none."""


@dataclass(frozen=True, init=False, repr=False)
class Annotation(Array):
    """float32 [K, *row_shape], with a row for each object. A new type needs only `row_shape` and `warp_objects`.

    `companions` names the fields that have a row for each object, and lose it with the object.
    """

    companions: tuple[str, ...]
    follows_the_image = True
    row_shape: ClassVar[tuple[int | None, ...]]
    drops_objects: ClassVar[bool] = True
    """Whether `warp_objects` may leave out those outside the image."""

    def __init__(self, companions: Sequence[str] = (), *, per_frame: bool = False) -> None:
        super().__init__("float32", (None, *self.row_shape), per_frame=per_frame)
        names = (companions,) if isinstance(companions, str) else companions
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise UsageError(f"companions must be a list of the names of fields, not {companions!r:.80}.")
        vars(self).update(companions=tuple(names))

    def __repr__(self) -> str:
        return self._call(f"companions={self.companions}" if self.companions else "")

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type_name, "companions": list(self.companions)}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Annotation":
        return cls(expect_list(entry.get("companions"), str, "a companion"))

    @property
    def may_be_companion(self) -> bool:
        return not self.drops_objects

    def without_companions(self, names: Collection[str]) -> "Annotation":
        changed = copy.copy(self)
        vars(changed).update(companions=tuple(name for name in self.companions if name not in names))
        return changed

    def warp_objects(self, rows: NDArray, point_map: PointMap) -> Warped:
        """The objects of many records, end to end. The map has a row for each object."""
        raise NotImplementedError

    def to_stored(self, value: Any) -> NDArray:
        if as_array(value).shape == (0,):  # an empty list has no other axes
            return self.blank()
        return super().to_stored(value)

    def check(self, name: str, value: NDArray) -> None:
        """Raises ValueError for a value that cannot be meant as this field says."""
        if not np.isfinite(value).all():
            raise ValueError(f"{name!r} holds an empty or infinite value")

    def collate(self, values: list[Any]) -> list[Any]:
        """A list, even where all samples happen to have as many objects."""
        return values

    def warp(self, values: NDArray, point_map: PointMap) -> tuple[NDArray, NDArray]:
        """For each record, with its row of the map: its moved value, and which of its objects are kept.

        The first is None for a null, and the second wherever no object can go.
        """
        moved, kept = values.copy(), np.empty(len(values), object)
        given = np.flatnonzero(are_given(values))
        shapes = np.array(shapes_of(values[given]), np.int64).reshape(len(given), len(self.shape))
        for row_shape in np.unique(shapes[:, 1:], axis=0):  # objects of one shape are moved together
            is_alike = (shapes[:, 1:] == row_shape).all(axis=1)
            records, counts = given[is_alike], shapes[is_alike, 0]
            rows, is_kept = self.warp_objects(
                np.concatenate(values[records].tolist()), point_map.of_rows(np.repeat(records, counts))
            )
            moved[records] = objects(pieces(rows, offsets_of(counts)), len(records))
            if is_kept is not None:
                kept[records] = objects(pieces(is_kept, offsets_of(counts)), len(records))
        return moved, kept


def are_fractions(values: NDArray) -> bool:
    """As pixels, they would all lie within the first one."""
    return bool((abs(values) <= 1).all() and (values % 1).any())

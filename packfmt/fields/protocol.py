"""What every field type does. `ValueField` and `MediaField` add what their ways of storage need."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from packfmt.base.arrays import NDArray


class ArrayType(NamedTuple):
    """The dtype and the shape of values that all take the same room."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Sketch(Protocol):
    """The thumbnail of a record in a preview. Coordinates are x and y, in pixels of the primary image."""

    sides: tuple[int, int]

    def mask(self, ids: NDArray) -> None: ...

    def boxes(self, corners: NDArray, labels: NDArray) -> None: ...

    def points(self, points: NDArray) -> None: ...


PER_FRAME = "per_frame"


class Field:
    """Fields are immutable, and equal if they store and deliver alike."""

    type_name: ClassVar[str]
    feature: ClassVar[str | None]
    """`register_field` sets both."""
    per_frame = False
    """Whether it describes one frame, and a record has such a value for each of its frames."""

    @property
    def declared(self) -> "Declared":
        """As users write it in a schema."""
        return self

    @property
    def required_features(self) -> list[str]:
        return ([self.feature] if self.feature else []) + [PER_FRAME] * self.per_frame

    @property
    def metadata_dtypes(self) -> dict[str, str]:
        """What the index keeps about each record."""
        return {}

    @classmethod
    def known_features(cls) -> list[str]:
        """All that fields of this type may require."""
        return [cls.feature] if cls.feature else []

    def to_json(self) -> dict[str, Any]:
        """Its entry in the manifest, but for the name."""
        return {"type": self.type_name}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Field":
        """Raises ValueError. The entry comes from a file, and is not to be trusted."""
        return cls()

    def collate(self, values: list[Any]) -> Any:
        """What a batch holds for its samples' values, where they do not already lie in one array."""
        return values

    def draw(self, sketch: Sketch, value: Any, record: Mapping[str, Any]) -> None:
        """Show a value on its record's thumbnail."""

    def _call(self, *arguments: str) -> str:
        """For a repr. Empty arguments are left out."""
        return f"{type(self).__name__}({', '.join(filter(None, [*arguments, 'per_frame=True' * self.per_frame]))})"


Declared = Field | type
"""A field as users and sources write it: `int`, `float`, `bool`, `str` and `bytes` stand for their fields."""

"""What the numbers after the class on YOLO's lines mean. The files do not say, and one line may fit several shapes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, one_of

SHAPES = ("box", "outline", "oriented", "pose2", "pose3")
_FURTHER = ((), ("score",), ("track",), ("score", "track"))  # as Ultralytics saves predictions
_LARGEST_FRACTION = 1.5  # a box may overhang its image, but 2 is a visibility, and more is in pixels
_OVERHANG = 0.05
_LINES_TRIED = 2000


class Parts(NamedTuple):
    """Of one line, in fractions of the image's sides."""

    corners: NDArray
    points: NDArray
    """An outline or an oriented box [P, 2], or keypoints [P, 3]."""
    further: NDArray


class Format(NamedTuple):
    shape: str
    further: tuple[str, ...] = ()
    """The names of the last columns."""

    @classmethod
    def named(cls, words: Sequence[str]) -> "Format":
        one_of("The first word of --yolo", words[0] if words else "", SHAPES)
        if len(set(words)) < len(words) or {"label", "mask", "corners"} & set(words):
            raise UsageError("--yolo needs a name of its own for each further column, such as score or track.")
        return cls(words[0], tuple(words[1:]))

    def __str__(self) -> str:
        return ",".join([self.shape, *self.further])

    @property
    def point_size(self) -> int:
        return 3 if self.shape == "pose3" else 2

    def parts_of(self, numbers: NDArray) -> Parts:
        """Raises ValueError. Among outlines, a line may have just a box."""
        own, further = np.split(numbers, [max(len(numbers) - len(self.further), 0)])
        has_a_box = self.shape not in ("outline", "oriented") or (self.shape == "outline" and len(own) == 4)
        rest = own[4:] if has_a_box else own
        counts_fit = {"box": not len(rest), "oriented": len(rest) == 8, "outline": has_a_box or len(rest) > 4}
        if len(own) < 4 or len(rest) % self.point_size or not counts_fit.get(self.shape, len(rest) > 0):
            raise ValueError(
                f"it has {len(numbers)} numbers after its class, which is no {self}. Correct it, or give --yolo."
            )
        points = rest.reshape(-1, self.point_size)
        if not (abs(np.append(own[:4], points[:, :2])) <= _LARGEST_FRACTION).all():
            raise ValueError("its numbers are not fractions of the image's sides, from 0 to 1. Correct it.")
        if has_a_box and own[2:4].min() < 0:
            raise ValueError("its box has a negative side. Correct it.")
        if "track" in self.further and further[self.further.index("track")] % 1:
            raise ValueError("its track is no whole number. Correct it.")
        low, high = (own[:2] - own[2:4] / 2, own[:2] + own[2:4] / 2) if has_a_box else (points.min(0), points.max(0))
        return Parts(np.append(low, high), points, further)

    def is_likely(self, numbers: NDArray) -> bool:
        try:
            corners, points, further = self.parts_of(numbers)
        except ValueError:
            return False
        named = dict(zip(self.further, further, strict=True))
        if not 0 <= named.get("score", 0) <= 1 or named.get("track", 1) < 1:
            return False
        if self.shape == "oriented":  # a rectangle is a parallelogram in fractions, and is not turned by chance
            return bool(
                abs(points[0] + points[2] - points[1] - points[3]).max() < 0.01 and abs(points[0] - points[1]).min() > 0
            )
        if self.shape in ("box", "outline"):
            return self.shape == "box" or len(points) > 0
        is_inside = (corners > -_OVERHANG).all() and (corners < 1 + _OVERHANG).all()
        return bool(is_inside and (points[:, 2:] >= 0).all() and (points[:, 2:] <= 2).all())


def formats_of(lines: Sequence[NDArray], shapes: Sequence[str]) -> list[Format]:
    """Those that most of the lines with more than a box fit. Poses of one dataset all have as many points."""
    long = [line for line in lines if len(line) > 4]
    widths: Counter[Any] = Counter(map(len, long))
    is_even = bool(long) and widths.most_common(1)[0][1] >= 0.9 * len(long)
    tried = long[:: len(long) // _LINES_TRIED + 1]
    found = [
        one
        for further in (_FURTHER if 2 * len(long) > len(lines) else [()])
        for one in (Format(shape, further) for shape in shapes if is_even or shape == "outline")
        if 2 * sum(map(one.is_likely, tried)) > len(tried)
    ]
    return [one for one in found if one.shape == "oriented"] or found or [Format(shapes[0])]

"""A binary mask for each object. They may overlap, and are stored as COCO's compressed runs."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, as_array, objects
from packfmt.base.limits import MAX_PIXELS, MAX_VALUE_BYTES
from packfmt.fields import rle
from packfmt.fields.annotation import are_fractions
from packfmt.fields.protocol import Sketch
from packfmt.fields.registry import register_field
from packfmt.fields.rle import Size
from packfmt.fields.value import ValueField

_HEADER = struct.Struct("<II")
_FORMS = "bool [K, H, W], or a list with COCO's polygons or RLE for each object"


class Shapes(NamedTuple):
    """Masks on their way to be stored. Outlines become pixels only once their image's size is known."""

    masks: tuple[bytes | tuple[bytes, ...], ...]
    """Each is compressed runs, or polygons as float64."""
    size: Size | None
    """Of those that are runs."""

    def scaled(self, across: float, down: float) -> "Shapes":
        """For masks that are all outlines."""
        points = ([np.frombuffer(bytes(outline)).reshape(-1, 2) for outline in mask] for mask in self.masks)
        return Shapes(tuple(tuple((one * (across, down)).tobytes() for one in mask) for mask in points), None)

    def rasterised(self, size: Size) -> "Runs":
        """Raises ValueError."""
        if self.size not in (None, size):
            assert self.size
            raise ValueError(f"its masks are {self.size[1]}x{self.size[0]}, but the image is {size[1]}x{size[0]}")
        return Runs(size, [one if isinstance(one, bytes) else _rasterised(one, size) for one in self.masks])


@dataclass(frozen=True)
class Runs:
    """The masks of one record. The methods raise ValueError."""

    size: Size
    texts: list[bytes]

    @classmethod
    def of(cls, masks: NDArray) -> "Runs":
        _, height, width = masks.shape
        return cls((height, width), [_text(rle.edges_of_mask(mask), (height, width)) for mask in masks])

    @classmethod
    def parse(cls, stored: bytes) -> "Runs":
        (height, width), texts = (
            _HEADER.unpack(stored[: _HEADER.size].ljust(_HEADER.size)),
            stored[_HEADER.size :].split(),
        )
        _check_size(len(texts), (height, width))
        return cls((height, width), texts)

    def to_bytes(self) -> bytes:
        return _HEADER.pack(*self.size) + b"\n".join(self.texts)

    def to_coco(self) -> list[dict[str, Any]]:
        return [{"size": list(self.size), "counts": text.decode("latin-1")} for text in self.texts]

    def pixels(self) -> NDArray:
        return np.array([rle.mask_of(text, self.size) for text in self.texts], bool).reshape(-1, *self.size)


@register_field("instance_masks", feature="instance_masks")
@dataclass(frozen=True, repr=False, kw_only=True)
class InstanceMasks(ValueField):
    """bool [K, H, W] in the record's first image, which they follow. Name it among the `companions` of its boxes.

    It is written as such an array, or as a list with COCO's polygons or RLE for each object.
    """

    per_frame: bool = False
    may_be_companion = True
    follows_the_image = True

    def __repr__(self) -> str:
        return self._call()

    def to_stored(self, value: Any) -> Shapes:
        if isinstance(value, Shapes):
            return value
        if not isinstance(value, Sequence) and getattr(value, "ndim", 0) != 3:
            raise ValueError(f"it needs {_FORMS}")
        masks, sizes = zip(*map(_shape_of, value), strict=True) if len(value) else ((), ())
        if len(known := set(sizes) - {None}) > 1:
            raise ValueError("its masks differ in size")
        return Shapes(masks, next(iter(known), None))

    def row_count(self, stored: Any) -> int | None:
        return None if stored is None else len(stored.masks)

    def load(self, values: NDArray) -> NDArray:
        return objects((Runs.parse(stored).pixels() for stored in values), len(values))

    def keep_rows(self, values: NDArray, kept: NDArray) -> NDArray:
        """A loader keeps them as Runs until it draws them."""
        pairs = zip(values, kept, strict=True)
        return objects((Runs(runs.size, list(compress(runs.texts, rows))) for runs, rows in pairs), len(values))

    def join_rows(self, values: list[Any]) -> Runs:
        """Only their number has a meaning, since they lie in different images."""
        return Runs(values[0].size, [text for runs in values for text in runs.texts])

    def draw(self, sketch: Sketch, value: Any, record: Mapping[str, Any]) -> None:
        for number, mask in enumerate(value, 1):
            sketch.mask(mask * number)


def _shape_of(mask: Any) -> tuple[bytes | tuple[bytes, ...], Size | None]:
    if isinstance(mask, Mapping):
        return _runs_in(mask)
    if getattr(mask, "ndim", 0) == 2:
        pixels = as_array(mask)
        if pixels.dtype.kind not in "biuf" or len(np.unique(pixels[pixels != 0])) > 1:
            raise ValueError("a mask must have only 0 and one other value")
        _check_size(1, pixels.shape)
        runs = Runs.of(pixels[None] != 0)
        return runs.texts[0], runs.size
    if not isinstance(mask, Sequence) or isinstance(mask, str | bytes):
        raise ValueError(f"it needs {_FORMS}, not {mask!r:.60}")
    outlines = [np.asarray(outline, np.float64) for outline in mask]
    are_points = len(outlines) > 1 and all(one.size == 2 for one in outlines)
    if are_points or not all(one.ndim and one.size % 2 == 0 and np.isfinite(one).all() for one in outlines):
        raise ValueError("each object needs a list of polygons, and each polygon the numbers x, y, x, y...")
    return tuple(outline.tobytes() for outline in outlines), None


def _runs_in(mask: Mapping[str, Any]) -> tuple[bytes, Size]:
    if not {"size", "counts"} <= mask.keys():
        raise ValueError("an RLE needs 'size' and 'counts'")
    (height, width), counts = map(int, mask["size"]), mask["counts"]
    _check_size(1, (height, width))
    counts = counts.encode() if isinstance(counts, str) else counts
    counts = rle.counts_in_text(counts) if isinstance(counts, bytes) else np.asarray(counts, np.int64).ravel()
    return _text(rle.edges_of_counts(counts, (height, width)), (height, width)), (height, width)


def _rasterised(outlines: tuple[bytes, ...], size: Size) -> bytes:
    polygons = [np.frombuffer(one).reshape(-1, 2) for one in outlines]
    if polygons and are_fractions(np.vstack(polygons)):
        raise ValueError("no value of an outline is above 1, so it is not in pixels. Multiply it by the image's sides")
    return _text(rle.edges_of_outlines(polygons, size), size)


def _text(edges: NDArray, size: Size) -> bytes:
    return rle.text_of(rle.counts_of(edges, size))


def _check_size(count: int, size: Size) -> None:
    if not 0 < size[0] * size[1] <= MAX_PIXELS or min(size) < 0 or count * size[0] * size[1] > 4 * MAX_VALUE_BYTES:
        raise ValueError(f"{count:,} masks of {size[1]}x{size[0]} are past the limit")

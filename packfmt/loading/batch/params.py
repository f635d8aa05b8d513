"""Drawing the crops and augmentations of some samples. One draw serves every field of a sample."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.rng import hashed
from packfmt.format.records import Media
from packfmt.format.schema import Field, Image, Schema, Video, default_interpolation, is_rgb
from packfmt.loading.batch.spec import Framing
from packfmt.transforms.arguments import rgb
from packfmt.transforms.crops import Crop
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.ops import draw_steps
from packfmt.transforms.views import TransformParams


class Drawing:
    """What one framing drew. Each sample has a row for each item of `shape`.

    `keys` gives each sample's key for a use of randomness. `sizes` are those of the lead images.
    """

    def __init__(
        self, framing: Framing, sizes: NDArray, clip_axes: tuple[int, ...], keys: Callable[[str], NDArray]
    ) -> None:
        self.framing, self._primary_sizes, self._sample_keys = framing, sizes, keys
        self.shape = () if framing.name is None else (*clip_axes, framing.count_of_each)
        self.boxes = framing.crop.draw(self.for_each_row(sizes), self._keys("crop")) if framing.crop else None

    def for_each_row(self, by_sample: NDArray) -> NDArray:
        return by_sample.repeat(math.prod(self.shape), axis=0) if self.shape else by_sample

    def crop_box(self) -> NDArray | None:
        return self.boxes.as_array().reshape(-1, *self.shape, 5) if self.boxes else None

    def boxes_for(self, sizes: NDArray) -> Geometry | None:
        """The boxes on another image of each sample, scaled where its size differs from the lead's."""
        if not self.boxes or (sizes == self._primary_sizes).all():
            return self.boxes
        return self.boxes.scaled(self.for_each_row(sizes / self._primary_sizes))

    def draws_for(self, name: str, field: Field, sizes: NDArray, schema: Schema) -> TransformParams:
        crop, boxes, steps = self.framing.crop, self.boxes_for(sizes), None
        if crop and boxes:
            interpolation = crop.interpolations.get(name) or default_interpolation(schema, name) or crop.interpolation
            boxes = replace(boxes, interpolation=interpolation)
        if self.framing.augment and is_rgb(field):
            results = np.broadcast_to(crop.size, sizes.shape) if crop else sizes
            steps = draw_steps(self.framing.augment, self.for_each_row(results), self._keys("augment"))
        return TransformParams(boxes, steps, fill_of(crop, name, field) if crop else 0, self.shape)

    def _keys(self, use: str) -> NDArray:
        """A view's depend on its name, and not on the other views."""
        if self.framing.name is None:
            return self._sample_keys(use)
        keys = self._sample_keys(f"{use} of {self.framing.name!a}")
        return hashed(keys[:, None], np.arange(1, math.prod(self.shape) + 1)).ravel()


def clip_axes_of(media: Mapping[str, Media]) -> tuple[int, ...]:
    """(C,) if a clip function chose C clips of each video, and () for one clip or no video."""
    chosen = (one.frames for one in media.values() if one.frames is not None)
    found = {axes for frames in chosen for axes in set(map(itemgetter(slice(-1)), map(attrgetter("shape"), frames)))}
    if len(found) > 1:
        raise UsageError("With views, the clip function must choose the same number of clips from every video.")
    return found.pop() if found else ()


def fill_of(crop: Crop, name: str, field: Field) -> Any:
    """A number for a mask, and otherwise one for each channel that is rendered."""
    if not isinstance(field, Image | Video):
        return crop.mask_fill or 0  # a crop that can pad a mask has one
    fill, usual = crop.fill, type(crop).fill if field.dtype == "uint8" else 0
    if isinstance(fill, Mapping):
        fill = fill.get(name, usual)
    elif field.dtype != "uint8":  # a grey such as 114 would be a false depth
        fill = usual
    if field.dtype == "uint8":
        return rgb("fill", fill)
    try:
        values = np.broadcast_to(np.asarray(fill, np.float64), field.channels)
    except (TypeError, ValueError):
        values = None
    if values is None or (field.dtype == "uint16" and not all(value in range(65536) for value in values.tolist())):
        raise UsageError(f"{fill!r} is no fill for {name!r}, which is {field!r}. Give a value that it can hold.")
    return tuple(values.tolist())

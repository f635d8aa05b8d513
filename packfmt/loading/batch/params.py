"""Drawing the crops and augmentations of some samples. One draw serves every field of a sample."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from packfmt.base.arrays import NDArray, shapes_of
from packfmt.base.errors import UsageError
from packfmt.base.rng import hashed
from packfmt.fields import MediaField
from packfmt.format.records import Media
from packfmt.loading.batch.spec import ViewSpec
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.ops import draw_ops
from packfmt.transforms.views import TransformParams


class ViewParams:
    """What was drawn for one view. Each sample has a row for each item of `shape`.

    `keys` gives each sample's key for a use of randomness. `sizes` are those of the primary images.
    """

    def __init__(
        self, view_spec: ViewSpec, sizes: NDArray, clip_axes: tuple[int, ...], keys: Callable[[str], NDArray]
    ) -> None:
        self.view_spec, self._primary_sizes, self._sample_keys = view_spec, sizes, keys
        self.shape = () if view_spec.name is None else (*clip_axes, view_spec.count_of_each)
        self.geometry = view_spec.crop.draw(self.for_each_row(sizes), self._keys("crop")) if view_spec.crop else None

    def for_each_row(self, by_sample: NDArray) -> NDArray:
        return by_sample.repeat(math.prod(self.shape), axis=0) if self.shape else by_sample

    def crop_box(self) -> NDArray | None:
        return self.geometry.as_array().reshape(-1, *self.shape, 5) if self.geometry else None

    def geometry_for(self, sizes: NDArray) -> Geometry | None:
        """The boxes on another image of each sample, scaled where its size differs from the primary one's."""
        if not self.geometry or (sizes == self._primary_sizes).all():
            return self.geometry
        return self.geometry.scaled(self.for_each_row(sizes / self._primary_sizes))

    def params_for(self, name: str, field: MediaField, sizes: NDArray, primary: MediaField) -> TransformParams:
        crop, geometry, ops = self.view_spec.crop, self.geometry_for(sizes), None
        if crop and geometry:
            interpolation = crop.interpolations.get(name) or field.default_interpolation(primary) or crop.interpolation
            geometry = replace(geometry, interpolation=interpolation)
        if self.view_spec.augment and field.is_rgb:
            results = np.broadcast_to(crop.size, sizes.shape) if crop else sizes
            ops = draw_ops(self.view_spec.augment, self.for_each_row(results), self._keys("augment"))
        return TransformParams(geometry, ops, field.fill(name, crop) if crop else 0, self.shape)

    def _keys(self, use: str) -> NDArray:
        """A view's depend on its name, and not on the other views."""
        if self.view_spec.name is None:
            return self._sample_keys(use)
        keys = self._sample_keys(f"{use} of {self.view_spec.name!a}")
        return hashed(keys[:, None], np.arange(1, math.prod(self.shape) + 1)).ravel()


def clip_axes_of(media: Mapping[str, Media]) -> tuple[int, ...]:
    """(C,) if a clip function chose C clips of each video, and () for one clip or no video."""
    clip_axes: set[tuple[int, ...]] = set()
    for video in media.values():
        if video.frames is not None:
            clip_axes.update(shape[:-1] for shape in set(shapes_of(video.frames)))
    if len(clip_axes) > 1:
        raise UsageError("With views, the clip function must choose the same number of clips from every video.")
    return clip_axes.pop() if clip_axes else ()

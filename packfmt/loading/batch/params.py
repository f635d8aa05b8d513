"""Drawing the crops and augmentations of some samples, and moving their annotations to match."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, are_given, shapes_of
from packfmt.base.errors import CorruptError, UsageError
from packfmt.base.rng import hashed
from packfmt.fields import MediaField, Schema
from packfmt.fields.unaligned import companion_refusal
from packfmt.format.records import Media
from packfmt.loading.batch.spec import ViewSpec
from packfmt.transforms.geometry import Geometry, PointMap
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

    def geometry_for(self, sizes: NDArray) -> Geometry | None:
        """The boxes on another image of each sample, scaled where its size differs from the primary one's."""
        if not self.geometry or (sizes == self._primary_sizes).all():
            return self.geometry
        factors = self.for_each_row(sizes / self._primary_sizes)
        return replace(self.geometry, regions=self.geometry.regions * np.tile(factors, 2))

    def params_for(
        self, name: str, field: MediaField, sizes: NDArray, primary: MediaField, is_augmented: bool
    ) -> TransformParams:
        crop, geometry, ops = self.view_spec.crop, self.geometry_for(sizes), None
        if crop and geometry:
            interpolation = crop.interpolations.get(name) or field.default_interpolation(primary) or crop.interpolation
            geometry = replace(geometry, interpolation=interpolation)
        if self.view_spec.augment and is_augmented:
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


def warp_annotations(
    schema: Schema,
    columns: Mapping[str, NDArray],
    sizes: NDArray,
    params: ViewParams | None,
    rows_by_box: Mapping[str, str],
) -> dict[str, list[Any]]:
    """`columns` has a value or None for each sample, and `sizes` the image that they refer to.

    Each result is a list by sample. For a view, a sample's entry is a list for each of the view's axes.
    """
    if params:
        point_map = PointMap.of_crop(params.for_each_row(sizes), params.geometry_for(sizes))
        results = {name: params.for_each_row(column) for name, column in columns.items()}
    else:
        point_map, results = PointMap.of_crop(sizes, None), dict(columns)
    kept = {}
    try:
        for name in results.keys() & schema.annotations.keys():
            results[name], kept[name] = schema.annotations[name].warp(results[name], point_map)
        for name, values in results.items():
            rows = kept[schema.owner_of.get(name, name)]
            samples = np.flatnonzero(are_given(values) & are_given(rows))
            results[name] = values.copy()
            results[name][samples] = schema.value_fields[name].keep_rows(values[samples], rows[samples])
    except (IndexError, TypeError, ValueError) as error:
        raise CorruptError(f"Annotations do not fit their description ({error}). Write the pack again.") from error
    for name, other in rows_by_box.items():
        if not all(rows.all() for rows in kept[name] if rows is not None):
            refusal = companion_refusal(schema, other, name, "the loss of a box that is empty or outside its image")
            raise UsageError(str(refusal))
    shape = params.shape if params else ()
    return {name: column.reshape(len(column) // math.prod(shape), *shape).tolist() for name, column in results.items()}

"""Drawing the crops and augmentations of some samples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, shapes_of
from packfmt.base.errors import UsageError
from packfmt.base.rng import hashed
from packfmt.format.records import Media
from packfmt.loading.batch.recipes import Recipe, ViewSpec
from packfmt.loading.batch.spec import BatchSpec
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.matrices import between_scales, composed
from packfmt.transforms.ops import draw_matrices, draw_ops, moves_among, ops_between_scales
from packfmt.transforms.views import TransformParams


class Drawn(NamedTuple):
    """What happens to one field's images, in this order. The arrays have a row for each result."""

    crops: list[Geometry]
    """One for each part of the crop. The part numbered n shows the sample that comes n later in the batch."""
    matrices: NDArray | None
    """Of the augmentations that are joined with the crop."""
    ops: NDArray | None

    @property
    def geometries(self) -> list[Geometry]:
        return self.crops if self.matrices is None else [crop.moved(self.matrices) for crop in self.crops]

    @property
    def moves(self) -> list[NDArray]:
        """The matrices among the ops."""
        return [] if self.ops is None else moves_among(self.ops)

    @property
    def all_moves(self) -> list[NDArray]:
        """All that follows the crop."""
        return self.moves if self.matrices is None else [self.matrices, *self.moves]

    def of_rows(self, rows: NDArray) -> "Drawn":
        matrices, ops = (None if array is None else array[rows] for array in (self.matrices, self.ops))
        return Drawn([crop.of_rows(rows) for crop in self.crops], matrices, ops)


class ViewParams:
    """What was drawn for one view. Each sample has a row for each item of `shape`.

    `keys` gives each sample's key for a use of randomness. `sizes` has those of each field's images.
    """

    def __init__(
        self,
        spec: BatchSpec,
        view_spec: ViewSpec,
        sizes: Mapping[str, NDArray],
        clip_axes: tuple[int, ...],
        keys: Callable[[str], NDArray],
    ) -> None:
        self.view_spec, self._spec, self.sizes, self._sample_keys = view_spec, spec, sizes, keys
        self.shape = () if view_spec.name is None else (*clip_axes, view_spec.count_of_each)
        self._crops = {name: self._draw_crops(name) for name in view_spec.leaders}
        self.drawn = {name: self._draw(name, recipe) for name, recipe in view_spec.recipes.items()}

    def for_each_row(self, by_sample: NDArray, part: int = 0) -> NDArray:
        """Of the samples that a part of the crop shows."""
        by_sample = np.roll(by_sample, -part, axis=0) if part else by_sample
        return by_sample.repeat(math.prod(self.shape), axis=0) if self.shape else by_sample

    def params_for(self, name: str) -> list[TransformParams]:
        """For each part of the crop."""
        recipe, field, drawn = self.view_spec.recipes[name], self._spec.media[name], self.drawn[name]
        crop, schema = recipe.crop, self._spec.selection.schema
        usual = field.default_interpolation(schema.media.get(schema.primary or "", field))
        interpolation = crop.interpolations.get(name, usual or crop.interpolation) if crop else usual or "bilinear"
        ops, fill = None if recipe.only_moves else drawn.ops, field.fill(name, crop) if crop else 0
        params = TransformParams(None, ops, fill, self.shape)
        geometries = [replace(geometry, interpolation=interpolation) for geometry in drawn.geometries]
        return [replace(params, geometry=geometry) for geometry in geometries] or [params]

    def descriptions(self, indices: NDArray) -> dict[str, NDArray]:
        """The values of GEOMETRY_KEYS, for the first image and for any other that has a crop of its own."""
        spec, found = self._spec, {}
        for name, recipe in self.view_spec.recipes.items():
            if name in self._crops or (recipe.moves_pixels and name in (recipe.leader, recipe.augmented_with)):
                prefix = "" if name == spec.primary else f"{name}_"
                for key, rows in self._describe(name, indices).items():
                    found[spec.key_in(self.view_spec, prefix + key)] = rows.reshape(-1, *self.shape, *rows.shape[1:])
        return {key: value for key, value in found.items() if key not in spec.selection.schema}

    def _describe(self, name: str, indices: NDArray) -> dict[str, NDArray]:
        drawn, sizes = self.drawn[name], self.sizes[name]
        own, *partners = drawn.crops or [Geometry.whole(self.for_each_row(sizes))]
        to_stored = reduce(composed, [own.matrices, *drawn.all_moves])
        growth = self.for_each_row(self._spec.image_sizes(name, indices, "original_") / sizes)
        described = {"crop_box": own.as_array()} if name in self._crops else {}
        described["to_source"] = to_stored * growth[:, ::-1, None]
        if own.size and own.own_sizes is not None:
            described["image_size"] = own.own_sizes
        if partners:
            shown = [
                np.where(self.is_shown(name, part), self.for_each_row(indices, part), self.for_each_row(indices))
                for part in range(len(drawn.crops))
            ]
            described["mosaic_index"] = np.column_stack(shown)
        return described

    def is_shown(self, name: str, part: int) -> NDArray:
        """For each row, whether the crop shows anything of that part's image."""
        _, targets = self.drawn[name].crops[part].visible(self.for_each_row(self.sizes[name], part))
        return np.asarray(targets[:, 2:].min(axis=1) > 0)

    def _draw_crops(self, leader: str) -> list[Geometry]:
        sizes, keys = self.sizes[leader], self._keys("crop", leader)
        for name, recipe in self.view_spec.recipes.items():
            if recipe.scale and recipe.leader == leader:  # only what both images show
                sizes = np.minimum(sizes, self.sizes[name] * recipe.scale.denominator // recipe.scale.numerator)
        parts = self.view_spec.leaders[leader].parts
        return [crop.draw(self.for_each_row(sizes, part), keys) for part, crop in enumerate(parts)]

    def _draw(self, name: str, recipe: Recipe) -> Drawn:
        crops = [self._on_own_images(name, recipe, part) for part in range(len(self._crops.get(recipe.leader, ())))]
        if not recipe.augment:
            return Drawn(crops, None, None)
        keys = self._keys("augment", recipe.augmented_with)
        sizes = crops[0].sizes if crops else self.for_each_row(self.sizes[name])
        led = self._crops[recipe.leader][0].sizes if crops else self.for_each_row(self.sizes[recipe.leader])
        if recipe.only_moves or recipe.scale:
            ops = ops_between_scales(draw_ops(recipe.augment, led, keys), led, sizes)
        else:
            ops = draw_ops(recipe.augment, sizes, keys)
        matrices = draw_matrices(recipe.augment, led, keys)
        if matrices is not None:
            crops, matrices = crops or [Geometry.whole(sizes)], between_scales(matrices, led, sizes)
        return Drawn(crops, matrices, ops if ops.size else None)

    def _on_own_images(self, name: str, recipe: Recipe, part: int) -> Geometry:
        """The leader's crop, scaled where this field's images have other sizes."""
        geometry, sizes, first = self._crops[recipe.leader][part], self.sizes[name], self.sizes[recipe.leader]
        if recipe.scale:
            assert geometry.size
            (height, width), scale = geometry.size, recipe.scale
            regions = geometry.regions * scale.numerator / scale.denominator
            return replace(geometry, regions=regions, size=(int(height * scale), int(width * scale)))
        return geometry if (sizes == first).all() else geometry.on_scaled_images(self.for_each_row(sizes / first, part))

    def _keys(self, use: str, field: str) -> NDArray:
        """A view's depend on its name, and not on the other views. So do those of a field that has its own."""
        use = use if field == self._spec.primary else f"{use} of the field {field!a}"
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

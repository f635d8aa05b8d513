"""Moving the annotations of some samples as their first image moves, in one view."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, are_given, objects
from packfmt.base.errors import CorruptError, UsageError
from packfmt.codecs.render.reference import resampled
from packfmt.fields import ValueField
from packfmt.fields.instance_masks import Runs
from packfmt.fields.unaligned import companion_refusal
from packfmt.loading.batch.params import Drawn, ViewParams
from packfmt.loading.batch.pixels import Part, followed
from packfmt.loading.batch.spec import BatchSpec
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.point_map import PointMap

Columns = dict[str, NDArray]
"""For each field, a value or None for each row."""


class Annotations:
    """`columns` has a value for each sample, and `sizes` the image that they lie in. Instance masks are still bytes.

    `value` gives a list by sample. For a view, a sample's entry is a list for each of the view's axes. Instance masks
    are all False until `fill` has drawn them.
    """

    def __init__(self, spec: BatchSpec, columns: Columns, sizes: NDArray, params: ViewParams | None) -> None:
        self._spec, self._schema, self._shape = spec, spec.selection.schema, params.shape if params else ()
        drawn = params.drawn[spec.primary or ""] if params else Drawn([], None, None)
        for_each_row = params.for_each_row if params else lambda by_sample, part: by_sample
        drawn = drawn._replace(crops=drawn.crops or [Geometry.whole(for_each_row(sizes, 0))])
        self._geometries, self._moves, self._parts = [], drawn.moves, []
        try:
            for part, crop in enumerate(drawn.crops):
                own_sizes, own = (
                    for_each_row(sizes, part),
                    {name: for_each_row(one, part) for name, one in columns.items()},
                )
                if params and ((first := params.sizes[spec.primary or ""]) != sizes).any():
                    crop = crop.on_scaled_images(for_each_row(sizes / first, part))  # their image is not loaded
                self._geometries.append(crop if drawn.matrices is None else crop.moved(drawn.matrices))
                is_shown = params.is_shown(spec.primary or "", part) if params and part else True
                self._parts.append(self._warped(own, self._point_maps(own_sizes, crop, drawn), is_shown))
            self._results = {name: self._joined(name) for name in spec.coordinates}
        except (IndexError, TypeError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            raise _misfit(error) from error

    def value(self, name: str) -> list[Any]:
        column = self._results[name]
        values: list[Any] = column.reshape(len(column) // math.prod(self._shape), *self._shape).tolist()
        return values

    def fill(self, samples: Part) -> None:
        """On any thread."""
        count = math.prod(self._shape)
        rows = [sample * count + at for sample in samples for at in range(count)]
        for name in set(self._schema.instance_masks) & self._results.keys():
            for row in rows:
                masks = self._results[name][row]
                for geometry, part in zip(self._geometries, self._parts, strict=True):
                    if masks is not None and (runs := part[name][row]) is not None:
                        own, masks = np.split(masks, [len(runs.texts)])
                        self._draw(runs, geometry.of_rows(slice(row, row + 1)), row, own)

    def _draw(self, runs: Runs, geometry: Geometry, row: int, masks: NDArray) -> None:
        ((height, width),), moves = geometry.sizes.tolist(), [matrices[row] for matrices in self._moves]
        try:
            runs.draw_into(masks[:, :height, :width], lambda bits: followed(resampled(bits, geometry), moves))
        except ValueError as error:
            raise _misfit(error) from error

    def _point_maps(self, sizes: NDArray, crop: Geometry, drawn: Drawn) -> list[PointMap]:
        """After each, what lies outside the image is gone. Relative boxes end as shares of the whole output."""
        steps = [*([] if drawn.matrices is None else [drawn.matrices]), *drawn.moves]
        maps = [PointMap.of(sizes, crop), *map(partial(PointMap.within, crop.sizes), steps)]
        if crop.size and crop.own_sizes is not None:
            same = PointMap.within(crop.sizes, np.broadcast_to(np.eye(2, 3), (len(sizes), 2, 3)))
            maps.append(replace(same, sides=np.full(sizes.shape, crop.size[::-1])))
        return [*maps[:-1], replace(maps[-1], shortest_side=self._spec.min_box)]

    def _warped(self, columns: Mapping[str, NDArray], maps: Sequence[PointMap], is_shown: NDArray | bool) -> Columns:
        schema, results = self._schema, {name: np.where(is_shown, column, None) for name, column in columns.items()}
        for name in results.keys() & schema.instance_masks:
            sizes = map(tuple, maps[0].source_sides[:, ::-1].tolist())
            results[name] = objects(map(_parsed, results[name], sizes), len(results[name]))
        for point_map in maps:
            kept = {}
            for name in results.keys() & schema.annotations.keys():
                results[name], kept[name] = schema.annotations[name].warp(results[name], point_map)
            for name, values in results.items():
                if (rows := kept.get(schema.owner_of.get(name, name))) is not None:
                    samples = np.flatnonzero(are_given(values) & are_given(rows))
                    values[samples] = schema.value_fields[name].keep_rows(values[samples], rows[samples])
            self._check_none_lost(kept)
        return results

    def _check_none_lost(self, kept: Columns) -> None:
        for name, other in self._spec.rows_by_box.items():
            if not all(rows.all() for rows in kept[name] if rows is not None):
                loss = "the loss of a box that is empty, small or outside its image"
                raise UsageError(str(companion_refusal(self._schema, other, name, loss)))

    def _joined(self, name: str) -> NDArray:
        column, *others = (part[name] for part in self._parts)
        if others:
            owners = zip(*(part[self._schema.owner_of.get(name, name)] for part in self._parts), strict=True)
            join = partial(_joined_rows, name, self._schema.value_fields[name])
            column = objects(map(join, zip(column, *others, strict=True), owners), len(column))
        if name not in self._schema.instance_masks:
            return column
        size = self._geometries[0].size
        sizes = [size] * len(column) if size else self._geometries[0].sizes.tolist()
        return objects(map(_blank_masks, column, sizes), len(column))


def _parsed(stored: bytes | None, size: tuple[int, ...]) -> Runs | None:
    runs = None if stored is None else Runs.parse(stored)
    if runs is not None and runs.size != size:
        raise ValueError("instance masks do not have their image's size")
    return runs


def _blank_masks(runs: Runs | None, size: Sequence[int]) -> NDArray | None:
    return None if runs is None else np.zeros((len(runs.texts), *size), bool)


def _joined_rows(name: str, field: ValueField, values: Sequence[Any], owners: Sequence[Any]) -> Any:
    given = [value for value in values if value is not None]
    if given and any(
        value is None and boxes is not None and len(boxes) for value, boxes in zip(values, owners, strict=True)
    ):
        raise UsageError(
            f"Mosaic cannot join {name!r}, which only some records with boxes have. Leave it out of `fields`."
        )
    try:
        return field.join_rows(given) if given else None
    except ValueError as error:
        raise UsageError(
            f"Mosaic cannot join {name!r}, whose rows differ in shape. Leave it out of `fields`."
        ) from error


def _misfit(error: Exception) -> CorruptError:
    return CorruptError(f"Annotations do not fit their description ({error}). Write the pack again.")

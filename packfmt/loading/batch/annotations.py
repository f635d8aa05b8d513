"""Moving the annotations of some samples as their first image moves, in one view."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, are_given, objects, offsets_of, pieces, shapes_of
from packfmt.base.errors import BadMediaError, CorruptError, UsageError
from packfmt.fields import ValueField
from packfmt.fields.instance_masks import Runs
from packfmt.fields.unaligned import companion_refusal
from packfmt.format.records import Records
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.instance_pixels import InstancePixels
from packfmt.loading.batch.params import Drawn, ViewParams
from packfmt.loading.batch.pixels import Part
from packfmt.reading.selection import Selection
from packfmt.reading.values import by_record, loaded_column, stored_frames, with_nulls
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.point_map import PointMap

Columns = dict[str, NDArray]
"""For each field, a value or None for each result."""


class Annotations:
    """Those that belong together in one view: all that are not per frame, or one that is, with its companions.

    `columns` has a value for each sample, which is an array of objects if it is per frame. `sizes` has the image that
    each lies in. A result is one frame of one row of the params. Instance masks are yet to be drawn by `fill`.
    """

    def __init__(self, adapter: Adapter, columns: Columns, sizes: NDArray, params: ViewParams | None) -> None:
        self._spec = spec = adapter.spec
        self._schema, self._shape = spec.selection.schema, params.shape if params else ()
        self._primary, self._params = spec.primary or "", params
        names = [name for name in spec.coordinates if name in columns]
        self._keys = {name: spec.key_in(params.view_spec, name) if params else name for name in names}
        self._frame_shapes, counts = None, [1] * len(sizes) * math.prod(self._shape)
        if self._schema[names[0]].per_frame:
            self._frame_shapes = shapes_of(self._by_row(columns[names[0]], 0))
            counts = list(map(math.prod, self._frame_shapes))
        self._offsets, self._rows = offsets_of(np.array(counts)), np.arange(len(counts)).repeat(counts)
        drawn = self._drawn_for(sizes).of_rows(self._rows)
        try:
            self._parts = [self._part(part, columns, sizes, drawn) for part in range(len(drawn.crops))]
            self._results = {name: self._joined(name) for name in self._keys}
        except (IndexError, TypeError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            raise _misfit(error) from error
        self.instances = []
        for name in self._keys.keys() & self._schema.instance_masks:
            allocate, parts = partial(adapter.allocate, self._keys[name]), [part[name] for part in self._parts]
            self.instances.append(InstancePixels(parts, drawn.geometries, drawn.moves, allocate))
            self._results[name] = self.instances[-1].values

    def values(self) -> dict[str, list[Any]]:
        """By the batch's keys, a list by sample. Within that are lists for the view's axes, and then for the frames."""
        values = {}
        for name, column in self._results.items():
            if self._frame_shapes is not None:
                rows = zip(pieces(column, self._offsets), self._frame_shapes, strict=True)
                column = objects((frames.reshape(shape).tolist() for frames, shape in rows), len(self._frame_shapes))
            values[self._keys[name]] = column.reshape(len(column) // math.prod(self._shape), *self._shape).tolist()
        return values

    def fill(self, samples: Part) -> None:
        """On any thread."""
        try:
            for instances in self.instances:
                instances.fill(np.flatnonzero(np.isin(self._rows // math.prod(self._shape), samples)))
        except BadMediaError as error:
            raise _misfit(error) from error

    def _for_each_row(self, by_sample: NDArray, part: int) -> NDArray:
        return self._params.for_each_row(by_sample, part) if self._params else by_sample

    def _by_row(self, column: NDArray, part: int) -> NDArray:
        """Of a field that is per frame. With views, each of several clips has rows of its own."""
        rows, clip_axes = self._for_each_row(column, part), self._shape[:-1]
        if not clip_axes:
            return rows
        clips = np.arange(len(rows)) // self._shape[-1] % math.prod(clip_axes)
        return objects(
            (frames.reshape(-1, frames.shape[-1])[clip] for frames, clip in zip(rows, clips, strict=True)), len(rows)
        )

    def _drawn_for(self, sizes: NDArray) -> Drawn:
        """The crops are scaled if the annotations' own image is not among the fields."""
        drawn = self._params.drawn[self._primary] if self._params else Drawn([], None, None)
        if not (self._params and drawn.crops):
            return drawn._replace(crops=[Geometry.whole(self._for_each_row(sizes, 0))])
        factors = sizes / self._params.sizes[self._primary]
        if (factors == 1).all():
            return drawn
        crops = [crop.on_scaled_images(self._for_each_row(factors, part)) for part, crop in enumerate(drawn.crops)]
        return drawn._replace(crops=crops)

    def _part(self, part: int, columns: Columns, sizes: NDArray, drawn: Drawn) -> Columns:
        if self._frame_shapes is None:
            own = {name: self._for_each_row(column, part).copy() for name, column in columns.items()}
        else:
            own = {
                name: np.concatenate(self._by_row(column, part).tolist(), axis=None) for name, column in columns.items()
            }
        if self._params and part:
            is_hidden = ~self._params.is_shown(self._primary, part)[self._rows]
            for column in own.values():
                column[is_hidden] = None
        return self._warped(
            own, self._point_maps(self._for_each_row(sizes, part)[self._rows], drawn.crops[part], drawn)
        )

    def _point_maps(self, sizes: NDArray, crop: Geometry, drawn: Drawn) -> list[PointMap]:
        """After each, what lies outside the image is gone. Relative boxes end as shares of the whole output."""
        maps = [PointMap.of(sizes, crop), *map(partial(PointMap.within, crop.sizes), drawn.all_moves)]
        if crop.size and crop.own_sizes is not None:
            same = PointMap.within(crop.sizes, np.broadcast_to(np.eye(2, 3), (len(sizes), 2, 3)))
            maps.append(replace(same, sides=np.full(sizes.shape, crop.size[::-1])))
        return [*maps[:-1], replace(maps[-1], shortest_side=self._spec.min_box)]

    def _warped(self, results: Columns, maps: Sequence[PointMap]) -> Columns:
        schema = self._schema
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
            if not all(rows.all() for rows in kept.get(name, ()) if rows is not None):
                loss = "the loss of a box that is empty, small or outside its image"
                raise UsageError(str(companion_refusal(self._schema, other, name, loss)))

    def _joined(self, name: str) -> NDArray:
        column, *others = (part[name] for part in self._parts)
        if others:
            owners = zip(*(part[self._schema.owner_of.get(name, name)] for part in self._parts), strict=True)
            join = partial(_joined_rows, name, self._schema.value_fields[name])
            column = objects(map(join, zip(column, *others, strict=True), owners), len(column))
        return column


def annotations_of(
    adapter: Adapter, records: Records, indices: NDArray, view_params: Sequence[ViewParams]
) -> list[Annotations]:
    """They are for the delivered image, so a crop that is only drawn, with decode=False, does not move them."""
    spec, schema = adapter.spec, adapter.spec.selection.schema
    if not spec.coordinates:
        return []
    groups: dict[str | None, Columns] = defaultdict(dict)
    for name in dict.fromkeys([*spec.coordinates, *spec.owners]):
        group = schema.owner_of.get(name, name) if schema[name].per_frame else None
        groups[group][name] = _column(spec.selection, records, name)
    sizes = spec.selection.image_sizes(indices, schema.primary or "")
    each: Sequence[ViewParams | None] = view_params if view_params and spec.decode else [None]
    return [Annotations(adapter, columns, sizes, params) for params in each for columns in groups.values()]


def _column(selection: Selection, records: Records, name: str) -> NDArray:
    """Instance masks stay bytes."""
    frames = records.media[name].frames if name in records.media else None
    stored = records.column(name) if frames is None else stored_frames(selection, records, name)
    if name in selection.schema.instance_masks:
        values = with_nulls(stored.values.copy(), stored.nulls)
    else:
        values = loaded_column(selection, stored, name)
    return values if frames is None else by_record(values, frames)


def _parsed(stored: bytes | None, size: tuple[int, ...]) -> Runs | None:
    runs = None if stored is None else Runs.parse(stored)
    if runs is not None and runs.size != size:
        raise ValueError("instance masks do not have their image's size")
    return runs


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

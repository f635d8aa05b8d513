"""Making batches from samples: draw, render, transform, stack."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.cancelling import Cancellation
from packfmt.base.errors import UsageError
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.renderer import Renderer
from packfmt.format.records import Media, Records
from packfmt.format.schema import Array, Schema, is_media, primary_image
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.params import Drawing, clip_axes_of
from packfmt.loading.batch.spec import Batch
from packfmt.loading.batch.warping import followed
from packfmt.loading.buffer.samples import Samples
from packfmt.order.keys import sample_keys
from packfmt.order.plan import Plan
from packfmt.reading.metadata import metadata_of
from packfmt.reading.values import each_value, plain_column, stacked, stored_values, with_nulls
from packfmt.transforms.views import TransformParams


class BatchBuilder:
    """Run `render` and then `transform` over all samples, on any threads, then take the `batches`."""

    def __init__(self, adapter: Adapter, plan: Plan, samples: Samples, more_extras: Mapping[str, NDArray]) -> None:
        self._spec = spec = adapter.spec
        records, (indices, draws) = samples.records, plan.population.identify(samples.numbers)
        if spec.has_draws or spec.pad_last or spec.selection.chosen is not None:
            records = _with_arrays_of_their_own(records, spec.selection.schema)
        self._keys = partial(sample_keys, seed=spec.seed, epoch=plan.start.epoch, indices=indices, draws=draws)
        self._extras: dict[str, NDArray] = {"index": indices}
        media = {name: _media_of(records, name) for name in spec.media}
        drawings = self._draw(media)
        self._renderings = {name: self._rendering(adapter, name, media[name], drawings) for name in adapter.decoders}
        from_rows = {} if records.slots.keys() <= self._renderings.keys() else records.split_rows()
        coordinates = self._coordinates(records, indices, drawings)
        self._columns = {
            key: coordinates[key] if key in coordinates else self._column(records, from_rows, key, name)
            for key, name in spec.field_of.items()
        }
        self._extras |= metadata_of(spec.selection, spec.metadata, indices)
        if frames := [one.frames for one in media.values() if one.frames is not None]:
            self._extras["frame_index"] = frames[0]
        if spec.has_draws:
            self._extras["draw"] = draws
        self._extras |= more_extras
        self._samples: list[Mapping[str, Any]] = self._untransformed() if spec.transform else []
        self._seeds: list[int] = self._keys("transform").tolist() if spec.transform else []

    @property
    def is_one_step(self) -> bool:
        return not self._spec.transform and all(rendering.is_one_step for rendering in self._renderings.values())

    def paths(self) -> dict[str, int]:
        """How many images each path has rendered."""
        counts = [count for rendering in self._renderings.values() for count in rendering.paths]
        return {"core_pictures": sum(core for core, _ in counts), "plain_pictures": sum(plain for _, plain in counts)}

    def render(self, start: int, stop: int) -> Failures:
        return {at: error for one in self._renderings.values() for at, error in one.fill(start, stop).items()}

    def transform(self, start: int, stop: int, cancellation: Cancellation) -> None:
        if transform := self._spec.transform:
            for at in range(start, stop):
                cancellation.check()
                self._samples[at] = _checked(transform(dict(self._samples[at]), np.random.default_rng(self._seeds[at])))

    def batches(self, sizes: list[int]) -> Iterator[Batch]:
        columns = {**self._columns, **self._extras}
        if self._spec.transform:
            yield self._collated()
        elif len(sizes) == 1:
            yield {name: self._finished(name, column) for name, column in columns.items()}
        else:
            offsets, is_even = offsets_of(np.array(sizes)), len(set(sizes)) == 1
            parts = [self._parts(name, column, offsets, is_even=is_even) for name, column in columns.items()]
            for values in zip(*parts, strict=True):
                yield dict(zip(columns, values))  # noqa: B905

    def _draw(self, media: Mapping[str, Media]) -> list[Drawing]:
        spec = self._spec
        if spec.primary is None:
            return []
        sizes, clip_axes = media[spec.primary].sizes, clip_axes_of(media) if spec.views else ()
        drawings = [Drawing(framing, sizes, clip_axes, self._keys) for framing in spec.framings]
        for drawing in drawings:
            if (crop_box := drawing.crop_box()) is not None:
                self._extras[spec.key_in(drawing.framing, "crop_box")] = crop_box
        return drawings

    def _rendering(self, adapter: Adapter, name: str, media: Media, drawings: list[Drawing]) -> Renderer:
        spec, sizes = self._spec, media.sizes
        if name in spec.whole:
            return Renderer(adapter.decoders[name], media, {name: TransformParams()}, adapter.allocate)
        field, schema = spec.media[name], spec.selection.schema
        draws = {spec.key_in(one.framing, name): one.draws_for(name, field, sizes, schema) for one in drawings}
        return Renderer(adapter.decoders[name], media, draws, adapter.allocate, adapter.lookup_table(name))

    def _coordinates(self, records: Records, indices: NDArray, drawings: list[Drawing]) -> dict[str, list[Any]]:
        """They are for the delivered image, so a crop that is only drawn, with decode=False, does not move them."""
        spec, selection = self._spec, self._spec.selection
        if not spec.coordinates:
            return {}
        names = dict.fromkeys([*spec.coordinates, *spec.boxes_of.values()])
        columns = {name: plain_column(selection, records.column(name), name) for name in names}
        sizes = selection.image_sizes(indices, primary_image(selection.schema) or "")
        results: dict[str, list[Any]] = {}
        for at, framing in enumerate(spec.framings):
            drawing = drawings[at] if drawings and spec.decode else None
            moved = followed(selection.schema, columns, sizes, drawing, spec.rows_by_box)
            results |= {spec.key_in(framing, name): moved[name] for name in spec.coordinates}
        return results

    def _column(self, records: Records, from_rows: Mapping[str, NDArray], key: str, name: str) -> Any:
        selection = self._spec.selection
        if name in self._renderings:
            value = self._renderings[name].values[key]
        elif name in from_rows:
            value = from_rows[name]
        elif name in records.media:
            return stored_values(records.media[name])
        else:
            return plain_column(selection, records.column(name), name)
        return with_nulls(value, records.column(name).nulls) if name in selection.nullable else value

    def _parts(self, name: str, column: Any, offsets: NDArray, *, is_even: bool) -> Iterable[Any]:
        if not _is_stacked(column):
            return (self._finished(name, part) for part in pieces(column, offsets))
        # Going through an axis is twice as fast as slicing.
        return column.reshape(len(offsets) - 1, offsets[1], *column.shape[1:]) if is_even else pieces(column, offsets)

    def _finished(self, key: str, column: Any) -> Any:
        if _is_stacked(column):
            return column
        values, name = list(column), self._spec.field_of.get(key)
        holds_arrays = name is None or isinstance(self._spec.selection.schema[name], Array)
        return self._stacked(key, values) if holds_arrays and values[0] is not None else values

    def _stacked(self, key: str, values: list[Any]) -> Any:
        """Boxes stay a list even where all samples happen to have as many."""
        return values if self._spec.field_of.get(key) in self._spec.coordinates else stacked(values)

    def _untransformed(self) -> list[Mapping[str, Any]]:
        fields = {key: self._spec.selection.schema[name] for key, name in self._spec.field_of.items()}
        columns = {
            key: list(column) if isinstance(column, list) or is_media(fields[key]) else each_value(fields[key], column)
            for key, column in self._columns.items()
        }
        columns |= {name: list(extra) if extra.ndim > 1 else extra.tolist() for name, extra in self._extras.items()}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def _collated(self) -> Batch:
        first = self._samples[0]
        for sample in self._samples:
            if sample.keys() != first.keys():
                raise UsageError(
                    f"The transform must return the same keys each time, not {list(first)} and {list(sample)}."
                )
        batch = {name: self._stacked(name, [sample[name] for sample in self._samples]) for name in first}
        if self._spec.pad_last and "valid" in batch:  # a transform may turn a sample down, but not make padding valid
            batch["valid"] = np.logical_and(batch["valid"], self._extras["valid"])
        return batch | {name: self._finished(name, extra) for name, extra in self._extras.items() if name not in batch}


def _with_arrays_of_their_own(records: Records, schema: Schema) -> Records:
    """Repeats of a record share its arrays of varying size, and a transform or the caller may change those in place."""
    columns = dict(records.columns)
    for name, column in records.columns.items():
        if column.values.dtype == object and isinstance(schema[name], Array):
            columns[name] = replace(column, values=objects(map(np.copy, column.values), len(records)))
    return replace(records, columns=columns)


def _media_of(records: Records, name: str) -> Media:
    if name in records.media:
        return records.media[name]
    pixels = records.column(name).values
    return Media(
        pixels, {"height": np.full(len(pixels), pixels.shape[1]), "width": np.full(len(pixels), pixels.shape[2])}
    )


def _is_stacked(column: Any) -> bool:
    return not isinstance(column, list) and column.dtype != object


def _checked(sample: Any) -> Mapping[str, Any]:
    if not isinstance(sample, Mapping):
        raise UsageError(f"The transform must return the sample as a dict, not {type(sample).__name__}.")
    return {name: _stackable(value) for name, value in sample.items()}


def _stackable(value: Any) -> Any:
    """Tensors and PIL images become arrays, unless NumPy has no such dtype."""
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        with contextlib.suppress(TypeError):
            return np.asarray(value)
    return value

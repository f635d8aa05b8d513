"""Making batches from samples: draw, render, transform, stack."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, connected, objects, offsets_of, pieces, stacked
from packfmt.base.errors import UsageError
from packfmt.base.workers import Cancellation
from packfmt.codecs.protocol import Failures
from packfmt.fields import Schema
from packfmt.format.records import Media, Records
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.added_keys import Added
from packfmt.loading.batch.annotations import annotations_of
from packfmt.loading.batch.params import ViewParams, clip_axes_of
from packfmt.loading.batch.pixels import FieldPixels, Part
from packfmt.loading.batch.spec import Batch
from packfmt.loading.buffer.samples import Samples
from packfmt.order.keys import sample_keys
from packfmt.order.plan import Plan
from packfmt.reading.values import loaded_values, metadata_of, stored_values, with_nulls


class BatchBuilder:
    """Run `render` and then `transform` over all `parts`, on any threads, then take the `batches`."""

    def __init__(self, adapter: Adapter, plan: Plan, samples: Samples, more_extras: Mapping[str, NDArray]) -> None:
        self._spec = spec = adapter.spec
        records, (indices, draws) = samples.records, plan.population.identify(samples.numbers)
        if spec.has_draws or spec.pad_last or spec.selection.chosen is not None:
            records = _with_arrays_of_their_own(records, spec.selection.schema)
        self._keys = partial(sample_keys, seed=spec.seed, epoch=plan.start.epoch, indices=indices, draws=draws)
        self._extras: dict[str, NDArray] = {"index": indices}
        media = {name: _media_of(records, name) for name in spec.media}
        view_params = self._draw(media, indices)
        self._pixels = {name: FieldPixels(adapter, name, media[name], view_params) for name in adapter.decoders}
        self._renderers = [renderer for one in self._pixels.values() for renderer in one.renderers]
        self._count, self._groups = len(indices), None
        if spec.has_draws or spec.pad_last:
            self._groups = self._share_decodings(indices)
        from_rows = {} if records.slots.keys() <= self._pixels.keys() else records.split_rows()
        self._annotations = annotations_of(adapter, records, indices, view_params)
        coordinates = {key: value for one in self._annotations for key, value in one.values().items()}
        self._columns = {
            key: coordinates[key] if key in coordinates else self._column(records, from_rows, key, name)
            for key, name in spec.field_of.items()
        }
        self._extras |= metadata_of(spec.selection, spec.metadata, indices)
        if spec.selection.schema.clock:
            self._extras |= spec.chooser.descriptions(records, indices, self._keys("clip"), draws)
        if spec.has_draws:
            self._extras["draw"] = draws
        self._extras |= more_extras
        self._samples: list[Mapping[str, Any]] = self._untransformed() if spec.transform else []
        self._seeds: list[int] = self._keys("transform").tolist() if spec.transform else []

    def parts(self, threads: int) -> Sequence[Part]:
        """The samples for each thread. Repeats that share a decoding stay together."""
        has_more_work = self._spec.transform or self._spec.has_instance_masks
        is_one_step = not has_more_work and all(one.is_one_step for one in self._renderers)
        count = 1 if is_one_step else min(threads, self._count)
        if self._groups is None:
            return [range(self._count * part // count, self._count * (part + 1) // count) for part in range(count)]
        return [np.flatnonzero(self._groups % count == part) for part in range(min(count, self._groups.max() + 1))]

    def paths(self) -> dict[str, int]:
        """How many images each path has rendered."""
        counts = [count for renderer in self._renderers for count in renderer.paths]
        counts += [count for view in self._annotations for masks in view.instances for count in masks.paths]
        return {"core_pictures": sum(core for core, _ in counts), "plain_pictures": sum(plain for _, plain in counts)}

    def render(self, part: Part) -> Failures:
        for annotations in self._annotations if self._spec.has_instance_masks else ():
            annotations.fill(part)
        return {at: error for one in self._pixels.values() for at, error in one.fill(part).items()}

    def transform(self, part: Part, cancellation: Cancellation) -> None:
        if transform := self._spec.transform:
            for at in part:
                cancellation.check()
                sample = transform(dict(self._samples[at]), np.random.default_rng(self._seeds[at]))
                if not isinstance(sample, Mapping):
                    raise UsageError(f"The transform must return the sample as a dict, not {type(sample).__name__}.")
                self._samples[at] = {name: _stackable(value) for name, value in sample.items()}

    def batches(self, sizes: list[int]) -> Iterator[Batch]:
        columns = {**self._columns, **self._extras}
        if self._spec.transform:
            yield self._transformed_batch()
        elif len(sizes) == 1:
            yield {name: self._finished(name, column) for name, column in columns.items()}
        else:
            offsets, is_even = offsets_of(np.array(sizes)), len(set(sizes)) == 1
            parts = [self._parts(name, column, offsets, is_even=is_even) for name, column in columns.items()]
            for values in zip(*parts, strict=True):
                yield dict(zip(columns, values))  # noqa: B905

    def _draw(self, media: Mapping[str, Media], indices: NDArray) -> list[ViewParams]:
        spec = self._spec
        if spec.primary is None:
            return []
        sizes, clip_axes = {name: one.sizes for name, one in media.items()}, clip_axes_of(media) if spec.views else ()
        view_params = [ViewParams(spec, view_spec, sizes, clip_axes, self._keys) for view_spec in spec.view_specs]
        for params in view_params:
            self._extras |= params.descriptions(indices)
        return view_params

    def _share_decodings(self, indices: NDArray) -> NDArray | None:
        """For each sample, a number that it has in common with all that share an image or a frame. None if none do."""
        _, firsts, back = np.unique(indices, return_index=True, return_inverse=True)
        if len(firsts) == len(indices):
            return None
        pairs = [pair for one in self._pixels.values() for pair in one.share_decodings(firsts[back])]
        return connected(len(indices), *np.hstack(pairs)) if pairs else None

    def _column(self, records: Records, from_rows: Mapping[str, NDArray], key: str, name: str) -> Any:
        selection = self._spec.selection
        if name in self._pixels:
            value = self._pixels[name].values[key]
        elif name in selection.schema.media:
            return stored_values(selection, records, name)
        elif name in from_rows:
            value = selection.schema.value_fields[name].load(from_rows[name])
        else:
            return loaded_values(selection, records, name)
        return with_nulls(value, records.column(name).nulls) if name in selection.nullable else value

    def _parts(self, name: str, column: Any, offsets: NDArray, *, is_even: bool) -> Iterable[Any]:
        if not _is_stacked(column):
            return (self._finished(name, part) for part in pieces(column, offsets))
        # Going through an axis is twice as fast as slicing.
        return column.reshape(len(offsets) - 1, offsets[1], *column.shape[1:]) if is_even else pieces(column, offsets)

    def _finished(self, key: str, column: Any) -> Any:
        if _is_stacked(column):
            return column
        name = self._spec.field_of.get(key)
        return self._collated(key, list(column)) if name is None else self._collate_field(name, list(column))

    def _collate_field(self, name: str, values: list[Any]) -> Any:
        """A companion stays a list, as its annotation does."""
        schema = self._spec.selection.schema
        return values if name in schema.owner_of else schema[name].collate(values)

    def _collated(self, key: str, values: list[Any]) -> Any:
        """A transform may have made anything of a value, but an array's field still decides how it is collated."""
        name = self._spec.field_of.get(key, "")
        field = self._spec.selection.schema.value_fields.get(name)
        if name in self._spec.coordinates or (field and field.is_array):
            return self._collate_field(name, values)
        if key not in self._columns and key not in self._extras:
            return Added(values)
        return stacked(values)

    def _untransformed(self) -> list[Mapping[str, Any]]:
        columns = {}
        for key, column in self._columns.items():
            field = self._spec.selection.schema.value_fields.get(self._spec.field_of[key])
            columns[key] = list(column) if field is None or isinstance(column, list) else field.each_value(column)
        columns |= {name: list(extra) if extra.ndim > 1 else extra.tolist() for name, extra in self._extras.items()}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def _transformed_batch(self) -> Batch:
        first = self._samples[0]
        for sample in self._samples:
            if sample.keys() != first.keys():
                raise UsageError(
                    f"The transform must return the same keys each time, not {list(first)} and {list(sample)}."
                )
        batch = {name: self._collated(name, [sample[name] for sample in self._samples]) for name in first}
        if self._spec.pad_last and "valid" in batch:  # a transform may turn a sample down, but not make padding valid
            batch["valid"] = np.logical_and(batch["valid"], self._extras["valid"])
        return batch | {name: self._finished(name, extra) for name, extra in self._extras.items() if name not in batch}


def _with_arrays_of_their_own(records: Records, schema: Schema) -> Records:
    """Repeats of a record share its arrays of varying size, and a transform or the caller may change those in place."""
    columns = dict(records.columns)
    for name, column in records.columns.items():
        if column.values.dtype == object and schema.value_fields[name].is_array:
            columns[name] = replace(column, values=objects(map(np.copy, column.values), len(records)))
    return replace(records, columns=columns)


def _media_of(records: Records, name: str) -> Media:
    if name in records.media:
        return records.media[name]
    pixels = records.column(name).values
    count, height, width = pixels.shape[:3]
    return Media(pixels, {"height": np.full(count, height), "width": np.full(count, width)})


def _is_stacked(column: Any) -> bool:
    return not isinstance(column, list) and column.dtype != object


def _stackable(value: Any) -> Any:
    """Tensors and PIL images become arrays, unless NumPy has no such dtype."""
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        with contextlib.suppress(TypeError):
            return np.asarray(value)
    return value

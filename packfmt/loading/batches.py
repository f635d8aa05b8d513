"""Making batches from records: clip, crop, transform, stack."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, edges_of, pieces
from packfmt.base.errors import UsageError
from packfmt.format.records import Records
from packfmt.format.schema import Array, Field, Image, Mask, Video, fixed_shape, is_media, is_pixel_array
from packfmt.loading.pictures import Pictures
from packfmt.loading.samples import DRAW, INDEX, VALID
from packfmt.loading.stats import Counters
from packfmt.order.keys import sample_keys
from packfmt.reading.selection import Selection
from packfmt.reading.values import each_value, picture_sizes, plain_column, stacked, with_nulls
from packfmt.transforms.clips import ClipChoice, choose_frames
from packfmt.transforms.crops import Crop, Geometry

Batch = dict[str, Any]
Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


@dataclass
class Recipe:
    """What a batch is to hold. Fields in `deferred` stay as Pictures, for an adapter to decode."""

    selection: Selection
    fields: list[str]
    seed: int
    decode: bool
    crop: Crop | None
    clip: ClipChoice | None
    transform: Transform | None
    has_draws: bool
    deferred: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        schema = self.selection.schema
        self.media: dict[str, Field] = {name: schema[name] for name in self.fields if is_media(schema[name])}
        if self.crop and not self.media:
            for name in self.fields:
                if isinstance(field := schema[name], Array) and is_pixel_array(field):
                    self.media[name] = Image(raw=(fixed_shape(field)[0], fixed_shape(field)[1]))
            if not self.media:
                raise UsageError("crop needs an image, a video or a uint8 [H, W, 3] array among the fields.")

    @property
    def is_all_raw(self) -> bool:
        return all(isinstance(field, Image) and field.raw for field in self.media.values())

    @property
    def needs_threads(self) -> bool:
        return bool(self.transform or (self.decode and self.media))

    def frames_per_sample(self, name: str) -> int:
        """On average, judged from a few."""
        if not isinstance(self.media[name], Video) or not len(numbers := self._few()):
            return 1
        counts = self.selection.media_facts(numbers, name, "frames")
        return int(np.mean([f.size for f in choose_frames(self.clip, counts, numbers.astype(np.uint64), 0 * numbers)]))

    def decoded_bytes(self) -> int:
        """About what the pictures of one sample take."""
        size, numbers = 0, self._few()
        for name in self.media if self.decode and len(numbers) else ():
            sides = (self.selection.media_facts(numbers, name, part).mean() for part in ("height", "width"))
            size += 3 * int(math.prod(self.crop.size if self.crop else sides)) * self.frames_per_sample(name)
        return size

    def _few(self) -> NDArray:
        return np.linspace(0, len(self.selection) - 1, min(len(self.selection), 64), dtype=np.int64)


class Draft:
    """Batches whose pictures are not decoded yet. Run `fill` over all samples, on any threads, then `finish`."""

    def __init__(self, recipe: Recipe, records: Records, epoch: int, counters: Counters) -> None:
        self._recipe, self._counters = recipe, counters
        self.count = len(records)
        selection, indices = recipe.selection, records[INDEX]
        self._keys = partial(sample_keys, seed=recipe.seed, epoch=epoch, indices=indices, draws=records[DRAW])
        self._columns: dict[str, Any] = {
            name: records[name, "value"] if name in recipe.media else plain_column(selection, records, name)
            for name in recipe.fields
        }
        self._extras: dict[str, NDArray] = {"index": indices}
        self._pictures: dict[str, Pictures] = {}
        sizes = {
            name: _sizes(records, name, field) for name, field in recipe.media.items() if recipe.crop or recipe.decode
        }
        boxes = self._draw_boxes(sizes)
        for name, field in recipe.media.items():
            chosen = records.arrays.get((name, "chosen"))
            if chosen is not None:
                self._extras.setdefault("frame_index", chosen)
            if recipe.decode:
                stored = self._columns[name]
                self._pictures[name] = Pictures(selection, field, indices, stored, sizes[name], boxes.get(name), chosen)
                self._columns[name] = (
                    self._pictures[name] if name in recipe.deferred else self._pictures[name].allocate()
                )
            if name in selection.nullable:  # an array of pixels
                self._columns[name] = with_nulls(records, name, self._columns[name])
        if recipe.has_draws:
            self._extras["draw"] = records[DRAW]
        if VALID in records.arrays:
            self._extras["valid"] = records[VALID]
        self._samples: list[Mapping[str, Any]] = self._untransformed() if recipe.transform else []
        self._seeds: list[int] = self._keys("transform").tolist() if recipe.transform else []

    @property
    def is_one_step(self) -> bool:
        """Whether array operations fill all samples at once, so that dividing the work would only add to it."""
        return not self._recipe.transform and all(
            name in self._recipe.deferred or pictures.all_at_once for name, pictures in self._pictures.items()
        )

    def fill(self, start: int, stop: int, is_stopped: Callable[[], bool]) -> None:
        started = time.perf_counter()
        for name, pictures in self._pictures.items():
            if name not in self._recipe.deferred:
                pictures.fill(start, stop, is_stopped)
        decoded = time.perf_counter()
        if transform := self._recipe.transform:
            for at in range(start, stop):
                if is_stopped():
                    return
                self._samples[at] = _checked(transform(dict(self._samples[at]), np.random.default_rng(self._seeds[at])))
        self._counters.add(decode_work=decoded - started, transform_work=time.perf_counter() - decoded)

    def finish(self, sizes: list[int]) -> Iterator[Batch]:
        """The batches, which have these sizes."""
        columns = {**self._columns, **self._extras}
        if self._recipe.transform:
            yield self._collated()
        elif len(sizes) == 1:
            yield {name: self._finished(name, column) for name, column in columns.items()}
        else:
            edges = edges_of(np.array(sizes))
            parts = [self._parts(name, column, edges) for name, column in columns.items()]
            for values in zip(*parts, strict=True):
                yield dict(zip(columns, values))  # noqa: B905

    def _parts(self, name: str, column: Any, edges: NDArray) -> Iterator[Any]:
        parts = pieces(column, edges)
        is_final = isinstance(column, np.ndarray) and column.dtype != object
        return parts if is_final else (self._finished(name, part) for part in parts)

    def _finished(self, name: str, column: Any) -> Any:
        if isinstance(column, Pictures) or (isinstance(column, np.ndarray) and column.dtype != object):
            return column
        values, field = list(column), self._recipe.selection.schema.get(name)
        holds_arrays = field is None or isinstance(field, Array) or (name in self._pictures)
        return stacked(values) if holds_arrays and values[0] is not None else values

    def _draw_boxes(self, sizes: dict[str, NDArray]) -> dict[str, Geometry]:
        """One box serves every picture of a sample, scaled where their sizes differ."""
        if not self._recipe.crop:
            return {}
        media = self._recipe.media
        lead = sizes[min(media, key=lambda name: isinstance(media[name], Mask))]
        boxes = self._recipe.crop.draw(lead, self._keys("crop"))
        self._extras["crop_box"] = boxes.as_array()
        return {name: boxes if (own == lead).all() else boxes.scaled(own / lead) for name, own in sizes.items()}

    def _untransformed(self) -> list[Mapping[str, Any]]:
        schema = self._recipe.selection.schema
        columns = {
            name: list(column) if is_media(schema[name]) else each_value(schema[name], column)
            for name, column in self._columns.items()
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
        batch = {name: stacked([sample[name] for sample in self._samples]) for name in first}
        return batch | {name: self._finished(name, extra) for name, extra in self._extras.items() if name not in batch}


def _sizes(records: Records, name: str, field: Field) -> NDArray:
    if (name, "height") in records.arrays:
        return picture_sizes(records, name)
    return np.tile(records[name, "value"].shape[1:3], (len(records), 1))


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

"""One media field of some records, from stored bytes to pixels. Packs, datasets and loaders all decode through it."""

import math
from collections.abc import Callable, Mapping
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, flattened, offsets_of
from packfmt.codecs.protocol import Decoder, Failures
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.format.features import BACKGROUND, ORIENTATION
from packfmt.format.records import Media
from packfmt.transforms.views import TransformParams

Allocate = Callable[[str, tuple[int, ...], Any], Any]
"""Gives memory for a key, of a shape and a dtype."""

WHOLE = {"whole": TransformParams()}


class Renderer:
    """`values` has the memory that `fill` fills, for each key of `draws`.

    That is one array if all records have one shape, and otherwise a list.
    """

    def __init__(
        self,
        decoder: Decoder,
        media: Media,
        draws: Mapping[str, TransformParams] = WHOLE,
        allocate: Allocate = lambda key, shape, dtype: np.empty(shape, dtype),
        lookup_table: NDArray | None = None,
    ) -> None:
        self._decoder, self._allocate, self._sizes = decoder, allocate, media.sizes
        clip_axes, count = next(iter(draws.values())).shape[:-1], len(self._sizes)
        metadata = media.metadata
        self._clips = math.prod(clip_axes)
        self._frame_axes: list[tuple[int, ...]] = [()]
        if media.frames is not None:
            numbers, counts = flattened(media.frames)
            self._offsets, self._owners = offsets_of(counts), np.repeat(np.arange(count), counts)
            originals, shapes = _originals(self._owners, numbers), map(attrgetter("shape"), media.frames)
            self._frame_axes = list(map(itemgetter(slice(len(clip_axes), None)), shapes))
        elif self._clips > 1:  # an image beside a video follows the draw of each clip
            self._offsets, self._owners = np.arange(count + 1) * self._clips, np.arange(count).repeat(self._clips)
            media, originals = media.map(itemgetter(self._owners)), self._owners * self._clips
        else:
            self._offsets = np.arange(count + 1)
            self._owners = originals = self._offsets[:-1]
        images = _flat(media.images) if media.images.dtype == object else media.images
        tables = None if media.seek_tables is None else _flat(media.seek_tables)
        self._plan = RenderPlan(images, self._sizes[self._owners], originals, [], tables, lookup_table)
        self._plan.needed = media.needed()
        if ORIENTATION in metadata:
            self._plan.orientations = metadata[ORIENTATION][self._owners].astype(np.int64)
        if BACKGROUND in metadata:
            self._plan.backgrounds = metadata[BACKGROUND][self._owners]
        self.values: dict[str, Any] = {}
        for key, own in draws.items():
            self.values[key], pixels = self._memory_for(key, own)
            self._plan.outputs += self._outputs(own, pixels)

    @property
    def is_one_step(self) -> bool:
        return self._decoder.renders_at_once(self._plan)

    @property
    def paths(self) -> list[tuple[int, int]]:
        return self._plan.paths

    def fill(self, start: int, stop: int) -> Failures:
        """Render some of the records, on any thread. The failures are by record."""
        failures = self._decoder.render(self._plan, slice(int(self._offsets[start]), int(self._offsets[stop])))
        return {int(self._owners[row]): error for row, error in failures.items()}

    def _memory_for(self, key: str, draws: TransformParams) -> tuple[Any, Any]:
        """The value, and the same memory image by image."""
        count, dtype, channels = len(self._sizes), self._decoder.dtype(self._plan, draws.fill), self._decoder.channels
        sides = [draws.boxes.size] if draws.boxes else list(map(tuple, self._sizes.tolist()))
        if len(set(sides)) == len(set(self._frame_axes)) == 1:
            value = self._allocate(key, (count, *draws.shape, *self._frame_axes[0], *sides[0], *channels), dtype)
            return value, value.reshape(-1, *sides[0], *channels)
        values, pixels = [], []
        for frames, side in zip(_for_each(self._frame_axes, count), _for_each(sides, count), strict=True):
            values.append(self._allocate(key, (*draws.shape, *frames, *side, *channels), dtype))
            pixels.extend(values[-1].reshape(-1, *side, *channels))
        return values, pixels

    def _outputs(self, draws: TransformParams, pixels: Any) -> list[Output]:
        rows = np.arange(len(self._owners))
        if not draws.shape:
            return [_output(draws, self._owners, pixels, rows)]
        # A plan's rows go by clip and frame. In the memory, each clip has its views, and each view its frames.
        views, lengths = draws.shape[-1], np.repeat(np.diff(self._offsets) // self._clips, self._clips)
        clips = np.repeat(np.arange(len(lengths)), lengths)
        in_first_view = rows + offsets_of(lengths)[clips] * (views - 1)
        return [
            _output(draws, clips * views + view, pixels, in_first_view + view * lengths[clips]) for view in range(views)
        ]


def _output(draws: TransformParams, chosen: NDArray, pixels: Any, places: NDArray) -> Output:
    steps = None if draws.steps is None else draws.steps[chosen]
    return Output(pixels, places, draws.boxes and draws.boxes.of_rows(chosen), steps, draws.fill)


def _flat(by_record: NDArray) -> list[bytes]:
    return list(chain.from_iterable(by_record.tolist()))


def _for_each(shapes: list[Any], count: int) -> list[Any]:
    return shapes if len(shapes) == count else shapes * count


def _originals(owners: NDArray, numbers: NDArray) -> NDArray:
    """A frame that a record holds twice is decoded once."""
    _, firsts, back = np.unique(owners << 32 | numbers, return_index=True, return_inverse=True)
    return firsts[back]

"""One media field of some records, from stored bytes to pixels. Packs, datasets and loaders all decode through it."""

import math
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, flattened, offsets_of, shapes_of
from packfmt.codecs.protocol import Decoder, Failures
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.format.layout import BACKGROUND, ORIENTATION
from packfmt.format.records import Media
from packfmt.transforms.views import TransformParams

Allocate = Callable[[str, tuple[int, ...], Any], Any]
"""Gives memory for a key, of a shape and a dtype."""

WHOLE = {"whole": TransformParams()}


class Renderer:
    """`values` has the memory that `fill` fills, for each key of `params`.

    That is one array if all records have one shape, and otherwise a list.
    """

    def __init__(
        self,
        decoder: Decoder,
        media: Media,
        params: Mapping[str, TransformParams] = WHOLE,
        allocate: Allocate = lambda key, shape, dtype: np.empty(shape, dtype),
        lookup_table: NDArray | None = None,
    ) -> None:
        self._decoder, self._sizes = decoder, media.sizes
        clip_axes = next(iter(params.values())).shape[:-1]
        self._clips = math.prod(clip_axes)
        if media.frames is None:
            images_in_record = np.full(len(self._sizes), self._clips)  # an image follows the crop of each clip
            frame_numbers = np.zeros(len(self._sizes) * self._clips, np.int64)
            self._frame_axes: list[tuple[int, ...]] = [()]
        else:
            frame_numbers, images_in_record = flattened(media.frames)
            shapes = shapes_of(media.frames)
            if len(set(shapes)) == 1:
                shapes = shapes[:1]
            self._frame_axes = [shape[len(clip_axes) :] for shape in shapes]
        self._offsets = offsets_of(images_in_record)
        self._owners = np.arange(len(self._sizes)).repeat(images_in_record)
        self._plan, self._frame_numbers = _plan_for(media, self._owners, frame_numbers), frame_numbers
        self._plan.lookup_table = lookup_table
        self.values: dict[str, Any] = {}
        for key, own in params.items():
            self.values[key], pixels = self._memory_for(key, own, allocate)
            self._plan.outputs += self._outputs(own, pixels)

    @property
    def is_one_step(self) -> bool:
        return self._decoder.renders_at_once(self._plan)

    @property
    def paths(self) -> list[tuple[int, int]]:
        return self._plan.paths

    def share_decodings(self, firsts: NDArray) -> NDArray:
        """`firsts` has the first record that each one repeats, or itself.

        Gives [2, P]: pairs of records that now share a decoding, and so must be filled in one call.
        """
        plan = self._plan
        plan.originals = _originals(firsts[self._owners], self._frame_numbers)
        if plan.needed:
            plan.needed, places = plan.needed.shared(firsts)
            plan.images = [plan.images[at] for at in places.tolist()]
        return np.stack([self._owners, self._owners[plan.originals]])

    def fill(self, records: range | NDArray) -> Failures:
        """Render some of the records, in ascending order and on any thread. The failures are by record."""
        if isinstance(records, range):
            rows = slice(int(self._offsets[records.start]), int(self._offsets[records.stop]))
            failures, owners = self._decoder.render(self._plan, rows), self._owners
        else:
            chosen = np.flatnonzero(np.isin(self._owners, records))
            failures = self._decoder.render(self._plan.only(chosen), slice(0, len(chosen)))
            owners = self._owners[chosen]
        return {int(owners[row]): error for row, error in failures.items()}

    def _memory_for(self, key: str, params: TransformParams, allocate: Allocate) -> tuple[Any, Any]:
        """The value, and the same memory image by image."""
        count, dtype, channels = len(self._sizes), self._decoder.dtype(self._plan, params.fill), self._decoder.channels
        size = params.geometry and params.geometry.size
        sides = [size] if size else list(map(tuple, self._sizes.tolist()))
        if len(set(sides)) == len(set(self._frame_axes)) == 1:
            value = allocate(key, (count, *params.shape, *self._frame_axes[0], *sides[0], *channels), dtype)
            return value, value.reshape(-1, *sides[0], *channels)
        values, pixels = [], []
        for frames, side in zip(_for_each(self._frame_axes, count), _for_each(sides, count), strict=True):
            values.append(allocate(key, (*params.shape, *frames, *side, *channels), dtype))
            pixels.extend(values[-1].reshape(-1, *side, *channels))
        return values, pixels

    def _outputs(self, params: TransformParams, pixels: Any) -> list[Output]:
        rows = np.arange(len(self._owners))
        if not params.shape:
            return [_output(params, self._owners, pixels, rows)]
        # A plan's rows go by clip and frame. In the memory, each clip has its views, and each view its frames.
        views, lengths = params.shape[-1], np.repeat(np.diff(self._offsets) // self._clips, self._clips)
        clips = np.repeat(np.arange(len(lengths)), lengths)
        in_first_view = rows + offsets_of(lengths)[clips] * (views - 1)
        return [
            _output(params, clips * views + view, pixels, in_first_view + view * lengths[clips])
            for view in range(views)
        ]


def _plan_for(media: Media, owners: NDArray, frame_numbers: NDArray) -> RenderPlan:
    """`owners` has the record of each row."""
    has_repeats = len(owners) > len(media.images)
    originals = _originals(owners, frame_numbers) if has_repeats else owners
    stored = media.map(lambda array: array[owners]) if has_repeats and media.frames is None else media
    plan = RenderPlan(
        _flat(stored.images) if stored.images.dtype == object else stored.images, media.sizes[owners], originals
    )
    plan.needed = media.needed()
    if stored.seek_tables is not None:
        plan.seek_tables = _flat(stored.seek_tables)
    if ORIENTATION in media.metadata:
        plan.orientations = media.metadata[ORIENTATION][owners].astype(np.int64)
    if BACKGROUND in media.metadata:
        plan.backgrounds = media.metadata[BACKGROUND][owners].astype(np.int64)
    return plan


def _output(params: TransformParams, chosen: NDArray, pixels: Any, places: NDArray) -> Output:
    ops = None if params.ops is None else params.ops[chosen]
    return Output(pixels, places, params.geometry and params.geometry.of_rows(chosen), ops, params.fill, params.pads)


def _flat(by_record: NDArray) -> list[bytes]:
    return list(chain.from_iterable(by_record.tolist()))


def _for_each(shapes: list[Any], count: int) -> list[Any]:
    return shapes if len(shapes) == count else shapes * count


def _originals(owners: NDArray, numbers: NDArray) -> NDArray:
    """A frame that a record holds twice is decoded once."""
    _, firsts, back = np.unique(owners << 32 | numbers, return_index=True, return_inverse=True)
    return firsts[back]

"""One media field of a batch, from stored bytes to pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.decode import decode_picture, mask_dtype
from packfmt.codecs.render import Cut, cuts_of, needs_no_resizing, render, render_raw
from packfmt.format.schema import Field, Image, Mask, Video, raw_size
from packfmt.reading.selection import Selection
from packfmt.reading.values import undecodable
from packfmt.transforms.crops import Geometry


@dataclass
class Pictures:
    """`stored` has each sample's bytes, or for video a list of them. `chosen` has the frame numbers of those."""

    selection: Selection
    field: Field
    indices: NDArray
    stored: NDArray
    sizes: NDArray
    boxes: Geometry | None
    chosen: NDArray | None

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each sample, once decoded."""
        channels = () if isinstance(self.field, Mask) else (3,)
        sizes = [self.boxes.size] * len(self.stored) if self.boxes else self.sizes.tolist()
        if self.chosen is None:
            return [(*size, *channels) for size in sizes]
        return [(*frames.shape, *size, *channels) for frames, size in zip(self.chosen, sizes, strict=True)]

    @cached_property
    def all_at_once(self) -> bool:
        return (
            isinstance(self.field, Image) and bool(self.field.raw) and (not self.boxes or needs_no_resizing(self.boxes))
        )

    def allocate(self) -> NDArray | list[NDArray]:
        """The memory that `fill` fills: one array if all samples have one shape."""
        dtype = np.result_type(*set(map(mask_dtype, self.stored))) if isinstance(self.field, Mask) else np.uint8
        self._out: Any
        if self.all_at_once:
            self._out = np.empty((len(self.stored), *(self.boxes.size if self.boxes else self.sizes[0]), 3), dtype)
        elif len(set(self.shapes)) == 1:
            self._out = np.empty((len(self.stored), *self.shapes[0]), dtype)
        else:
            self._out = [np.empty(shape, dtype) for shape in self.shapes]
        self._cuts: list[Cut] = cuts_of(self.boxes, self.sizes) if self.boxes and not self.all_at_once else []
        return self._out  # type: ignore[no-any-return]

    def fill(self, start: int, stop: int, is_stopped: Callable[[], bool]) -> None:
        if self.all_at_once:
            self._fill_raw(start, stop)
            return
        for at in range(start, stop):
            if is_stopped():
                return
            try:
                if isinstance(self.field, Video):
                    self._fill_clip(at)
                else:
                    self._fill_one(at, self.stored[at], self._out[at])
            except BadMediaError as error:
                raise undecodable(self.selection, self.indices[at], error) from error

    def _fill_one(self, at: int, data: Any, out: NDArray) -> None:
        if self._cuts:
            render(self.field, data.tobytes() if isinstance(data, np.ndarray) else data, self._cuts[at], out)
        else:
            out[...] = decode_picture(self.field, data, (out.shape[0], out.shape[1]))

    def _fill_clip(self, at: int) -> None:
        frames = self._out[at].reshape(-1, *self._out[at].shape[-3:])
        first_seen: dict[int, int] = {}
        for number, data in enumerate(self.stored[at]):  # a frame that is chosen twice is one object
            if (first := first_seen.setdefault(id(data), number)) == number:
                self._fill_one(at, data, frames[number])
            else:
                frames[number] = frames[first]

    def _fill_raw(self, start: int, stop: int) -> None:
        pixels = self.stored[start:stop]
        if pixels.dtype == object:
            pixels = np.frombuffer(b"".join(pixels.tolist()), np.uint8).reshape(-1, *(raw_size(self.field) or ()), 3)
        if self.boxes:
            render_raw(pixels, self.boxes[start:stop], self._out[start:stop])
        else:
            self._out[start:stop] = pixels

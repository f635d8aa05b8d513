"""The codec of raw pixels, which need no decoding."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.image.encode import encode_png
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.finishing import look_up
from packfmt.codecs.render.native import Form
from packfmt.codecs.render.plan import Output, Patch, RenderPlan
from packfmt.codecs.render.reference import Stored

_MOST_PIXELS_AT_ONCE = 1 << 20  # array operations over many images make copies of them all


class RawCodec(ImageCodec):
    def __init__(self, field: Any) -> None:
        super().__init__(field)
        self._size, self.form = field.raw, Form(field.channels)
        self._at_once = max(_MOST_PIXELS_AT_ONCE // (self._size[0] * self._size[1]), 1)

    def as_file(self, data: bytes) -> bytes:
        return encode_png(self._pixels(data))

    def decode(self, image: Stored, out: NDArray) -> None:
        out[...] = self._pixels(image.data)

    def crop(self, image: Stored, patch: Patch, out: NDArray) -> None:
        self.crop_pixels(self._pixels(image.data), patch, out)

    def renders_at_once(self, plan: RenderPlan) -> bool:
        return len(plan.sizes) <= 2 * self._at_once and all(map(_is_only_copied, plan.outputs))

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        output, *others = plan.outputs
        out, is_simple = output.pixels, not others and self.channels == (3,)
        if core.kernels or not (is_simple and _is_only_copied(output)) or isinstance(out, list) or np.any(output.fill):
            return super().render(plan, rows)
        for start in range(rows.start, rows.stop, self._at_once):
            some = slice(start, min(start + self._at_once, rows.stop))
            images = plan.images[some]
            pixels = np.frombuffer(b"".join(images), np.uint8) if isinstance(images, list) else images
            pixels = pixels.reshape(-1, *self._size, 3)
            cropped = out[some] if plan.lookup_table is None else np.empty(out[some].shape, np.uint8)
            if boxes := output.boxes:
                _crop_all(pixels, boxes.regions[some, :2].astype(np.int64), boxes.flips[some], cropped)
            else:
                cropped[...] = pixels
            if plan.lookup_table is not None:
                look_up(plan.lookup_table, cropped, out[some])
        plan.paths.append((0, rows.stop - rows.start))
        return {}

    def _pixels(self, data: Any) -> NDArray:
        """In RGB."""
        pixels = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8).reshape(*self._size, -1)
        return pixels if self.form == Form.RGB_ROWS else pixels.repeat(3, axis=2)


def _is_only_copied(output: Output) -> bool:
    if output.steps is not None:
        return False
    boxes = output.boxes
    return not boxes or bool((boxes.regions[:, 2:] == boxes.size).all() and not (boxes.regions[:, :2] % 1).any())


def _crop_all(pixels: NDArray, corners: NDArray, flips: NDArray, out: NDArray) -> None:
    """Crop, pad and flip images [N, H, W, 3]. A corner may lie outside its image."""
    count, height, width, _ = pixels.shape
    before = np.maximum(-corners.min(axis=0), 0)
    after = np.maximum(corners.max(axis=0) + out.shape[1:3] - (height, width), 0)
    rows = pixels.reshape(count, height, width * 3)  # NumPy is slow over an innermost axis of 3
    if before.any() or after.any():
        top, left = before
        bottom, right = top + height, left + width
        padded = np.zeros((count, bottom + after[0], (right + after[1]) * 3), np.uint8)
        padded[:, top:bottom, left * 3 : right * 3] = rows
        rows = padded
    corners = corners + before
    out_rows = out.reshape(count, out.shape[1], -1)
    windows = sliding_window_view(rows, out_rows.shape[1:], (1, 2))
    mirrored = np.arange(out_rows.shape[2]).reshape(-1, 3)[::-1].ravel()
    for flip in (False, True):
        chosen = np.flatnonzero(flips == flip)
        cropped = windows[chosen, corners[chosen, 0], corners[chosen, 1] * 3]
        out_rows[chosen] = cropped.take(mirrored, 2, mode="clip") if flip else cropped

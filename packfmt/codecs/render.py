"""Decoding a stored picture straight into its place in a batch, cropped, resized and flipped."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from packfmt.base.arrays import NDArray
from packfmt.codecs.accelerators import simplejpeg
from packfmt.codecs.decode import decode_picture, is_plain_jpeg
from packfmt.codecs.jpeg import cut_rows
from packfmt.codecs.resize import Region, canvas, drop_fourth_byte, resize_ids
from packfmt.format.schema import Field, Mask, raw_size
from packfmt.transforms.crops import Geometry

# A JPEG is decoded at reduced scale only while the resizer has this much left to shrink.
# Less strays more than a grey level from Pillow's result.
_SHRINK_LEFT = 2
_SMALLEST_REDUCED_SIDE = 64


class Cut(NamedTuple):
    """One sample's box, worked out in plain numbers. Rectangles are top, left, height, width."""

    size: tuple[int, int]
    region: Region
    view: tuple[int, int, int, int]
    target: tuple[int, int, int, int]
    flip: bool


def cuts_of(boxes: Geometry, sizes: NDArray) -> list[Cut]:
    regions, targets = boxes.visible(sizes)
    columns = (sizes, regions, boxes.views(regions, sizes), targets)
    return list(map(Cut, *(map(tuple, column.tolist()) for column in columns), boxes.flips.tolist()))


def render(field: Field, data: bytes, cut: Cut, out: NDArray) -> None:
    """Fill `out` with a cut of a stored picture. Raises BadMediaError."""
    top, left, height, width = cut.target
    left = out.shape[1] - left - width if cut.flip else left
    across = slice(None, None, -1 if cut.flip else 1)
    if (height, width) != out.shape[:2]:
        out[...] = 0
        out = out[top : top + height, left : left + width]
        if not out.size:
            return
    if isinstance(field, Mask):
        out[...] = resize_ids(decode_picture(field, data, cut.size), cut.region, (height, width))[:, across]
        return
    memory, stride, view, region = _decode_under(field, data, cut)
    y, x, rows, columns = region
    if (rows, columns) == (height, width) and y % 1 == x % 1 == 0:
        y, x = int(y), int(x)
        pixels = memory[y * stride * 4 : (y + height) * stride * 4].reshape(height, stride, 4)[:, x : x + width]
    else:
        pixels = canvas.resize(memory, stride, view, region, (height, width))
    drop_fourth_byte(pixels.view(np.uint32)[:, across, 0], out)


def _decode_under(field: Field, data: bytes, cut: Cut) -> tuple[NDArray, int, tuple[int, int, int, int], Region]:
    """Decode at least what a cut needs, 4 bytes a pixel. Gives the memory, its width, and the cut's place in it."""
    (height, width), (y, x, rows, columns), (top, left, view_rows, view_columns), target, _ = cut
    if not raw_size(field) and is_plain_jpeg(data, cut.size):
        band, first, band_rows = cut_rows(data, top, top + view_rows, height)
        step = _reduction(data, min(rows / target[2], columns / target[3]), min(band_rows, width))
        band_rows, stride = -(-band_rows // step), -(-width // step)
        memory = canvas.blank(band_rows, stride)
        try:
            shape = simplejpeg.decode_jpeg(
                band, "RGBX", False, False, band_rows * (step > 1), stride * (step > 1), 1, memory, False
            ).shape
        except ValueError:
            shape = None  # the plain path decodes it, or words the error
        if shape == (band_rows, stride, 4):
            top, y = top - first, y - first
            if step == 1:
                return memory, stride, (top, left, view_rows, view_columns), (y, x, rows, columns)
            bottom, right = -(-(top + view_rows) // step), -(-(left + view_columns) // step)
            view = (top // step, left // step, bottom - top // step, right - left // step)
            return memory, stride, view, (y / step, x / step, rows / step, columns / step)
    pixels = decode_picture(field, data, cut.size)[top : top + view_rows, left : left + view_columns]
    return canvas.holding(pixels), view_columns, (0, 0, view_rows, view_columns), (y - top, x - left, rows, columns)


def _reduction(data: bytes, shrink: float, shortest_side: int) -> int:
    """By how much to reduce a JPEG while decoding it, if it is to be `shrink` times smaller in the end."""
    spare = shrink / _SHRINK_LEFT
    if spare < 2 or shortest_side < _SMALLEST_REDUCED_SIDE:
        return 1
    if simplejpeg.decode_jpeg_header(data, strict=False)[3] not in ("444", "420", "Gray"):
        spare /= 2  # libjpeg keeps reduced chroma sharp only where it is subsampled alike in both directions
    return next(step for step in (8, 4, 2, 1) if step <= spare)


def needs_no_resizing(boxes: Geometry) -> bool:
    return bool((boxes.regions[:, 2:] == boxes.size).all() and not (boxes.regions[:, :2] % 1).any())


def render_raw(pixels: NDArray, boxes: Geometry, out: NDArray) -> None:
    """Crop, pad and flip raw pictures [N, H, W, 3] that need no resizing, all at once."""
    count, height, width, _ = pixels.shape
    corners = boxes.regions[:, :2].astype(np.int64)
    before = np.maximum(-corners.min(axis=0), 0)
    after = np.maximum(corners.max(axis=0) + boxes.size - (height, width), 0)
    rows = pixels.reshape(count, height, width * 3)  # NumPy is slow over an innermost axis of 3
    if before.any() or after.any():
        top, left = before
        bottom, right = top + height, left + width
        padded = np.zeros((count, bottom + after[0], (right + after[1]) * 3), np.uint8)
        padded[:, top:bottom, left * 3 : right * 3] = rows
        rows = padded
    corners += before
    out_rows = out.reshape(count, out.shape[1], -1)
    windows = sliding_window_view(rows, out_rows.shape[1:], (1, 2))
    mirrored = np.arange(out_rows.shape[2]).reshape(-1, 3)[::-1].ravel()
    for flip in (False, True):
        chosen = np.flatnonzero(boxes.flips == flip)
        cropped = windows[chosen, corners[chosen, 0], corners[chosen, 1] * 3]
        out_rows[chosen] = cropped.take(mirrored, 2, mode="clip") if flip else cropped

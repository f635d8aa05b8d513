"""One image of a contact sheet, with its record's masks, boxes and keypoints drawn on it."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw

from packfmt.base.arrays import NDArray
from packfmt.fields import Schema


def thumbnail_of(pixels: NDArray, record: Mapping[str, Any], schema: Schema, side: int) -> PIL.Image.Image:
    thumbnail = _Thumbnail(pixels, side)
    for name in (*schema.media, *schema.value_fields):  # masks lie below boxes
        if record.get(name) is not None:
            schema[name].draw(thumbnail, record[name], record)
    return thumbnail.image


class _Thumbnail:
    """The `Sketch` on which fields draw themselves."""

    def __init__(self, pixels: NDArray, side: int) -> None:
        whole = PIL.Image.fromarray(np.broadcast_to(_as_bytes(pixels), (*pixels.shape[:2], 3)))
        self.sides, self._scale = whole.size, side / max(whole.size)
        size = max(1, round(whole.width * self._scale)), max(1, round(whole.height * self._scale))
        self.image = whole.resize(size, PIL.Image.Resampling.BILINEAR)

    def mask(self, ids: NDArray) -> None:
        ids = np.asarray(
            PIL.Image.fromarray(ids.astype(np.int32)).resize(self.image.size, PIL.Image.Resampling.NEAREST)
        )
        self.image.paste(PIL.Image.fromarray(_colours(ids)), mask=PIL.Image.fromarray((ids > 0).astype(np.uint8) * 140))

    def boxes(self, corners: NDArray, labels: NDArray) -> None:
        corners = np.sort(self._scaled(corners), axis=1)
        for box, colour in zip(corners.reshape(-1, 4).tolist(), _colours(labels).tolist(), strict=True):
            PIL.ImageDraw.Draw(self.image).rectangle(box, outline=tuple(colour))

    def points(self, points: NDArray) -> None:
        for x, y in self._scaled(points).tolist():
            PIL.ImageDraw.Draw(self.image).ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), "yellow")

    def _scaled(self, points: NDArray) -> NDArray:
        scaled: NDArray = np.nan_to_num(points * self._scale).clip(0, max(self.image.size) - 1)
        return scaled


def _as_bytes(pixels: NDArray) -> NDArray:
    """Values of a high bit depth have no agreed white, so each image is stretched over its own range."""
    if pixels.dtype == np.uint8:
        return pixels
    finite = pixels[np.isfinite(pixels)]
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0, 1)
    fractions = np.nan_to_num((pixels.astype(np.float64) - low) / (high - low or 1)).clip(0, 1)
    stretched: NDArray = np.rint(255 * fractions).astype(np.uint8)
    return stretched


def _colours(ids: NDArray) -> NDArray:
    values, back = np.unique(ids, return_inverse=True)
    palette = np.array([colorsys.hsv_to_rgb(value * 0.618 % 1, 0.9, 255) for value in values.tolist()], np.uint8)
    return palette[back.reshape(ids.shape)]

"""One image of a contact sheet, with its record's masks, boxes and keypoints drawn on it."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw

from packfmt.base.arrays import NDArray
from packfmt.format.schema import Boxes, Keypoints, Schema, is_media, media_kind
from packfmt.transforms.coordinates import corners_of


def tile_of(pixels: NDArray, record: Mapping[str, Any], schema: Schema, side: int) -> PIL.Image.Image:
    image = PIL.Image.fromarray(np.broadcast_to(_as_bytes(pixels), (*pixels.shape[:2], 3)))
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image = image.resize(size, PIL.Image.Resampling.BILINEAR)
    for name, field in schema.items():
        if is_media(field) and media_kind(field).holds_ids:
            _draw_mask(image, record[name])
    for name, field in schema.items():
        if isinstance(field, Boxes) and record[name] is not None:
            corners = corners_of(field, record[name]) * (size if field.relative else scale)
            _draw_boxes(image, corners, [record[companion] for companion in field.companions])
        elif isinstance(field, Keypoints) and record[name] is not None:
            for x, y in _finite(record[name][record[name][..., 2] > 0, :2] * scale, side).tolist():
                PIL.ImageDraw.Draw(image).ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), "yellow")
    return image


def _as_bytes(pixels: NDArray) -> NDArray:
    """Deep values have no agreed white, so each image is stretched over its own range."""
    if pixels.dtype == np.uint8:
        return pixels
    finite = pixels[np.isfinite(pixels)]
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0, 1)
    shares = np.nan_to_num((pixels.astype(np.float64) - low) / (high - low or 1)).clip(0, 1)
    stretched: NDArray = np.rint(255 * shares).astype(np.uint8)
    return stretched


def _draw_mask(image: PIL.Image.Image, mask: NDArray) -> None:
    ids = np.asarray(PIL.Image.fromarray(mask.astype(np.int32)).resize(image.size, PIL.Image.Resampling.NEAREST))
    image.paste(PIL.Image.fromarray(_colours(ids)), mask=PIL.Image.fromarray((ids > 0).astype(np.uint8) * 140))


def _draw_boxes(image: PIL.Image.Image, corners: NDArray, companions: list[Any]) -> None:
    """The first companion that holds whole numbers gives the colours."""
    numbered = (one for one in companions if isinstance(one, np.ndarray) and one.dtype.kind in "iu")
    labels = next((one for one in numbered if one.shape == (len(corners),)), np.zeros(len(corners), int))
    corners = np.sort(_finite(corners, max(image.size) - 1), axis=1)
    for box, colour in zip(corners.reshape(-1, 4).tolist(), _colours(labels).tolist(), strict=True):
        PIL.ImageDraw.Draw(image).rectangle(box, outline=tuple(colour))


def _finite(points: NDArray, limit: int) -> NDArray:
    clipped: NDArray = np.nan_to_num(points).clip(0, limit)
    return clipped


def _colours(ids: NDArray) -> NDArray:
    values, back = np.unique(ids, return_inverse=True)
    palette = np.array([colorsys.hsv_to_rgb(value * 0.618 % 1, 0.9, 255) for value in values.tolist()], np.uint8)
    return palette[back.reshape(ids.shape)]

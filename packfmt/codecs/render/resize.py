"""Resizing pixels that have been decoded: by the core, which gives Pillow's results, or else by Pillow."""

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray
from packfmt.codecs.render.native import render_pixels
from packfmt.transforms.geometry import Geometry

Region = tuple[float, float, float, float]
"""Top, left, height, width."""


def resize_into(pixels: NDArray, region: Region, interpolation: str, flip: bool, out: NDArray) -> None:
    """Resize a region of RGB pixels to fill `out`, and flip it. The pixels round the region bear on its edge."""
    (height, width, _), size = pixels.shape, (out.shape[0], out.shape[1])
    top, left = max(region[0], 0), max(region[1], 0)
    rows, columns = min(region[2], height - top), min(region[3], width - left)
    geometry = Geometry(np.array([[top, left, rows, columns]], float), np.array([flip]), size, True, interpolation)
    if render_pixels(pixels, out, geometry):
        return
    box, resampling = (left, top, left + columns, top + rows), PIL.Image.Resampling[interpolation.upper()]
    image = PIL.Image.fromarray(pixels).resize(size[::-1], resampling, box)
    out[...] = image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT) if flip else image


def resize_rgb(pixels: NDArray, size: tuple[int, int], interpolation: str = "bilinear") -> NDArray:
    height, width, _ = pixels.shape
    if (height, width) == size:
        return pixels
    out = np.empty((*size, 3), np.uint8)
    resize_into(pixels, (0, 0, height, width), interpolation, False, out)
    return out

"""Resizing pixels of any type that have been decoded: by the core, or else by Pillow."""

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray
from packfmt.codecs.render.native import is_rgb, render_pixels
from packfmt.transforms.geometry import Geometry

Region = tuple[float, float, float, float]
"""Top, left, height, width."""
Box = tuple[float, float, float, float]
"""Left, top, right, bottom, as Pillow has it."""


def resized(pixels: NDArray, size: tuple[int, int], interpolation: str = "bilinear") -> NDArray:
    if pixels.shape[:2] == size:
        return pixels
    out = np.empty((*size, *pixels.shape[2:]), pixels.dtype)
    resize_into(pixels, (0, 0, pixels.shape[0], pixels.shape[1]), interpolation, out)
    return out


def resize_into(pixels: NDArray, region: Region, interpolation: str, out: NDArray) -> None:
    """Resize a region to fill `out`. The pixels round the region bear on its edge."""
    if pixels.ndim == 2:
        pixels, out = pixels[..., None], out[..., None]
    (height, width, channels), size = pixels.shape, (out.shape[0], out.shape[1])
    top, left = max(region[0], 0), max(region[1], 0)
    rows, columns = min(region[2], height - top), min(region[3], width - left)
    geometry = Geometry(np.array([[top, left, rows, columns]], float), np.zeros(1, bool), size, True, interpolation)
    if render_pixels(pixels, out, geometry):
        return
    box = (left, top, left + columns, top + rows)
    if interpolation == "nearest" or ((rows, columns) == size and top % 1 == left % 1 == 0):
        out[...] = pixels[np.ix_(_nearest(height, top, rows, size[0]), _nearest(width, left, columns, size[1]))]
    elif is_rgb(pixels):
        out[...] = _by_pillow(pixels, box, size, interpolation)
    else:
        for channel in range(channels):  # Pillow has only one channel of floats
            floats = _by_pillow(pixels[..., channel].astype(np.float32), box, size, interpolation)
            out[..., channel] = nearest_values(floats, out.dtype)


def nearest_values(floats: NDArray, dtype: np.dtype[np.generic]) -> NDArray:
    """Rounded, and within what the dtype holds. Infinities and NaN stay."""
    if dtype.kind == "f":
        largest = np.finfo(dtype.name).max
        clipped: NDArray = np.where(np.isinf(floats), floats, floats.clip(-largest, largest))
        return clipped
    limits = np.iinfo(dtype.name)
    rounded: NDArray = np.rint(floats).clip(limits.min, limits.max)
    return rounded


def _nearest(side: int, start: float, length: float, count: int) -> NDArray:
    """The places that Pillow picks on one axis, so that ties fall as they do in torchvision."""
    places = PIL.Image.fromarray(np.arange(side, dtype=np.int32)[None])
    return np.asarray(places.resize((count, 1), PIL.Image.Resampling.NEAREST, (start, 0, start + length, 1))).ravel()


def _by_pillow(pixels: NDArray, box: Box, size: tuple[int, int], interpolation: str) -> NDArray:
    """The order of the passes is that of core/render/resize.c, whichever Pillow's version would choose."""
    image, resampling = PIL.Image.fromarray(pixels), PIL.Image.Resampling[interpolation.upper()]
    (left, top, right, bottom), (height, width) = box, size
    if interpolation != "bilinear" and image.height - height > max(2 * (image.width - width), 0):
        image = image.resize((image.width, height), resampling, (0, top, image.width, bottom))
        return np.asarray(image.resize((width, height), resampling, (left, 0, right, height)))
    image = image.resize((width, image.height), resampling, (left, 0, right, image.height))
    return np.asarray(image.resize((width, height), resampling, (0, top, width, bottom)))

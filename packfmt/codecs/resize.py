"""Resizing as Pillow does it, in a fifth of the time and without the GIL."""

import threading

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray
from packfmt.base.text import MIB
from packfmt.codecs.accelerators import resizer

Region = tuple[float, float, float, float]
"""Top, left, height, width."""

_KEPT_BYTES = 16 * MIB


class Canvas(threading.local):
    """Each thread's reusable memory for pictures of 4 bytes a pixel, which is how the resizer takes them."""

    def __init__(self) -> None:
        if resizer:
            self._resizer = resizer.Resizer()
            self._options = resizer.ResizeOptions(resizer.ResizeAlg.convolution(resizer.FilterType.bilinear))
        self._source = np.empty(0, np.uint8)
        self._resized = np.empty((0, 0, 4), np.uint8)
        self._resized_image = PIL.Image.Image()

    def blank(self, height: int, width: int) -> NDArray:
        """Flat memory for a picture, with a spare row so that a view of any part of it can be described."""
        size = (height + 1) * width * 4
        if size > _KEPT_BYTES:
            return np.empty(size, np.uint8)
        if size > len(self._source):
            self._source = np.empty(size, np.uint8)
        return self._source

    def resize(
        self, memory: NDArray, stride: int, view: tuple[int, int, int, int], region: Region, size: tuple[int, int]
    ) -> NDArray:
        """Resize a region of a picture `stride` pixels wide, using no pixel outside `view`.

        The result, [H, W, 4], is valid until this thread's next call.
        """
        top, left, height, width = view
        # Pillow wraps memory without a copy only in some modes; CMYK is the one with no meaning for alpha.
        pixels = memory[(top * stride + left) * 4 :]
        source = PIL.Image.frombuffer("CMYK", (width, height), pixels, "raw", "CMYK", stride * 4, 1)
        y, x = max(region[0] - top, 0), max(region[1] - left, 0)
        rows, columns = min(region[2], height - y), min(region[3], width - x)
        if not resizer:
            return np.asarray(source.resize(size[::-1], PIL.Image.Resampling.BILINEAR, (x, y, x + columns, y + rows)))
        if self._resized.shape[:2] != size:
            self._resized = np.empty((*size, 4), np.uint8)
            self._resized_image = PIL.Image.frombuffer("CMYK", size[::-1], self._resized, "raw", "CMYK", 0, 1)
            self._resized_image.readonly = 0
        options = self._options
        if region != view:
            options = options.copy()
            options.crop_box = resizer.CropBox(x, y, columns - 1e-9, rows - 1e-9)
        self._resizer.resize_pil(source, self._resized_image, options)
        return self._resized

    def place(
        self, memory: NDArray, stride: int, view: tuple[int, int, int, int], region: Region, flip: bool, out: NDArray
    ) -> None:
        """Resize as `resize` does, and flip, into RGB pixels."""
        (height, width, _), (y, x, rows, columns) = out.shape, region
        if (rows, columns) == (height, width) and y % 1 == x % 1 == 0:
            y, x = int(y), int(x)
            pixels = memory[y * stride * 4 : (y + height) * stride * 4].reshape(height, stride, 4)[:, x : x + width]
        else:
            pixels = self.resize(memory, stride, view, region, (height, width))
        drop_fourth_byte(pixels.view(np.uint32)[:, :: -1 if flip else 1, 0], out)

    def place_rgb(self, rgb: NDArray, region: Region, flip: bool, out: NDArray) -> None:
        height, width, _ = rgb.shape
        memory = self.blank(height, width)
        copy_rgb(rgb, memory[: height * width * 4].reshape(height, width, 4))
        self.place(memory, width, (0, 0, height, width), region, flip, out)


canvas = Canvas()


def copy_rgb(source: NDArray, out: NDArray) -> None:
    """NumPy copies a plane at a time several times as fast as it copies runs of three bytes."""
    out[..., 0] = source[..., 0]
    out[..., 1] = source[..., 1]
    out[..., 2] = source[..., 2]


def drop_fourth_byte(pixels: NDArray, out: NDArray) -> None:
    """Copy uint32 [H, W] into uint8 [H, W, 3]."""
    words = pixels.ravel()
    channels = words.view(np.uint8).reshape(*pixels.shape, 4)
    if not out.flags.c_contiguous:
        copy_rgb(channels, out)
        return
    # Words written three bytes apart: each overwrites the spare byte of the one before. One pass instead of three.
    np.ndarray(len(words) - 1, np.uint32, out, 0, 3)[...] = words[:-1]
    out[-1, -1] = channels[-1, -1, :3]


def resize_rgb(rgb: NDArray, size: tuple[int, int]) -> NDArray:
    height, width, _ = rgb.shape
    if (height, width) == size:
        return rgb
    out = np.empty((*size, 3), np.uint8)
    canvas.place_rgb(rgb, (0, 0, height, width), False, out)
    return out

"""Resizing, augmenting and normalising RGB pixels that have been decoded: by the core, or else by Pillow."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageEnhance, ImageOps

from packfmt.base.arrays import NDArray
from packfmt.codecs.render.native import render_pixels
from packfmt.transforms.geometry import INTERPOLATIONS, Geometry
from packfmt.transforms.ops import COLOUR_AT, INTERPOLATION_AT, Op

_ENHANCERS = {
    Op.BRIGHTNESS: ImageEnhance.Brightness,
    Op.CONTRAST: ImageEnhance.Contrast,
    Op.SATURATION: ImageEnhance.Color,
    Op.SHARPNESS: ImageEnhance.Sharpness,
}
Region = tuple[float, float, float, float]
"""Top, left, height, width."""


def finish(pixels: NDArray, ops: NDArray | None, lookup_table: NDArray | None, out: NDArray) -> None:
    if render_pixels(pixels, out, ops=ops, lookup_table=lookup_table):
        return
    if ops is not None:
        image = PIL.Image.fromarray(pixels)
        for op in ops.tolist():
            image = _augmented(image, op)
        pixels = np.asarray(image)
    pixels = luma_of(pixels) if out.shape[-1] == 1 else pixels
    if lookup_table is None:
        out[...] = pixels
    else:
        for channel, table in enumerate(lookup_table):
            out[..., channel] = table.take(pixels[..., channel])


def luma_of(pixels: NDArray) -> NDArray:
    """[H, W, 1]."""
    return np.asarray(PIL.Image.fromarray(pixels).convert("L"))[..., None]


def _augmented(image: PIL.Image.Image, op: Sequence[float]) -> PIL.Image.Image:
    kind, number = Op(int(op[0])), op[1]
    match kind:
        case Op.NOTHING:
            return image
        case Op.HUE:
            hue, *others = image.convert("HSV").split()
            shifted = hue.point([(value + int(number * 255)) % 256 for value in range(256)])
            return PIL.Image.merge("HSV", [shifted, *others]).convert("RGB")
        case Op.GREY:
            return image.convert("L").convert("RGB")
        case Op.SOLARIZE:
            return ImageOps.solarize(image, int(np.ceil(number)))
        case Op.POSTERIZE:
            return ImageOps.posterize(image, int(number))
        case Op.AUTOCONTRAST:
            return ImageOps.autocontrast(image)
        case Op.EQUALIZE:
            return ImageOps.equalize(image)
        case Op.BLUR:
            across = _blurred_down(np.asarray(image, np.float32).swapaxes(0, 1), number, int(op[2])).swapaxes(0, 1)
            return PIL.Image.fromarray(np.rint(_blurred_down(across, number, int(op[3]))).astype(np.uint8))
        case Op.AFFINE:
            resampling = PIL.Image.Resampling[INTERPOLATIONS[int(op[INTERPOLATION_AT])].upper()]
            colour = tuple(int(op[COLOUR_AT]).to_bytes(3, "big"))
            return image.transform(image.size, PIL.Image.Transform.AFFINE, op[1:7], resampling, fillcolor=colour)
    return _ENHANCERS[kind](image).enhance(number)


def _blurred_down(pixels: NDArray, sigma: float, taps: int) -> NDArray:
    """Pillow's own blur only comes near to a Gaussian, and has no kernel size."""
    radius = min(taps // 2, int(5 * sigma) + 1)  # the rest changes no pixel
    weights = np.exp(-((np.arange(-radius, radius + 1) / sigma) ** 2) / 2)
    padded, blurred = np.pad(pixels, ((radius, radius), (0, 0), (0, 0)), "reflect"), np.zeros(pixels.shape, np.float32)
    for tap, weight in enumerate((weights / weights.sum()).tolist()):
        blurred += weight * padded[tap : tap + len(pixels)]
    return blurred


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

"""Augmenting and normalising pixels that have been cropped: by the core, or else by Pillow and NumPy."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import PIL.Image
from PIL import ImageEnhance, ImageOps

from packfmt.base.arrays import NDArray
from packfmt.codecs.render.native import is_rgb, render_pixels
from packfmt.codecs.render.resizing import nearest_values
from packfmt.transforms.geometry import INTERPOLATIONS
from packfmt.transforms.ops import COLOUR_AT, INTERPOLATION_AT, Op

_ENHANCERS = {
    Op.BRIGHTNESS: ImageEnhance.Brightness,
    Op.CONTRAST: ImageEnhance.Contrast,
    Op.SATURATION: ImageEnhance.Color,
    Op.SHARPNESS: ImageEnhance.Sharpness,
}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def finish(pixels: NDArray, ops: NDArray | None, lookup_table: NDArray | None, out: NDArray) -> None:
    """Colours come in RGB. Any other pixels come with ops, and have the type of `out`."""
    if render_pixels(pixels, out, ops=ops, lookup_table=lookup_table):
        return
    if ops is not None and not is_rgb(pixels):
        with np.errstate(all="ignore"):
            out[...] = nearest_values(reduce(_augmented_values, ops.tolist(), pixels.astype(np.float32)), out.dtype)
        return
    if ops is not None:
        pixels = np.asarray(reduce(_augmented, ops.tolist(), PIL.Image.fromarray(pixels)))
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
            return PIL.Image.fromarray(np.rint(_blurred(np.asarray(image, np.float32), op)).astype(np.uint8))
        case Op.AFFINE:
            resampling = PIL.Image.Resampling[INTERPOLATIONS[int(op[INTERPOLATION_AT])].upper()]
            colour = tuple(int(op[COLOUR_AT]).to_bytes(3, "big"))
            return image.transform(image.size, PIL.Image.Transform.AFFINE, op[1:7], resampling, fillcolor=colour)
    return _ENHANCERS[kind](image).enhance(number)


def _augmented_values(values: NDArray, op: Sequence[float]) -> NDArray:
    """`Augmentation.suits` allows only the ops that need no agreed white."""
    kind, number, has_colours = Op(int(op[0])), np.float32(op[1]), values.shape[2] == 3
    if kind == Op.BLUR:
        return _blurred(values, op)
    if kind == Op.BRIGHTNESS:
        return values * number
    base = (values @ _LUMA)[..., None] if has_colours else values
    if kind == Op.CONTRAST:
        base = np.ma.masked_invalid(base).mean(axis=(0, 1), dtype=np.float64).filled(0).astype(np.float32)
    elif not (has_colours and kind in (Op.SATURATION, Op.GREY)):
        return values
    return base + number * (values - base)  # the number of GREY is 0


def _blurred(values: NDArray, op: Sequence[float]) -> NDArray:
    sigma, width, height = op[1:4]
    return _blurred_down(_blurred_down(values.swapaxes(0, 1), sigma, int(width)).swapaxes(0, 1), sigma, int(height))


def _blurred_down(pixels: NDArray, sigma: float, taps: int) -> NDArray:
    """Pillow's own blur only comes near to a Gaussian, and has no kernel size."""
    radius = min(taps // 2, int(5 * sigma) + 1)  # the rest changes no pixel
    weights = np.exp(-((np.arange(-radius, radius + 1) / sigma) ** 2) / 2)
    padded, blurred = np.pad(pixels, ((radius, radius), (0, 0), (0, 0)), "reflect"), np.zeros(pixels.shape, np.float32)
    for tap, weight in enumerate((weights / weights.sum()).tolist()):
        blurred += weight * padded[tap : tap + len(pixels)]
    return blurred

"""Showing transparent pixels over a background. The index keeps that as 0xFFRRGGBB, and 0 where alpha is ignored."""

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray

WHITE = (255, 255, 255)


def background_code(colour: tuple[int, int, int]) -> int:
    return int.from_bytes(bytes([255, *colour]), "big")


def is_opaque(rgba: PIL.Image.Image) -> bool:
    return rgba.getchannel("A").getextrema()[0] == 255


def flattened(rgba: PIL.Image.Image, background: int) -> NDArray:
    """In RGB."""
    if background:
        _, red, green, blue = background.to_bytes(4, "big")
        rgba = PIL.Image.alpha_composite(PIL.Image.new("RGBA", rgba.size, (red, green, blue, 255)), rgba)
    return np.asarray(rgba.convert("RGB"))

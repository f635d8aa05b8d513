"""Pixels as a file that other programs open."""

from packfmt.base.arrays import NDArray
from packfmt.codecs.image.bands import encode_npy, encode_tiff
from packfmt.codecs.image.png import encode_png, png_can_hold


def file_of(pixels: NDArray, suffix: str) -> bytes:
    """A PNG, or a TIFF where that cannot hold them. What came from a TIFF or a .npy file becomes one again."""
    if suffix == ".npy":
        return encode_npy(pixels)
    return encode_png(pixels) if png_can_hold(pixels) and suffix not in (".tif", ".tiff") else encode_tiff(pixels)

"""EXIF's orientations, 1 to 8: how the pixels of a file are turned and mirrored to be upright. 0 is the same as 1."""

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray

ORIENTATION = 274
STEPS = np.array([(number >= 5, number in (3, 4, 7, 8), number in (2, 3, 6, 7)) for number in range(9)])
"""For each orientation: whether rows become columns, and then whether the rows and the columns are reversed."""

Size = tuple[int, int]


def exif_orientation(image: PIL.Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these whenever it loads one
        return 1
    if image.format == "PNG":  # its EXIF may follow the pixels, and damage in those must not be passed over below
        image.load()
    try:
        orientation = image.getexif().get(ORIENTATION, 1)
    except Exception:  # damaged EXIF does not make the image unusable
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def upright(pixels: NDArray, orientation: int) -> NDArray:
    """A view of the pixels."""
    is_sideways, reverses_rows, reverses_columns = STEPS[orientation]
    if is_sideways:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if reverses_rows else 1, :: -1 if reverses_columns else 1]


def on_stored(rectangles: NDArray, sizes: NDArray, orientations: NDArray) -> NDArray:
    """From rectangles [N, 4] in upright images of `sizes`, the same pixels in their files."""
    corners, extents, steps = rectangles[:, :2], rectangles[:, 2:], STEPS[orientations]
    corners = np.where(steps[:, 1:], np.maximum(sizes - corners - extents, 0), corners)
    return np.where(steps[:, :1], np.hstack([corners[:, ::-1], extents[:, ::-1]]), np.hstack([corners, extents]))


def turned_size(size: Size, orientation: int) -> Size:
    """From the stored height and width to the upright ones, or back."""
    return (size[1], size[0]) if orientation >= 5 else size


def undoing(orientation: int) -> int:
    """The orientation that leads back. All but the quarter turns undo themselves."""
    return {6: 8, 8: 6}.get(orientation, orientation)

"""Moving boxes and keypoints as their image moves. A pixel's centre lies at 0.5, so a flip takes x to width - x."""

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.format.schema import Boxes, Keypoints
from packfmt.transforms.geometry import Geometry

_THINNEST = 1e-3  # in pixels; float32 could round a thinner box to nothing


def corners_of(field: Boxes, boxes: NDArray) -> NDArray:
    """[K, 2, 2]: the x and y of each box's top left and bottom right, in the field's unit."""
    first, second = boxes[:, :2].astype(np.float64), boxes[:, 2:]
    if field.format == "xyxy":
        return np.stack([first, second], axis=1)
    start = first - second / 2 if field.format == "cxcywh" else first
    return np.stack([start, start + second], axis=1)


def _boxes_of(field: Boxes, corners: NDArray) -> NDArray:
    start, stop = corners.min(axis=1), corners.max(axis=1)  # a flip swaps them
    first = (start + stop) / 2 if field.format == "cxcywh" else start
    return np.hstack([first, stop if field.format == "xyxy" else stop - start]).astype(field.dtype)


def cropped_boxes(field: Boxes, boxes: NDArray, sizes: NDArray, geometry: Geometry | None) -> tuple[NDArray, NDArray]:
    """The clipped boxes, and which are still in the image. Each argument has a row for each box."""
    sides = sizes[:, None, ::-1]
    corners = (corners_of(field, boxes) * (sides if field.relative else 1)).clip(0, sides)
    if geometry:
        sides = np.array(geometry.size[::-1])
        corners = _cropped(corners, geometry).clip(0, sides)
    stays = (abs(corners[:, 1] - corners[:, 0]) > _THINNEST).all(axis=1)
    return _boxes_of(field, corners / sides if field.relative else corners), stays


def cropped_keypoints(field: Keypoints, points: NDArray, sizes: NDArray, geometry: Geometry | None) -> NDArray:
    """`points` is [K, P, 3], and the others have a row for each K."""
    moved = points.copy()
    is_inside = _is_inside(points[..., :2], sizes[:, None, ::-1])
    if geometry:
        moved[..., :2] = _cropped(points[..., :2], geometry)
        is_inside &= _is_inside(moved[..., :2], np.array(geometry.size[::-1]))
    moved[~is_inside, 2] = 0
    if geometry:
        moved[geometry.flips] = _with_sides_swapped(field, moved[geometry.flips])
    return moved


def as_stored(
    field: Boxes | Keypoints, values: NDArray, original: tuple[int, int], size: tuple[int, int], orientation: int
) -> NDArray:
    """For an image that was turned by an EXIF `orientation`, which made it `original`, and then resized to `size`."""
    if isinstance(field, Boxes):
        before, after = ((1, 1), (1, 1)) if field.relative else (original, size)
        return _boxes_of(field, _turned(corners_of(field, values), before, after, orientation))
    moved = np.concatenate([_turned(values[..., :2], original, size, orientation), values[..., 2:]], axis=-1)
    return (_with_sides_swapped(field, moved) if orientation in (2, 4, 5, 7) else moved).astype(field.dtype)


def _turned(points: NDArray, before: tuple[int, int], after: tuple[int, int], orientation: int) -> NDArray:
    points, sides = points[..., ::-1] if orientation >= 5 else points, np.array(before[::-1])
    is_reversed = (orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8))
    turned: NDArray = np.where(is_reversed, sides - points, points) * after[::-1] / sides
    return turned


def _cropped(points: NDArray, geometry: Geometry) -> NDArray:
    corners, extents = geometry.regions[:, None, 1::-1], geometry.regions[:, None, :1:-1]
    moved: NDArray = (points - corners) * geometry.size[::-1] / extents
    moved[geometry.flips, :, 0] = geometry.size[1] - moved[geometry.flips, :, 0]
    return moved


def _is_inside(points: NDArray, sides: NDArray) -> NDArray:
    return np.asarray(((points >= 0) & (points <= sides)).all(axis=-1))


def _with_sides_swapped(field: Keypoints, points: NDArray) -> NDArray:
    order = np.arange(points.shape[1])
    for left, right in field.flip_pairs if points.size else ():
        order[left], order[right] = right, left
    return points[:, order]

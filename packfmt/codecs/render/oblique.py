"""The reference path for a patch that is rotated or sheared. core/render/oblique.c does the same."""

import math
from collections.abc import Iterator

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.codecs.render.patches import Patch
from packfmt.codecs.render.resizing import nearest_values
from packfmt.transforms.geometry import INTERPOLATIONS

_PLAIN_FILTER_BELOW = 1.25


def draw_oblique(pixels: NDArray, patch: Patch, out: NDArray) -> NDArray:
    """Writes only the pixels of `out` whose centres lie within the patch's limits, and gives a mask of those."""
    assert patch.matrix is not None
    rows, columns = np.indices(out.shape[:2]) + 0.5
    xs, ys = (across * columns + (down * rows + shift) for across, down, shift in patch.matrix.tolist())
    top, left, bottom, right = patch.limits
    is_inside: NDArray = (xs >= left) & (xs < right) & (ys >= top) & (ys < bottom)
    xs, ys = xs[is_inside], ys[is_inside]
    if patch.interpolation == "nearest":
        out[is_inside] = pixels[ys.astype(int), xs.astype(int)]
        return is_inside
    sums = np.zeros((len(xs), pixels.shape[2]), np.float32)
    across_taps = list(_taps(xs, patch.matrix[0], pixels.shape[1], patch.interpolation))
    for row, row_weights in _taps(ys, patch.matrix[1], pixels.shape[0], patch.interpolation):
        for column, column_weights in across_taps:
            weights = (row_weights * column_weights)[:, None]
            sums += weights * np.where(weights, pixels[row, column], 0)
    out[is_inside] = nearest_values(sums, out.dtype)
    return is_inside


def _taps(centres: NDArray, factors: NDArray, side: int, interpolation: str) -> Iterator[tuple[NDArray, NDArray]]:
    """For each tap of the filter on one axis: the pixel for every centre, and its weight."""
    shrink = math.hypot(factors[0], factors[1])
    stretch = 1 if shrink < _PLAIN_FILTER_BELOW else shrink
    reach = INTERPOLATIONS.index(interpolation) * stretch
    places = (centres - reach + 0.5).clip(0).astype(int) + np.arange(min(math.ceil(2 * reach), side))[:, None]
    weights = _weights(abs(places + 0.5 - centres) / stretch, interpolation) * (places < side)
    return zip(places.clip(max=side - 1), (weights / weights.sum(axis=0)).astype(np.float32), strict=True)


def _weights(x: NDArray, interpolation: str) -> NDArray:
    if interpolation == "bilinear":
        return np.asarray(np.maximum(1 - x, 0))
    if interpolation == "lanczos":
        return np.where(x < 3, np.sinc(x) * np.sinc(x / 3), 0)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((-0.5 * x + 2.5) * x - 4) * x + 2, 0))

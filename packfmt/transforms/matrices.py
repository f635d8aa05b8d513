"""Affine maps of points (x, y), as arrays [..., 2, 3]. A pixel's centre lies at 0.5."""

import numpy as np

from packfmt.base.arrays import NDArray


def scaling(factors: NDArray, shifts: NDArray | float = 0) -> NDArray:
    """From factors and shifts [..., 2], for x and y."""
    matrices = np.zeros((*np.shape(factors), 3))
    matrices[..., [0, 1], [0, 1]], matrices[..., 2] = factors, shifts
    return matrices


def composed(outer: NDArray, inner: NDArray) -> NDArray:
    """What `inner` does, and then `outer`."""
    matrices: NDArray = outer[..., :1] * inner[..., :1, :] + outer[..., 1:2] * inner[..., 1:, :]
    matrices[..., 2] += outer[..., 2]
    return matrices


def determinants(matrices: NDArray) -> NDArray:
    products: NDArray = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]
    return products


def inverted(matrices: NDArray) -> NDArray:
    (a, b, x), (c, d, y) = np.moveaxis(matrices, (-2, -1), (0, 1))
    adjugates = np.array([[d, -b, b * y - d * x], [-c, a, c * x - a * y]])
    inverses: NDArray = np.moveaxis(adjugates / determinants(matrices), (0, 1), (-2, -1))
    return inverses


def between_scales(matrices: NDArray, sizes: NDArray, other_sizes: NDArray) -> NDArray:
    """The same maps within images of other heights and widths."""
    factors = (other_sizes / sizes)[..., ::-1]
    return matrices if (factors == 1).all() else composed(scaling(factors), composed(matrices, scaling(1 / factors)))


def applied(matrices: NDArray, points: NDArray) -> NDArray:
    """To points [N, P, 2]. The last digits are only noise, which could put a point on an edge outside it."""
    columns = matrices[:, None]
    moved: NDArray = points[..., :1] * columns[..., 0] + points[..., 1:] * columns[..., 1] + columns[..., 2]
    return moved.round(9) + 0.0  # without -0

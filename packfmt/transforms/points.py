"""Where the points of an image go when it is cropped, resized or turned. A pixel's centre lies at 0.5."""

from dataclasses import dataclass, replace

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.transforms.geometry import Geometry


@dataclass(frozen=True)
class PointMap:
    """From source images to results. Each array has a row for each image, and holds x and then y."""

    source_sides: NDArray
    sides: NDArray
    corners: NDArray
    extents: NDArray
    """With `corners`, the region that fills the result."""
    flips: NDArray
    transposes: bool = False
    """Whether x and y change places before all else."""
    clips: bool = True
    """Whether what lies outside the image is to go. A loader clips, and a build keeps all that it is given."""

    @classmethod
    def of_crop(cls, sizes: NDArray, geometry: Geometry | None) -> "PointMap":
        """`sizes` are heights and widths. Without a geometry, the points stay where they are."""
        sides = sizes[:, ::-1]
        flips = np.zeros(sides.shape, bool)
        if geometry is None:
            return cls(sides, sides, np.zeros(sides.shape), sides, flips)
        flips[:, 0] = geometry.flips
        regions = geometry.regions
        return cls(
            sides, np.broadcast_to(geometry.size[::-1], sides.shape), regions[:, 1::-1], regions[:, :1:-1], flips
        )

    @classmethod
    def of_storing(cls, orientation: int, turned_size: tuple[int, int], size: tuple[int, int]) -> "PointMap":
        """For one image that an EXIF orientation makes `turned_size`, and that is then resized to `size`."""
        transposes = orientation >= 5
        extents = np.array([turned_size[::-1]])
        return cls(
            source_sides=extents[:, ::-1] if transposes else extents,
            sides=np.array([size[::-1]]),
            corners=np.zeros((1, 2)),
            extents=extents,
            flips=np.array([(orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8))]),
            transposes=transposes,
            clips=False,
        )

    @property
    def mirrors(self) -> NDArray:
        """For each row, whether left and right change places."""
        mirrors: NDArray = self.flips[:, 0] ^ self.flips[:, 1] ^ self.transposes
        return mirrors

    def of_rows(self, rows: NDArray) -> "PointMap":
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def apply(self, points: NDArray) -> NDArray:
        """`points` is [N, P, 2]: any number of points in each row's image."""
        if self.transposes:
            points = points[..., ::-1]
        sides = self.sides[:, None]
        moved = (points - self.corners[:, None]) * sides / self.extents[:, None]
        return np.asarray(np.where(self.flips[:, None], sides - moved, moved))

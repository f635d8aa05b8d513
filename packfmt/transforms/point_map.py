"""Where an image's points go: in a build's resizing, a crop or an augmentation."""

from dataclasses import dataclass, replace

from packfmt.base.arrays import NDArray
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.matrices import applied, determinants, inverted


@dataclass(frozen=True)
class PointMap:
    """From source images to results. Each array has a row for each, and sides are width and height."""

    source_sides: NDArray
    sides: NDArray
    matrices: NDArray
    clips: bool = True
    """Whether what lies outside the image is to go. A loader clips, and a build keeps all that it is given."""
    shortest_side: float = 0
    """Of the objects that stay."""

    @classmethod
    def of(cls, sizes: NDArray, geometry: Geometry) -> "PointMap":
        """`sizes` are the heights and widths of the geometry's images."""
        return cls(sizes[:, ::-1], geometry.sizes[:, ::-1], inverted(geometry.matrices))

    @classmethod
    def within(cls, sizes: NDArray, matrices: NDArray) -> "PointMap":
        """For images that keep their sizes. The matrices lead back from the results."""
        return cls(sizes[:, ::-1], sizes[:, ::-1], inverted(matrices))

    @property
    def mirrors(self) -> NDArray:
        """For each row, whether left and right change places."""
        return determinants(self.matrices) < 0

    def of_rows(self, rows: NDArray) -> "PointMap":
        return replace(self, source_sides=self.source_sides[rows], sides=self.sides[rows], matrices=self.matrices[rows])

    def apply(self, points: NDArray) -> NDArray:
        """`points` is [N, P, 2]: any number of points (x, y) in each row's image."""
        return applied(self.matrices, points)

"""What a crop draws: where each result lies in its image, and where the image's points go."""

from dataclasses import dataclass, replace

import numpy as np

from packfmt.base.arrays import NDArray

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")  # as the core numbers them
_REACHES = {"nearest": 0, "bilinear": 1, "bicubic": 2}


@dataclass(frozen=True)
class Geometry:
    """For each sample, the region of its image that fills `size`. What lies outside the image is padding."""

    regions: NDArray
    """float64 [N, 4]: top, left, height, width."""
    flips: NDArray
    size: tuple[int, int]
    resized_first: bool = False
    """Whether pixels just outside a region bear on its edge, as when an image is resized and then cropped."""
    interpolation: str = "bilinear"

    def as_array(self) -> NDArray:
        """The batch's `crop_box`."""
        corner = np.rint(self.regions[:, :2])
        extent = np.maximum(np.rint(self.regions[:, :2] + self.regions[:, 2:]) - corner, 1)
        return np.column_stack([corner, extent, self.flips]).astype(np.int32)

    def of_rows(self, rows: NDArray | slice) -> "Geometry":
        return replace(self, regions=self.regions[rows], flips=self.flips[rows])

    def visible(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        """The part of each region inside its image, and the whole pixels of the output that it fills."""
        corner, extent = self.regions[:, :2], self.regions[:, 2:]
        start, stop = corner.clip(0, sizes), (corner + extent).clip(0, sizes)
        out_start, out_stop = (np.rint((edge - corner) * self.size / extent).astype(np.int64) for edge in (start, stop))
        return np.hstack([start, stop - start]), np.hstack([out_start, out_stop - out_start])

    def views(self, regions: NDArray, sizes: NDArray) -> NDArray:
        """The whole pixels that resizing the `visible` regions may use."""
        reach = _REACHES[self.interpolation]
        margin = reach * np.maximum(self.regions[:, 2:] / self.size, 1) if self.resized_first else 0
        start = np.floor(regions[:, :2] - margin).clip(0, sizes - 1)
        stop = np.ceil(regions[:, :2] + regions[:, 2:] + margin).clip(start + 1, sizes)
        return np.hstack([start, stop - start]).astype(np.int64)


@dataclass(frozen=True)
class PointMap:
    """From source images to results. Each array has a row of x and y for each. A pixel's centre lies at 0.5."""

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

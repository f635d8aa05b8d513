"""What a crop draws: where each result lies in its image."""

from dataclasses import dataclass, replace

import numpy as np

from packfmt.base.arrays import NDArray

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")  # as the core numbers them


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

    def scaled(self, factors: NDArray) -> "Geometry":
        """The same boxes on images whose [height, width] are `factors` times as large."""
        return replace(self, regions=self.regions * np.tile(factors, 2))

    def visible(self, sizes: NDArray) -> tuple[NDArray, NDArray]:
        """The part of each region inside its image, and the whole pixels of the output that it fills."""
        corner, extent = self.regions[:, :2], self.regions[:, 2:]
        start, stop = corner.clip(0, sizes), (corner + extent).clip(0, sizes)
        out_start, out_stop = (np.rint((edge - corner) * self.size / extent).astype(np.int64) for edge in (start, stop))
        return np.hstack([start, stop - start]), np.hstack([out_start, out_stop - out_start])

    def views(self, regions: NDArray, sizes: NDArray) -> NDArray:
        """The whole pixels that resizing the `visible` regions may use."""
        reach = 2 if self.interpolation == "bicubic" else 1
        margin = reach * np.maximum(self.regions[:, 2:] / self.size, 1) if self.resized_first else 0
        start = np.floor(regions[:, :2] - margin).clip(0, sizes - 1)
        stop = np.ceil(regions[:, :2] + regions[:, 2:] + margin).clip(start + 1, sizes)
        return np.hstack([start, stop - start]).astype(np.int64)

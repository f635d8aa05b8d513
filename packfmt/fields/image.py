"""Images: colour or grey, of 8 bits, 16 bits or floats."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.fields.array import parse_dtype, stored_dtype
from packfmt.fields.media import MediaField
from packfmt.fields.protocol import Field
from packfmt.fields.registry import register_field
from packfmt.fields.value import ValueField
from packfmt.transforms.crops import Crop

PIXEL_DTYPES = ("uint8", "uint16", "float32")


@register_field("image", feature="pixel_types")
@dataclass(frozen=True, repr=False)
class Image(MediaField):
    """An image, read as [H, W, channels]. With `raw=(H, W)` it is stored as pixels of that size.

    One channel of uint8 is the image's luma. Images of uint16 and float32 keep their values.
    """

    raw: tuple[int, int] | None = None
    _: KW_ONLY
    channels: int = 3
    dtype: Any = "uint8"
    codec: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(channels=whole_number("channels", self.channels), dtype=parse_dtype(self.dtype).name)
        if self.channels not in (1, 3):
            raise UsageError(f"channels must be 1 or 3, not {self.channels}. For more, use several Image fields.")
        one_of("An image's dtype", self.dtype, PIXEL_DTYPES)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | ({} if self.is_rgb else {"channels": self.channels, "dtype": self.dtype})

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Image":
        dtype = stored_dtype(entry.get("dtype", "uint8"))
        return cls(entry.get("raw"), channels=entry.get("channels", 3), dtype=dtype, codec=entry.get("codec"))

    @property
    def default_codec(self) -> str:
        return super().default_codec if self.dtype == "uint8" else "lossless"

    @property
    def required_features(self) -> list[str]:
        """RGB is in the format's first version."""
        return [feature for feature in super().required_features if feature != self.feature or not self.is_rgb]

    def default_interpolation(self, primary: MediaField) -> str | None:
        """Nearest for a depth map or the like beside another kind of image, since blending would invent values."""
        is_like_primary = (self.channels, self.dtype) == (primary.channels, primary.dtype)
        return None if self.dtype == "uint8" or is_like_primary else "nearest"

    def fill(self, name: str, crop: Crop) -> Any:
        if self.dtype == "uint8":
            return super().fill(name, crop)
        fill = crop.fill.get(name, 0) if isinstance(crop.fill, Mapping) else 0  # a grey would be a false depth
        try:
            values = np.broadcast_to(np.asarray(fill, np.float64), self.channels).tolist()
        except (TypeError, ValueError):
            values = None
        if values is None or (self.dtype == "uint16" and not all(value in range(65536) for value in values)):
            raise UsageError(f"{fill!r} is no fill for {name!r}, which is {self!r}. Give a value that it can hold.")
        return tuple(values)


def as_raw_image(field: Field) -> Image | None:
    """For a fixed uint8 array [H, W, 3], which a loader can crop as it does an image."""
    fixed = field.fixed if isinstance(field, ValueField) else None
    if fixed and fixed.dtype == np.uint8 and fixed.shape[2:] == (3,) and all(fixed.shape):
        return Image(raw=(fixed.shape[0], fixed.shape[1]))
    return None

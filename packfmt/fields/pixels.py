"""What images and videos share: pixels of 1 to 256 channels, in one of five dtypes."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar, TypeVar

import numpy as np

from packfmt.base.errors import UsageError, one_of, whole_number
from packfmt.fields.array import parse_dtype, stored_dtype
from packfmt.fields.media import MediaField
from packfmt.fields.protocol import Field
from packfmt.transforms.crop import Crop

PIXEL_DTYPES = ("uint8", "uint16", "int16", "float16", "float32")  # as tiles and the core number them
MAX_CHANNELS = 256
TILES, ALL_PIXEL_TYPES = "tiles", "all_pixel_types"

_FILE_CHANNELS = {"uint8": (1, 2, 3, 4), "uint16": (1, 3), "float32": (1, 3)}

Self = TypeVar("Self", bound="PixelField")


class PixelField(MediaField):
    """Pixels that ordinary files do not hold are stored as tiles, unless they are raw."""

    older_features: ClassVar[Mapping[tuple[int, str], list[str]]] = {(3, "uint8"): []}
    """For the channels and dtypes that need less than ALL_PIXEL_TYPES."""

    def __post_init__(self) -> None:
        vars(self).update(channels=whole_number("channels", self.channels), dtype=parse_dtype(self.dtype).name)
        if self.channels > MAX_CHANNELS:
            raise UsageError(f"channels must be 1 to {MAX_CHANNELS}, not {self.channels}. Use several fields for more.")
        one_of("An image's dtype", self.dtype, PIXEL_DTYPES)
        if not (self.raw or self._names_its_codec or self.channels in _FILE_CHANNELS.get(self.dtype, ())):
            vars(self).update(codec=TILES)
        super().__post_init__()
        if self._names_its_codec and self.has_key_frames and not self.holds_colours:
            raise UsageError(f"{self.codec} holds only grey or RGB of uint8. For other pixels, use the codec 'tiles'.")

    def with_pixels(self: Self, raw: tuple[int, int] | None, channels: int | None, dtype: Any) -> Self:
        """With those of the arguments that are given."""
        changes: dict[str, Any] = {"channels": channels or self.channels, "dtype": dtype or self.dtype}
        if raw:
            changes |= {"raw": raw, "codec": type(self).codec}
        return replace(self, **changes)  # type: ignore[type-var]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | ({} if self.is_rgb else {"channels": self.channels, "dtype": self.dtype})

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Field:
        pixels = {"channels": entry.get("channels", 3), "dtype": stored_dtype(entry.get("dtype", "uint8"))}
        return cls(raw=entry.get("raw"), codec=entry.get("codec", cls.codec), **pixels)  # type: ignore[call-arg]

    @property
    def default_codec(self) -> str:
        if self.raw:
            return "raw"
        return "image" if self.holds_colours else "lossless"

    @property
    def required_features(self) -> list[str]:
        return super().required_features + self.older_features.get((self.channels, self.dtype), [ALL_PIXEL_TYPES])

    @classmethod
    def known_features(cls) -> list[str]:
        return [*super().known_features(), ALL_PIXEL_TYPES, *chain.from_iterable(cls.older_features.values())]

    def default_interpolation(self, primary: MediaField) -> str | None:
        """Nearest for a depth map or the like beside another kind of image, since blending would invent values."""
        return None if self.dtype == "uint8" or self.has_pixels_of(primary) else "nearest"

    def fill(self, name: str, crop: Crop) -> Any:
        if self.holds_colours:
            return super().fill(name, crop)
        plain = crop.fill if self.dtype == "uint8" else 0  # a grey would be a false depth
        fill = crop.fill.get(name, 0) if isinstance(crop.fill, Mapping) else plain
        try:
            values = np.broadcast_to(np.asarray(fill, np.float64), self.channels)
        except (TypeError, ValueError):
            values = None
        if values is None or changed_by(values, self.dtype).any():
            raise UsageError(f"{fill!r} is no fill for {name!r}, which is {self!r}. Give a value that it can hold.")
        return tuple(values.tolist())


def changed_by(values: Any, dtype: str) -> Any:
    """Which values a cast would change. Floats may be rounded to a narrower floating type."""
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    return np.isfinite(cast) != np.isfinite(values) if values.dtype.kind == cast.dtype.kind == "f" else cast != values

"""Fields of images or frames. A codec stores each image as an extent of its own, and warps it as it decodes."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar

import numpy as np

from packfmt.base.errors import UsageError, whole_number
from packfmt.base.limits import MAX_PIXELS, MAX_VALUE_BYTES
from packfmt.fields.protocol import ArrayType, Field
from packfmt.fields.registry import CODECS
from packfmt.transforms.arguments import rgb
from packfmt.transforms.crop import Crop

SIZE_METADATA = ("width", "height", "original_width", "original_height")


class MediaField(Field):
    """Its subclasses are frozen dataclasses. An image is stored and read as a video of one frame."""

    raw: tuple[int, int] | None = None
    """The size of images that are stored as plain pixels."""
    channels: int = 3
    dtype: Any = "uint8"
    codec: str | None = None
    """The one that the user has named, if it differs from the class's own value."""
    holds_ids: ClassVar[bool] = False
    """Whether its pixels are class ids, which have no channels and no colour."""

    def __post_init__(self) -> None:
        if self.raw is not None:
            if not isinstance(self.raw, tuple | list) or len(self.raw) != 2:
                raise UsageError(f"raw must be (height, width), not {self.raw!r}.")
            vars(self).update(raw=tuple(whole_number("raw", side) for side in self.raw))
            if math.prod(self.raw) > self.max_pixels:
                raise UsageError(f"raw={self.raw} is more than the limit of {self.max_pixels:,} pixels.")
        if self._names_its_codec:
            if self.codec not in self.possible_codecs:
                known = " or ".join(map(repr, self.possible_codecs))
                raise UsageError(f"codec must be {known}, not {self.codec!r}. Any other must be registered first.")
            if self.raw:
                raise UsageError(f"Raw pixels have no codec. Choose one of raw and {self.codec}.")

    def __repr__(self) -> str:
        given = [one.name for one in fields(self) if getattr(self, one.name) != one.default]  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def to_json(self) -> dict[str, Any]:
        entry = super().to_json()
        if self.raw:
            entry["raw"] = list(self.raw)
        if self._names_its_codec:
            entry["codec"] = self.codec
        return entry

    # Storing.

    @property
    def has_frames(self) -> bool:
        return False

    @property
    def default_codec(self) -> str:
        raise NotImplementedError

    @property
    def possible_codecs(self) -> list[str | None]:
        return [type(self).codec, *(name for name, codec in CODECS.items() if isinstance(self, codec.field_types))]

    def with_codec(self, codec: str | None) -> "MediaField":
        """It stays as it is unless its type can have that codec."""
        if codec is None or codec not in self.possible_codecs:
            return self
        return replace(self, codec=codec)  # type: ignore[type-var]

    @property
    def max_pixels(self) -> int:
        """Of one image."""
        return min(MAX_PIXELS, MAX_VALUE_BYTES // (self.channels * np.dtype(self.dtype).itemsize))

    @property
    def codec_name(self) -> str:
        """Its name in the registry."""
        return str(self.codec) if self._names_its_codec else self.default_codec

    @property
    def required_features(self) -> list[str]:
        return super().required_features + ([self.codec_name] if self._names_its_codec else [])

    @property
    def holds_image_files(self) -> bool:
        """Whether it stores ordinary files, such as JPEGs, which may have seek tables and which DALI can decode."""
        return self.codec_name == "image"

    @property
    def has_key_frames(self) -> bool:
        """Whether its frames depend on each other, as `Needed` in format/records.py says."""
        return bool(CODECS[self.codec_name].has_key_frames)

    @property
    def raw_type(self) -> ArrayType | None:
        """Of each image, if it is stored as pixels."""
        return ArrayType(np.dtype(self.dtype), (*self.raw, self.channels)) if self.raw else None

    @property
    def metadata_dtypes(self) -> dict[str, str]:
        dtypes = dict.fromkeys(SIZE_METADATA, "<i4")
        if self.has_frames:
            dtypes |= {"frames": "<i4", "fps": "<f8"}
        if self.has_key_frames:
            dtypes["gop"] = "<i4"
        return dtypes

    # Warping.

    @property
    def is_rgb(self) -> bool:
        return (self.channels, self.dtype) == (3, "uint8")

    @property
    def holds_colours(self) -> bool:
        """Whether it is grey or RGB of uint8. Both are rendered in RGB, and grey is made from that."""
        return self.dtype == "uint8" and self.channels in (1, 3) and not self.holds_ids

    def has_pixels_of(self, other: "MediaField") -> bool:
        return (self.channels, self.dtype, self.holds_ids) == (other.channels, other.dtype, other.holds_ids)

    def default_interpolation(self, primary: "MediaField") -> str | None:
        """Beside that primary image. None leaves the choice to the crop or the build."""
        return None

    def fill(self, name: str, crop: Crop) -> Any:
        """What pads it under this crop: a value for each channel that is rendered."""
        fill = crop.fill.get(name, type(crop).fill) if isinstance(crop.fill, Mapping) else crop.fill
        return rgb("fill", fill)

    @property
    def _names_its_codec(self) -> bool:
        return self.codec != type(self).codec

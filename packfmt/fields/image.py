"""Images: colour, grey or any bands, of 8 bits, 16 bits or floats."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from packfmt.fields.pixels import PixelField
from packfmt.fields.protocol import Field
from packfmt.fields.registry import register_field
from packfmt.fields.value import ValueField


@register_field("image", feature=None)
@dataclass(frozen=True, repr=False)
class Image(PixelField):
    """An image, read as [H, W, channels]. With `raw=(H, W)` it is stored as pixels of that size.

    One channel of uint8 is the image's luma. All other pixels but RGB keep their values. With `codec="tiles"` it is
    stored without loss, in a form of which a crop decodes only its own part.
    """

    raw: tuple[int, int] | None = None
    _: KW_ONLY
    channels: int = 3
    dtype: Any = "uint8"
    codec: str | None = None
    older_features: ClassVar[Mapping[tuple[int, str], list[str]]] = {
        **{(channels, dtype): ["pixel_types"] for channels in (1, 3) for dtype in ("uint8", "uint16", "float32")},
        **PixelField.older_features,
    }


def as_raw_image(field: Field) -> Image | None:
    """For a fixed uint8 array [H, W, 3], which a loader can crop as it does an image."""
    fixed = field.fixed if isinstance(field, ValueField) else None
    if fixed and fixed.dtype == np.uint8 and fixed.shape[2:] == (3,) and all(fixed.shape):
        return Image(raw=(fixed.shape[0], fixed.shape[1]))
    return None

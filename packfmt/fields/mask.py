"""Segmentation masks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packfmt.fields.media import MediaField
from packfmt.fields.protocol import Sketch
from packfmt.fields.registry import register_field
from packfmt.transforms.crop import Crop


@register_field("mask", feature=None)
@dataclass(frozen=True, repr=False, kw_only=True)
class Mask(MediaField):
    """Class ids [H, W] from 0 to 65535: stored losslessly, resized by nearest neighbour, never normalised."""

    codec: str | None = None
    per_frame: bool = False
    channels = 1
    holds_ids = True
    default_codec = "mask"

    @property
    def has_frames(self) -> bool:
        return self.per_frame

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Mask":
        return cls(codec=entry.get("codec"))

    def default_interpolation(self, primary: MediaField) -> str:
        return "nearest"

    def fill(self, name: str, crop: Crop) -> int:
        return crop.mask_fill or 0  # a crop that can pad a mask has one

    def draw(self, sketch: Sketch, value: Any, record: Mapping[str, Any]) -> None:
        sketch.mask(value)

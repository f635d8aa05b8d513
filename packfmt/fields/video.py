"""Video. Its frames are selected before they are read, so that a clip costs only the frames that it needs."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from packfmt.fields.media import MediaField
from packfmt.fields.registry import register_field

VIDEO_CODECS = ("jpeg", "h264")


@register_field("video", feature=None)
@dataclass(frozen=True, repr=False)
class Video(MediaField):
    """Frames of one size, read as uint8 [T, H, W, 3].

    Each is stored as an Image is. With `codec="h264"` they are compressed together, and take far less room.
    """

    raw: tuple[int, int] | None = None
    _: KW_ONLY
    codec: str = "jpeg"
    has_frames = True

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Video":
        return cls(entry.get("raw"), codec=entry.get("codec", "jpeg"))

    @property
    def metadata_dtypes(self) -> dict[str, str]:
        dtypes = super().metadata_dtypes | {"frames": "<i4", "fps": "<f8"}
        if self.has_key_frames:
            dtypes["gop"] = "<i4"
        return dtypes

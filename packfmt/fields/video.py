"""Video. Its frames are selected before they are read, so that a clip costs only the frames that it needs."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from packfmt.fields.pixels import PixelField
from packfmt.fields.registry import register_field


@register_field("video", feature=None)
@dataclass(frozen=True, repr=False)
class Video(PixelField):
    """Frames of one size, read as [T, H, W, channels].

    Each is stored as an Image is. With `codec="h264"` they are compressed together, and take far less room.
    """

    raw: tuple[int, int] | None = None
    _: KW_ONLY
    channels: int = 3
    dtype: Any = "uint8"
    codec: str = "jpeg"

    @property
    def has_frames(self) -> bool:
        return True

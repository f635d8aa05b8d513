"""What a codec does."""

from typing import Any, ClassVar, Protocol

from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.render.plan import RenderPlan
from packfmt.format.records import Media

Failures = dict[int, BadMediaError]
"""The rows that could not be rendered, each with its reason."""


class Decoder(Protocol):
    """Any threads may render at once, each its own rows."""

    channels: tuple[int, ...]

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        """Of an output with this fill."""

    def renders_at_once(self, plan: RenderPlan) -> bool:
        """Whether dividing the rows among threads would only add to the work."""

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        """Put these rows in each of the plan's outputs."""


class Codec(Decoder, Protocol):
    """It is made from its field. One that encodes serves one image or one video."""

    field_types: ClassVar[tuple[type, ...]]
    """The field types that can name it as their `codec`. Empty for one that they choose by default."""
    has_key_frames: ClassVar[bool]
    """Whether a video's frames depend on each other, as `Needed` in format/records.py says."""

    def __init__(self, field: Any) -> None: ...

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """An image or the next frame, from a file's bytes, a PIL image or an array. Raises BadMediaError."""

    def undecoded(self, media: Media) -> list[Any]:
        """What each record gives with decode=False."""

    def as_file(self, data: bytes, size: tuple[int, int], suffix: str) -> bytes:
        """Stored bytes in a form that other programs open. `suffix` is that of its source, or empty.

        Raises BadMediaError.
        """

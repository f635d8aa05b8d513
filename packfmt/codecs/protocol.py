"""What a codec does."""

from typing import Any, Protocol

from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.render.plan import RenderPlan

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
    feature: str | None
    """The required feature that a pack must name if it uses this codec."""

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """From a file's bytes, a PIL image or an array. Raises BadMediaError."""

    def as_file(self, data: bytes) -> bytes:
        """Stored bytes in a form that other programs open."""

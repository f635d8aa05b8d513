"""The codec of H.264 video. The core decodes and renders it. What that leaves, PyAV decodes to planes."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray, pieces, stretch_offsets
from packfmt.base.errors import BadMediaError
from packfmt.base.text import MIB
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.orientation import Size
from packfmt.codecs.libraries import import_av
from packfmt.codecs.protocol import Failures
from packfmt.codecs.render.native import Content, Form, ImageKind, render_with_core
from packfmt.codecs.render.plan import RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored
from packfmt.codecs.video.h264_encoder import H264Encoder
from packfmt.codecs.video.h264_streams import streams_of
from packfmt.fields import Video
from packfmt.format.records import Media, Needed

Planes = tuple[tuple[Any, int], ...]
"""Y, Cb and Cr of a decoded frame: the rows of each, and their stride."""

_FRAMES = ImageKind(Form.VIDEO_FRAME, Content.COLOURS, np.dtype(np.uint8), 3)
_PIXELS_AT_ONCE = MIB  # few enough for the CPU's cache, and enough that Python costs little
_PADDING = 80  # FFmpeg rounds a frame's sides up before it compares their product with the limit
_TO_RGB = (1, 0, 1.402, -179.456, 1, -0.344136, -0.714136, 135.458816, 1, 1.772, 0, -226.816)


class H264Codec(ReferenceCodec):
    """The images that it gives to ReferenceCodec are Planes."""

    field_types: ClassVar[tuple[type, ...]] = (Video,)
    has_key_frames = True
    _encoder: H264Encoder | None = None

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """The next frame."""
        self._encoder = self._encoder or H264Encoder(encoding)
        return self._encoder.encode(value)

    def undecoded(self, media: Media) -> list[Any]:
        return streams_of(media)

    def render(self, plan: RenderPlan, rows: slice) -> Failures:
        failures: Failures = {}
        needed = plan.needed
        assert needed is not None
        left = np.array(render_with_core(plan, rows, _FRAMES), np.int64)
        plan.paths.append((rows.stop - rows.start - len(left), 0))
        videos = needed.offsets.searchsorted(needed.picks[left], "right")
        for video in np.unique(videos):
            try:
                self._render_video(plan, needed, left[videos == video])
            except BadMediaError as error:
                failures |= dict.fromkeys(left[videos == video].tolist(), error)
        return failures

    def decode(self, image: Stored, out: NDArray) -> None:
        height, width = image.size
        halved = (-(-width // 2), -(-height // 2))
        luma, *chroma = (
            PIL.Image.frombytes("L", sides, bytes(rows), "raw", "L", stride)
            for (rows, stride), sides in zip(image.data, [(width, height), halved, halved], strict=True)
        )
        doubled = [
            one.resize(luma.size, PIL.Image.Resampling.BILINEAR, (0, 0, width / 2, height / 2)) for one in chroma
        ]
        out[...] = PIL.Image.merge("RGB", [luma, *doubled]).convert("RGB", _TO_RGB)

    def _render_video(self, plan: RenderPlan, needed: Needed, rows: NDArray) -> None:
        """A few frames at a time, in their order, so that a clip of any length takes little memory."""
        rows = rows[np.argsort(needed.picks[rows], kind="stable")]
        picks, (height, width) = needed.picks[rows], plan.sizes[rows[0]].tolist()
        first = np.flatnonzero(needed.is_key[: picks[0] + 1])[-1]
        decoded = _decoded(plan, needed, range(first, picks[-1] + 1), (height, width))
        ranks = np.unique(picks, return_inverse=True)[1]
        offsets = stretch_offsets(ranks // max(_PIXELS_AT_ONCE // (height * width), 1))
        for some_rows, some_picks in zip(pieces(rows, offsets), pieces(picks, offsets), strict=True):
            frames = {pick: _planes_at(decoded, pick) for pick in dict.fromkeys(some_picks.tolist())}
            images = [frames[pick] for pick in some_picks.tolist()]
            part = plan.of_rows(some_rows, images, some_picks.searchsorted(some_picks))
            left = render_with_core(part, slice(0, len(images)), _FRAMES)
            plan.paths.append((len(images) - len(left), len(left)))
            if left:
                self.render_each(part, np.array(left))


def _planes_at(decoded: Iterator[tuple[int, Any]], pick: int) -> Planes:
    frame = next(frame for place, frame in decoded if place == pick)
    return tuple((plane, plane.line_size) for plane in frame.planes)


def _decoded(plan: RenderPlan, needed: Needed, places: range, size: Size) -> Iterator[tuple[int, Any]]:
    """Each packet's place and frame. A decoder serves one video, so that nothing of another can show in it."""
    av, (height, width) = import_av(), size
    expected = (height + height % 2, width + width % 2)
    context = av.CodecContext.create("h264", "r")
    context.thread_count = 1
    context.options = {"err_detect": "explode", "max_pixels": str((height + _PADDING) * (width + _PADDING))}
    for place in places:
        packet = av.Packet(len(plan.images[place]))  # FFmpeg reads past the end, and only its own memory allows that
        packet.update(plan.images[place])
        try:
            frames = context.decode(packet)
        except av.FFmpegError:
            frames = []
        if len(frames) != 1 or frames[0].is_corrupt or frames[0].key_frame != needed.is_key[place]:
            raise BadMediaError(f"its frame {needed.numbers[place]} cannot be decoded as H.264")
        if (frames[0].height, frames[0].width) != expected or frames[0].format.name != "yuvj420p":
            raise BadMediaError("its H.264 frames do not have the size and the colours that the index gives")
        yield place, frames[0]

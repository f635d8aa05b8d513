"""Encoding a video's frames as H.264, in the form that spec.md describes."""

from fractions import Fraction
from typing import Any

import numpy as np
import PIL.Image

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, PackError, UsageError, whole_number
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.given import given_pixels
from packfmt.codecs.libraries import import_av
from packfmt.codecs.render.resizing import resized

DEFAULT_GOP, DEFAULT_CRF = 8, 23
_LONGEST_GOP, _HIGHEST_CRF, _LONGEST_SIDE = 10_000, 51, 16_384
# x264 gives each frame fewer bits at a higher rate. With one rate for all, a crf means one quality.
_RATE = 25
_FULL_RANGE, _BT601 = 2, 6  # as FFmpeg numbers them
_TO_CHROMA = (-0.168736, -0.331264, 0.5, 128), (0.5, -0.418688, -0.081312, 128)
# fastdecode halves the time to decode. psnr leaves out what only pleases the eye. zerolatency gives each frame's
# packet at once, and so holds no frames in memory.
_TUNING = "psnr,fastdecode,zerolatency"


def check_h264_settings(gop: int | None, crf: int | None) -> None:
    if gop is not None and whole_number("gop", gop) > _LONGEST_GOP:
        raise UsageError(f"gop must be 1 to {_LONGEST_GOP:,}, not {gop}.")
    if crf is not None and whole_number("crf", crf, 0) > _HIGHEST_CRF:
        raise UsageError(f"crf must be 0 to {_HIGHEST_CRF}, not {crf}. A lower one gives better images.")


class H264Encoder:
    """Serves one video. Its bytes depend on no CPU and no number of threads."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._av = encoding, import_av()
        self._gop = int(encoding.gop or DEFAULT_GOP)
        self._context: Any = None
        self._size, self._count = (0, 0), 0

    def encode(self, frame: Any) -> EncodedImage:
        """The next frame. Raises BadMediaError."""
        pixels, exif, _ = given_pixels(frame, self._encoding)
        height, width, _ = pixels.shape
        size = self._encoding.stored_size(height, width)
        if size != self._size:  # after the first frame, whoever collects them refuses this one
            self._context, self._size = self._open(*size), size
        planes = self._av.VideoFrame.from_ndarray(_planes_of(resized(pixels, size)), format="yuv420p")
        planes.pts, self._count = self._count, self._count + 1
        (packet,) = self._context.encode(planes)
        conversion = "encoded as H.264" if isinstance(frame, bytes) else None
        return EncodedImage(bytes(packet), size, (height, width), conversion, exif=exif, gop=self._gop)

    def _open(self, height: int, width: int) -> Any:
        if max(height, width) > _LONGEST_SIDE:
            raise BadMediaError(
                f"it is {height}x{width}, and H.264 holds sides of up to {_LONGEST_SIDE:,}; shrink it with --max-side"
            )
        if "libx264" not in self._av.codecs_available:
            raise PackError("This PyAV has no x264 to encode H.264. Run `pip install --force-reinstall av`.")
        context = self._av.CodecContext.create("libx264", "w")
        context.height, context.width, context.pix_fmt = height + height % 2, width + width % 2, "yuv420p"
        context.framerate, context.time_base, context.thread_count = Fraction(_RATE), Fraction(1, _RATE), 1
        context.color_range, context.colorspace = _FULL_RANGE, _BT601
        context.options = {
            "preset": "veryfast",
            "tune": _TUNING,
            "crf": str(DEFAULT_CRF if self._encoding.crf is None else self._encoding.crf),
            "x264-params": f"keyint={self._gop}:scenecut=0:chromaloc=1:cpu-independent=1",
        }
        return context


def _planes_of(pixels: NDArray) -> NDArray:
    """Y, Cb and Cr end to end, with even sides. The conversions of FFmpeg and Pillow are half a level too low."""
    image = PIL.Image.fromarray(pixels)
    luma = np.pad(np.asarray(image.convert("L")), ((0, image.height % 2), (0, image.width % 2)), "edge")
    halved = image.reduce(2)
    chroma = [np.asarray(halved.convert("L", weights)) for weights in _TO_CHROMA]
    return np.concatenate([luma, *chroma], axis=None).reshape(-1, luma.shape[1])

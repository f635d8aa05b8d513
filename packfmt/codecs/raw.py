"""The codec of raw pixels, which need no decoding."""

from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.image.encode import encode_png
from packfmt.codecs.render.native import Form
from packfmt.codecs.render.plan import Output, Patch, RenderPlan
from packfmt.codecs.render.reference import Stored

_MOST_PIXELS_AT_ONCE = 1 << 21  # copying fewer takes less time than handing them to several threads


class RawCodec(ImageCodec):
    def __init__(self, field: Any) -> None:
        super().__init__(field)
        self._size, self.form = field.raw, Form(field.channels)

    def as_file(self, data: bytes) -> bytes:
        return encode_png(self._pixels(data))

    def decode(self, image: Stored, out: NDArray) -> None:
        out[...] = self._pixels(image.data)

    def crop(self, image: Stored, patch: Patch, out: NDArray) -> None:
        self.crop_pixels(self._pixels(image.data), patch, out)

    def renders_at_once(self, plan: RenderPlan) -> bool:
        pixels = len(plan.sizes) * self._size[0] * self._size[1]
        return pixels <= _MOST_PIXELS_AT_ONCE and all(map(_is_only_copied, plan.outputs))

    def _pixels(self, data: Any) -> NDArray:
        """In RGB."""
        pixels = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8).reshape(*self._size, -1)
        return pixels if self.form == Form.RGB_ROWS else pixels.repeat(3, axis=2)


def _is_only_copied(output: Output) -> bool:
    if output.ops is not None:
        return False
    geometry = output.geometry
    return not geometry or bool(
        (geometry.regions[:, 2:] == geometry.size).all() and not (geometry.regions[:, :2] % 1).any()
    )

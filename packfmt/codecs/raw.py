"""The codec of raw pixels, which need no decoding."""

from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.export import file_of
from packfmt.codecs.image.given import given_pixels
from packfmt.codecs.render.native import Form
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored

_MOST_BYTES_AT_ONCE = 3 << 21  # copying fewer takes less time than handing them to several threads


class RawCodec(ReferenceCodec):
    form = Form.PIXEL_ROWS

    def __init__(self, field: Any) -> None:
        super().__init__(field)
        self._type = field.raw_type

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        given = given_pixels(value, encoding)
        return given.stored_as(given.to_store(encoding).tobytes(), encoding)

    def as_file(self, data: bytes, size: tuple[int, int], suffix: str) -> bytes:
        return file_of(self._pixels(data), suffix)

    def decode(self, image: Stored, out: NDArray) -> None:
        out[...] = self._pixels(image.data)

    def shares_decoding(self, image: Any) -> bool:
        return False

    def renders_at_once(self, plan: RenderPlan) -> bool:
        return len(plan.sizes) * self._type.nbytes <= _MOST_BYTES_AT_ONCE and all(map(_is_only_copied, plan.outputs))

    def _pixels(self, data: Any) -> NDArray:
        return data if isinstance(data, np.ndarray) else np.frombuffer(data, self._type.dtype).reshape(self._type.shape)


def _is_only_copied(output: Output) -> bool:
    if output.ops is not None:
        return False
    geometry = output.geometry
    if not geometry:
        return True
    is_aligned = geometry.obliques is None and not (geometry.regions[:, :2] % 1).any()
    return is_aligned and bool((geometry.regions[:, 2:] == geometry.sizes).all())

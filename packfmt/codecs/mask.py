"""The codec of masks as PNGs of class ids."""

from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.decode import opened
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.ids import given_ids
from packfmt.codecs.image.png import encode_png
from packfmt.codecs.render.native import Form
from packfmt.codecs.render.plan import RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored, ids_dtype
from packfmt.codecs.render.resizing import resized

_BIT_DEPTH = slice(24, 25)  # in a PNG's header


class MaskCodec(ReferenceCodec):
    form = Form.FILE

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """Readers never turn a mask, so one with an orientation is stored upright."""
        ids, exif, is_plain_png = given_ids(value, encoding)
        size = encoding.stored_size(*ids.shape)
        data = value if is_plain_png and size == ids.shape else encode_png(resized(ids, size, "nearest"))
        return EncodedImage(data, size, (ids.shape[0], ids.shape[1]), exif=exif)

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        return ids_dtype(any(bytes(memoryview(png)[_BIT_DEPTH]) == b"\x10" for png in plan.images), fill)

    def decode(self, image: Stored, out: NDArray) -> None:
        with opened(image.data, image.size) as file:
            if file.format != "PNG" or len(file.getbands()) != 1:
                raise BadMediaError("its mask is not a PNG of one channel")
            out[...] = np.asarray(file, np.uint8 if file.mode == "1" else None)

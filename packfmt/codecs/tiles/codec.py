"""Images, masks and frames as tiles: lossless, and a crop decodes only the tiles under it."""

from typing import Any, ClassVar

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.export import file_of
from packfmt.codecs.image.given import Given, given_pixels
from packfmt.codecs.image.ids import given_ids
from packfmt.codecs.render.native import Content, Form, ImageKind, render_with_core
from packfmt.codecs.render.patches import Patch
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.codecs.render.reference import ReferenceCodec, Stored, ids_dtype
from packfmt.codecs.render.resizing import resize_into
from packfmt.codecs.tiles.layout import TiledImage, encode_tiles, has_wide_items
from packfmt.fields import Image, Mask, Video


class TilesCodec(ReferenceCodec):
    field_types: ClassVar[tuple[type, ...]] = (Image, Mask, Video)
    form = Form.TILES

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """They are stored upright and over their background, as readers give them."""
        if self.field.holds_ids:
            ids, exif, _ = given_ids(value, encoding)
            given = Given(ids[..., None], exif)
        else:
            given = given_pixels(value, encoding)
        return given.stored_as(encode_tiles(given.to_store(encoding)), encoding)

    def dtype(self, plan: RenderPlan, fill: Any) -> Any:
        if self.field.holds_ids:
            return ids_dtype(any(map(has_wide_items, plan.images)), fill)
        return super().dtype(plan, fill)

    def as_file(self, data: bytes, size: tuple[int, int], suffix: str) -> bytes:
        return file_of(decoded(self._opened(Stored(data, size))), suffix)

    def decode(self, image: Stored, out: NDArray) -> None:
        out[...] = self._pixels(image, None)

    def crop(self, image: Stored, patch: Patch, out: NDArray) -> None:
        view = np.empty((*patch.view[2:], *out.shape[2:]), out.dtype)
        view[...] = self._pixels(image, patch.view)
        resize_into(view, patch.region_in_view, patch.interpolation, out)

    def _pixels(self, image: Stored, view: tuple[int, int, int, int] | None) -> NDArray:
        pixels = self._opened(image).pixels(view)
        return pixels[..., 0] if self.field.holds_ids else pixels

    def _opened(self, image: Stored) -> TiledImage:
        tiled, field = TiledImage(image.data), self.field
        dtypes = ("uint8", "uint16") if field.holds_ids else (field.dtype,)
        if tiled.size != image.size or tiled.channels != field.channels or tiled.dtype.name not in dtypes:
            raise BadMediaError("its tiles do not have the size and the type that the index gives")
        return tiled


def decoded(tiled: TiledImage) -> NDArray:
    """All of it, in its own type and by the core if that is there. Raises BadMediaError."""
    pixels, first = np.empty((1, *tiled.size, tiled.channels), tiled.dtype), np.arange(1)
    plan = RenderPlan([tiled.data], np.array([tiled.size]), first, [Output(pixels, first)])
    is_left = render_with_core(plan, slice(0, 1), ImageKind(Form.TILES, Content.VALUES, tiled.dtype, tiled.channels))
    return tiled.pixels() if is_left else pixels[0]

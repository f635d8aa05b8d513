"""The codec of image files whose values are kept as they are: 16 bits, floats, or alpha as a channel."""

from typing import Any

from packfmt.base.arrays import NDArray
from packfmt.codecs.image.bands import NPY_START, encode_npy, npy_array
from packfmt.codecs.image.encode import EncodedImage, Encoding
from packfmt.codecs.image.given import given_pixels, is_read_as_bands
from packfmt.codecs.image.png import encode_png
from packfmt.codecs.image.values import as_type, values_of
from packfmt.codecs.render.native import Form
from packfmt.codecs.render.reference import ReferenceCodec, Stored


class LosslessCodec(ReferenceCodec):
    form = Form.FILE

    def encode(self, value: Any, encoding: Encoding) -> EncodedImage:
        """A file keeps its bytes, unless it is resized or only a build can read it."""
        given = given_pixels(value, encoding)
        size, is_file = (given.pixels.shape[0], given.pixels.shape[1]), isinstance(value, bytes)
        is_resized = encoding.stored_size(*size) != size
        if is_file and not is_resized and _is_read_by_loaders(value, encoding):
            return EncodedImage(value, size, size, exif=given.exif, orientation=encoding.orientation_for(given.exif))
        if is_file:
            given = given._replace(conversion=f"{'resized' if is_resized else 'bands'}, stored as {self.field.dtype}")
        values = given.to_store(encoding)
        is_for_png = values.dtype == "uint8" or (values.dtype == "uint16" and values.shape[2] == 1)
        return given.stored_as(encode_png(values) if is_for_png else encode_npy(values), encoding)

    def decode(self, image: Stored, out: NDArray) -> None:
        out[...] = as_type(values_of(image.data, self.field.channels, image.size), self.field)


def _is_read_by_loaders(data: bytes, encoding: Encoding) -> bool:
    if not is_read_as_bands(data, encoding):
        return True
    return data.startswith(NPY_START + b"\1\0") and npy_array(data).shape[2:] in ((), (1,), (encoding.field.channels,))

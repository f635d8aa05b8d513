"""Checking pictures, and deciding the bytes that are stored for them."""

import io
from dataclasses import dataclass, replace

import numpy as np
import PIL.Image

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, UsageError, whole_number
from packfmt.codecs.decode import check_pixel_count, deep_grey_of, is_deep_grey, opened, rgb_of
from packfmt.codecs.finishing import luma_of
from packfmt.codecs.jpeg import MAX_JPEG_SIDE, encode_jpeg
from packfmt.codecs.jpeg_check import checked_pixels, without_stray_bytes
from packfmt.codecs.portable import ORIENTATION, check_pixel_type, fits_in_rgb, is_deep, unportable_kind
from packfmt.codecs.resize import resize_rgb
from packfmt.format.limits import MAX_VALUE_BYTES

DEFAULT_QUALITY = 90
_JPEGS = ("JPEG", "MPO")


@dataclass(frozen=True)
class Encoding:
    """How pictures are stored. With the defaults they stay as they are."""

    max_side: int | None = None
    short_side: int | None = None
    quality: int | None = None
    raw: tuple[int, int] | None = None
    apply_exif: bool = False
    channels: int = 3
    dtype: str = "uint8"
    codec: str = "jpeg"
    """Of a video's frames. `gop` and `crf` are for H.264."""
    gop: int | None = None
    crf: int | None = None
    keeps_files: bool = False
    """Whether `quality` is only for what comes as pixels."""

    def stored_size(self, height: int, width: int) -> tuple[int, int]:
        if self.raw:
            return self.raw
        limit, side = (self.max_side, max(height, width)) if self.max_side else (self.short_side, min(height, width))
        if not limit or side <= limit:
            return height, width
        return max(1, round(height * limit / side)), max(1, round(width * limit / side))

    def changes(self, size: tuple[int, int]) -> bool:
        return bool(self.raw or self.quality) or self.stored_size(*size) != size


@dataclass(frozen=True)
class Picture:
    """Bytes to store. Sizes are (height, width). `conversion` says why they are not the original ones."""

    data: bytes
    size: tuple[int, int]
    original_size: tuple[int, int]
    conversion: str | None = None
    orientation: int = 1
    """The EXIF orientation that was applied."""
    seek_table: bytes = b""
    is_scaled: bool = False
    """Whether it came as grey of 16 bits, and loads with 8."""

    @property
    def frames(self) -> tuple[bytes]:
        return (self.data,)

    @property
    def seek_tables(self) -> tuple[bytes]:
        return (self.seek_table,)


def check_quality(quality: int | None) -> int | None:
    if quality is not None and whole_number("quality", quality) > 100:
        raise UsageError(f"quality must be 1 to 100, not {quality}.")
    return quality


def check_file(data: bytes) -> None:
    """What decoding does not check. Raises BadMediaError."""
    if len(data) > MAX_VALUE_BYTES:
        raise BadMediaError("it is larger than the limit of 2 GiB")
    if data.startswith(b"\x89PNG"):
        with opened(data) as image:
            image.verify()  # the CRCs


def prepare_image(data: bytes, encoding: Encoding) -> Picture:
    """Check all of an image file. Raises BadMediaError."""
    check_file(data)
    with opened(data) as image:
        check_pixel_type(image)
        is_jpeg, deep = image.format in _JPEGS, is_deep(image, data)
        # A file that PNG cannot hold whole is kept. The DALI adapters convert it when they read it.
        unportable = unportable_kind(image)
        to_convert = unportable and fits_in_rgb(image, data)
        orientation = exif_orientation(image) if encoding.apply_exif else 1
        size = (image.height, image.width)
        is_kept = orientation == 1 and not (to_convert or encoding.changes(size))
        if is_kept and is_jpeg and (table := core.seek_table(data)) is not None:  # making it has checked every block
            return Picture(data, size, size, seek_table=table)
        pixels = upright(_all_pixels(image, data), orientation)
        beyond_rgb = _beyond_rgb(image) if orientation != 1 else None
        is_scaled = is_deep_grey(image)
    size = (pixels.shape[0], pixels.shape[1])
    if encoding.changes(size):
        conversion = None if encoding.raw else "re-encoded as JPEG"
        picture = replace(encode_pixels(pixels, encoding), conversion=conversion, orientation=orientation)
    elif orientation != 1:
        pixels = pixels if beyond_rgb is None else upright(beyond_rgb, orientation)
        depth = " of 8 bits" if deep and pixels.itemsize == 1 else ""
        picture = Picture(encode_png(pixels), size, size, f"turned upright, stored as PNG{depth}", orientation)
    elif to_convert:
        picture = Picture(encode_png(pixels), size, size, f"{unportable}, stored as PNG")
    elif is_jpeg and len(tidy := without_stray_bytes(data)) < len(data):
        picture = Picture(tidy, size, size, "JPEG with stray bytes in its header, stored without them")
    else:
        picture = Picture(data, size, size)
    return replace(picture, is_scaled=is_scaled)


def checked_rgb(data: bytes, encoding: Encoding) -> NDArray:
    """The pixels of an image file that is to be encoded anew. Raises BadMediaError."""
    check_file(data)
    with opened(data) as image:
        check_pixel_type(image)
        orientation = exif_orientation(image) if encoding.apply_exif else 1
        return upright(_all_pixels(image, data), orientation)


def _all_pixels(image: PIL.Image.Image, data: bytes) -> NDArray:
    """Pillow alone would pass over damage in a JPEG."""
    pixels = checked_pixels(data, (image.height, image.width)) if image.format in _JPEGS else None
    return rgb_of(image) if pixels is None else pixels


def encode_pixels(pixels: NDArray, encoding: Encoding) -> Picture:
    """Resize as asked, then store as raw pixels or a JPEG."""
    height, width, _ = pixels.shape
    check_pixel_count(height, width)
    size = encoding.stored_size(height, width)
    pixels = resize_rgb(pixels, size)
    if encoding.raw:
        data = (luma_of(pixels) if encoding.channels == 1 else pixels).tobytes()
    elif max(size) > MAX_JPEG_SIDE:
        data = encode_png(pixels)
    else:
        data = encode_jpeg(pixels, encoding.quality or DEFAULT_QUALITY)
    return Picture(data, size, (height, width), seek_table=b"" if encoding.raw else core.seek_table(data) or b"")


def encode_png(pixels: NDArray) -> bytes:
    if pixels.shape[2:] == (3,) and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def upright(pixels: NDArray, orientation: int) -> NDArray:
    """Apply an EXIF orientation."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _beyond_rgb(image: PIL.Image.Image) -> NDArray | None:
    """The pixels with their depth or their alpha, if they have either."""
    if is_deep_grey(image):
        return deep_grey_of(image)
    return np.asarray(image.convert("RGBA")) if image.has_transparency_data else None


def exif_orientation(image: PIL.Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these whenever it loads one
        return 1
    try:
        orientation = image.getexif().get(ORIENTATION, 1)
    except Exception:  # damaged EXIF does not make the picture unusable
        return 1
    return int(orientation) if orientation in range(1, 9) else 1

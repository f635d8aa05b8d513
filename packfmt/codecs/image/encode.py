"""Checking images, and deciding the bytes that are stored for them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import PIL.Image

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError, UsageError, whole_number
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.codecs.image.checks import check_bands, check_brightness, check_pixel_type, has_16_bits
from packfmt.codecs.image.decode import WHITE, background_code, check_pixel_count, is_opaque, opened, rgb_of, rgba_of
from packfmt.codecs.image.jpeg import MAX_JPEG_SIDE, encode_jpeg
from packfmt.codecs.image.jpeg_check import checked_pixels, without_stray_bytes
from packfmt.codecs.image.orientation import ORIENTATION, Size, exif_orientation, turned_size, upright
from packfmt.codecs.image.png import PNG_START, encode_colours
from packfmt.codecs.image.portable import fits_in_rgb, unportable_kind
from packfmt.codecs.render.resizing import resized
from packfmt.fields import Image, MediaField

DEFAULT_QUALITY = 90
_JPEGS = ("JPEG", "MPO")
_RGB_IMAGE = Image()
_REWRITTEN = "progressive JPEG, stored as a baseline one with the same pixels"


@dataclass(frozen=True)
class Encoding:
    """How images are stored. With the defaults they stay as they are."""

    field: MediaField = _RGB_IMAGE
    max_side: int | None = None
    short_side: int | None = None
    quality: int | None = None
    interpolation: str = "bilinear"
    apply_exif: bool = True
    assumed_orientation: int = 1
    """For an image that has none of its own, and lies on the pixels of another."""
    background: tuple[int, int, int] | None = None
    """For transparent pixels, if it is not white."""
    mask_colors: Mapping[int | tuple[int, ...], int] | None = None
    """For a mask's file: the class id of each value, or of each (red, green, blue)."""
    gop: int | None = None
    crf: int | None = None
    """Both are for H.264."""
    keeps_files: bool = False
    """Whether `quality` is only for what comes as pixels."""
    drops_bands: bool = False
    """Whether the user has chosen `channels`, so that a TIFF may lose its further bands."""
    scales_to_8_bits: bool = False
    """Whether the user has chosen uint8, so that an image of 16 bits may become nearly black."""
    needs_16_bits: bool = False
    """Whether uint16 was chosen from the files, among which one of 8 bits would be nearly black."""
    needs_grey: bool = False
    """Whether one channel was chosen from the files, so that one in colour may not become its luma."""
    needs_stored_pixels: bool = False
    """Whether annotations lie on the pixels as the file stores them."""
    resizing: Mapping[Size, Size] = dataclasses.field(default_factory=dict)
    """For a mask: from its image's original size to the stored one. A mask of any other size stays as it is."""

    def orientation_for(self, exif: int) -> int:
        """The one to apply, from the one that an image states."""
        if exif == 1:
            return self.assumed_orientation
        return exif if self.apply_exif else 1

    def background_for(self, rgba: PIL.Image.Image) -> int:
        """As the index keeps it."""
        return 0 if is_opaque(rgba) else background_code(self.background or WHITE)

    def stored_size(self, height: int, width: int) -> tuple[int, int]:
        if self.field.holds_ids:
            return self.resizing.get((height, width), (height, width))
        if self.field.raw:
            return self.field.raw
        limit, side = (self.max_side, max(height, width)) if self.max_side else (self.short_side, min(height, width))
        if not limit or side <= limit:
            return height, width
        return max(1, round(height * limit / side)), max(1, round(width * limit / side))

    def for_decoded_frames(self) -> "Encoding":
        """Frames that were lossy already are not worth a PNG."""
        return replace(self, quality=self.quality or DEFAULT_QUALITY)

    def changes(self, size: tuple[int, int]) -> bool:
        return bool(self.quality) or self.stored_size(*size) != size


@dataclass(frozen=True)
class EncodedImage:
    """Bytes to store. Sizes are (height, width) as readers give them. `conversion` is a line of a build's summary."""

    data: bytes
    size: tuple[int, int]
    original_size: tuple[int, int]
    conversion: str | None = None
    seek_table: bytes = b""
    exif: int = 1
    """The orientation that its source states, whether or not that is applied."""
    orientation: int = 1
    """The one that is left for readers to apply."""
    background: int = 0
    gop: int | None = None
    """For a frame of video with key frames: the distance between those."""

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


def check_file_size(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise BadMediaError("it is larger than the limit of 2 GiB")


def check_file(data: bytes) -> None:
    """What decoding does not check. Raises BadMediaError."""
    check_file_size(len(data))
    if data.startswith(PNG_START):
        with opened(data) as image:
            image.verify()  # the CRCs


def prepare_image(data: bytes, encoding: Encoding) -> EncodedImage:
    """Check all of an image file. Raises BadMediaError."""
    check_file(data)
    with opened(data) as image:
        is_jpeg = image.format in _JPEGS
        # A file that PNG cannot hold whole is kept. The DALI adapters convert it when they read it.
        unportable = unportable_kind(image)
        to_convert = unportable and fits_in_rgb(image, data)
        loss, background = _check_image(image, data, encoding), _background_of(image, encoding)
        exif = exif_orientation(image)
        orientation = encoding.orientation_for(exif)
        size = turned_size((image.height, image.width), orientation)
        kept = EncodedImage(data, size, size, loss, exif=exif, orientation=orientation, background=background)
        table = core.seek_table(data) if is_jpeg and not encoding.changes(size) else None
        if table is not None:  # making it has checked every block
            return replace(kept, seek_table=table)
        # The offsets to a file's further images would no longer hold if the first changed its length.
        may_be_rewritten = is_jpeg and image.info.get("progressive") and "mp" not in image.info
        pixels = _all_pixels(image, data, background)
    if encoding.changes(size):
        encoded = encode_pixels(upright(pixels, orientation), encoding)
        return replace(encoded, conversion=loss or "re-encoded as JPEG", exif=exif)
    if to_convert:
        png = encode_colours(upright(pixels, orientation))
        return EncodedImage(png, size, size, f"{unportable}, stored as PNG", exif=exif)
    tidy = without_stray_bytes(data) if is_jpeg else data
    if may_be_rewritten and (baseline := _as_baseline(tidy, pixels)):
        return replace(kept, data=baseline, conversion=_REWRITTEN, seek_table=core.seek_table(baseline) or b"")
    if len(tidy) < len(data):
        return replace(kept, data=tidy, conversion="JPEG with stray bytes in its header, stored without them")
    return kept


def _as_baseline(progressive: bytes, pixels: NDArray) -> bytes | None:
    """None unless the core can rewrite it, and libjpeg then gives the same pixels."""
    baseline = core.baseline(progressive)
    if baseline is None:
        return None
    with opened(baseline) as image:
        return baseline if np.array_equal(_all_pixels(image, baseline, 0), pixels) else None


def checked_rgb(data: bytes, encoding: Encoding) -> tuple[NDArray, int, str | None]:
    """For a file that is to be encoded anew: its pixels, its EXIF orientation, and what of it will not load.

    Raises BadMediaError.
    """
    check_file(data)
    with opened(data) as image:
        loss = _check_image(image, data, encoding)
        pixels, exif = _all_pixels(image, data, _background_of(image, encoding)), exif_orientation(image)
    return upright(pixels, encoding.orientation_for(exif)), exif, loss


def _check_image(image: PIL.Image.Image, data: bytes, encoding: Encoding) -> str | None:
    """For a field of uint8. Says what of the file will not load, if anything."""
    check_pixel_type(image)
    is_scaled = has_16_bits(image, data)
    check_tiff(image, encoding)
    if is_scaled and not encoding.scales_to_8_bits:
        check_brightness(image)
    if is_scaled:
        return "image of 16 bits, which loads scaled to 8"
    if image.format not in (*_JPEGS, "TIFF") and getattr(image, "is_animated", False):
        return "animation, of which the first frame loads"
    return None


def check_tiff(image: PIL.Image.Image, encoding: Encoding) -> None:
    if not encoding.drops_bands:
        check_bands(image)
    if encoding.needs_stored_pixels and getattr(image, "tag_v2", {}).get(ORIENTATION, 1) != 1:
        raise BadMediaError(
            "it is a TIFF with an orientation, which always loads upright, so annotations cannot lie on its stored "
            "pixels; save it without an orientation, or give --annotations upright if that is where they lie"
        )


def _background_of(image: PIL.Image.Image, encoding: Encoding) -> int:
    if image.format == "TIFF" or not image.has_transparency_data:  # a TIFF's alpha may be any band
        return 0
    return encoding.background_for(rgba_of(image))


def _all_pixels(image: PIL.Image.Image, data: bytes, background: int) -> NDArray:
    """Pillow alone would pass over damage in a JPEG."""
    pixels = checked_pixels(data, (image.height, image.width)) if image.format in _JPEGS else None
    return rgb_of(image, background=background) if pixels is None else pixels


def encode_pixels(pixels: NDArray, encoding: Encoding) -> EncodedImage:
    """Resize RGB as asked, and store it as a JPEG."""
    height, width, _ = pixels.shape
    check_pixel_count(height, width)
    size = encoding.stored_size(height, width)
    pixels = resized(pixels, size, encoding.interpolation)
    is_too_long = max(size) > MAX_JPEG_SIDE
    data = encode_colours(pixels) if is_too_long else encode_jpeg(pixels, encoding.quality or DEFAULT_QUALITY)
    return EncodedImage(data, size, (height, width), seek_table=core.seek_table(data) or b"")

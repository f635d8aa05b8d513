"""Images through Pillow: the reference path, which defines what every faster one must give."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import filetype
import numpy as np
import PIL.Image
import PIL.ImageFile

from packfmt.base.arrays import NDArray
from packfmt.base.errors import BadMediaError
from packfmt.base.limits import MAX_PIXELS
from packfmt.codecs.image.jpeg import JPEG_START
from packfmt.codecs.libraries import simplejpeg

# Not all that Pillow knows: some of its plugins run other programs, or take any bytes for an image.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000")
_UNREAD_IMAGES = {"heic": "HEIC", "jxr": "JPEG XR", "psd": "PSD", "dcm": "DICOM", "ico": "an icon"}
_BEYOND_FILETYPE = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG of 12 bits": rb"\xff\xd8.{0,65536}?\xff[\xc1\xc2]\0[\x0b\x11]\x0c",
}
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BITS_PER_SAMPLE = 258
WHITE = (255, 255, 255)


@contextmanager
def opened(data: bytes, size: tuple[int, int] | None = None) -> Iterator[PIL.ImageFile.ImageFile]:
    """An image whose header has been read, and has the index's `size`. Whatever goes wrong is a BadMediaError."""
    if not data:
        raise BadMediaError("it is empty")
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_pixel_count(image.height, image.width)
            if size not in (None, (image.height, image.width)):
                raise BadMediaError("its image does not have the size that the index gives")
            yield image
    except BadMediaError:
        raise
    except PIL.UnidentifiedImageError:
        raise BadMediaError(_why_unknown(data)) from None
    except PIL.Image.DecompressionBombError:
        raise BadMediaError(f"it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise nearly every built-in type
        raise BadMediaError(f"it cannot be decoded ({error})") from error


def _why_unknown(data: bytes) -> str:
    name = _UNREAD_IMAGES.get(filetype.guess_extension(data[:512]))
    name = name or next((name for name, start in _BEYOND_FILETYPE.items() if re.match(start, data, re.S)), None)
    if name:
        return f"it is {name}, which packfmt does not read; convert it to PNG or a plain JPEG"
    if data.startswith(TIFF_STARTS):
        return "it is a TIFF with bands or a type of pixel that this field cannot hold, or its header is damaged"
    return "it is not an image in a known format, or its header is damaged"


def check_pixel_count(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise BadMediaError(f"it is {width}x{height}, and an image must have 1 to {MAX_PIXELS:,} pixels")


def is_16_bit_grey(image: PIL.Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG"))


def grey_16_of(image: PIL.Image.Image) -> NDArray:
    """As uint16, with white at 65535 also where the file has 12 bits."""
    scaled: NDArray = np.rint(np.asarray(image) * (65535 / _white_of(image)))
    return scaled.clip(0, 65535).astype(np.uint16)


def _white_of(image: PIL.Image.Image) -> int:
    return int(2 ** getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE, (16,))[0] - 1)


def rgb_of(image: PIL.Image.Image, box: tuple[int, int, int, int] | None = None, background: int = 0) -> NDArray:
    """Pillow's convert("RGB"), except that grey of more than 8 bits is scaled and not clipped. It may be read-only."""
    image.load()
    if image.has_transparency_data:
        return flattened(rgba_of(image, box), background)
    part = _part(image, box)
    if is_16_bit_grey(image):
        return np.repeat(_scaled_grey(part, _white_of(image))[..., None], 3, axis=2)
    return np.asarray(part if part.mode == "RGB" else part.convert("RGB"))


def rgba_of(image: PIL.Image.Image, box: tuple[int, int, int, int] | None = None) -> PIL.Image.Image:
    """Of an image that has transparency data."""
    part = _part(image, box)
    if not is_16_bit_grey(image):
        return part if part.mode == "RGBA" else part.convert("RGBA")
    grey = _scaled_grey(part, _white_of(image))
    alpha = np.where(np.asarray(part) == image.info["transparency"], 0, 255).astype(np.uint8)
    return PIL.Image.fromarray(np.dstack([grey, grey, grey, alpha]))


def _part(image: PIL.Image.Image, box: tuple[int, int, int, int] | None) -> PIL.Image.Image:
    return image if box in (None, (0, 0, *image.size)) else image.crop(box)


def _scaled_grey(image: PIL.Image.Image, white: int) -> NDArray:
    grey: NDArray = np.rint(np.asarray(image) * np.float32(255 / white))
    return grey.clip(0, 255).astype(np.uint8)


def is_plain_jpeg(data: bytes, size: tuple[int, int]) -> bool:
    """Whether simplejpeg gives Pillow's image for these bytes, at the size that the index says."""
    if not simplejpeg or data[:3] != JPEG_START:
        return False
    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return False
    return (height, width) == size and colorspace not in ("CMYK", "YCCK")


def background_code(colour: tuple[int, int, int]) -> int:
    """As the index keeps it: 0xFFRRGGBB. It has 0 where alpha is ignored."""
    return int.from_bytes(bytes([255, *colour]), "big")


def is_opaque(rgba: PIL.Image.Image) -> bool:
    return rgba.getchannel("A").getextrema()[0] == 255


def flattened(rgba: PIL.Image.Image, background: int) -> NDArray:
    """In RGB."""
    if background:
        _, red, green, blue = background.to_bytes(4, "big")
        rgba = PIL.Image.alpha_composite(PIL.Image.new("RGBA", rgba.size, (red, green, blue, 255)), rgba)
    return np.asarray(rgba.convert("RGB"))

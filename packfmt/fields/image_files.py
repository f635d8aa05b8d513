"""Images that a record may lack, or may have several of. They lie in its row, and no crop changes them."""

import io
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps

from packfmt.base.arrays import NDArray, as_array, objects
from packfmt.base.limits import MAX_PIXELS
from packfmt.fields.registry import register_field
from packfmt.fields.value import ValueField

_SIZE = struct.Struct("<I")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")


class ImageFiles(ValueField):
    """Each file is stored after its size."""

    def __repr__(self) -> str:
        return self._call()

    def stored_as(self, images: Sequence[Any]) -> bytes:
        files = list(map(_as_file, images))
        for file in files:
            _pixels_of(file)
        return b"".join(_SIZE.pack(len(file)) + file for file in files)

    def files_in(self, stored: bytes) -> list[bytes]:
        """Raises ValueError."""
        files, at = [], 0
        while at < len(stored):
            start, size = at + _SIZE.size, int.from_bytes(stored[at : at + _SIZE.size], "little")
            if start + size > len(stored):
                raise ValueError("an image is cut short")
            files.append(stored[start : (at := start + size)])
        return files


@register_field("optional_image", feature="image_files")
@dataclass(frozen=True, repr=False)
class OptionalImage(ImageFiles):
    """uint8 [H, W, 3], or None. It is written as an Image is, and a batch has a list."""

    def to_stored(self, value: Any) -> bytes:
        return self.stored_as([value])

    def load(self, values: NDArray) -> NDArray:
        return objects((_pixels_of(b"".join(self.files_in(stored))) for stored in values), len(values))


@register_field("image_list", feature="image_files")
@dataclass(frozen=True, repr=False)
class ImageList(ImageFiles):
    """A list of uint8 [H, W, 3], of any length and any sizes."""

    def to_stored(self, value: Any) -> bytes:
        if not isinstance(value, list | tuple):
            raise ValueError(f"it needs a list of images, not {value!r:.60}")
        return self.stored_as(value)

    def load(self, values: NDArray) -> NDArray:
        return objects((list(map(_pixels_of, self.files_in(stored))) for stored in values), len(values))


def _as_file(image: Any) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    buffer = io.BytesIO()
    try:
        if isinstance(image, str | os.PathLike):
            return Path(image).read_bytes()
        image = image if isinstance(image, PIL.Image.Image) else PIL.Image.fromarray(as_array(image))
        PIL.ImageOps.exif_transpose(image).save(buffer, "PNG")
    except (OSError, TypeError) as error:
        raise ValueError(f"it needs an image's path, bytes or pixels ({error})") from error
    return buffer.getvalue()


def _pixels_of(file: bytes) -> NDArray:
    """Upright, and over white."""
    try:
        with PIL.Image.open(io.BytesIO(file), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS or image.mode[0] in "IF":
                raise ValueError("an image is past the limit, or has more than 8 bits")
            shown = PIL.ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ValueError("an image is damaged, or is no JPEG, PNG, WebP, BMP, TIFF or GIF") from error
    return np.array(PIL.Image.alpha_composite(PIL.Image.new("RGBA", shown.size, "white"), shown).convert("RGB"))

"""Pictures that come as values or side files: their fields, and storing them with a build's options."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from packfmt.base.errors import BadMediaError, UsageError
from packfmt.building.options import Options, flag
from packfmt.codecs.decode import is_deep_grey, opened
from packfmt.codecs.masks import prepare_mask
from packfmt.codecs.prepare import Encoding, Picture
from packfmt.format.schema import Field, Image, Mask, Schema, Video, is_media, lead_picture
from packfmt.writing.media_values import prepared

PICTURE_OPTIONS = ("max_side", "short_side", "quality", "raw", "apply_exif", "channels", "dtype")
VIDEO_OPTIONS = ("fps", "codec", "gop", "crf")

_MASK = re.compile("mask|seg", re.I)
_MAYBE_A_MASK = re.compile("label|annot", re.I)


def names_a_mask(name: str) -> bool:
    return bool(_MASK.search(name))


def picture_field(name: str, example: bytes) -> Field:
    """For a further picture of a record. Class ids and depths must keep their values."""
    try:
        with opened(example) as image:
            mode, is_deep, is_lossy = image.mode, is_deep_grey(image), image.format == "JPEG"
    except BadMediaError:  # the build will name it
        mode, is_deep, is_lossy = "RGB", False, False
    if names_a_mask(name) or (_MAYBE_A_MASK.search(name) and not is_lossy and (is_deep or mode in ("L", "P", "1"))):
        return Mask()
    return Image(channels=1, dtype="uint16" if is_deep else "float32") if is_deep or mode in ("F", "I") else Image()


def with_options(schema: Schema, options: Options) -> Schema:
    """--raw, --channels and --dtype are for the first picture, and --codec is for every video."""
    lead, changed = lead_picture(schema), dict(schema)
    first, videos = schema.get(lead or ""), [name for name, field in schema.items() if isinstance(field, Video)]
    unused = [] if videos else list(VIDEO_OPTIONS)
    unused += [] if isinstance(first, Image) else ["channels", "dtype"] if videos else PICTURE_OPTIONS
    for name in filter(options.is_given, unused):
        raise UsageError(
            f"{flag(name)} does not apply, since the records have no field that it bears on. Leave it out."
        )
    if lead and isinstance(first, Image):
        changed[lead] = Image(
            options.raw or first.raw, channels=options.channels or first.channels, dtype=options.dtype or first.dtype
        )
    for name in videos if options.codec or options.raw else ():
        changed[name] = options.video
    return changed


def prepared_media(
    schema: Schema, record: Mapping[str, Any], encoding: Encoding, fps: float | None, spool_folder: str
) -> dict[str, Any]:
    """A mask of its picture's size is turned and resized with it. Raises BadMediaError."""
    media = {}
    for name in (name for name, field in schema.items() if is_media(field)):
        try:
            media[name] = prepared(schema[name], record[name], spool_folder, encoding, fps)
        except BadMediaError as error:
            raise BadMediaError(f"{name!r}: {error}") from error
    lead = media.get(lead_picture(schema) or "")
    for name, mask in media.items():
        if isinstance(schema[name], Mask) and isinstance(lead, Picture) and isinstance(mask, Picture):
            is_resized = mask.size == lead.original_size != lead.size
            if is_resized or lead.orientation != 1:
                media[name] = replace(prepare_mask(mask.data, lead), conversion=mask.conversion)
    return media

"""Pictures that come as values or side files: their fields, and storing them with a build's options."""

import re
from dataclasses import replace

from packfmt.base.errors import BadMediaError, UsageError
from packfmt.codecs.image.checks import has_16_bits
from packfmt.codecs.image.decode import is_deep_grey, opened
from packfmt.format.schema import Field, Image, Mask, Schema, Video, lead_picture
from packfmt.sources.options import Options, flag
from packfmt.sources.probe import Given
from packfmt.writing.record_encoder import RecordEncoder

PICTURE_OPTIONS = (
    *("max_side", "short_side", "quality", "raw", "interpolation", "channels", "dtype"),
    *("apply_exif", "annotations", "background", "keep_as_is"),
)
VIDEO_OPTIONS = ("fps", "codec", "gop", "crf")

_MASK = re.compile("mask|seg", re.I)
_MAYBE_A_MASK = re.compile("label|annot", re.I)


def names_a_mask(name: str) -> bool:
    return bool(_MASK.search(name))


def picture_field(name: str, example: bytes) -> Field:
    """For a further picture of a record. Class ids and depths must keep their values."""
    try:
        with opened(example) as image:
            mode, is_grey, is_lossy = image.mode, is_deep_grey(image), image.format == "JPEG"
            is_deep = has_16_bits(image, example)
    except BadMediaError:  # the build will name it
        mode, is_grey, is_deep, is_lossy = "RGB", False, False, False
    if names_a_mask(name) or (_MAYBE_A_MASK.search(name) and not is_lossy and (is_grey or mode in ("L", "P", "1"))):
        return Mask()
    if mode in ("F", "I") and not is_grey:
        return Image(channels=1, dtype="float32")
    return Image(channels=1 if is_grey else 3, dtype="uint16") if is_deep else Image()


def with_options(schema: Schema, options: Options) -> Schema:
    """--raw, --channels and --dtype are for the first picture, and --codec is for every video."""
    lead, changed = lead_picture(schema), dict(schema)
    first, videos = schema.get(lead or ""), [name for name, field in schema.items() if isinstance(field, Video)]
    unused = [] if videos else list(VIDEO_OPTIONS)
    unused += [] if isinstance(first, Image | Video) else PICTURE_OPTIONS
    for name in filter(options.is_given, unused):
        raise UsageError(
            f"{flag(name)} does not apply, since the records have no field that it bears on. Leave it out."
        )
    if lead and isinstance(first, Image):
        changed[lead] = Image(
            options.raw or first.raw, channels=options.channels or first.channels, dtype=options.dtype or first.dtype
        )
    if isinstance(first, Video):
        options.check_for_video()
    for name in videos if options.codec or options.raw else ():
        changed[name] = options.video
    return changed


def record_encoder(schema: Schema, given: Given, *, needs_16_bits: bool = False) -> RecordEncoder:
    options, first = given.options, schema.get(lead_picture(schema) or "")
    if options.quality and isinstance(first, Image) and first.dtype != "uint8":
        raise UsageError(
            f"--quality stores JPEGs, which cannot hold {first.dtype}. Leave it out, or give --dtype uint8."
        )
    encoder = RecordEncoder(
        schema,
        replace(options.picture_encoding, needs_16_bits=needs_16_bits),
        fps=options.fps,
        annotations=options.annotations,
        interpolation=options.interpolation,
        keep_as_is=options.keep_as_is,
        resizes_masks=True,
        columns={name: columns or () for name, columns in options.stacks.items()},
    )
    encoder.also_keep(given.base_keeps_as_is)
    return encoder

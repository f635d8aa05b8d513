"""Images that come as values or side files: their fields, and storing them with a build's options."""

import re
from dataclasses import replace

from packfmt.base.errors import BadMediaError, UsageError
from packfmt.codecs.image.checks import has_16_bits
from packfmt.codecs.image.decode import is_16_bit_grey, opened
from packfmt.fields import DeclaredSchema, Image, Mask, MediaField, Schema
from packfmt.sources.options import Options, flag
from packfmt.sources.probe import SourceProbe
from packfmt.writing.record_encoder import RecordEncoder

IMAGE_OPTIONS = (
    *("max_side", "short_side", "quality", "raw", "interpolation", "channels", "dtype"),
    *("apply_exif", "annotations", "background", "keep_as_is"),
)
VIDEO_OPTIONS = ("fps", "codec", "gop", "crf")

_MASK = re.compile("mask|seg", re.I)
_MAYBE_A_MASK = re.compile("label|annot", re.I)


def names_a_mask(name: str) -> bool:
    return bool(_MASK.search(name))


def image_field(name: str, example: bytes) -> MediaField:
    """For a further image of a record. Class ids and depths must keep their values."""
    try:
        with opened(example) as image:
            mode, is_grey, is_lossy = image.mode, is_16_bit_grey(image), image.format == "JPEG"
            is_high_bit_depth = has_16_bits(image, example)
    except BadMediaError:  # the build will name it
        mode, is_grey, is_high_bit_depth, is_lossy = "RGB", False, False, False
    if names_a_mask(name) or (_MAYBE_A_MASK.search(name) and not is_lossy and (is_grey or mode in ("L", "P", "1"))):
        return Mask()
    if mode in ("F", "I") and not is_grey:
        return Image(channels=1, dtype="float32")
    return Image(channels=1 if is_grey else 3, dtype="uint16") if is_high_bit_depth else Image()


def with_options(declared: DeclaredSchema, options: Options) -> DeclaredSchema:
    """--raw, --channels and --dtype are for the primary image, and --codec is for every video."""
    schema = Schema(declared)
    changed, primary = schema.declared(), schema.media.get(schema.primary or "")
    unused = [] if schema.videos else list(VIDEO_OPTIONS)
    if primary is None or primary.holds_ids:
        unused += IMAGE_OPTIONS
    if given := [name for name in unused if options.is_given(name)]:
        raise UsageError(
            f"{flag(given[0])} does not apply, since the records have no field that it bears on. Leave it out."
        )
    if schema.primary and isinstance(primary, Image):
        chosen = {"raw": options.raw, "channels": options.channels, "dtype": options.dtype}
        changed[schema.primary] = replace(primary, **{name: value for name, value in chosen.items() if value})
    if schema.primary in schema.videos:
        options.check_for_video()
    if options.codec or options.raw:
        changed |= dict.fromkeys(schema.videos, options.video)
    return changed


def record_encoder(declared: DeclaredSchema, probe: SourceProbe, *, needs_16_bits: bool = False) -> RecordEncoder:
    options, schema = probe.options, Schema(declared)
    primary = schema.media.get(schema.primary or "")
    if options.quality and primary and primary.dtype != "uint8":
        raise UsageError(
            f"--quality stores JPEGs, which cannot hold {primary.dtype}. Leave it out, or give --dtype uint8."
        )
    encoder = RecordEncoder(
        schema,
        replace(options.image_encoding, needs_16_bits=needs_16_bits),
        fps=options.fps,
        annotations=options.annotations,
        interpolation=options.interpolation,
        keep_as_is=options.keep_as_is,
        resizes_masks=True,
        columns={name: columns or () for name, columns in options.stacks.items()},
    )
    encoder.also_keep(probe.base_keeps_as_is)
    return encoder

"""What all layouts of images and videos share: from the listing and its labels to a source."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.fields import Array, Declared, DeclaredSchema, Mask, value_field
from packfmt.sources.files.kinds import suffix_of
from packfmt.sources.inference.media import IMAGE_OPTIONS, VIDEO_OPTIONS, record_encoder
from packfmt.sources.inference.values import field_for
from packfmt.sources.media.bursts import note_irregular_numbers, refuse_mixed_series
from packfmt.sources.media.depth import first_field
from packfmt.sources.media.items import Listing
from packfmt.sources.media.listing import list_media
from packfmt.sources.media.masks import pair_masks
from packfmt.sources.media.source import MediaSource
from packfmt.sources.media.videos import jpeg_size_notes
from packfmt.sources.options import Options
from packfmt.sources.probe import Layout, SourceProbe

_OPTIONS = ("pattern", "masks", "mask_key", "side_files", *IMAGE_OPTIONS, *VIDEO_OPTIONS)
_SUFFIXES_SHOWN = 8


def media_layout(
    name: str,
    evidence: Callable[[SourceProbe], str | None],
    options: tuple[str, ...],
    label: Callable[[Listing, SourceProbe], None],
) -> Layout:
    """`label` selects the listing's items, gives them their values, and says where those came from."""
    return Layout(name, evidence, (*_OPTIONS, *options), lambda given: _source(given, label))


def _source(probe: SourceProbe, label: Callable[[Listing, SourceProbe], None]) -> MediaSource:
    options, (listing, masks) = probe.options, list_media(probe)
    frame_counts = {item.key: len(item.files) for item in listing.items if listing.kind == "frames"}
    label(listing, probe)
    first = first_field(listing, probe)
    schema: DeclaredSchema = {listing.primary: first}
    if listing.kind == "frames":
        for item in listing.items:
            item.source_frames = frame_counts.get(item.key, 0)
        note_irregular_numbers(listing.items, listing.report)
        if not options.skip_bad:
            refuse_mixed_series(listing.items)
    if listing.kind == "videos" and options.codec != "h264" and not options.raw:
        listing.report.notes += jpeg_size_notes(listing.tree, [item.files[0] for item in listing.items], options)
    if options.masks is not None or options.mask_key:
        if "mask" in listing.side_fields:
            raise UsageError("Both the side files and --masks give a field 'mask'. Leave one out.")
        where = probe.masks or listing.tree
        pair_masks(listing, probe.masks.entries if probe.masks else masks, where.name, options.mask_key)
        schema["mask"] = Mask()
    schema |= _value_fields(listing, options) | listing.side_fields | {"key": str}
    probe.has_read_text |= str in listing.side_fields.values()
    listing.report.ignored = +listing.report.ignored
    if counts := Counter(suffix_of(entry.name) for entry in listing.unused):
        shown = (
            f"{count:,} {'.' + suffix if suffix else 'without a suffix'}"
            for suffix, count in counts.most_common(_SUFFIXES_SHOWN)
        )
        listing.understood["unused"] = ", ".join(shown) + (" and others" if len(counts) > _SUFFIXES_SHOWN else "")
    found_16_bits = first.dtype == "uint16" and options.dtype is None
    encoder = record_encoder(schema, probe, needs_16_bits=found_16_bits)
    listing.report.keep_as_is = encoder.keep_as_is
    return MediaSource(listing, probe.masks, encoder, options)


def _value_fields(listing: Listing, options: Options) -> DeclaredSchema:
    """The fields for the items' values, which are put in their stored form."""
    schema: DeclaredSchema = {}
    for name in listing.items[0].values:
        values: list[Any] = [item.values[name] for item in listing.items]
        schema[name] = field = listing.value_fields.get(name) or _inferred(name, values, options)
        validate = value_field(field).validate
        for item in listing.items:
            item.values[name] = validate(item.values[name])
    return schema


def _inferred(name: str, values: list[Any], options: Options) -> Declared:
    field = int if name == "label" and all(value is None for value in values) else field_for(values)
    if isinstance(field, Array) and name in options.stack and values[0]:
        return Array(field.dtype, (*field.shape[:-1], len(values[0][0] if options.group else values[0])))
    return field

"""What all layouts of images and videos share: from the listing and its labels to a source."""

import textwrap
from collections import Counter
from collections.abc import Callable
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.fields import Array, Declared, DeclaredSchema, Mask, MediaField, value_field
from packfmt.format.report import Report
from packfmt.sources.files.kinds import suffix_of
from packfmt.sources.files.splits import refuse_several
from packfmt.sources.inference.fields import IMAGE_OPTIONS, VIDEO_OPTIONS, field_for, record_encoder, with_options
from packfmt.sources.media.bursts import note_irregular_numbers
from packfmt.sources.media.items import Listing
from packfmt.sources.media.listing import list_media, splits_in
from packfmt.sources.media.masks import pair_frame_masks, pair_masks
from packfmt.sources.media.per_frame import find_frame_arrays
from packfmt.sources.media.pixels import primary_field, tiles_notes
from packfmt.sources.media.source import MediaSource
from packfmt.sources.media.videos import jpeg_size_notes
from packfmt.sources.options import Options
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import add_bad_file, bad_files

_OPTIONS = ("pattern", "split", "fields", "types", "masks", "mask_key", "side_files", *IMAGE_OPTIONS, *VIDEO_OPTIONS)


def media_layout(
    name: str,
    evidence: Callable[[SourceProbe], str | None],
    options: tuple[str, ...],
    label: Callable[[Listing, SourceProbe], None],
) -> Layout:
    """`label` selects the listing's items, gives them their values, and says where those came from."""
    return Layout(name, evidence, (*_OPTIONS, *options), lambda probe: media_source(probe, label))


def media_source(probe: SourceProbe, label: Callable[[Listing, SourceProbe], None]) -> MediaSource:
    options = probe.options
    listing, masks = list_media(probe)
    bursts = {item.key: item.files for item in listing.items if listing.kind == "frames"}
    label(listing, probe)
    _check_options(listing, probe)
    schema: DeclaredSchema = {}
    if listing.primary:
        schema[listing.primary] = primary = primary_field(listing, probe)
        if listing.kind != "videos":
            listing.report.notes += tiles_notes(listing, primary, options)
        elif primary.holds_image_files:
            listing.report.notes += jpeg_size_notes(listing.tree, [item.files[0] for item in listing.items], options)
    if listing.kind == "frames":
        note_irregular_numbers(listing.items, listing.report)
        mixed = Report()  # the listing shows these, so there is no need to build first
        for item in listing.items:
            whole = bursts.get(item.key, item.files)
            item.source_frames, item.first_frame = len(whole), whole.index(item.files[0]) if item.files else 0
            if item.problem and not item.numbers:
                add_bad_file(mixed, item.key, item.problem)
        if mixed.skipped and not options.skip_bad:
            raise bad_files(mixed, "Folders of frames must hold one series each. Use --pattern, or --skip-bad.")
    if options.masks is not None or options.mask_key:
        if "mask" in listing.side_fields:
            raise UsageError("Both the side files and --masks give a field 'mask'. Leave one out.")
        where, masks = (probe.masks or listing.tree).name, probe.masks.entries if probe.masks else masks
        (pair_frame_masks if listing.kind == "frames" else pair_masks)(listing, masks, where, options.mask_key)
        schema["mask"] = Mask(per_frame=listing.kind == "frames")
    if listing.kind in ("frames", "videos"):
        find_frame_arrays(listing, list(options.keep_as_is or ()))
    schema |= _value_fields(listing, options) | listing.side_fields | {"key": str}
    schema |= {name: one.with_codec(options.codec) for name, one in schema.items() if isinstance(one, MediaField)}
    probe.has_read_text |= str in listing.side_fields.values()
    listing.report.ignored = +listing.report.ignored
    if counts := Counter(suffix_of(entry.name) for entry in listing.unused):
        shown = [f"{n:,} {'.' + suffix if suffix else 'without a suffix'}" for suffix, n in counts.most_common()]
        listing.understood["unused"] = textwrap.shorten(", ".join(shown), 100, placeholder=" and others")
    encoder = record_encoder(schema, probe, is_inferred=True)
    listing.report.keep_as_is = encoder.keep_as_is
    return MediaSource(listing, probe.masks, encoder, options)


def _check_options(listing: Listing, probe: SourceProbe) -> None:
    options, tree = probe.options, listing.tree
    if not listing.is_chosen:
        refuse_several(probe.command, splits_in(tree, [item.all_files[0] for item in listing.items]), tree.name)
    known = {listing.primary, *listing.side_fields, *listing.typed_columns}
    if unknown := [name for name in options.types if name not in known]:
        raise UsageError(
            f"--types names {some_of(unknown)}, and the fields are {some_of(sorted(known), 20)}. Correct it."
        )
    if not listing.primary:
        with_options(listing.side_fields, options)  # refuses those for images


def _value_fields(listing: Listing, options: Options) -> DeclaredSchema:
    """The fields for the items' values, which are put in their stored form."""
    schema: DeclaredSchema = {}
    for name in listing.items[0].values:
        values = [item.values[name] for item in listing.items]
        schema[name] = listing.value_fields.get(name) or _inferred(name, values, options)
        field = value_field(schema[name])
        for item in () if field.per_frame else listing.items:  # the frames are not known yet
            item.values[name] = field.validate(item.values[name])
    return schema


def _inferred(name: str, values: list[Any], options: Options) -> Declared:
    field = int if name == "label" and all(value is None for value in values) else field_for(values)
    if isinstance(field, Array) and name in options.stack and values[0]:
        return Array(field.dtype, (*field.shape[:-1], len(values[0][0] if options.group else values[0])))
    return field

"""What all layouts of images and videos share: from the listing and its labels to a source."""

import textwrap
from collections import Counter
from collections.abc import Callable
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.base.text import some_of
from packfmt.fields import Array, Declared, DeclaredSchema, MediaField, value_field
from packfmt.sources.files.kinds import suffix_of
from packfmt.sources.files.splits import refuse_several
from packfmt.sources.inference.fields import IMAGE_OPTIONS, VIDEO_OPTIONS, field_for, record_encoder, with_options
from packfmt.sources.media.bursts import note_irregular_numbers
from packfmt.sources.media.items import Listing
from packfmt.sources.media.listing import list_media, splits_in
from packfmt.sources.media.masks import add_masks
from packfmt.sources.media.per_frame import find_frame_arrays
from packfmt.sources.media.pixels import primary_field, tiles_notes
from packfmt.sources.media.source import MediaSource
from packfmt.sources.media.videos import jpeg_size_notes
from packfmt.sources.options import Options
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import NOTHING_LEFT, add_bad_file, bad_files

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
    if options.has_masks:
        add_masks(listing, probe, masks)
    value_fields = _value_fields(listing, options)
    _leave_out_bad_files(listing, probe)
    schema: DeclaredSchema = {}
    if listing.primary:
        schema[listing.primary] = primary = primary_field(listing, probe)
        if listing.kind != "videos":
            listing.report.notes += tiles_notes(listing, primary, options)
        elif primary.holds_image_files:
            listing.report.notes += jpeg_size_notes(listing.tree, [item.files[0] for item in listing.items], options)
    if listing.kind == "frames":
        note_irregular_numbers(listing.items, listing.report)
        for item in listing.items:
            item.source_frames, item.first_frame = len(bursts[item.key]), bursts[item.key].index(item.files[0])
    if options.has_masks:
        schema["mask"] = listing.side_fields["mask"]  # it comes before the labels
    if listing.kind in ("frames", "videos"):
        find_frame_arrays(listing, list(options.keep_as_is or ()))
    schema |= value_fields | listing.side_fields | {"key": str}
    schema |= {name: one.with_codec(options.codec) for name, one in schema.items() if isinstance(one, MediaField)}
    probe.has_read_text |= str in listing.side_fields.values()
    listing.report.ignored += Counter(listing.unused.values())
    if counts := Counter(suffix_of(entry.name) for entry in listing.unused):
        shown = [f"{n:,} {'.' + suffix if suffix else 'without a suffix'}" for suffix, n in counts.most_common()]
        listing.understood["unused"] = textwrap.shorten(", ".join(shown), 100, placeholder=" and others")
    encoder = record_encoder(schema, probe, is_inferred=True)
    listing.report.keep_as_is = encoder.keep_as_is
    return MediaSource(listing, probe.masks, encoder, options)


def _check_options(listing: Listing, probe: SourceProbe) -> None:
    options, tree = probe.options, listing.tree
    if not listing.is_chosen:
        files = [entry for item in listing.items for entry in item.all_files[:1]]
        refuse_several(probe.command, splits_in(tree, files), tree.name)
    known = {listing.primary, *listing.side_fields, *listing.typed_columns}
    if unknown := [name for name in options.types if name not in known]:
        raise UsageError(
            f"--types names {some_of(unknown)}, and the fields are {some_of(sorted(known), 20)}. Correct it."
        )
    if not listing.primary:
        with_options(listing.side_fields, options)  # refuses those for images


def _leave_out_bad_files(listing: Listing, probe: SourceProbe) -> None:
    """A list whose files are missing may be the wrong one, so that stops a build at once. Others wait for its end."""
    options, are_missing = probe.options, bool(listing.report.skipped)
    for item in listing.items:
        if any(entry.size > MAX_VALUE_BYTES for entry in item.all_files[listing.kind == "videos" :]):
            item.problem = "it is larger than the limit of 2 GiB"
        if item.problem:
            add_bad_file(listing.report, item.key, item.problem)
    listing.items = [item for item in listing.items if not item.problem]
    if not listing.items:
        raise bad_files(listing.report, NOTHING_LEFT)
    if are_missing and not options.skip_bad and not probe.is_dry_run:
        raise bad_files(listing.report, "Mend, add or move the files below, or give --skip-bad to build without them.")
    if options.skip_bad and options.part and options.part[0] > 0:
        listing.report.skipped.clear()  # every part lists them, and a merge joins the parts' reports


def _value_fields(listing: Listing, options: Options) -> DeclaredSchema:
    """The fields for the items' values, which are put in their stored form."""
    schema: DeclaredSchema = {}
    items = [item for item in listing.items if not item.problem]
    for name in items[0].values if items else ():
        schema[name] = listing.value_fields.get(name) or _inferred(name, [item.values[name] for item in items], options)
        field = value_field(schema[name])
        for item in () if field.per_frame else items:  # the frames are not known yet
            try:
                item.values[name] = field.validate(item.values[name])
            except (ValueError, TypeError) as error:
                item.problem = f"its {name!r} cannot be stored: {error}"
    return schema


def _inferred(name: str, values: list[Any], options: Options) -> Declared:
    field = int if name == "label" and all(value is None for value in values) else field_for(values)
    if isinstance(field, Array) and name in options.stack and values[0]:
        return Array(field.dtype, (*field.shape[:-1], len(values[0][0] if options.group else values[0])))
    return field

"""From a tree and the options to a media source: its records, their labels and their fields."""

import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from packfmt.base.errors import BadFilesError, PackError, UsageError
from packfmt.base.text import printable, quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.arrays import is_label_array, read_label_array
from packfmt.building.sources.bursts import burst_items, looks_like_bursts, note_irregular_numbers
from packfmt.building.sources.classes import Classes, alike_classes, number_labels, read_classes
from packfmt.building.sources.coordinates import box_field, mistyped_notes, suspect_columns
from packfmt.building.sources.inference import field_for
from packfmt.building.sources.items import (
    Item,
    class_folders,
    guess_kind,
    images_and_masks,
    matching,
    media_of,
    pair_masks,
)
from packfmt.building.sources.label_lists import LabelList
from packfmt.building.sources.media import MediaSource
from packfmt.building.sources.side_files import grouped_items
from packfmt.building.sources.tree import IMAGE, VIDEO, Entry, Tree
from packfmt.building.sources.video_probing import jpeg_size_notes, with_videos_found
from packfmt.codecs.pyav import import_av
from packfmt.format.report import Tally
from packfmt.format.schema import Array, Field, Mask, Schema, checked_schema
from packfmt.writing.columns import checked_value


def media_source(tree: Tree, masks: Tree | None, options: Options) -> MediaSource:
    tally = Tally(ignored=tree.ignored.copy())
    if masks and os.path.realpath(masks.name) == os.path.realpath(tree.name):
        tree.entries, masks.entries = images_and_masks(tree.entries)
    entries = matching(tree, options.pattern, tally)
    if options.kind == "videos" or not (options.kind or _are_mostly_images(entries)):
        entries = with_videos_found(tree, entries)
    kind = options.kind or guess_kind(entries, tally)
    options.check_against(kind)
    grouped = grouped_items(tree, entries, kind, tally) if tree.is_archive and kind != "frames" and not masks else None
    if grouped:
        items, side_fields = grouped
    else:
        media, side_fields = media_of(entries, kind, tally), {}
        items = (
            burst_items(media, chosen_by_pattern=bool(options.pattern))
            if kind == "frames"
            else [Item(e.name, [e]) for e in media]
        )
        if (
            kind == "images"
            and not options.kind
            and not masks
            and options.labels is None
            and looks_like_bursts(tree, media)
        ):
            tally.notes.append(
                "These images look like the frames of videos. To make each folder one video, add --kind frames."
            )
    if not items:
        found = f"only {some_of(sorted(entry.name for entry in tree.entries), 3)}" if tree.entries else "it is empty"
        raise PackError(
            f"{quoted(tree.name)} holds no {kind if options.kind else 'images or videos'}: {found}. "
            "Check the path and --kind."
        )
    if kind == "videos" or options.codec == "h264":
        import_av()
    items, classes = _labelled(tree, items, kind, options, tally, has_labels="label" in side_fields)
    if kind == "frames":
        note_irregular_numbers(items, tally)
        _refuse_mixed_series(items, options)
    if kind == "videos" and options.codec != "h264" and not options.raw:
        tally.notes += jpeg_size_notes(tree, [item.files[0] for item in items], options)
    schema: Schema = {"image": options.image} if kind == "images" else {"video": options.video}
    if masks:
        pair_masks(items, masks, tally)
        schema["mask"] = Mask()
    suspects = {is_turned: suspect_columns(items, options, also_relative=is_turned) for is_turned in (False, True)}
    schema |= _value_fields(items, options, tally) | side_fields | {"key": str}
    tally.ignored = +tally.ignored
    return MediaSource(
        kind, (tree, masks), items, checked_schema(schema), classes.names if classes else None, options, tally, suspects
    )


def _are_mostly_images(entries: list[Entry]) -> bool:
    counts = Counter(entry.kind for entry in entries)
    return counts[IMAGE] > counts[VIDEO]


def _labelled(
    tree: Tree, items: list[Item], kind: str, options: Options, tally: Tally, has_labels: bool
) -> tuple[list[Item], Classes | None]:
    given = read_classes(options.classes)
    where: Callable[[int], str] = lambda at: quoted(f"{tree.name}/{items[at].key}")  # noqa: E731
    if options.labels is not None and is_label_array(options.labels):
        for item, label in zip(items, read_label_array(options.labels, len(items)).tolist(), strict=True):
            item.values["label"] = label
    elif options.labels is not None:
        listed = LabelList(items, tree.name, kind, options, tally)
        items, where = listed.items, listed.where
    if has_labels:
        if "label" in items[0].values:
            raise UsageError(
                "Both the archive's .cls files and the label list give labels. Leave one out, as with --pattern."
            )
        return items, given
    if "label" not in items[0].values:
        # A list of paths alone takes its labels from the folders, unless those are plainly not classes.
        in_classes = (
            all("/" in item.key for item in items) and not items[0].values and (given or len(tree.top_folders) > 1)
        )
        names = None
        if options.labels is None or in_classes:
            items, names = class_folders(tree, items, tally, trusted=bool(given) or options.labels is not None)
        if names is None:
            return items, given
        given = given or Classes(tuple(names))
    labels = [None if item.values["label"] == "" else item.values["label"] for item in items]
    labels, classes = number_labels(labels, given, where)
    tally.notes += [] if given else alike_classes(classes)
    tally.class_ids = list(given.ids or ()) if given else []
    if given and all(type(item.values["label"]) is int for item in items):
        _refuse_shifted_labels(items, labels, given, where)
    for item, label in zip(items, labels, strict=True):
        item.values["label"] = label
    if (
        not classes
        and all(type(label) is int for label in labels)
        and (distinct := set(labels)) == set(range(1, len(distinct) + 1))
    ):
        tally.notes.append(
            "The labels count from 1, and are stored as they are. Give --classes FILE to number them from 0."
        )
    return items, classes


def _refuse_shifted_labels(items: list[Item], labels: list[int], classes: Classes, where: Callable[[int], str]) -> None:
    """Class folders show when a list counts from 1 and its classes from 0."""
    numbers = {name: number for number, name in enumerate(classes.names)}
    if all(
        numbers.get(item.key.rpartition("/")[0].partition("/")[0]) == n - 1
        for item, n in zip(items, labels, strict=True)
    ):
        raise PackError(
            f"{where(0)}: {items[0].key!r} would get the class {classes.names[labels[0]]!r}: "
            "the list seems to count from 1. "
            "Give --classes a file with each class's number, or take the labels from the folders with --columns path,_"
        )


def _refuse_mixed_series(items: list[Item], options: Options) -> None:
    """The listing shows these, so there is no need to build first."""
    files = [(item.key, item.problem) for item in items if item.problem and "--pattern" in item.problem]
    if files and not options.skip_bad:
        lines = "\n".join(printable(f"  {name}: {reason}") for name, reason in files[:20])
        raise BadFilesError(
            f"Folders of frames must hold one series each. Use --pattern, or --skip-bad to leave these out.\n{lines}",
            files,
        )


def _value_fields(items: list[Item], options: Options, tally: Tally) -> Schema:
    """The fields for the items' values, which are put in their stored form."""
    schema: Schema = {}
    boxes = {name: box_field(items, name, options, tally) for name in options.boxes}
    tally.notes += mistyped_notes(options)
    for name in items[0].values:
        values: list[Any] = [item.values[name] for item in items]
        field: Field
        if name in boxes:
            field = boxes[name]
        else:
            field = int if name == "label" and not any(value is not None for value in values) else field_for(values)
        if isinstance(field, Array) and name in options.stack and values[0]:
            field = Array(field.dtype, (*field.shape[:-1], len(values[0][0] if options.group else values[0])))
        schema[name] = field
        for item in items:
            item.values[name] = checked_value(field, item.values[name])
    return schema

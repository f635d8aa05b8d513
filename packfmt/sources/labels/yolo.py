"""YOLO: a text file for each image, with a class and a box or an outline on each line."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields import InstanceMasks
from packfmt.sources.files.kinds import ARCHIVE_SUFFIX, suffix_of, unread_format, without_suffix
from packfmt.sources.files.tree import Entry, Tree
from packfmt.sources.inference.classes import Classes, classes_in, read_classes, yaml_in
from packfmt.sources.media.items import BOX_LABEL, BOX_MASK, BOXES, Item, Listing, object_fields
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe
from packfmt.sources.text.file import TextFile
from packfmt.writing.record_encoder import UPRIGHT

_LARGEST_FRACTION = 2  # a box may overhang its image, but beyond this it is in pixels
_FILES_AT_ONCE = 256


def _evidence(probe: SourceProbe) -> str | None:
    labels = probe.options.labels
    if not isinstance(labels, str | os.PathLike):
        return None
    return "--labels is a folder" if probe.is_a_tree(labels) or ARCHIVE_SUFFIX.search(os.fspath(labels)) else None


def _label(listing: Listing, probe: SourceProbe) -> None:
    tree, report = probe.open_tree(probe.options.labels), listing.report
    if listing.kind != "images":
        raise UsageError(f"YOLO's labels describe images, and the source has {listing.kind}. Check SRC and --labels.")
    files = {without_suffix(entry.name): entry for entry in tree.entries if suffix_of(entry.name) == "txt"}
    classes = _classes(probe, tree, files.pop("classes", None))
    items = {without_suffix(item.key): item for item in listing.items}
    if len(items) < len(listing.items):
        twins = [item.key for item in listing.items if items[without_suffix(item.key)] is not item]
        raise PackError(f"Two images would share the label file of {twins[0]!r}. Choose one kind with --pattern.")
    paired = [entry for stem, entry in files.items() if stem in items]
    if not paired:
        raise _nothing_paired(tree, listing)
    listing.value_fields = object_fields(**({BOX_MASK: InstanceMasks()} if probe.options.instance_masks else {}))
    for item in listing.items:
        item.values = {name: [] for name in listing.value_fields}
    outlines = None if probe.options.instance_masks else Counter[str]()
    for entry, data in _contents(tree, paired):
        item = items[without_suffix(entry.name)]
        try:
            item.values = _objects(TextFile(entry.name, probe.options.encoding, data), classes, outlines)
        except PackError as error:
            item.problem = str(error)
    report.converted += outlines or Counter()
    report.ignored["label files without an image"] += len(files) - len(paired)
    if not classes:
        report.notes.append("The classes have no names. Give --classes the dataset's YAML file, or a list of names.")
    else:
        listing.classes, report.class_ids = classes.names, list(classes.ids or ())
    listing.placing = _placed
    listing.understood["labels"] = (
        f"boxes from {len(paired):,} files in {quoted(tree.name)}; "
        f"images without such a file have no objects ({len(items) - len(paired):,})"
    )
    probe.has_read_text = True


def _classes(probe: SourceProbe, tree: Tree, listed: Entry | None) -> Classes | None:
    """labelImg keeps the names in classes.txt, among the labels."""
    classes = read_classes(probe)
    file = probe.texts.get(str(probe.options.classes))
    settings = yaml_in(file) if file else None
    if file and isinstance(settings, dict) and "kpt_shape" in settings:
        raise file.error(None, "it describes keypoints, which packfmt reads only from COCO's JSON. Or use a Writer.")
    return classes or (classes_in(probe.text_in(tree, listed)) if listed else None)


def _nothing_paired(tree: Tree, listing: Listing) -> PackError:
    names = sorted(entry.name for entry in tree.entries)
    unread = unread_format(f"{tree.name}/{names[0]}") if names else None
    return unread or PackError(
        f"{quoted(tree.name)} has no label file for an image such as {listing.items[0].key!r}: it holds "
        f"{some_of(names, 3) or 'nothing'}. Give the folder whose .txt files have the images' paths. "
        "Masks go after --masks."
    )


def _contents(tree: Tree, entries: list[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """In the order in which they lie."""
    entries = [entries[at] for at in tree.reading_order(entries).tolist()]
    with closing(tree):
        for start in range(0, len(entries), _FILES_AT_ONCE):
            some = entries[start : start + _FILES_AT_ONCE]
            for entry, opener in zip(some, tree.stage(some, None), strict=True):
                with opener() as file:
                    yield entry, file.read()


def _objects(file: TextFile, classes: Classes | None, outlines: Counter[str] | None) -> dict[str, Any]:
    """The boxes are corners, in fractions of the image's sides. Outlines are counted, or else kept as masks."""
    boxes, labels, masks = [], [], []
    for line, text in file.lines():
        if text.startswith("#"):
            continue
        try:
            label, *values = map(float, text.split())
        except ValueError:
            raise file.error(line, f"{text!r:.60} is not numbers with spaces between them. Correct it.") from None
        if len(values) % 2 or len(values) < 4 or not label.is_integer() or label < 0:
            raise file.error(line, "it needs a class, and then a box of four numbers or an outline. Correct it.")
        if not all(abs(value) <= _LARGEST_FRACTION for value in values):
            raise file.error(line, "its numbers are not fractions of the image's sides, from 0 to 1. Correct it.")
        labels.append(classes.number_of(int(label)) if classes else int(label))
        if labels[-1] is None:
            raise file.error(line, f"the classes do not include {label:.0f}. Correct it, or --classes.")
        if len(values) == 4 and min(values[2:]) < 0:
            raise file.error(line, "its box has a negative side. Correct it.")
        xs, ys = values[::2], values[1::2]
        if len(values) == 4 and outlines is None:
            raise file.error(line, "it has a box and no outline. Correct it, or leave out --instance-masks.")
        if len(values) == 4:
            xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
        elif outlines is None:
            masks.append([values])
        else:
            outlines["outline, stored as the box round it"] += 1
        boxes.append([min(xs), min(ys), max(xs), max(ys)])
    return {BOXES: np.array(boxes).reshape(-1, 4), BOX_LABEL: labels} | ({BOX_MASK: masks} if outlines is None else {})


def _placed(item: Item, sides: Mapping[str, tuple[int, int]], lie_on: str | None) -> tuple[dict[str, Any], str]:
    """YOLO's tools draw and train on the upright image."""
    height, width = sides[lie_on or UPRIGHT]
    boxes = item.values[BOXES].astype(np.float64) * (width, height, width, height)
    masks = {BOX_MASK: item.values[BOX_MASK].scaled(width, height)} if BOX_MASK in item.values else {}
    return item.values | {BOXES: boxes.astype(np.float32)} | masks, lie_on or UPRIGHT


LAYOUT = media_layout("YOLO", _evidence, ("labels", "instance_masks"), _label)

"""YOLO: a text file for each image, with a class and a box, an outline or a pose on each line."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import counted, quoted
from packfmt.fields import Array, InstanceMasks, Keypoints, ValueField
from packfmt.sources.files.kinds import suffix_of, without_suffix
from packfmt.sources.files.tree import Tree
from packfmt.sources.inference.classes import Classes, classes_in, read_classes, yaml_in
from packfmt.sources.labels.label_files import label_files
from packfmt.sources.labels.split_lists import select_listed, with_split_lists
from packfmt.sources.labels.yolo_dataset import SPLITS, Dataset
from packfmt.sources.labels.yolo_lines import SHAPES, Format, formats_of
from packfmt.sources.media.items import BOX_LABEL, BOX_MASK, BOXES, Item, Listing, object_fields
from packfmt.sources.media.layout import media_layout, media_source
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import Source
from packfmt.sources.text.file import TextFile
from packfmt.writing.record_encoder import UPRIGHT

Line = tuple[int, int, NDArray]
"""Its number in the file, its class, and the numbers after that."""

_POINTS = {"oriented": "box_corners", "pose2": "keypoints", "pose3": "keypoints"}
_CLASS_FILES = ("classes.txt", "obj.names")  # of labelImg, and of Darknet and CVAT
_OPTIONS = ("instance_masks", "yolo", "flip_pairs")


def _label(listing: Listing, probe: SourceProbe) -> None:
    tree = probe.label_tree
    assert tree
    select_listed(listing, probe)
    classes = read_classes(probe)
    file = probe.texts.get(str(probe.options.classes))
    settings = yaml_in(file) if file else None
    _read(listing, probe, tree, without_suffix, classes, settings if isinstance(settings, dict) else {})


def _open_dataset(probe: SourceProbe) -> Source:
    dataset = Dataset(probe)

    def label(listing: Listing, probe: SourceProbe) -> None:
        dataset.select(listing)
        own, given = classes_in(dataset.file), read_classes(probe)
        tree, stem_of = dataset.labels_of(listing)
        _read(listing, probe, tree, stem_of, own, dataset.settings)
        if given and given.names != own.names:
            raise UsageError(f"--classes has other names than {quoted(dataset.file.path)}. Leave it out.")

    return media_source(probe, label)


def _read(
    listing: Listing,
    probe: SourceProbe,
    tree: Tree,
    stem_of: Callable[[str], str],
    classes: Classes | None,
    settings: Mapping[str, Any],
) -> None:
    """`settings` are those of the dataset's YAML file."""
    listed = next((entry for entry in tree.entries if entry.name in _CLASS_FILES), None)
    classes = classes or (classes_in(probe.text_in(tree, listed)) if listed else None)
    files: dict[str, tuple[str, list[Line]]] = {}
    for item, entry, data in label_files(listing, tree, "txt", stem_of):
        try:
            files[item.key] = entry.name, _lines(TextFile(entry.name, probe.options.encoding, data), classes)
        except PackError as error:
            item.problem = str(error)
    lines = [numbers for _, own in files.values() for _, _, numbers in own]
    form = _format(probe, tree, lines, settings)
    fields = _companions(form, probe, settings)
    points = max(_usual_width(lines) - len(form.further) - 4, 0) // form.point_size
    for item in listing.items:
        name, own = files.get(item.key, ("", []))
        try:
            item.values = _values(TextFile(name, "utf-8", b""), own, form, fields, points)
        except PackError as error:
            item.problem = str(error)
    if form.shape == "outline" and BOX_MASK not in fields:
        listing.report.converted["outline, stored as the box round it"] += sum(
            len(one) > 4 + len(form.further) for one in lines
        )
    if not classes:
        listing.report.notes.append(
            "The classes have no names. Give --classes the dataset's YAML file, or a list of names."
        )
    else:
        listing.classes, listing.report.class_ids = classes.names, list(classes.ids or ())
    listing.value_fields, listing.placing = object_fields(**fields), partial(_placed, _POINTS.get(form.shape))
    without_a_file = sum(item.key not in files and not item.problem for item in listing.items)
    listing.understood["labels"] = (
        f"boxes from {counted(len(files), 'file')} in {quoted(tree.name)}, read as --yolo {form}; "
        f"images without such a file have no objects ({without_a_file:,})"
    )
    probe.has_read_text = True


def _lines(file: TextFile, classes: Classes | None) -> list[Line]:
    lines = []
    for line, text in file.lines():
        if text.startswith("#"):
            continue
        try:
            label, *values = map(float, text.split())
        except ValueError:
            raise file.error(line, f"{text!r:.60} is not numbers with spaces between them. Correct it.") from None
        if not label.is_integer() or label < 0:
            raise file.error(line, f"its class is {label:g}, and must be a whole number from 0 on. Correct it.")
        if len(values) < 4:
            raise file.error(line, "it needs a class, and then a box of four numbers or an outline. Correct it.")
        number = classes.number_of(int(label)) if classes else int(label)
        if number is None:
            raise file.error(line, f"the classes do not include {label:.0f}. Correct it, or --classes.")
        lines.append((line, number, np.array(values)))
    return lines


def _usual_width(lines: Sequence[NDArray]) -> int:
    return int(np.bincount([0, *map(len, lines), *map(len, lines)]).argmax())


def _format(probe: SourceProbe, tree: Tree, lines: Sequence[NDArray], settings: Mapping[str, Any]) -> Format:
    """A dataset's YAML file has kpt_shape if it has poses."""
    options, shapes = probe.options, list(SHAPES)
    if options.yolo is not None:
        return Format.named(options.yolo)
    if "kpt_shape" in settings:
        shapes = ["pose2" if settings["kpt_shape"][-1:] == ["2"] else "pose3"]
    elif options.instance_masks:
        shapes = ["outline"]
    elif settings.keys() & SPLITS:
        shapes = ["box", "outline", "oriented"]
    first, *others = formats_of(lines, shapes)
    if others:
        numbers = f"{_usual_width(lines)} numbers after the class"
        doubt = f"The lines in {quoted(tree.name)} have {numbers}, which fit several formats."
        raise probe.command.choice(doubt, {str(one): {"yolo": str(one)} for one in (first, *others)})
    return first


def _companions(form: Format, probe: SourceProbe, settings: Mapping[str, Any]) -> dict[str, ValueField]:
    options, fields = probe.options, dict[str, ValueField]()
    if options.instance_masks and form.shape not in ("outline", "oriented"):
        raise UsageError(f"--instance-masks needs outlines, and the lines are {form}. Leave it out.")
    if options.flip_pairs is not None and _POINTS.get(form.shape) != "keypoints":
        raise UsageError(f"--flip-pairs is for poses, and the lines are {form}. Leave it out.")
    if options.instance_masks:
        fields[BOX_MASK] = InstanceMasks()
    if form.shape in _POINTS:
        mirrored = [int(one) for one in settings.get("flip_idx", ()) if str(one).isdecimal()]
        pairs = [(point, other) for point, other in enumerate(mirrored) if point < other]
        fields[_POINTS[form.shape]] = Keypoints(pairs if options.flip_pairs is None else options.flip_pairs)
    return fields | {f"box_{name}": Array("int64" if name == "track" else "float32", (None,)) for name in form.further}


def _values(
    file: TextFile, lines: list[Line], form: Format, fields: Mapping[str, ValueField], count: int
) -> dict[str, Any]:
    """In fractions of the image's sides. `count` is the number of points in a pose."""
    values: dict[str, list[Any]] = {name: [] for name in (BOXES, BOX_LABEL, *fields)}
    for line, label, numbers in lines:
        try:
            corners, points, further = form.parts_of(numbers)
        except ValueError as error:
            raise file.error(line, str(error)) from None
        if BOX_MASK in fields and not len(points):
            raise file.error(line, "it has a box and no outline. Correct it, or leave out --instance-masks.")
        if "keypoints" in fields and len(points) != count:
            raise file.error(line, f"it has {len(points)} points, and most lines have {count}. Correct it.")
        is_labelled = (points >= 0).all(axis=1) & points.any(axis=1) | (form.shape == "oriented")
        visible = points if form.point_size == 3 else np.column_stack([points, is_labelled])
        row = {
            BOXES: corners,
            BOX_LABEL: label,
            BOX_MASK: [points.ravel()],
            "keypoints": visible,
            "box_corners": visible,
        }
        row |= {f"box_{name}": number for name, number in zip(form.further, further, strict=True)}
        for name, column in values.items():
            column.append(row[name])
    if not lines and form.shape in _POINTS:
        return values | {_POINTS[form.shape]: np.zeros((0, count if "keypoints" in fields else 4, 3))}
    return values


def _placed(
    points: str | None, item: Item, sides: Mapping[str, tuple[int, int]], lie_on: str | None
) -> tuple[dict[str, Any], str]:
    """YOLO's tools draw and train on the upright image."""
    height, width = sides[lie_on or UPRIGHT]
    values = item.values | {BOXES: (item.values[BOXES] * (width, height, width, height)).astype(np.float32)}
    if points:
        values[points] = (values[points] * (width, height, 1)).astype(np.float32)
    if BOX_MASK in values:
        values[BOX_MASK] = values[BOX_MASK].scaled(width, height)
    return values, lie_on or UPRIGHT


def _has_labels(probe: SourceProbe) -> str | None:
    return "--labels is a folder" if probe.label_tree else None


def _is_a_dataset(probe: SourceProbe) -> str | None:
    is_yaml = probe.path and os.path.isfile(probe.path) and suffix_of(probe.path) in ("yaml", "yml")
    return "the source is a YAML file" if is_yaml else None


LAYOUT = with_split_lists(media_layout("YOLO", _has_labels, ("labels", *_OPTIONS), _label))
DATASET_LAYOUT = media_layout("a dataset for YOLO", _is_a_dataset, _OPTIONS, _label)._replace(open=_open_dataset)

"""COCO's JSON: boxes, crowds, keypoints and captions, or one class for each image."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from packfmt.base.errors import BadMediaError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields import Array, DeclaredSchema, InstanceMasks, Json, Keypoints, ValueField
from packfmt.sources.inference.classes import Classes, read_classes
from packfmt.sources.labels.lists import select_rows
from packfmt.sources.labels.paths import Matcher
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import BOX_LABEL, BOX_MASK, BOXES, Item, Listing, object_fields
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe
from packfmt.sources.text.file import TextFile
from packfmt.writing.record_encoder import STORED, UPRIGHT

Annotation = dict[str, Any]

_READ = {"id", "image_id", "category_id", "bbox", "iscrowd", "keypoints", "num_keypoints", "caption"}


def _evidence(probe: SourceProbe) -> str | None:
    file = probe.label_text
    document = file.document if file and not file.path.endswith(".xml") and file.is_json else None
    if isinstance(document, dict) and isinstance(document.get("images"), list):
        for other in ("annotations", "categories"):
            if isinstance(document.get(other), list):
                return f"--labels has the lists 'images' and {other!r}"
    return None


def _label(listing: Listing, probe: SourceProbe) -> None:
    file = probe.label_text
    assert file
    if listing.kind != "images":
        raise UsageError(f"{quoted(file.path)} describes images, and the source has {listing.kind}. Check SRC.")
    try:
        _read(listing, probe, file)
    except UsageError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise file.error(None, f"it is not valid COCO ({cause}). Correct it.") from error


def _read(listing: Listing, probe: SourceProbe, file: TextFile) -> None:
    images, categories = file.document["images"], file.document.get("categories", [])
    by_image = _by_image(file.document, listing)
    paths = [str(image.get("file_name") or image["coco_url"].rpartition("/")[2]) for image in images]
    matcher = Matcher([item.key for item in listing.items], listing.tree.name)
    rows = select_rows(listing, Sheet(file, {"": images}, [None] * len(images), False), paths, matcher).columns[""]
    members = {name for annotations in by_image.values() for one in annotations for name in one}
    points = max((list(one.get("keypoints", ())) for one in categories), key=len, default=[])
    if probe.options.instance_masks and not {"segmentation", "bbox"} <= members:
        raise UsageError(f"{quoted(file.path)} has no objects with a 'segmentation'. Leave out --instance-masks.")
    fields = _fields(members, points, probe.options.instance_masks)
    numbers = _class_numbers(listing, probe, file) if fields.keys() & {BOX_LABEL, "label"} or not members else {}
    for item, image in zip(listing.items, rows, strict=True):
        try:
            item.values = _values(by_image[image["id"]], fields, numbers, len(points))
        except (ValueError, TypeError, KeyError) as error:
            cause = f"lacks {error}" if isinstance(error, KeyError) else f"is not valid ({error})"
            item.values = _values([], fields, numbers, 0)
            item.problem = f"one of its annotations {cause}"
        item.values["image_id"] = image["id"]
        if BOXES in fields and image.get("height") and image.get("width"):
            item.stated_size = int(image["height"]), int(image["width"])
    listing.value_fields = fields
    listing.placing = _placed if BOXES in fields else None
    listing.understood["record"] += " that the JSON lists, also if it has no annotation"
    listing.understood["labels"] = f"{some_of(list(fields), 9) or 'none'} from {quoted(file.path)}"
    if unread := sorted(members - _READ - ({"segmentation"} if BOX_MASK in fields else set())):
        listing.understood["labels"] += f"; its {some_of(unread, 9)} are not stored"
        listing.understood["labels"] += " (see --instance-masks)" if "segmentation" in unread else ""


def _by_image(document: Any, listing: Listing) -> dict[Any, list[Annotation]]:
    """A panoptic annotation holds a list of objects."""
    by_image: dict[Any, list[Annotation]] = defaultdict(list)
    for annotation in document.get("annotations", []):
        by_image[annotation["image_id"]] += annotation.get("segments_info", [annotation])
    ids = {image["id"] for image in document["images"]}
    if len(ids) < len(document["images"]):
        raise ValueError("two images have the same id")
    if lost := [image_id for image_id in by_image if image_id not in ids]:
        listing.report.ignored["annotations without an image"] += sum(len(by_image[image_id]) for image_id in lost)
        listing.report.notes.append(f"Some annotations name an image_id that no image has: {some_of(lost)}.")
    return by_image


def _fields(members: set[str], points: list[str], has_masks: bool) -> DeclaredSchema:
    fields: DeclaredSchema = {"captions": Json()} if "caption" in members else {}
    if "bbox" not in members:
        if members & {"segmentation", "keypoints"}:
            raise ValueError("its objects have no 'bbox'")
        return fields | ({"label": int} if "category_id" in members else {})
    companions: dict[str, ValueField] = {"box_crowd": Array("bool", (None,))}
    if has_masks:
        companions[BOX_MASK] = InstanceMasks()
    if "keypoints" in members and points:
        mirrored = [name.replace("left", "right") for name in points]
        pairs = [(n, points.index(other)) for n, other in enumerate(mirrored) if other != points[n] and other in points]
        companions["keypoints"] = Keypoints(pairs)
    return object_fields(**companions) | fields


def _class_numbers(listing: Listing, probe: SourceProbe, file: TextFile) -> dict[Any, int]:
    """From the file's ids. Its categories keep their order, unless --classes numbers their names."""
    categories = file.document.get("categories", [])
    ids, names = [one["id"] for one in categories], [str(one["name"]) for one in categories]
    if len(set(ids)) < len(ids):
        raise ValueError("two categories have the same id")
    classes = read_classes(probe)
    listing.classes = classes.names if classes else tuple(names) or None
    if classes and classes.names != tuple(names):
        by_name = Classes(classes.names).numbered(names, lambda at: quoted(file.path))
        return dict(zip(ids, by_name, strict=True))
    listing.report.class_ids = ids if all(type(one) is int for one in ids) and ids != list(range(len(ids))) else []
    if listing.report.class_ids != sorted(listing.report.class_ids):
        listing.understood["classes"] = "in the file's order, which is not that of their ids; --classes gives another"
    return {category: number for number, category in enumerate(ids)}


def _values(
    annotations: list[Annotation], fields: DeclaredSchema, numbers: dict[Any, int], points: int
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    objects = [one for one in annotations if "caption" not in one or "category_id" in one]
    if unknown := [one["category_id"] for one in objects if one["category_id"] not in numbers]:
        raise ValueError(f"no category has the id {unknown[0]!r}")
    labels = [numbers[one["category_id"]] for one in objects]
    if BOXES in fields:
        boxes = np.array([one["bbox"] for one in objects], np.float64).reshape(len(objects), 4)
        values = {BOXES: np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), BOX_LABEL: labels}
        values["box_crowd"] = [bool(int(one.get("iscrowd") or 0)) for one in objects]
    if BOX_MASK in fields:
        values[BOX_MASK] = InstanceMasks().validate([one["segmentation"] for one in objects])
    if "keypoints" in fields:  # a category with fewer points gets invisible ones
        rows = [list(one.get("keypoints", ())) for one in objects]
        padded = [row + [0] * (3 * points - len(row)) for row in rows]
        values["keypoints"] = np.array(padded, np.float64).reshape(len(objects), points, 3)
    if "label" in fields:
        if len(set(labels)) > 1:
            raise ValueError("it gives the image a second class, and has no 'bbox'")
        values["label"] = labels[0] if labels else None
    if "captions" in fields:
        values["captions"] = [one["caption"] for one in annotations if "caption" in one]
    return values


def _placed(item: Item, sides: Mapping[str, tuple[int, int]], lie_on: str | None) -> tuple[dict[str, Any], str]:
    """Annotation tools show the upright image, unless the sides that they state are those of the stored one."""
    if item.stated_size not in (None, *sides.values()):
        (height, width), (stated_height, stated_width) = sides[UPRIGHT], item.stated_size or (0, 0)
        raise BadMediaError(f"it is {width}x{height}, and its boxes were drawn for {stated_width}x{stated_height}")
    return item.values, lie_on or (UPRIGHT if item.stated_size in (None, sides[UPRIGHT]) else STORED)


LAYOUT = media_layout("COCO", _evidence, ("labels", "instance_masks"), _label)

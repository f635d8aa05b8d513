"""COCO's JSON: boxes, crowds, outlines, keypoints and captions, or one class for each image."""

from collections import Counter
from typing import Any, NamedTuple

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields import Array, DeclaredSchema, InstanceMasks, Json, Keypoints, ValueField
from packfmt.sources.inference.classes import Classes, read_classes
from packfmt.sources.labels.coco_objects import Annotations, Category, id_of
from packfmt.sources.labels.flip_pairs import flip_pairs_of
from packfmt.sources.labels.label_files import placed_by_stated_size
from packfmt.sources.labels.paths import Matcher, select_rows
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import BOX_LABEL, BOX_MASK, Listing, object_fields
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe
from packfmt.sources.text.file import TextFile

_READ = {"id", "image_id", "category_id", "bbox", "iscrowd", "keypoints", "num_keypoints", "caption"}


class _Image(NamedTuple):
    id: Any
    path: str
    size: tuple[int, int] | None


def _evidence(probe: SourceProbe) -> str | None:
    file = probe.label_text
    if not file or file.path.endswith(".xml") or not file.is_json:
        return None
    first = next(file.entries("images"), None)
    is_an_image = isinstance(first, dict) and "id" in first and first.keys() & {"file_name", "coco_url"}
    return "--labels has a list of 'images' with ids and file names" if is_an_image else None


def _label(listing: Listing, probe: SourceProbe) -> None:
    file = probe.label_text
    assert file
    if listing.kind != "images":
        raise UsageError(f"{quoted(file.path)} describes images, and the source has {listing.kind}. Check SRC.")
    try:
        _read(listing, probe, file)
    except PackError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise file.error(None, f"it is not valid COCO ({cause}). Correct it.") from error


def _read(listing: Listing, probe: SourceProbe, file: TextFile) -> None:
    images = list(map(_image, file.entries("images")))
    categories = list(map(_category, file.entries("categories")))
    for what, entries in (("images", images), ("categories", categories)):
        if repeated := [one for one, count in Counter(str(one.id) for one in entries).items() if count > 1]:
            raise ValueError(f"two {what} have the id {repeated[0]}")
    annotations = Annotations(categories, keeps_masks=probe.options.instance_masks)
    for number, annotation in enumerate(file.entries("annotations"), 1):
        if not isinstance(annotation, dict) or "image_id" not in annotation:
            raise ValueError(f"annotation {number} has no 'image_id'")
        annotations.add(annotation)
    if lost := annotations.of_other_images({str(image.id) for image in images}):
        if len(lost) == len(annotations.of_other_images(())):
            raise ValueError(f"no annotation has the id of an image: they have {some_of(list(lost))}")
        listing.report.ignored["annotations without an image"] += sum(lost.values())
        listing.report.notes.append(f"Some annotations name an image_id that no image has: {some_of(list(lost))}.")
    matcher = Matcher([item.key for item in listing.items], listing.tree.name)
    sheet = Sheet(file, {"": images}, [None] * len(images), False)
    rows = select_rows(listing, sheet, [image.path for image in images], matcher).columns[""]
    fields = _fields(annotations, probe, file)
    has_classes = fields.keys() & {BOX_LABEL, "label"} or not annotations.members
    numbers = _class_numbers(listing, probe, file, annotations) if has_classes else {}
    for item, image in zip(listing.items, rows, strict=True):
        try:
            item.values = annotations.values_of(image.id, fields, numbers) | {"image_id": image.id}
        except ValueError as error:
            item.problem = str(error)
        item.stated_size = image.size if BOX_LABEL in fields else None
    listing.value_fields, listing.placing = fields, placed_by_stated_size if BOX_LABEL in fields else None
    listing.understood["record"] += " that the JSON lists, also if it has no annotation"
    listing.understood["labels"] = f"{some_of(list(fields), 9) or 'none'} from {quoted(file.path)}"
    if unread := sorted(annotations.members - _READ - ({"segmentation"} if BOX_MASK in fields else set())):
        listing.understood["labels"] += f"; its {some_of(unread, 9)} are not stored"
        listing.understood["labels"] += " (see --instance-masks)" if "segmentation" in unread else ""
    if isinstance(points := fields.get("keypoints"), Keypoints):
        listing.understood["flips"] = (
            f"the points {some_of(points.flip_pairs, 20)} change places"
            if points.flip_pairs
            else "no points change places; --flip-pairs names some"
        )


def _image(entry: dict[str, Any]) -> _Image:
    size = (int(entry["height"]), int(entry["width"])) if entry.get("height") and entry.get("width") else None
    return _Image(id_of(entry["id"]), str(entry.get("file_name") or entry["coco_url"].rpartition("/")[2]), size)


def _category(entry: dict[str, Any]) -> Category:
    if entry["name"] is None:
        raise ValueError(f"the category {entry['id']!r} has no name")
    return Category(id_of(entry["id"]), str(entry["name"]), list(entry.get("keypoints") or ()))


def _fields(annotations: Annotations, probe: SourceProbe, file: TextFile) -> DeclaredSchema:
    members, options = annotations.members, probe.options
    if options.instance_masks and "segmentation" not in members:
        raise UsageError(f"{quoted(file.path)} has no objects with a 'segmentation'. Leave out --instance-masks.")
    if options.flip_pairs is not None and not annotations.points:
        raise UsageError(f"{quoted(file.path)} has no keypoints. Leave out --flip-pairs.")
    fields: DeclaredSchema = {"captions": Json()} if "caption" in members else {}
    companions: dict[str, ValueField] = {"box_crowd": Array("bool", (None,))}
    if options.instance_masks:
        companions[BOX_MASK] = InstanceMasks()
    if annotations.points:
        companions["keypoints"] = Keypoints(flip_pairs_of(annotations.point_names(), probe))
    if "bbox" in members:
        return object_fields(**companions) | fields
    if len(companions) > 1:
        return {BOX_LABEL: Array("int64", (None,)), **companions, **fields}
    if "segmentation" in members:
        doubt = f"The objects in {quoted(file.path)} have outlines and no 'bbox'."
        raise probe.command.choice(doubt, {"their masks": {"instance_masks": True}})
    return fields | ({"label": int} if "category_id" in members else {})


def _class_numbers(listing: Listing, probe: SourceProbe, file: TextFile, annotations: Annotations) -> dict[int, int]:
    """From a category's place in the file. They keep that order, unless --classes numbers those that objects have."""
    ids, names = [one.id for one in annotations.categories], tuple(one.name for one in annotations.categories)
    classes = read_classes(probe)
    listing.classes = classes.names if classes else names or None
    if classes and classes.names != names:
        used = sorted(annotations.used)
        by_name = Classes(classes.names).numbered([names[at] for at in used], lambda at: quoted(file.path))
        return dict(zip(used, by_name, strict=True))
    listing.report.class_ids = ids if all(type(one) is int for one in ids) and ids != list(range(len(ids))) else []
    if listing.report.class_ids != sorted(listing.report.class_ids):
        listing.understood["classes"] = "in the file's order, which is not that of their ids; --classes gives another"
    return {at: at for at in range(len(ids))}


LAYOUT = media_layout("COCO", _evidence, ("labels", "instance_masks", "flip_pairs"), _label)

"""Pascal VOC: an XML file for each image, with a name and a box for each object."""

from collections import Counter
from xml.etree import ElementTree

import numpy as np

from packfmt.base.text import quoted
from packfmt.fields import Array
from packfmt.sources.files.kinds import suffix_of
from packfmt.sources.inference.classes import number_labels, read_classes
from packfmt.sources.inference.dirty_labels import missing_labels
from packfmt.sources.labels.label_files import label_files, placed_by_stated_size
from packfmt.sources.labels.split_lists import select_listed, with_split_lists
from packfmt.sources.media.items import BOX_LABEL, BOXES, Item, Listing, object_fields
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import add_bad_file

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUTHS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def _evidence(probe: SourceProbe) -> str | None:
    counts = Counter(suffix_of(entry.name) for entry in probe.label_tree.entries) if probe.label_tree else Counter()
    return "--labels holds XML files" if counts["xml"] >= max(counts["txt"], 1) else None


def _label(listing: Listing, probe: SourceProbe) -> None:
    tree = probe.label_tree
    assert tree
    items, broken = [], []  # of all splits, so that each is read in the same way
    for item, entry, data in label_files(listing, tree, "xml", every=True):
        try:
            _read(item, ElementTree.fromstring(data.lstrip()))
            items.append(item)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            item.problem = f"{entry.name} is not valid ({error})"
            broken.append(item)
    select_listed(listing, probe)
    given, chosen = read_classes(probe), {item.key for item in listing.items}
    first_with = {name: item.key for item in reversed(items) for name in item.values[BOX_LABEL]}
    if not given:
        missing_labels(list(first_with), None, None, False, first_with.__getitem__)  # refuses a second spelling
        for item in (item for item in broken if item.key not in chosen):
            add_bad_file(listing.report, item.key, f"{item.problem}, and may name a class; mend it, or give --classes")
    named = [item for item in items if item.key in chosen or not given]
    labels, classes = number_labels([item.values[BOX_LABEL] for item in named], given, lambda at: named[at].key)
    corners = np.vstack([np.zeros((0, 4)), *(item.values[BOXES] for item in items)])
    # VOC counts pixels from 1, and includes both ends. Many tools write coordinates, and then 0 or fractions occur.
    counts_from_1 = bool((corners >= 1).all() and not (corners % 1).any())
    for item, own in zip(named, labels, strict=True):
        item.values[BOX_LABEL] = own
        item.values[BOXES][:, :2] -= counts_from_1
    for item in listing.items:
        if not item.values and not item.problem:
            item.problem = "it has no XML file"
    listing.classes, listing.placing = classes.names if classes else None, placed_by_stated_size
    listing.value_fields = object_fields(difficult=Array("bool", (None,)))
    listing.understood["labels"] = f"each object's name, box and 'difficult' from {quoted(tree.name)}, " + (
        "whose pixels count from 1, so that xmin and ymin are stored less 1" if counts_from_1 else "as they are written"
    )


def _read(item: Item, root: ElementTree.Element) -> None:
    """An object's parts, such as a person's hands, are no objects."""
    if root.tag != "annotation":
        raise ValueError(f"it starts with <{root.tag}>, and Pascal VOC's files with <annotation>")
    objects = root.findall("object")
    boxes = np.array([[float(_text(one, f"bndbox/{side}")) for side in _CORNERS] for one in objects]).reshape(-1, 4)
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        raise ValueError("a box ends before it starts")
    difficult = [_TRUTHS.get((one.findtext("difficult") or "").strip().lower()) for one in objects]
    if None in difficult:
        raise ValueError("<difficult> is neither 0 nor 1")
    height, width = (int(float((root.findtext(f"size/{side}") or "").strip() or 0)) for side in ("height", "width"))
    item.stated_size = (height, width) if height and width else None
    item.values = {BOXES: boxes, BOX_LABEL: [_text(one, "name") for one in objects], "difficult": difficult}


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise ValueError(f"an object has no {path}")
    return text


LAYOUT = with_split_lists(media_layout("Pascal VOC", _evidence, ("labels",), _label))

"""Folders that can be read in more than one way. The build stops, and prints the command for each."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress, islice, product
from typing import Any

from packfmt.base.text import counted, quoted, some_of
from packfmt.sources.files.kinds import IMAGE, OTHER, VIDEO, suffix_of, without_suffix
from packfmt.sources.files.tree import Entry
from packfmt.sources.media.bursts import look_like_bursts
from packfmt.sources.media.items import Listing
from packfmt.sources.media.listing import splits_in
from packfmt.sources.media.templates import shared_part
from packfmt.sources.probe import SourceProbe

Readings = dict[str, dict[str, Any]]

_IMAGE_FOLDER = re.compile(r"(\w*[_-]|jpeg|png)?(images?|imgs?|rgb|photos|frames|inputs?|hr|left\w*)", re.I)
_MASK_ENDING = re.compile(r"(.+)([._-](mask|seg|segmentation|label|gt)s?)", re.I | re.S)
_YOLO_LINES = re.compile(rb"(\d+( +-?[\d.e-]+){4,}\s*)+")
_COCO_FILE = re.compile(r"(^|/)_annotations\.coco\.json$")  # as Roboflow calls it
_OWN_ENDING = re.compile(r"[._-][A-Za-z][A-Za-z0-9]*$")
_YOLO_SETTINGS = ("data.yaml", "data.yml", "dataset.yaml")
_FEWEST_OF_A_KIND = 0.1  # fewer are strays, such as a video among photos
_MOST_READINGS = 4
_AS_THEY_ARE: Readings = {"each file as a record of its own": {"pattern": "*"}}


def refuse_doubts(listing: Listing, probe: SourceProbe) -> None:
    """For files without labels, unless an option has said how to read them."""
    options, where = probe.options, quoted(listing.tree.name)
    if any(map(options.is_given, ("pattern", "masks", "mask_key", "fields"))) or listing.side_fields:
        return
    if not options.kind:
        _refuse_other_kinds(listing, probe)
    files = [entry for item in listing.items for entry in item.files]
    entries = [*files, *listing.unused]
    if probe.command.split:
        entries = list(compress(entries, (one == probe.command.split for one in splits_in(listing.tree, entries))))
    if coco := next((entry.name for entry in entries if _COCO_FILE.search(entry.name)), None):
        path = os.path.join(listing.tree.name, coco)
        if listing.kind == "images" and os.path.isfile(path):
            readings: Readings = {"its labels": {"src": os.path.dirname(path), "labels": path, "split": None}}
            raise probe.command.choice(f"{quoted(path)} lies among the images.", readings | _AS_THEY_ARE)
    if readings := _in_other_folders(listing, entries, probe):
        raise probe.command.choice(f"The folders in {where} hold files of the same names.", readings | _AS_THEY_ARE)
    if listing.kind != "frames" and (readings := _side_by_side(listing, files, probe)):
        raise probe.command.choice(f"In {where}, many files are named after others.", readings | _AS_THEY_ARE)
    if listing.kind == "images" and not options.kind and look_like_bursts(listing.tree, files):
        readings = {"a video from each folder": {"kind": "frames"}, "single images": {"kind": "images"}}
        raise probe.command.choice(f"The images in {where} look like the frames of videos.", readings)


def _refuse_other_kinds(listing: Listing, probe: SourceProbe) -> None:
    counts = Counter(entry.kind for entry in listing.unused) + Counter({listing.primary: len(listing.items)})
    if min(counts[IMAGE], counts[VIDEO]) >= _FEWEST_OF_A_KIND * len(listing.items):
        found = f"{counted(counts[IMAGE], 'image')} and {counted(counts[VIDEO], 'video')}"
        readings = {"the videos": {"kind": "videos"}, "the images": {"kind": "images"}}
        raise probe.command.choice(f"{quoted(listing.tree.name)} holds {found}.", readings)


def _in_other_folders(listing: Listing, entries: Sequence[Entry], probe: SourceProbe) -> Readings:
    """As images/ and labels/. Class folders may number their files alike, so one must be called as images are."""
    above = posixpath.commonpath({posixpath.dirname(entry.name) for entry in entries} or [""])
    start = len(above) + bool(above)
    folders: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if (end := entry.name.find("/", start)) > 0:
            folders[entry.name[:end]].append(entry)
    named = (name for name in folders if _IMAGE_FOLDER.fullmatch(name[start:]))
    first = max(named, key=lambda name: len(folders[name]), default="")
    images = [one.name for one in folders.pop(first, ()) if one.kind != OTHER]
    stems = [without_suffix(name)[len(first) + 1 :] for name in images]
    suffixes = {posixpath.splitext(name)[1] for name in images}
    if not stems:
        return {}
    for ending in ("", *_OWN_ENDING.findall(min(stems))):
        keys = {stem.removesuffix(ending) for stem in stems}
        found = {name: templates for name in sorted(folders) if (templates := _templates(name, folders[name], keys))}
        if found:
            break
    else:
        return {}
    root, names = listing.tree.name, {folder: folder[start:] for folder in found}
    for folder, (template, *_) in found.items():
        if _are_labels(listing, folders[folder], suffix_of(template)):
            changes: dict[str, Any] = {"src": os.path.join(root, first), "labels": os.path.join(root, folder)}
            changes |= {"split": None if start else probe.command.split or probe.options.split}
            return {"boxes": changes | (_class_file(root, probe) if suffix_of(template) == "txt" else {})}
    if listing.kind == "frames":
        fields = {"video": f"{first}/{{}}:frames", "mask": f"{min(found)}/{{}}:mask"}
        return {"frames with masks": {"kind": None, "fields": fields}}
    readings, ending = {}, ending + (min(suffixes) if len(suffixes) == 1 else "")
    for chosen in islice(product(*found.values()), _MOST_READINGS):
        fields = {listing.primary: f"{first}/{{}}{ending}"} | dict(zip(names.values(), chosen, strict=True))
        readings[f"records with {some_of(chosen)}"] = {"kind": None, "fields": fields}
    return readings


def _templates(folder: str, entries: Sequence[Entry], keys: set[str]) -> list[str]:
    """Those under which a folder has a file for most of the keys."""
    found, names = set(), [entry.name for entry in entries]
    for key in sorted(keys)[:: len(keys) // 3 + 1]:
        around = (name.rpartition(f"/{key}") for name in names if f"/{key}" in name[len(folder) :])
        found |= {f"{before}/{{}}{after}" for before, _, after in around if not re.match(r"\d|.*/", after)}
    return [one for one in sorted(found) if 2 * len(keys & {shared_part(one, name) for name in names}) >= len(keys)]


def _side_by_side(listing: Listing, files: Sequence[Entry], probe: SourceProbe) -> Readings:
    stems, readings = Counter(without_suffix(entry.name) for entry in files), {}
    beside = [entry for entry in listing.unused if entry.kind == OTHER and without_suffix(entry.name) in stems]
    suffixes = [
        suffix for suffix, count in Counter(suffix_of(e.name) for e in beside).items() if 2 * count >= len(stems)
    ]
    for suffix in suffixes:
        if _are_labels(listing, beside, suffix):
            classes = _class_file(listing.tree.name, probe) if suffix == "txt" else {}
            readings["boxes"] = {"labels": listing.tree.name} | classes
    endings = Counter(match[2] for match in map(_MASK_ENDING.fullmatch, stems) if match and match[1] in stems)
    has_masks = listing.kind == "images" and 3 * endings.total() >= len(files)
    if has_masks:
        readings["masks"] = {"mask_key": f"{{}}={{}}{endings.most_common(1)[0][0]}"}
    if suffixes or (listing.kind == "images" and not has_masks and 3 * (len(files) - len(stems)) >= len(files)):
        what = some_of(["." + suffix for suffix in suffixes]) or "the images of one name"
        readings[f"{what} as further fields"] = {"side_files": True}
    return readings


def _are_labels(listing: Listing, entries: Sequence[Entry], suffix: str) -> bool:
    """Of YOLO or of Pascal VOC."""
    example = next((entry for entry in entries if suffix_of(entry.name) == suffix and entry.size > 8), None)
    if example is None or listing.kind != "images" or suffix not in ("txt", "xml"):
        return False
    data = listing.tree.look_into([example], lambda file: file.read(4096)).get(example, b"")
    return b"<annotation" in data or bool(_YOLO_LINES.match(data.removeprefix(b"\xef\xbb\xbf")))


def _class_file(root: str, probe: SourceProbe) -> dict[str, Any]:
    paths = (os.path.normpath(os.path.join(root, up, name)) for up in (".", "..") for name in _YOLO_SETTINGS)
    return {} if probe.options.classes is not None else {"classes": next(filter(os.path.isfile, paths), None)}


def refuse_yolo_dataset(listing: Listing, probe: SourceProbe) -> None:
    """A folder with a YAML file at its top, and text files in it."""
    root, options = listing.tree.name, probe.options
    settings = next(filter(os.path.isfile, (os.path.join(root, name) for name in _YOLO_SETTINGS)), None)
    is_settled = any(map(options.is_given, ("pattern", "fields", "masks")))
    if settings and not is_settled and any(suffix_of(entry.name) == "txt" for entry in listing.unused):
        readings: Readings = {"its boxes": {"src": settings, "split": options.split or "train"}}
        readings["only the images"] = {"pattern": "*"}
        raise probe.command.choice(f"{quoted(root)} looks like a dataset for YOLO.", readings)

"""Splits that are lists of names: a file after --split, or the lists in ImageSets, as VOC and DAVIS have them."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.sources.files.kinds import suffix_of, without_suffix
from packfmt.sources.files.splits import ALL, SPLIT_NAME, refuse_several
from packfmt.sources.files.tree import Tree
from packfmt.sources.labels.paths import Matcher, select_rows
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import Listing
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import Source
from packfmt.sources.text.file import TextFile

_BESIDE_IMAGE_SETS = ("JPEGImages", "Annotations", "SegmentationClass", "SegmentationObject")
_FOR_ONE_CLASS = re.compile(r"(\S+) +(-1|0|1)")
_FRAME_OF_DAVIS = re.compile(r"/JPEGImages/\S+/(\S+)/\S+ /Annotations/\S+")
_WITH_A_LABEL = re.compile(r".+\.\w+[ ,\t]+-?\d+|\S+( +-?\d+){2,}")


class _ImageSets:
    """VOC has a folder of lists for each task, and DAVIS one for each year."""

    def __init__(self, probe: SourceProbe, tree: Tree) -> None:
        self._probe, self.tree = probe, tree
        self._lists = {without_suffix(entry.name): entry for entry in tree.entries if suffix_of(entry.name) == "txt"}
        templates = filter(None, probe.options.fields.values())
        self.has_masks = bool(probe.options.masks) or any("Segmentation" in template for template in templates)
        folders = {name[: name.rfind("/") + 1] for name in self._lists}
        task = "Segmentation/" if self.has_masks else "Main/"
        self._folder = task if task in folders else folders.pop() if len(folders) == 1 else ""
        own = (name.removeprefix(self._folder) for name in self._lists if name.startswith(self._folder))
        # A list for one class, such as cat_train.txt, is no split.
        self.splits = sorted(name for name in own if (one := SPLIT_NAME.fullmatch(PurePath(name).name)) and not one[1])

    def joined(self, names: Sequence[str]) -> TextFile:
        entries = []
        for name in map(str.strip, names):
            if not (entry := self._lists.get(self._folder + name) or self._lists.get(name)):
                raise UsageError(
                    f"--split has {name!r}, which is neither a file nor a list in {quoted(self.tree.name)}. "
                    f"That has the splits {some_of(self.splits, 20)}."
                )
            entries.append(entry)
        path = f"{self.tree.name}/{' + '.join(entry.name for entry in entries)}"
        return self._probe.text(path, b"\n".join(map(self.tree.read, entries)))


def with_split_lists(layout: Layout) -> Layout:
    """For a layout that calls `select_listed`."""

    def open_source(probe: SourceProbe) -> Source:
        probe.split_list = _split_list(probe)
        if probe.split_list:
            probe.options = replace(probe.options, split=None)
        return layout.open(probe)

    return layout._replace(open=open_source)


def select_listed(listing: Listing, probe: SourceProbe) -> None:
    if not (file := probe.split_list):
        _refuse_several_lists(listing, probe)
        return
    items = {item.key: item for item in listing.items}
    matcher = Matcher(list(items), listing.tree.name)
    rows = _rows(file, matcher)
    select_rows(listing, Sheet(file, {}, [line for line, _ in rows], True), [text for _, text in rows], matcher)
    listing.items = [items[key] for key in dict.fromkeys(item.key for item in listing.items)]
    listing.understood["split"] = f"the records that {quoted(file.path)} lists"


def _refuse_several_lists(listing: Listing, probe: SourceProbe) -> None:
    """Only those count that name some of the source's files."""
    if probe.options.split is None and (sets := _image_sets(probe)):
        matcher = Matcher([item.key for item in listing.items], listing.tree.name)
        rows_of = {name: _rows(sets.joined([name]), matcher) for name in sets.splits}
        present = [name for name, rows in rows_of.items() if any(matcher.names_a_file(text) for _, text in rows)]
        refuse_several(probe.command, present, sets.tree.name)


def _rows(file: TextFile, matcher: Matcher) -> list[tuple[int, str]]:
    """Each line's number and what it names. A folder stands for the files in it."""
    lines: dict[str, int] = {}
    for line, text in file.lines():
        if (match := _FOR_ONE_CLASS.fullmatch(text)) and not suffix_of(match[1]):
            text = "" if match[2] == "-1" else match[1]
        elif match := _FRAME_OF_DAVIS.fullmatch(text):
            text = match[1]
        elif _WITH_A_LABEL.fullmatch(text):
            raise file.error(line, "this list has labels. Give it after --labels, and not after --split.")
        if text and not text.startswith("#"):
            lines.setdefault(text, line)
    in_folder = defaultdict(list)
    for key in matcher.keys:
        in_folder[PurePath(key).parent.name].append(key)
    folders = {text for text in lines.keys() & in_folder.keys() if not matcher.names_a_file(text)}
    return [(line, name) for text, line in lines.items() for name in (in_folder[text] if text in folders else [text])]


def _split_list(probe: SourceProbe) -> TextFile | None:
    split = probe.options.split
    if split is not None and os.path.isfile(split):
        return probe.text(split)
    if split is None or not (sets := _image_sets(probe)):
        return None
    if split == ALL:  # of VOC's images, only the listed ones have masks
        return sets.joined(sets.splits) if sets.has_masks and sets.splits else None
    return sets.joined(os.fspath(split).split(","))


def _image_sets(probe: SourceProbe) -> _ImageSets | None:
    source = probe.path or ""
    paths = [source, *(os.path.join(source, template or "") for template in probe.options.fields.values())]
    paths += [tree.name for tree in (probe.label_tree, probe.masks) if tree]
    whole = [PurePath(resolve(path)) for path in paths for resolve in (os.path.abspath, os.path.realpath)]
    known = (folder for path in whole for folder in (path, *path.parents) if folder.name in _BESIDE_IMAGE_SETS)
    for folder in dict.fromkeys(one.with_name("ImageSets") for one in known):
        with contextlib.suppress(PackError):  # it is not there
            return _ImageSets(probe, probe.open_tree(folder))
    return None

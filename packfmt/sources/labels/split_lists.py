"""Splits that are lists of names: a file after --split, or the lists in ImageSets, as VOC and DAVIS have them."""

import contextlib
import os
import re
from dataclasses import replace
from itertools import compress
from pathlib import PurePath

from packfmt.base.errors import PackError
from packfmt.sources.files.splits import ALL, SPLIT_NAME, chosen_by, refuse_several
from packfmt.sources.files.tree import Tree
from packfmt.sources.labels.paths import Matcher, select_rows
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import Listing
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import Source
from packfmt.sources.text.file import TextFile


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
        return
    rows = [(line, text) for line, text in file.lines() if not text.startswith("#") and not text.endswith(" -1")]
    names = [re.sub(r" +[01]$", "", text) for _, text in rows]  # VOC's lists for one class
    items = {item.key: item for item in listing.items}
    incomplete, listing.report.skipped = {bad["name"]: bad for bad in listing.report.skipped}, []
    select_rows(listing, Sheet(file, {}, [line for line, _ in rows], True), names, Matcher([*items], listing.tree.name))
    listing.items = [items[key] for key in dict.fromkeys(item.key for item in listing.items)]
    listing.report.skipped = [incomplete.get(bad["name"], bad) for bad in listing.report.skipped]


def _split_list(probe: SourceProbe) -> TextFile | None:
    options = probe.options
    if options.split is not None and os.path.isfile(options.split):
        return probe.text(options.split)
    if options.split == ALL or not (tree := _image_sets(probe)):
        return None
    paths = {PurePath(entry.name): entry for entry in tree.entries if _names_a_split(PurePath(entry.name))}
    task = "Segmentation" if options.masks or options.fields else "Main"
    paths = {path: entry for path, entry in paths.items() if path.parent.name == task} or paths
    is_one_folder = len({path.parent for path in paths}) == 1
    names = [path.stem if is_one_folder else path.with_suffix("").as_posix() for path in paths]
    if options.split is None:
        refuse_several(probe.command, names, tree.name)
        return None
    chosen = list(compress(paths.values(), chosen_by(options.split, names, tree.name)))
    return probe.text(f"{tree.name}/{' + '.join(one.name for one in chosen)}", b"\n".join(map(tree.read, chosen)))


def _image_sets(probe: SourceProbe) -> Tree | None:
    """They lie beside the folder of images or of annotations."""
    source, labels = os.path.abspath(probe.path or ""), probe.label_tree
    paths = [source, *(os.path.join(source, template or "") for template in probe.options.fields.values())]
    for path in map(PurePath, [*paths, os.path.abspath(labels.name)] if labels else paths):
        for folder in (path, *path.parents):
            if folder.name in ("JPEGImages", "Annotations"):
                with contextlib.suppress(PackError):  # there are none
                    return probe.open_tree(folder.with_name("ImageSets"))
    return None


def _names_a_split(path: PurePath) -> bool:
    """The lists for one class, such as cat_train.txt, do not."""
    match = SPLIT_NAME.fullmatch(path.stem)
    return bool(match and not match[1] and path.suffix == ".txt")

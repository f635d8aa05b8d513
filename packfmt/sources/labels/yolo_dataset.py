"""The YAML file of a dataset for YOLO, which says where each split's images lie."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted, some_of
from packfmt.sources.files.kinds import without_suffix
from packfmt.sources.files.splits import ALL, split_choice, usual_name
from packfmt.sources.files.tree import Tree
from packfmt.sources.inference.classes import yaml_in
from packfmt.sources.media.items import Listing
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import add_bad_file

SPLITS = ("train", "val", "test", "minival")
_IMAGES, _LABELS = (f"{os.sep}{name}{os.sep}" for name in ("images", "labels"))


class Dataset:
    """Making one turns the probe to the folder that holds the chosen images."""

    def __init__(self, probe: SourceProbe) -> None:
        self._probe, self.file = probe, probe.text(probe.only_file())
        settings = yaml_in(self.file)
        self.settings: dict[str, Any] = settings if isinstance(settings, dict) else {}
        places = [self._found(str(entry)) for entry in self._chosen_entries()]
        self._folders = tuple(os.path.join(place, "") for place in places if os.path.isdir(place))
        self._listed = {path: None for place in places if os.path.isfile(place) for path in self._paths_in(place)}
        if not self._folders and not self._listed:
            raise self.file.error(None, f"{quoted(places[0])} lists no image. Correct it.")
        self._root = os.path.commonpath([*self._folders, *map(os.path.dirname, self._listed)])
        probe.tree = probe.open_tree(self._root)
        probe.options = replace(probe.options, split=None)

    def select(self, listing: Listing) -> None:
        paths = {os.path.normpath(os.path.join(self._root, item.key)): item for item in listing.items}
        chosen = [item for path, item in paths.items() if path in self._listed or path.startswith(self._folders)]
        listing.report.ignored["of other splits"] += len(listing.items) - len(chosen)
        for path in self._listed:
            if path not in paths and not os.path.exists(path):
                add_bad_file(listing.report, path, "it is missing, and listed for this split")
        listing.items, listing.is_chosen = chosen, True
        if not chosen:
            raise self.file.error(None, "none of the images that it lists is there. Correct its paths.")

    def labels_of(self, listing: Listing) -> tuple[Tree, Callable[[str], str]]:
        """As Ultralytics finds them: with labels in the place of the last folder that is called images."""

        def path_of(key: str) -> str:
            return _LABELS.join(os.path.normpath(os.path.join(self._root, key)).rsplit(_IMAGES, 1))

        root = os.path.commonpath([os.path.dirname(path_of(item.key)) for item in listing.items])
        if not os.path.isdir(root):
            raise self.file.error(
                None, f"its labels would lie in {quoted(root)}, which does not exist. Check the path."
            )
        return self._probe.open_tree(root), lambda key: without_suffix(
            os.path.relpath(path_of(key), root).replace(os.sep, "/")
        )

    def _chosen_entries(self) -> list[Any]:
        given = {usual_name(name): entry for name, entry in self.settings.items() if usual_name(name) in SPLITS}
        splits = {
            name: entry if isinstance(entry, list) else [entry]
            for name, entry in given.items()
            if entry not in ("", "null")
        }
        if not splits:
            raise self.file.error(
                None, "it has no train, val or test, as a dataset for YOLO has. Give a folder of images."
            )
        split = self._probe.options.split
        if split is None and len(set(map(str, splits.values()))) > 1:
            raise split_choice(self._probe.command, list(splits), self.file.path)
        names = list(splits) if split in (None, ALL) else [usual_name(name) for name in str(split).split(",")]
        if not set(names) <= splits.keys():
            raise UsageError(
                f"--split is {split!r}, and {quoted(self.file.path)} has {some_of(list(splits))}. Name one."
            )
        return [entry for name in names for entry in splits[name]]

    def _found(self, entry: str) -> str:
        """`path` is often that of another machine, and Roboflow starts each entry with ../ though it lies below."""
        folder = os.path.dirname(os.path.abspath(self.file.path))
        starts = (os.path.join(folder, str(self.settings.get("path", ""))), folder)
        places = [
            os.path.normpath(os.path.join(start, one)) for start in starts for one in (entry, entry.removeprefix("../"))
        ]
        if found := next(filter(os.path.exists, places), None):
            return found
        raise self.file.error(
            None, f"{entry!r} would be {quoted(places[0])}, which does not exist. Correct it, or `path`."
        )

    def _paths_in(self, path: str) -> list[str]:
        lines = (text.replace("\\", "/") for _, text in self._probe.text(path).lines() if not text.startswith("#"))
        return [os.path.normpath(os.path.join(os.path.dirname(path), text)) for text in lines]

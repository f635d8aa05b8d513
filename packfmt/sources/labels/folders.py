"""Class folders, as torchvision's ImageFolder has them, and numbering the labels of any layout."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import counted, quoted, some_of
from packfmt.sources.files.kinds import OTHER
from packfmt.sources.files.splits import split_choice, split_folders, training_split
from packfmt.sources.inference.classes import Classes, each_label, number_labels, read_classes
from packfmt.sources.labels.doubts import refuse_doubts, refuse_yolo_dataset
from packfmt.sources.labels.split_lists import select_listed, with_split_lists
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.layout import media_layout
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import add_bad_file

# img2dataset writes 00012/000120034.jpg, where the folder is the number of a shard.
_IN_A_SHARD = re.compile(r"(\d{5})/\1\d+\.\w+")


def settle_labels(
    listing: Listing, probe: SourceProbe, classes: Classes | None, where: Callable[[int], str], *, from_folders: bool
) -> None:
    """Number the items' labels. Those that have none take theirs from side files, or if allowed from folders."""
    listing.classes = classes.names if classes else None
    are_given = classes is not None
    if "label" in listing.side_fields:
        if "label" in listing.items[0].values:
            raise UsageError("Both the .cls files and --labels give labels. Leave one out, as with --pattern.")
        listing.understood["labels"] = "the .cls files"
        return
    if "label" not in listing.items[0].values:
        trusted = are_given or probe.options.labels is not None
        names = (
            _label_by_folders(listing, probe, trusted=trusted) if from_folders and not probe.options.fields else None
        )
        if names is None:
            listing.understood["labels"] = "none"
            if are_given:
                listing.report.notes.append("--classes names classes, but no record has a label. Give --labels too.")
            return
        classes, where = classes or Classes(tuple(names)), listing.where
        if len(names) == 1 and not are_given:
            listing.report.notes.append(
                f"All records lie in the folder {names[0]!r}, which is their only class. "
                "For other labels give --labels, and for none give that folder as SRC."
            )
    _number(listing, classes, where)


def _refuse_splits(listing: Listing, probe: SourceProbe) -> None:
    """A lone train/ among other folders is a class of vehicles."""
    folders = sorted({item.key.partition("/")[0] for item in listing.items if "/" in item.key})
    found, root, options = split_folders(folders), listing.tree.name, probe.options
    splits, has_classes = sorted(found), all(item.key.count("/") > 1 for item in listing.items)
    if len(splits) < 2 and not (splits and splits == folders and has_classes):
        return
    has_no_folders = listing.tree.is_archive and not os.path.isfile(root)
    if options.masks is not None or options.pattern or has_no_folders or len(set(found.values())) < len(splits):
        raise split_choice(probe.command, sorted(set(found.values())), root)
    train = next((name for name in splits if "train" in name.lower()), splits[0])
    commands = probe.command.line(src=os.path.join(root, train))
    if other := next((name for name in splits if name != train), None):
        dst = os.path.join(os.path.dirname(os.fspath(probe.command.dst)), other + ".pack")
        then = probe.command.line(
            src=os.path.join(root, other), dst=dst, classes=probe.command.dst if has_classes else None
        )
        commands += f", then {then}"
    raise PackError(
        f"{quoted(root)} holds the splits {some_of(splits)}, not classes. Pack each on its own: {commands}. "
        "If they really are classes, list them in a file and give --classes FILE."
    )


def _label_by_folders(listing: Listing, probe: SourceProbe, *, trusted: bool) -> list[str] | None:
    """Label each item with the name of its top folder, if there are any. Gives the classes."""
    tree, items, report = listing.tree, listing.items, listing.report
    splits = split_folders(tree.top_folders) if probe.options.split or _lists_split_folders(listing, probe) else {}

    def below(key: str) -> str:
        return key.partition("/")[2] if splits else key

    inside = [item for item in items if "/" in below(item.key)]
    if not inside or (listing.side_fields and not trusted and all(_IN_A_SHARD.fullmatch(item.key) for item in items)):
        return None
    loose, folders = [item.key for item in items if "/" not in below(item.key)], _folders_by_split(listing, splits)
    # DIV2K has several folders for each split, and some of them hold the images themselves.
    flat = {key.partition("/")[0] for key in loose} - {item.key.partition("/")[0] for item in inside if loose}
    if not trusted and (any(splits.get(top) in folders for top in flat) or _are_places(folders, probe.options)):
        return None
    if loose:
        if len(loose) > len(inside):
            raise probe.command.choice(
                f"{quoted(tree.name)} holds {counted(len(loose), 'record')} at its top and {len(inside):,} in folders "
                f"such as {inside[0].key.partition('/')[0]!r}.",
                {"those at the top": {"pattern": "./*"}, "the folders as classes": {"pattern": "*/**"}},
            )
        for key in loose:
            add_bad_file(report, key, "it lies outside the class folders, and so has no label")
    for item in inside:
        item.values["label"] = below(item.key).partition("/")[0]
    listing.items, listing.understood["labels"] = inside, "the names of the top folders or archives"
    tops = _classes_of_all_splits(listing, folders) if splits else tree.top_folders
    used, classes = {item.values["label"] for item in inside}, sorted(tops - set(loose))
    if empty := [name for name in classes if name not in used]:
        report.notes.append(f"These classes have no records, and keep their numbers: {some_of(empty)}.")
    return classes


def _lists_split_folders(listing: Listing, probe: SourceProbe) -> bool:
    """Whether a list has chosen files from folders such as train/ and val/, which --classes does not name."""
    found, classes = split_folders(listing.tree.top_folders), read_classes(probe)
    are_splits = len(found) > 1 or found.keys() == listing.tree.top_folders
    return listing.is_chosen and are_splits and not (classes and split_folders(classes.names))


def _folders_by_split(listing: Listing, splits: dict[str, str]) -> dict[str, set[str]]:
    folders: dict[str, set[str]] = defaultdict(set)
    for entry in listing.tree.entries if splits else ():
        top, *rest = entry.name.split("/")
        if entry.kind != OTHER and top in splits and len(rest) > 1 + (listing.kind == "frames"):
            folders[splits[top]].add(rest[0])
    return folders


def _are_places(folders: dict[str, set[str]], options: Options) -> bool:
    """Beside masks, folders that no two splits share are no classes. Cityscapes has cities there."""
    are_apart = len(folders) > 1 and sum(map(len, folders.values())) == len(set().union(*folders.values()))
    return are_apart and options.has_masks


def _classes_of_all_splits(listing: Listing, folders: dict[str, set[str]]) -> set[str]:
    """So that each split gets the same numbers. Folders such as test/unknown or val/images are none."""
    train = folders[training_split(folders)] if folders else set()
    classes = train.union(*(own for own in folders.values() if own & train))
    if stray := next((item for item in listing.items if item.values["label"] not in classes), None):
        raise PackError(
            f"{stray.key!r} lies in none of the class folders of the training split, such as {some_of(sorted(train))}. "
            f"Give --labels, or pack {quoted(os.path.join(listing.tree.name, stray.key.partition('/')[0]))} on its own."
        )
    return classes


def _number(listing: Listing, given: Classes | None, where: Callable[[int], str]) -> None:
    items, report = listing.items, listing.report
    written = [item.values["label"] for item in items]
    if any(isinstance(label, list) for label in written):
        written = [list(each_label([label])) for label in written]
    labels, classes = number_labels([None if label == "" else label for label in written], given, where)
    listing.classes = classes.names if classes else None
    report.class_ids = list(given.ids or ()) if given else []
    if given and all(type(label) is int for label in written):
        _refuse_shifted_labels(items, labels, given, where(0))
    for item, label in zip(items, labels, strict=True):
        item.values["label"] = label
    are_numbers = not classes and all(type(label) is int for label in labels)
    if are_numbers and set(labels) == set(range(1, len(set(labels)) + 1)):
        listing.understood["labels"] += ", which count from 1 and are stored so; --classes numbers them from 0"


def _refuse_shifted_labels(items: list[Item], labels: list[int], classes: Classes, place: str) -> None:
    """Class folders show when a list counts from 1 and its classes from 0."""
    numbers = {name: number for number, name in enumerate(classes.names)}
    folders = (item.key.rpartition("/")[0].partition("/")[0] for item in items)
    if all(numbers.get(folder) == label - 1 for folder, label in zip(folders, labels, strict=True)):
        raise PackError(
            f"{place}: {items[0].key!r} would be {classes.names[labels[0]]!r}, so the list seems to count from 1. "
            "Give --classes a file with each class's number, or take the labels from the folders with --columns path,_"
        )


def _evidence(probe: SourceProbe) -> str:
    return "the source is an archive" if probe.tree.is_archive else "the source is a folder"


def _label(listing: Listing, probe: SourceProbe) -> None:
    select_listed(listing, probe)
    classes, options = read_classes(probe), probe.options
    if classes and split_folders(classes.names):
        listing.is_chosen, probe.command = True, replace(probe.command, split=None)
    refuse_yolo_dataset(listing, probe)
    refuse_doubts(listing, probe)
    if not listing.is_chosen and not options.fields:
        _refuse_splits(listing, probe)
    settle_labels(listing, probe, classes, listing.where, from_folders=True)


LAYOUT = with_split_lists(media_layout("files without a label list", _evidence, (), _label))

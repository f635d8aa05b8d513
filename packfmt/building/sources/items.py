"""Which files of a tree make which records, when the folders are all there is to go by."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import counted, quoted, some_of
from packfmt.building.sources.tree import IMAGE, VIDEO, Entry, Tree, glob_matcher, suffix_of
from packfmt.codecs.video_cuts import WHOLE, Range
from packfmt.format.report import Tally

SPLIT_NAME = re.compile(
    r"(\w+[_-])?(train(ing|val)?|val(id(ation)?)?|test(ing)?|dev|eval)([_-]?(\d+|set|data|images))?", re.I
)

_ENDING = re.compile(r"[._-][A-Za-z]+$")


@dataclass(slots=True)
class Item:
    """One record to be: an image, a video file, or the frames of a burst with their `numbers`."""

    key: str
    files: Sequence[Entry]
    numbers: Sequence[int] = ()
    beside: dict[str, Entry] = field(default_factory=dict)
    """Files that become other fields, such as a mask."""
    values: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    range: Range = WHOLE
    """Of a video file."""

    @property
    def size(self) -> int:
        return sum(entry.size for entry in (*self.files, *self.beside.values()))


def guess_kind(entries: Sequence[Entry], tally: Tally) -> str:
    counts = Counter(entry.kind for entry in entries)
    kind = "videos" if counts[VIDEO] >= max(counts[IMAGE], 1) else "images"
    if counts[VIDEO] and counts[IMAGE]:
        found = f"{counted(counts[IMAGE], 'image')} and {counted(counts[VIDEO], 'video')}"
        tally.notes.append(f"The source holds {found}; the {kind} are packed. Choose with --kind.")
    return kind


def matching(tree: Tree, pattern: str | None, tally: Tally) -> list[Entry]:
    if pattern is None:
        return tree.entries
    matches = glob_matcher(pattern)
    entries = [entry for entry in tree.entries if matches(entry.name)]
    if not entries and tree.entries:
        names = sorted(entry.name for entry in tree.entries)
        raise PackError(
            f"No file in {quoted(tree.name)} matches {pattern!r}. It holds {some_of(names, 3)}. Change --pattern."
        )
    tally.ignored["not matching --pattern"] += len(tree.entries) - len(entries)
    return entries


def media_of(entries: Sequence[Entry], kind: str, tally: Tally) -> list[Entry]:
    """The entries of the wanted kind, in torchvision's order."""
    wanted = VIDEO if kind == "videos" else IMAGE
    media = [e for e in entries if e.kind == wanted or (wanted == VIDEO and suffix_of(e.name) == "gif")]
    tally.ignored[f"not {wanted}s"] += len(entries) - len(media)
    return sorted(media, key=lambda entry: (entry.name.partition("/")[0], *entry.name.rpartition("/")[::2]))


def class_folders(tree: Tree, items: list[Item], tally: Tally, *, trusted: bool) -> tuple[list[Item], list[str] | None]:
    """Label each item with the name of its top folder, if there are any. Returns the items kept, and the classes."""
    inside = [item for item in items if "/" in item.key]
    if not inside:
        return items, None
    loose = len(items) - len(inside)
    if loose > len(inside):
        raise PackError(
            f"{quoted(tree.name)} holds {counted(loose, 'record')} at its top and {len(inside):,} in folders such as "
            f"{inside[0].key.partition('/')[0]!r}. "
            "Choose with --pattern './*' (no labels) or --pattern '*/**' (classes)."
        )
    if loose:
        tally.ignored["outside the class folders"] += loose
        outside = [item.key for item in items if "/" not in item.key]
        tally.notes.append(f"Not in a class folder, and so left out: {some_of(outside)}.")
    for item in inside:
        item.values["label"] = item.key.partition("/")[0]
    used = {item.values["label"] for item in inside}
    classes = sorted(tree.top_folders - {item.key for item in items})
    if not trusted:
        _refuse_splits(tree, sorted(used), inside)
    if empty := [name for name in classes if name not in used]:
        tally.notes.append(f"These classes have no records, and keep their numbers: {some_of(empty)}.")
    return inside, classes


def _refuse_splits(tree: Tree, folders: list[str], items: Sequence[Item]) -> None:
    splits = [name for name in folders if SPLIT_NAME.fullmatch(name)]
    # A lone train/ among other folders is a class of vehicles.
    if len(splits) > 1 or (splits == folders and all(item.key.count("/") > 1 for item in items)):
        train = next((name for name in splits if "train" in name.lower()), splits[0])
        others = [name for name in splits if name != train]
        commands = [f"packfmt build {quoted(os.path.join(tree.name, train))} train.pack"]
        commands += [
            f"packfmt build {quoted(os.path.join(tree.name, n))} {quoted(n + '.pack')} --classes train.pack"
            for n in others[:1]
        ]
        raise PackError(
            f"{quoted(tree.name)} holds the splits {some_of(splits)}, not classes. Pack each on its own: "
            f"`{'`, then `'.join(commands)}`. If they really are classes, list them in a file and give --classes FILE."
        )


def images_and_masks(entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """For a folder that holds both. A mask is a PNG named after another image."""
    stems = Counter(posix_stem(entry.name) for entry in entries if entry.kind == IMAGE)

    def is_mask(entry: Entry) -> bool:
        stem = posix_stem(entry.name)
        return suffix_of(entry.name) == "png" and (stems[stem] > 1 or stem != _ENDING.sub("", stem) in stems)

    return [entry for entry in entries if not is_mask(entry)], list(filter(is_mask, entries))


def pair_masks(items: Sequence[Item], masks: Tree, tally: Tally) -> None:
    """Give each image the mask with its path or, failing that, its name; a suffix such as _mask may follow."""
    by_stem: dict[str, list[Entry]] = defaultdict(list)
    for entry in masks.entries:
        if entry.kind == IMAGE:
            by_stem[posix_stem(entry.name)].append(entry)
    endings = Counter(m[0] for stem in by_stem if (m := _ENDING.search(stem)))
    ending = next((text for text, count in endings.most_common(1) if count == len(by_stem)), "")
    names = Counter(posix_stem(item.key).rpartition("/")[2] for item in {item.key: item for item in items}.values())
    used = set()
    for item in items:
        stem = posix_stem(item.key)
        name = stem.rpartition("/")[2]
        options = [stem, stem + ending, *([name, name + ending] if names[name] == 1 else [])]
        found = next((by_stem[option] for option in options if option in by_stem), [])
        if len(found) == 1:
            item.beside["mask"] = found[0]
            used.add(found[0].name)
        else:
            item.problem = (
                f"it has several masks: {some_of(sorted(e.name for e in found))}"
                if found
                else f"it has no mask {stem}.png"
            )
    if not used:
        raise PackError(
            f"No mask in {quoted(masks.name)} has the name of an image such as {items[0].key!r}. Check --masks."
        )
    tally.ignored["masks without an image"] += sum(map(len, by_stem.values())) - len(used)


def posix_stem(name: str) -> str:
    return name[: -len(suffix) - 1] if (suffix := suffix_of(name)) else name

"""A label file for each image, as YOLO and Pascal VOC have them, and what their boxes share with COCO's."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

from packfmt.base.errors import BadMediaError, PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.sources.files.kinds import suffix_of, unread_format, without_suffix
from packfmt.sources.files.tree import Entry, Tree
from packfmt.sources.media.items import Item, Listing
from packfmt.writing.record_encoder import STORED, UPRIGHT

_FILES_AT_ONCE = 256


def label_files(
    listing: Listing, tree: Tree, suffix: str, stem_of: Callable[[str], str] = without_suffix, *, every: bool = False
) -> Iterator[tuple[Item, Entry, bytes]]:
    """In the order in which they lie. `stem_of` leads from a key to its file. With `every`, others get new items."""
    if listing.kind != "images":
        raise UsageError(f"These labels describe images, and the source has {listing.kind}. Check SRC and --labels.")
    items = {stem_of(item.key): item for item in listing.items}
    if len(items) < len(listing.items):
        twins = [item.key for item in listing.items if items[stem_of(item.key)] is not item]
        raise PackError(f"Two images would share the label file of {twins[0]!r}. Choose one kind with --pattern.")
    files = [entry for entry in tree.entries if suffix_of(entry.name) == suffix and entry.name != "classes.txt"]
    paired = [entry for entry in files if without_suffix(entry.name) in items]
    if not paired:
        raise _nothing_paired(tree, listing, suffix)
    listing.report.ignored["label files without an image"] += len(files) - len(paired)
    if tree.name == listing.tree.name:
        listing.use(files)
    paired = files if every else paired
    paired = [paired[at] for at in tree.reading_order(paired).tolist()]
    with closing(tree):
        for start in range(0, len(paired), _FILES_AT_ONCE):
            some = paired[start : start + _FILES_AT_ONCE]
            for entry, opener in zip(some, tree.stage(some, None), strict=True):
                item = items.get(without_suffix(entry.name)) or Item(entry.name, ())
                try:
                    with opener() as file:
                        yield item, entry, file.read()
                except (FileNotFoundError, BadMediaError) as error:
                    item.problem = f"{entry.name} cannot be opened ({getattr(error, 'strerror', error)})"


def _nothing_paired(tree: Tree, listing: Listing, suffix: str) -> PackError:
    names = sorted(entry.name for entry in tree.entries)
    unread = unread_format(f"{tree.name}/{names[0]}") if names and suffix != "xml" else None
    return unread or PackError(
        f"{quoted(tree.name)} has no label file for an image such as {listing.items[0].key!r}: it holds "
        f"{some_of(names, 3) or 'nothing'}. Give the folder whose .{suffix} files have the images' paths. "
        "Masks go after --masks. For other labels, the manual has a recipe under 'Other formats'."
    )


def placed_by_stated_size(
    item: Item, sides: Mapping[str, tuple[int, int]], lie_on: str | None
) -> tuple[dict[str, Any], str]:
    """Annotation tools show the upright image, unless the sides that they state are those of the stored one."""
    if item.stated_size not in (None, *sides.values()):
        (height, width), (stated_height, stated_width) = sides[UPRIGHT], item.stated_size or (0, 0)
        raise BadMediaError(f"it is {width}x{height}, and its boxes were drawn for {stated_width}x{stated_height}")
    return item.values, lie_on or (UPRIGHT if item.stated_size in (None, sides[UPRIGHT]) else STORED)

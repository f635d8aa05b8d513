"""A label list selects the records, and its columns become their fields."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted, some_of
from packfmt.fields import Image, ImageList, OptionalImage
from packfmt.sources.files.kinds import IMAGE, unread_format
from packfmt.sources.files.splits import split_folders
from packfmt.sources.inference.classes import Classes, each_label, read_classes
from packfmt.sources.labels.folders import settle_labels
from packfmt.sources.labels.frames import frame_column, give_rows_to_frames
from packfmt.sources.labels.paths import Matcher, path_column, paths_from_key, select_rows
from packfmt.sources.labels.ranges import cut_to_ranges
from packfmt.sources.labels.sheet import Sheet, read_sheet
from packfmt.sources.labels.values import field_values, label_column, make_box_fields
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.layout import media_layout
from packfmt.sources.media.templates import add_field
from packfmt.sources.options import CELL_TYPES
from packfmt.sources.probe import SourceProbe, head_of

COLUMN_OPTIONS = ("label", "label_separator", "group", "first_frame", "stack", "decimal", "delimiter")


def attach_files(listing: Listing, probe: SourceProbe, name: str, cells: list[Any], kind: str | None) -> None:
    """A column of paths makes a field of those files. Images may be missing from some rows, or several in a cell."""
    entries = listing.tree.entries
    matcher = Matcher([entry.name for entry in entries], listing.tree.name)
    for item, cell in zip(listing.items, cells, strict=True):
        for path in map(str, each_label([cell])):
            item.attach(name, [entries[number] for number in matcher.find(path)[0]], f"{name} {path!r}")
    attached = {entry for item in listing.items for entry in item.beside.get(name, ())}
    if not attached:
        raise PackError(f"No path in the column for {name!r} names a file in {quoted(listing.tree.name)}. Check SRC.")
    are_images = kind in (None, IMAGE) and all(entry.kind == IMAGE for entry in attached)
    if are_images and any(isinstance(cell, list) for cell in cells):
        listing.side_fields[name] = ImageList()
    else:
        add_field(listing, probe, name, kind)
        if listing.side_fields[name] == Image() and not kind and not all(cells):
            listing.side_fields[name] = OptionalImage()
    listing.report.ignored["not named by the label list"] -= sum(entry.kind == IMAGE for entry in attached)
    listing.use(attached)


def give_values(listing: Listing, probe: SourceProbe, sheet: Sheet, label: str | None, *, from_folders: bool) -> None:
    """The sheet has a row for each item. `label` is its column of classes."""
    options, items = probe.options, listing.items
    classes = read_classes(probe) or (Classes(sheet.classes) if sheet.classes else None)
    options = replace(options, types={name: kind for name, kind in options.types.items() if kind in CELL_TYPES})
    listing.understood["labels"] = f"the column {label!r} of {quoted(sheet.file.path)}"
    for name, values in field_values(sheet, label, classes, options, listing).items():
        for item, value in zip(items, values, strict=True):
            item.values[name] = value
    classes = classes or (Classes(sheet.classes) if sheet.classes else None)  # now with those of other splits
    rows = list(range(len(items)))

    def where(at: int) -> str:
        return sheet.place_of(rows[at], listing.items[at].key)

    # With --group, a video file stays whole and has a list of its ranges, as for finding actions in time.
    if listing.kind == "frames" or (listing.kind == "videos" and not options.group):
        cut_to_ranges(listing, options, where)
    groups = _rows_of_one_record(items)
    if options.group:
        listing.items = [_joined([items[at] for at in group]) for group in groups]
        rows = [group[0] for group in groups]
        listing.understood["record"] += ", with all rows that name it"
    else:
        _check_repeats(listing, groups, where)
        listing.understood["record"] += ", once for each row that names it"
    # Folders label only what a list leaves without, and only if they are plainly classes.
    in_classes = all("/" in item.key for item in listing.items) and (classes or len(listing.tree.top_folders) > 1)
    settle_labels(listing, probe, classes, where, from_folders=from_folders and bool(in_classes))
    if listing.understood["labels"] == "none" and sheet.columns:
        listing.understood["labels"] += f"; the fields of {quoted(sheet.file.path)} are kept, and --label chooses one"
    column = frame_column(listing, options)
    make_box_fields(listing, options, column)
    if column:
        give_rows_to_frames(listing, column, options, where)
    # Many datasets have one list for all their splits.
    listing.is_chosen = options.split is not None or bool(split_folders(listing.classes or ()))


def _rows_of_one_record(items: list[Item]) -> list[list[int]]:
    rows: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for at, item in enumerate(items):
        rows[item.key, tuple(item.numbers[:1]), len(item.files), item.range].append(at)
    return list(rows.values())


def _joined(items: list[Item]) -> Item:
    values = {name: [item.values[name] for item in items] for name in items[0].values}
    if "label" in values:
        values["label"] = list(each_label(values["label"]))
    items[0].values = values
    return items[0]


def _check_repeats(listing: Listing, groups: list[list[int]], where: Callable[[int], str]) -> None:
    items, repeated = listing.items, [group for group in groups if len(group) > 1]
    for first, *others in repeated:
        for at in others:
            if list(items[at].values) == ["label"] and items[at].values != items[first].values:
                raise PackError(
                    f"{where(at)}: {items[at].key!r} was given another label before. "
                    "Correct the list, or give --group to make one record with all its labels."
                )
    if repeated:
        keys = some_of([items[group[0]].key for group in repeated], 3)
        listing.report.notes.append(
            f"Each row is a record, also where rows name the same file ({keys}). --group joins them."
        )


def _label(listing: Listing, probe: SourceProbe) -> None:
    options, file = probe.options, probe.label_text
    assert file
    matcher = Matcher([item.key for item in listing.items], listing.tree.name)
    sheet = read_sheet(file, options, matcher.names_a_file)
    if options.key:
        paths = paths_from_key(sheet, options.key)
    else:
        paths = ["" if cell is None else str(cell) for cell in sheet.columns.pop(path_column(sheet, matcher, options))]
    sheet = select_rows(listing, sheet, paths, matcher)
    attached = {name: kind for name, kind in options.types.items() if name in sheet.columns and kind not in CELL_TYPES}
    for column, kind in attached.items():
        name = column if column != "label" else "mask" if kind == "mask" else "target"
        attach_files(listing, probe, name, sheet.columns.pop(column), kind)
    label, is_set_aside = label_column(sheet, probe, listing, may_be_none=False)
    give_values(listing, probe, sheet, label, from_folders=len(sheet.columns) == is_set_aside and not attached)


def _evidence(probe: SourceProbe) -> str | None:
    if not probe.label_text:
        return None
    if error := unread_format(probe.label_text.path, head_of(probe.label_text.path)):
        raise error
    return "--labels is a text file"


LAYOUT = media_layout("files with a label list", _evidence, ("labels", "columns", "key", *COLUMN_OPTIONS), _label)

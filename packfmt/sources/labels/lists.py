"""A label list, such as Hugging Face's metadata.csv, selects the records, and its columns become their fields."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted, some_of
from packfmt.sources.files.kinds import OTHER, unread_format
from packfmt.sources.files.tree import Entry, glob_matcher
from packfmt.sources.inference.classes import each_label, read_classes
from packfmt.sources.labels.folders import refuse_splits, settle_labels
from packfmt.sources.labels.frames import frame_column, give_rows_to_frames
from packfmt.sources.labels.paths import Matcher, count_other_rows, match_rows, path_column, paths_from_key
from packfmt.sources.labels.ranges import cut_to_ranges
from packfmt.sources.labels.sheet import Sheet, read_sheet
from packfmt.sources.labels.values import field_values, label_column, make_box_fields
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe, head_of

_COLUMN_OPTIONS = ("label", "label_separator", "group", "first_frame", "stack", "types", "decimal", "delimiter")
_METADATA = re.compile(r"(.*/)?metadata\.(jsonl|csv)", re.I | re.S)
_FILE_NAME = re.compile(r"\bfile[_ ]name\b", re.I)


def select_rows(listing: Listing, sheet: Sheet, paths: list[str], matcher: Matcher) -> Sheet:
    """Make one item for each row that names a file, and give those rows."""
    found, files = match_rows(sheet, paths, matcher), listing.items
    count_other_rows(listing, sheet, paths, found, matcher)
    listing.report.ignored["titles, headings and comments in the label list"] += sheet.passed_over
    listing.report.ignored["not named by the label list"] += len(files) - len(set(found.values()))
    # A list may lie in the folder that it describes.
    own_name = os.path.relpath(sheet.file.path, listing.tree.name).replace(os.sep, "/")
    others = [entry for entry in listing.unused if entry.name != own_name]
    listing.report.ignored[f"not {listing.primary}s"] -= len(listing.unused) - len(others)
    listing.unused = others
    named = [files[number] for number in found.values()]
    listing.items = [Item(one.key, one.files, one.numbers, dict(one.beside), problem=one.problem) for one in named]
    return sheet.only(list(found))


def _give_values(listing: Listing, probe: SourceProbe, sheet: Sheet, label: str | None, *, from_folders: bool) -> None:
    """The sheet has a row for each item. `label` is its column of classes."""
    options, classes, items = probe.options, read_classes(probe), listing.items
    listing.understood["labels"] = f"the column {label!r} of {quoted(sheet.file.path)}"
    for name, values in field_values(sheet, label, classes, options, listing).items():
        for item, value in zip(items, values, strict=True):
            item.values[name] = value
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
    label, is_set_aside = label_column(sheet, options, listing, may_be_none=False)
    _give_values(listing, probe, sheet, label, from_folders=len(sheet.columns) == is_set_aside)


def _evidence(probe: SourceProbe) -> str | None:
    if not probe.label_text:
        return None
    if error := unread_format(probe.label_text.path, head_of(probe.label_text.path)):
        raise error
    return "--labels is a text file"


def _metadata_files(probe: SourceProbe) -> list[Entry]:
    matches = glob_matcher(probe.options.pattern or "*")
    found = (entry for entry in probe.tree.entries if entry.kind == OTHER and _METADATA.fullmatch(entry.name))
    return sorted((entry for entry in found if matches(entry.name)), key=lambda entry: entry.name)


def _has_metadata(probe: SourceProbe) -> str | None:
    entry = next(iter(_metadata_files(probe)), None)
    if not entry:
        return None
    lines = [text for _, text in islice(probe.text_in(probe.tree, entry).lines(), 10)]
    if not lines:
        raise probe.text_in(probe.tree, entry).error(None, "it is empty. Export it again, or remove it.")
    return f"{entry.name!r} has the column file_name" if any(map(_FILE_NAME.search, lines)) else None


def _label_by_metadata(listing: Listing, probe: SourceProbe) -> None:
    """Each file's paths start at its own folder."""
    entries = _metadata_files(probe)
    matcher = Matcher([item.key for item in listing.items], listing.tree.name)
    tops = sorted({entry.name.partition("/")[0] for entry in entries if "/" in entry.name})
    if len(tops) > 1:
        refuse_splits(listing, tops)
    sheets, paths = [], []
    for entry in entries:
        sheet = read_sheet(probe.text_in(probe.tree, entry), probe.options, matcher.names_a_file)
        column = next(filter(_FILE_NAME.fullmatch, sheet.columns), "file_name")
        sheet.require([column])
        folder = entry.name.removesuffix(entry.name.rpartition("/")[2])
        paths += [f"{folder}{cell}" for cell in sheet.columns.pop(column)]
        sheets.append(sheet)
    listing.unused = [entry for entry in listing.unused if entry not in entries]
    listing.report.ignored["not videos" if listing.kind == "videos" else "not images"] -= len(entries)
    sheet = select_rows(listing, Sheet.joined(sheets), paths, matcher)
    label, _ = label_column(sheet, probe.options, listing, may_be_none=True)
    _give_values(listing, probe, sheet, label, from_folders=True)


LAYOUT = media_layout("files with a label list", _evidence, ("labels", "columns", "key", *_COLUMN_OPTIONS), _label)
METADATA_LAYOUT = media_layout("files with Hugging Face's metadata", _has_metadata, _COLUMN_OPTIONS, _label_by_metadata)

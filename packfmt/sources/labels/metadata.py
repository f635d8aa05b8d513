"""Hugging Face's folders: a label list called metadata, whose columns that end in file_name have the paths."""

import re
from collections.abc import Collection
from itertools import compress, islice
from typing import Any

from packfmt.sources.files.kinds import OTHER
from packfmt.sources.files.splits import chosen_by, refuse_several, splits_of
from packfmt.sources.files.tree import Entry, glob_matcher
from packfmt.sources.inference.boxes import BOX_COLUMN, are_boxes, find_boxes
from packfmt.sources.inference.classes import each_label
from packfmt.sources.labels.lists import COLUMN_OPTIONS, attach_files, give_values
from packfmt.sources.labels.paths import Matcher, select_rows
from packfmt.sources.labels.sheet import Sheet, read_sheet, sheet_of_rows
from packfmt.sources.labels.values import label_column
from packfmt.sources.media.items import Listing
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe

_METADATA = re.compile(r"(.*/)?metadata\.(jsonl|csv|parquet)", re.I | re.S)
_PATHS = re.compile(r"(?:(\w*)_|\b)file[_ ]name(s?)\b", re.I)
_ROWS_TRIED = 200


def _files(probe: SourceProbe) -> list[Entry]:
    matches = glob_matcher(probe.options.pattern or "*")
    found = (entry for entry in probe.tree.entries if entry.kind == OTHER and _METADATA.fullmatch(entry.name))
    return sorted((entry for entry in found if matches(entry.name)), key=lambda entry: entry.name)


def _evidence(probe: SourceProbe) -> str | None:
    entry = next(iter(_files(probe)), None)
    if not entry or probe.options.fields:
        return None
    if _is_parquet(entry):
        lines = list(_sheet(probe, entry, None).columns)
    elif not (lines := [text for _, text in islice(probe.text_in(probe.tree, entry).lines(), 10)]):
        raise probe.text_in(probe.tree, entry).error(None, "it is empty. Export it again, or remove it.")
    if any(map(_PATHS.search, lines)):
        return f"{entry.name!r} has the column file_name"
    probe.notes.append(f"{entry.name!r} has no column file_name, and is not read. If it has the labels, give --labels.")
    return None


def _is_parquet(entry: Entry) -> bool:
    return entry.name.lower().endswith(".parquet")


def _sheet(probe: SourceProbe, entry: Entry, matcher: Matcher | None) -> Sheet:
    if matcher and not _is_parquet(entry):
        return read_sheet(probe.text_in(probe.tree, entry), probe.options, matcher.names_a_file)
    from packfmt.sources.tables.arrow import rows_of

    file = probe.text_in(probe.tree, entry)
    return sheet_of_rows(file, [(None, row) for row in rows_of(file.path, probe.tree.read(entry))])


def _label(listing: Listing, probe: SourceProbe) -> None:
    entries, options, root = _files(probe), probe.options, listing.tree.name
    listing.use(entries)
    splits = splits_of([entry.name for entry in entries])
    if not options.split:
        refuse_several(probe.command, splits, root)
    are_chosen = chosen_by(options.split, splits, root) if options.split and any(splits) else [True] * len(entries)
    matcher = Matcher([item.key for item in listing.items], root)
    sheets = [_from_its_folder(_sheet(probe, entry, matcher), entry) for entry in entries]
    sheet = Sheet.joined(list(compress(sheets, are_chosen)))
    paths = {column: match for column in sheet.columns if (match := _PATHS.fullmatch(column))}
    sheet.require([] if paths else ["file_name"])
    own = min(paths, key=lambda column: (bool(paths[column][2]), bool(paths[column][1])))
    first_paths = [str(next(iter(each_label([cell])), "")) for cell in sheet.columns[own]]
    sheet = select_rows(listing, sheet, first_paths, matcher)
    for other in (one for one, is_chosen in zip(sheets, are_chosen, strict=True) if not is_chosen):
        for name, cells in other.columns.items():
            sheet.of_other_splits.setdefault(name, []).extend(cells)
    _attach(listing, probe, sheet, paths, own)
    label, _ = label_column(sheet, probe, listing, may_be_none=True)
    _split_objects(sheet, options.keep_as_is or ())
    give_values(listing, probe, sheet, label, from_folders=len(paths) == 1)
    _find_boxes(listing, probe)


def _from_its_folder(sheet: Sheet, entry: Entry) -> Sheet:
    """Each file's paths start at its own folder."""

    def whole(cell: Any) -> Any:
        return (
            list(map(whole, cell)) if isinstance(cell, list) else f"{folder}{cell}" if cell not in (None, "") else None
        )

    folder = entry.name.removesuffix(entry.name.rpartition("/")[2])
    sheet.columns |= {name: list(map(whole, cells)) for name, cells in sheet.columns.items() if _PATHS.fullmatch(name)}
    return sheet


def _attach(listing: Listing, probe: SourceProbe, sheet: Sheet, paths: dict[str, re.Match[str]], own: str) -> None:
    """The column input_file_name makes the field input."""
    usual = listing.primary
    listing.primary = paths[own][1] or usual
    if paths[own][2]:
        listing.kind, listing.primary = "files", ""
        for item in listing.items:
            item.files = ()
    for column, (start, plural) in ((column, match.groups()) for column, match in paths.items()):
        cells, name = sheet.columns.pop(column), start or usual + plural
        if name != listing.primary:
            attach_files(listing, probe, name, cells, probe.options.types.get(name))


def _split_objects(sheet: Sheet, kept: Collection[str]) -> None:
    """{"bbox": [...], "category": [...]} in the column objects becomes objects.bbox and objects.category."""
    for name, cells in list(sheet.columns.items()):
        members = dict.fromkeys(member for cell in cells if isinstance(cell, dict) for member in cell)
        if name in kept or not all(isinstance(cell, dict | None) for cell in cells):
            continue
        parts = {f"{name}.{one}": [(cell or {}).get(one) for cell in cells] for one in members}
        if any(BOX_COLUMN.fullmatch(part) and are_boxes(rows) for part, rows in parts.items()):
            del sheet.columns[name]
            sheet.columns |= parts


def _find_boxes(listing: Listing, probe: SourceProbe) -> None:
    names = listing.items[0].values
    listing.typed_columns = [*listing.typed_columns, *names]
    if listing.kind != "images" or not any(BOX_COLUMN.fullmatch(name) or name in probe.options.types for name in names):
        return
    items = {item.files[0]: item for item in listing.items}
    images = listing.tree.look_into(listing.tree.sample(items, _ROWS_TRIED), lambda file: file.read())
    columns = {name: [items[one].values[name] for one in images] for name in names if name not in listing.value_fields}
    listing.value_fields |= find_boxes(probe, columns, list(images.values()))


LAYOUT = media_layout("files with Hugging Face's metadata", _evidence, COLUMN_OPTIONS, _label)

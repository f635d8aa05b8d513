"""Hugging Face's folders of images with a metadata.jsonl or metadata.csv, whose column file_name names them."""

import re
from itertools import islice

from packfmt.sources.files.kinds import OTHER
from packfmt.sources.files.patterns import glob_matcher
from packfmt.sources.files.tree import Entry
from packfmt.sources.labels.folders import refuse_splits
from packfmt.sources.labels.lists import COLUMN_OPTIONS, give_values, select_rows
from packfmt.sources.labels.matching import Matcher
from packfmt.sources.labels.sheet import Sheet, read_sheet
from packfmt.sources.labels.values import label_column
from packfmt.sources.media.items import Listing
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe

_FILE = re.compile(r"(.*/)?metadata\.(jsonl|csv)", re.I | re.S)
_COLUMN = re.compile(r"\bfile[_ ]name\b", re.I)


def _files(probe: SourceProbe) -> list[Entry]:
    matches = glob_matcher(probe.options.pattern or "*")
    found = (entry for entry in probe.tree.entries if entry.kind == OTHER and _FILE.fullmatch(entry.name))
    return sorted((entry for entry in found if matches(entry.name)), key=lambda entry: entry.name)


def _evidence(probe: SourceProbe) -> str | None:
    entry = next(iter(_files(probe)), None)
    if not entry:
        return None
    lines = [text for _, text in islice(probe.text_in(probe.tree, entry).lines(), 10)]
    if not lines:
        raise probe.text_in(probe.tree, entry).error(None, "it is empty. Export it again, or remove it.")
    return f"{entry.name!r} has the column file_name" if any(map(_COLUMN.search, lines)) else None


def _label(listing: Listing, probe: SourceProbe) -> None:
    """Each file's paths start at its own folder."""
    entries = _files(probe)
    matcher = Matcher([item.key for item in listing.items], listing.tree.name)
    tops = sorted({entry.name.partition("/")[0] for entry in entries if "/" in entry.name})
    if len(tops) > 1:
        refuse_splits(listing, tops)
    sheets, paths = [], []
    for entry in entries:
        sheet = read_sheet(probe.text_in(probe.tree, entry), probe.options, matcher.names_a_file)
        column = next(filter(_COLUMN.fullmatch, sheet.columns), "file_name")
        sheet.require([column])
        folder = entry.name.removesuffix(entry.name.rpartition("/")[2])
        paths += [f"{folder}{cell}" for cell in sheet.columns.pop(column)]
        sheets.append(sheet)
    listing.unused = [entry for entry in listing.unused if entry not in entries]
    listing.report.ignored["not videos" if listing.kind == "videos" else "not images"] -= len(entries)
    sheet = select_rows(listing, Sheet.joined(sheets), paths, matcher)
    label, _ = label_column(sheet, probe.options, listing, may_be_none=True)
    give_values(listing, probe, sheet, label, from_folders=True)


LAYOUT = media_layout("files with Hugging Face's metadata", _evidence, COLUMN_OPTIONS, _label)

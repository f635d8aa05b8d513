"""The rows of a list that name no record: files that are missing, and files that the user has left out."""

from collections.abc import Callable

from packfmt.sources.files.kinds import OTHER
from packfmt.sources.labels.matching import Matcher, parts_of
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import Listing
from packfmt.sources.source import add_bad_file

_NOT_MATCHING = "not matching --pattern"


def count_other_rows(listing: Listing, sheet: Sheet, paths: list[str], found: dict[int, int], matcher: Matcher) -> None:
    """Each missing file is one bad file, however many rows name it."""
    if len(found) == len(paths):
        return
    is_left_out = _left_out_by_pattern(listing)
    starts_above = all(matcher.root_name in parts_of(paths[row])[:-1] for row in found)
    missing: dict[str, int] = {}
    for row, path in enumerate(paths):
        if row in found:
            continue
        if is_left_out(path):
            listing.report.ignored["rows for files that --pattern leaves out"] += 1
        elif matcher.lies_elsewhere(path, starts_above):
            listing.report.ignored["rows for other folders"] += 1
        else:
            missing.setdefault(path or "(no path)", row)
    for path, row in missing.items():
        add_bad_file(listing.report, path, f"it is missing, and listed in {sheet.place_of(row, path)}")


def _left_out_by_pattern(listing: Listing) -> Callable[[str], bool]:
    """The tree has all files, whatever the pattern."""
    names = [entry.name for entry in listing.tree.entries if entry.kind != OTHER]
    if not names or not listing.report.ignored[_NOT_MATCHING]:
        return lambda path: False
    if listing.kind == "frames":
        names = sorted({name.rpartition("/")[0] or "." for name in names})
    return Matcher(names, listing.tree.name).names_a_file

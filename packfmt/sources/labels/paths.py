"""Which file each row of a label list names."""

import re
import string
from collections.abc import Callable
from typing import Any

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted, some_of
from packfmt.sources.files.kinds import OTHER
from packfmt.sources.labels.matching import Matcher, parts_of
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import Listing
from packfmt.sources.options import Options
from packfmt.sources.source import add_bad_file
from packfmt.sources.text.header import PATH

_PATH_COLUMN = re.compile(r"path|key|id|.*(file|path|dir).*|(image|img|video)([ _]?(id|name))?", re.I)
_ROWS_TRIED = 2000


def path_column(sheet: Sheet, matcher: Matcher, options: Options) -> str:
    """The column that names the most files."""
    if PATH in sheet.columns:
        return PATH

    def files_named(cells: list[Any]) -> int:
        tried = (str(cell) for cell in cells[:: 1 + len(cells) // _ROWS_TRIED] if isinstance(cell, str | int))
        return len({number for text in tried for number in matcher.find(text)[0][:1]})

    hits = {name: files_named(cells) for name, cells in sheet.columns.items() if name != options.label}
    best = [name for name, count in hits.items() if count == max(hits.values()) and count]
    likely = [name for name in best or sheet.columns if _PATH_COLUMN.fullmatch(name)] or best
    if len(likely) != 1:
        names = likely or list(sheet.columns)
        how_many = "several" if best else "none"
        raise sheet.file.error(
            None,
            f"{how_many} of its columns ({some_of(names, 20)}) name files in {quoted(matcher.root)}, "
            f"such as {matcher.keys[0]!r}. Say how to make the path, as in --key '{{{names[0] if names else PATH}}}'.",
        )
    return likely[0]


def paths_from_key(sheet: Sheet, key: str) -> list[str]:
    try:
        template = list(string.Formatter().parse(key))
    except ValueError as error:
        raise UsageError(f"--key {key!r} is not a template such as '{{id}}.jpg': {error}.") from error
    if not any(name for _, name, _, _ in template):
        template = [("", key, "", None)]
    sheet.require(name for _, name, _, _ in template if name is not None)
    columns, paths = sheet.columns, []
    for row in range(len(sheet.lines)):
        try:
            parts = [text + _formatted(columns[name][row], form) if name else text for text, name, form, _ in template]
            paths.append("".join(parts))
        except (ValueError, TypeError) as error:
            raise sheet.error(row, f"--key cannot be filled in ({error}). Correct the row or --key.") from error
    return paths


def match_rows(sheet: Sheet, paths: list[str], matcher: Matcher) -> dict[int, int]:
    """From each row that names a file, to the number of that file."""
    matches = [matcher.find(path) for path in paths]
    root = quoted(matcher.root)
    prefixes = {dropped for numbers, dropped in matches if numbers}
    own = set(filter(matcher.is_own_prefix, prefixes)) or prefixes  # the other rows are about other folders
    found: dict[int, int] = {}
    first_prefix: dict[int, str] = {}
    for row, (numbers, dropped) in enumerate(matches):
        if not numbers or dropped not in own:
            continue
        if len(numbers) > 1:
            keys = some_of([matcher.keys[number] for number in numbers])
            raise sheet.error(row, f"{paths[row]!r} could be {keys}. Write the whole path, or use --key or --pattern.")
        earlier = first_prefix.setdefault(numbers[0], dropped)
        if earlier != dropped and not matcher.is_own_prefix(dropped):
            raise sheet.error(row, f"both {dropped!r} and {earlier!r} could be {root}. Give their parent as SRC.")
        found[row] = numbers[0]
    if not found:
        raise sheet.file.error(
            None,
            f"no row names a file in {root}: it has {some_of(paths, 2) or 'no rows'}, and the source has "
            f"{some_of(matcher.keys, 2)}. Check SRC and --kind, or make the paths with --key.",
        )
    return found


def _formatted(cell: Any, form: str | None) -> str:
    if not form or form[-1] == "s":
        return format(str(cell), form or "")
    return format(float(cell) if form[-1] in "fge" else int(str(cell).removesuffix(".0")), form)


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
    if not names or not listing.report.ignored["not matching --pattern"]:
        return lambda path: False
    if listing.kind == "frames":
        names = sorted({name.rpartition("/")[0] or "." for name in names})
    return Matcher(names, listing.tree.name).names_a_file

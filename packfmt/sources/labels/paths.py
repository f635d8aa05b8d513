"""Which file each row of a label list names, however its path is written."""

import os
import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any
from urllib.parse import unquote

from packfmt.base.errors import UsageError
from packfmt.base.properties import cached_property
from packfmt.base.text import quoted, some_of
from packfmt.sources.files.kinds import OTHER, kind_by_name, without_suffix
from packfmt.sources.files.splits import SPLIT_NAME, splits_of
from packfmt.sources.labels.sheet import Sheet
from packfmt.sources.media.items import Item, Listing
from packfmt.sources.options import Options
from packfmt.sources.source import add_bad_file
from packfmt.sources.text.header import PATH

_ZEROS = re.compile(r"(?<![^/])0+(?=\d+$)")
_PATH_COLUMN = re.compile(r"path|key|id|.*(file|path|dir).*|(image|img|video)([ _]?(id|name))?", re.I)
_ROWS_TRIED = 2000


def _without_suffix(path: str) -> str:
    return without_suffix(path) if kind_by_name(path) or path.endswith(".ts") else path


def _without_zeros(path: str) -> str:
    return _ZEROS.sub("", _without_suffix(path))  # a spreadsheet takes 0012 for 12


def _loosest(name: str) -> str:
    """Equal for two names of files if any of their spellings is."""
    return _without_zeros(unicodedata.normalize("NFC", name)).casefold()


_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda path: unicodedata.normalize("NFC", path),
    lambda path: unicodedata.normalize("NFC", path).casefold(),
    lambda path: unicodedata.normalize("NFC", _without_suffix(path)),
    _without_zeros,
)


def _parts_of(written: str) -> list[str]:
    """The folders and the name in a path, as any system writes it."""
    text = written.strip().strip("'\"")
    text = unquote(text[7:]) if text.startswith("file://") else text
    return [part for part in text.replace("\\", "/").split("/") if part not in ("", ".")]


class Matcher:
    """A written path may have more leading folders than a key, or fewer, but none that differs."""

    def __init__(self, keys: Sequence[str], root: str) -> None:
        self.keys, self.root, self.root_name = keys, root, os.path.basename(os.path.abspath(root))
        self._exact = {key: number for number, key in enumerate(keys)}
        self._depth = max(key.count("/") for key in keys) + 1
        self._index = cache(self._make_index)
        self._is_another_split = lru_cache(1 << 12)(self._names_another_split)
        self.find = cache(self._find)  # each cell is asked about while the columns are told apart, and again after
        """The numbers of the keys that fit best, and the leading folders that had to be dropped."""

    def names_a_file(self, written: str) -> bool:
        return bool(self.find(written)[0])

    def is_own_prefix(self, dropped: str) -> bool:
        return dropped.rpartition("/")[2] in ("", self.root_name)

    def lies_elsewhere(self, written: str, starts_above: bool) -> bool:
        """Whether a path leads into another folder than the root. With `starts_above`, those into it name the root."""
        folders = _parts_of(written)[:-1]
        if not folders or self.root_name in folders or folders[0] in self._top_folders:
            return False
        return starts_above or any(map(self._is_another_split, folders))

    @cached_property
    def _top_folders(self) -> set[str]:
        return {key.partition("/")[0] for key in self.keys}

    @cached_property
    def _names(self) -> set[str]:
        return {_loosest(key.rpartition("/")[2]) for key in self.keys}

    def _find(self, written: str) -> tuple[list[int], str]:
        if written in self._exact:
            return [self._exact[written]], ""
        parts = _parts_of(written)
        if parts and _loosest(parts[-1]) in self._names:
            for dropped in range(len(parts)):
                if dropped and self._is_another_split(parts[dropped - 1]):
                    break
                if len(parts) - dropped > self._depth:
                    continue
                if found := self._ending_with("/".join(parts[dropped:]), dropped):
                    return found, "/".join(parts[:dropped])
        is_the_root = "." in self._exact and _without_suffix("/".join(parts)).endswith(self.root_name)
        return [self._exact["."]] if is_the_root else [], ""

    def _ending_with(self, path: str, dropped: int) -> list[int]:
        """A path that has lost leading folders must be a whole key."""
        if path in self._exact:
            return [self._exact[path]]
        for spelling, spell in enumerate(_SPELLINGS):
            numbers = self._index(spelling).get(spell(path), [])
            found = [n for n in numbers if self.keys[n].count("/") == path.count("/")] or ([] if dropped else numbers)
            if spelling > 1 and kind_by_name(path):  # a.png is not a.jpg, but a.avi may have become the frames in a/
                found = [number for number in found if not kind_by_name(self.keys[number])]
            if found:
                return found
        return []

    def _names_another_split(self, folder: str) -> bool:
        """Both train/ and val/ may hold cat/1.jpg."""
        splits = [SPLIT_NAME.fullmatch(name) for name in (folder, self.root_name)]
        return len({split[2][:3].lower() for split in splits if split}) == 2

    def _make_index(self, spelling: int) -> dict[str, list[int]]:
        """From each ending of a key to that key's number."""
        index: dict[str, list[int]] = defaultdict(list)
        for number, key in enumerate(self.keys):
            ending = _SPELLINGS[spelling](key)
            while ending:
                index[ending].append(number)
                ending = ending.partition("/")[2]
        return index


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


def select_rows(listing: Listing, sheet: Sheet, paths: list[str], matcher: Matcher) -> Sheet:
    """Make one item for each row that names a file, and give those rows."""
    found, files = match_rows(sheet, paths, matcher), listing.items
    left_out = _count_other_rows(listing, sheet, paths, found, matcher)
    listing.report.ignored["titles, headings and comments in the label list"] += sheet.passed_over
    listing.report.ignored["not named by the label list"] += len(files) - len(set(found.values()))
    # A list may lie in the folder that it describes.
    own_name = os.path.relpath(sheet.file.path, listing.tree.name).replace(os.sep, "/")
    listing.use(entry for entry in listing.unused if entry.name == own_name)
    named = [files[number] for number in found.values()]
    listing.items = [Item(one.key, one.files, one.numbers, dict(one.beside), problem=one.problem) for one in named]
    listing.is_chosen, listing.typed_columns = True, list(sheet.columns)
    others = sheet.only(left_out).columns if listing.report.ignored["of other splits"] else {}
    return replace(sheet.only(list(found)), of_other_splits=others)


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


def _count_other_rows(
    listing: Listing, sheet: Sheet, paths: list[str], found: dict[int, int], matcher: Matcher
) -> list[int]:
    """Each missing file is one bad file, however many rows name it. Gives the rows whose files an option leaves out."""
    whole = _matcher_of_all(listing)
    if whole and listing.report.ignored["of other splits"]:
        for row in found:
            keys = [whole.keys[number] for number in whole.find(paths[row])[0]]
            if len(keys) > 1 and len(set(splits_of(keys))) > 1:
                raise sheet.error(row, f"{paths[row]!r} could be {some_of(keys)}. Give the split's own folder as SRC.")
    others = [row for row in range(len(paths)) if row not in found]
    starts_above = bool(others) and all(matcher.root_name in _parts_of(paths[row])[:-1] for row in found)
    left_out, missing = [], dict[str, int]()
    for row in others:
        if whole and whole.names_a_file(paths[row]):
            left_out.append(row)
        elif matcher.lies_elsewhere(paths[row], starts_above):
            listing.report.ignored["rows for other folders"] += 1
        else:
            missing.setdefault(paths[row] or "(no path)", row)
    listing.report.ignored["rows for files that --pattern or --split leaves out"] += len(left_out)
    for path, row in missing.items():
        add_bad_file(listing.report, path, f"it is missing, and listed in {sheet.place_of(row, path)}")
    return left_out


def _matcher_of_all(listing: Listing) -> Matcher | None:
    """If --pattern or --split has left files out. The tree still has them."""
    if not any(listing.report.ignored[reason] for reason in ("not matching --pattern", "of other splits")):
        return None
    names = [entry.name for entry in listing.tree.entries if entry.kind != OTHER]
    if listing.kind == "frames":
        names = sorted({name.rpartition("/")[0] or "." for name in names})
    return Matcher(names, listing.tree.name) if names else None

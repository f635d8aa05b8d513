"""Finding the file that a label list means, however its path is written."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from urllib.parse import unquote

from packfmt.base.properties import cached_property
from packfmt.sources.files.kinds import kind_by_name, without_suffix
from packfmt.sources.labels.folders import SPLIT_NAME

_ZEROS = re.compile(r"(?<![^/])0+(?=\d+$)")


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


def parts_of(written: str) -> list[str]:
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
        folders = parts_of(written)[:-1]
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
        parts = parts_of(written)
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

"""Finding the file that a label list means, however its path is written."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from urllib.parse import unquote

from packfmt.building.sources.items import SPLIT_NAME, posix_stem
from packfmt.building.sources.tree import kind_by_name


def _without_suffix(path: str) -> str:
    return posix_stem(path) if kind_by_name(path) else path


def _without_zeros(path: str) -> str:
    return re.sub(r"(?<![^/])0+(?=\d+$)", "", _without_suffix(path))  # a spreadsheet takes 0012 for 12


_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda path: unicodedata.normalize("NFC", path),
    lambda path: unicodedata.normalize("NFC", path).casefold(),
    lambda path: unicodedata.normalize("NFC", _without_suffix(path)),
    _without_zeros,
)


class Matcher:
    """A written path may have more leading folders than a key, or fewer, but none that differs."""

    def __init__(self, keys: Sequence[str], root: str) -> None:
        self.keys, self.root, self._root_name = keys, root, os.path.basename(os.path.abspath(root))
        self._exact = {key: number for number, key in enumerate(keys)}
        self._index = cache(self._make_index)

    def find(self, written: str) -> tuple[list[int], str]:
        """The numbers of the keys that fit best, and the leading folders that had to be dropped."""
        if written in self._exact:
            return [self._exact[written]], ""
        text = written.strip().strip("'\"")
        text = unquote(text[7:]) if text.startswith("file://") else text
        parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".")]
        has_suffix = bool(kind_by_name(text))
        for dropped in range(len(parts)):
            if dropped and self._is_another_split(parts[dropped - 1]):
                break
            for spelling, spell in enumerate(_SPELLINGS):
                endings = self._index(spelling).get(spell("/".join(parts[dropped:])), [])
                found = [n for whole, n in endings if whole] or [n for _, n in endings if not dropped]
                if spelling > 1 and has_suffix:  # a.png is not a.jpg, but a.avi may have become the frames in a/
                    found = [number for number in found if not kind_by_name(self.keys[number])]
                if found:
                    return found, "/".join(parts[:dropped])
        return (
            ([self._exact["."]], "")
            if "." in self._exact and _without_suffix(text).endswith(self._root_name)
            else ([], "")
        )

    def is_own_prefix(self, dropped: str) -> bool:
        return dropped.rpartition("/")[2] in ("", self._root_name)

    def _is_another_split(self, folder: str) -> bool:
        """Both train/ and val/ may hold cat/1.jpg."""
        splits = [SPLIT_NAME.fullmatch(name) for name in (folder, self._root_name)]
        return len({split[2][:3].lower() for split in splits if split}) == 2

    def _make_index(self, spelling: int) -> dict[str, list[tuple[bool, int]]]:
        """From each ending of a key, to whether it is the whole key and that key's number."""
        index: dict[str, list[tuple[bool, int]]] = defaultdict(list)
        for number, key in enumerate(self.keys):
            parts = _SPELLINGS[spelling](key).split("/")
            for start in range(len(parts)):
                index["/".join(parts[start:])].append((not start, number))
        return index

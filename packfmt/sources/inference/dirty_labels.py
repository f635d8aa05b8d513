"""Labels that are no class names. As classes, they would shift the numbers of the real ones."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.sources.inference.classes import Classes, tidy
from packfmt.sources.text.cells import NULLS, SPREADSHEET_ERRORS

_MAY_BE_MISSING = (NULLS | {"nan", "NaN"}) - {"None"}  # a common class, as for no gesture
_BETWEEN_WORDS = re.compile(r"[\s_.]|(?<=\w)-(?=\w)")


def missing_labels(
    labels: Iterable[Any], given: Classes | None, column: str | None, are_names: bool, place_of: Callable[[str], str]
) -> set[str]:
    """Those that stand for no label. With `are_names`, the user has said that the `column` holds only class names."""
    names = [label for label in dict.fromkeys(labels) if isinstance(label, str)]
    marks = [name for name in names if name.strip() in _MAY_BE_MISSING]
    if given:
        return {mark for mark in marks if given.number_of(mark) is None}
    missing = {mark for mark in marks if not mark.strip() or mark.strip() in SPREADSHEET_ERRORS}
    if are_names:
        return missing
    keep = f" In a text file, --types {quoted(column + '=str')} keeps every name as a class." if column else ""
    # Where other signs are classes, as for handwriting, so are ? and -.
    has_signs = any(_is_sign(name) for name in names if name not in marks)
    for mark in marks:
        if mark not in missing and not (has_signs and _is_sign(mark)):
            raise PackError(
                f"{place_of(mark)}: the label {mark!r} may be a class, or mean that there is none. Give --classes a "
                f"list of the names: with it for a class, without it for a null.{keep}"
            )
    _refuse_stray_zeros([name for name in names if name not in missing], place_of, keep)
    _refuse_alike(names, place_of, keep)
    return missing


def _refuse_stray_zeros(names: list[str], place_of: Callable[[str], str], keep: str) -> None:
    """Codes such as 01 to 12 sort as their numbers do. One 07 among 1 to 12 makes names of them, which do not."""
    padded = [name for name in names if re.fullmatch(r"0\d+", name)]
    if len(padded) == 1 and all(map(str.isdigit, names)) and min(map(len, names)) < len(padded[0]):
        raise PackError(
            f"{place_of(padded[0])}: the labels are numbers, but {padded[0]!r} is written as a code. Correct it, or "
            f"give --classes a list of the names.{keep}"
        )


def _refuse_alike(names: list[str], place_of: Callable[[str], str], keep: str) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        earlier = spellings.setdefault(_spelling(name), name)
        if tidy(earlier) != tidy(name):
            raise PackError(
                f"{place_of(name)}: the labels {name!r} and {earlier!r} may be one class. Correct one, or give "
                f"--classes a list of the names.{keep}"
            )


def without_missing(labels: Sequence[Any], missing: set[str]) -> list[Any]:
    """A lone label becomes a null, and one of several goes."""
    if not missing:
        return list(labels)
    return [
        [one for one in label if one not in missing] if isinstance(label, list) else None if label in missing else label
        for label in labels
    ]


def _is_sign(name: str) -> bool:
    return len(name) == 1 and not name.isalnum()


def _spelling(name: str) -> str:
    """Equal for names that differ only in case or in what parts their words. Single letters and codes stay apart."""
    letters = _BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", name))
    return letters.casefold() if len(letters) > 2 and letters.isalpha() else tidy(name)

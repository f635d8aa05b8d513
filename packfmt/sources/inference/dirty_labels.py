"""Cells that are not one class name each. As classes, they would shift the numbers of the real ones."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.sources.inference.classes import Classes, each_label, tidy
from packfmt.sources.options import Options
from packfmt.sources.text.cells import NULLS, SPREADSHEET_ERRORS

_MAY_BE_MISSING = (NULLS | {"nan", "NaN"}) - {"None"}  # a common class, as for no gesture
_ROWS_OF_A_COMMON_CLASS = 5
_MOST_SLIPS = 10
_BETWEEN_WORDS = re.compile(r"[\s_.]|(?<=\w)-(?=\w)")
_SEPARATORS = ("|", ";", ",", " ")
_PYTHON_LIST = re.compile(r"""\[\s*(['"].*['"])?\s*\]""")


def missing_labels(
    labels: Iterable[Any], given: Classes | None, column: str | None, are_names: bool, place_of: Callable[[str], str]
) -> set[str]:
    """Those that stand for no label. With `are_names`, the user has said that the `column` holds only class names."""
    counts = Counter(labels)
    names = [label for label in counts if isinstance(label, str)]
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
    counts = Counter({name: counts[name] for name in names if name not in missing})
    if doubt := _stray_zero(list(counts)) or _second_spelling(names) or _lone_slip(counts):
        name, cause = doubt
        raise PackError(f"{place_of(name)}: {cause}. Correct it, or give --classes a list of the names.{keep}")
    return missing


def class_names(names: Iterable[str], of_other_splits: Iterable[Any]) -> tuple[str, ...]:
    """In sorted order. The labels of other splits count too, so that all splits have the same numbers."""
    others = (name for name in each_label(of_other_splits) if isinstance(name, str))
    return tuple(sorted({*map(tidy, names), *(tidy(name) for name in others if name.strip() not in _MAY_BE_MISSING)}))


def _stray_zero(names: list[str]) -> tuple[str, str] | None:
    """Codes such as 01 to 12 sort as their numbers do. One 07 among 1 to 12 makes names of them, which do not."""
    padded = [name for name in names if re.fullmatch(r"0\d+", name)]
    if len(padded) == 1 and all(map(str.isdigit, names)) and min(map(len, names)) < len(padded[0]):
        return padded[0], f"the labels are numbers, but {padded[0]!r} is written as a code"
    return None


def _second_spelling(names: list[str]) -> tuple[str, str] | None:
    spellings: dict[str, str] = {}
    for name in names:
        earlier = spellings.setdefault(_spelling(name), name)
        if tidy(earlier) != tidy(name):
            return name, f"the labels {name!r} and {earlier!r} may be one class"
    return None


def _lone_slip(counts: Counter[str]) -> tuple[str, str] | None:
    """A single row is strong evidence only where all other classes are common."""
    lone = [name for name, count in counts.items() if count == 1]
    common = [name for name, count in counts.items() if count >= _ROWS_OF_A_COMMON_CLASS]
    if len(lone) + len(common) < len(counts) or len(lone) > min(len(common), _MOST_SLIPS):
        return None
    for name in lone:
        if name.isdecimal() and not any(re.search(r"\d", other) for other in common):
            return name, f"the label {name!r} occurs once, and is a number among names"
        alike = [other for other in common if _may_be_mistyped(name, other)]
        if len(alike) == 1:  # several would be a series, such as type_a and type_b
            return name, f"the label {name!r} occurs once, and may be a misspelt {alike[0]!r}"
    return None


def _may_be_mistyped(name: str, other: str) -> bool:
    if len(other) < 3 or abs(len(name) - len(other)) > 1 or re.search(r"\d", name + other):
        return False
    return sorted(name) == sorted(other) or difflib.SequenceMatcher(None, name, other).ratio() >= 0.8


def without_missing(labels: Sequence[Any], missing: set[str]) -> list[Any]:
    """A lone label becomes a null, and one of several goes."""
    if not missing:
        return list(labels)
    labels = [[one for one in label if one not in missing] if isinstance(label, list) else label for label in labels]
    return [None if isinstance(label, str) and label in missing else label for label in labels]


def _is_sign(name: str) -> bool:
    return len(name) == 1 and not name.isalnum()


def _spelling(name: str) -> str:
    """Equal for names that differ only in case or in what parts their words. Single letters and codes stay apart."""
    letters = _BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", name))
    return letters.casefold() if len(letters) > 2 and letters.isalpha() else tidy(name)


def find_separator(cells: Collection[Any], given: Classes | None, options: Options, column: str) -> str | None:
    """From the distinct cells. Single names also hold commas and spaces, so those need classes or the flag."""
    texts = sorted(cell for cell in cells if isinstance(cell, str) and cell.strip() not in NULLS)
    if options.label_separator or not texts:
        return options.label_separator
    if all(map(_PYTHON_LIST.fullmatch, texts)):
        return ","
    if given and all(given.number_of(text) is not None for text in texts):
        return None
    for separator in _SEPARATORS:
        split = [_names_in(text, separator) for text in texts]
        groups = [names for names in split if len(names) > 1]
        if given and groups and all(given.number_of(name) is not None for names in groups for name in names):
            return separator
        if given or not groups:
            continue
        counts = Counter(name for names in split for name in set(names))
        if separator in "|;" and max(counts.values()) > 1:
            return separator
        if options.types.get(column) == "str":
            continue
        # Among many classes, a few such as "Afghan hound" are made of others by chance.
        made_of_others = [names for names in groups if all(name in cells for name in names)]
        if len({frozenset(names) for names in groups}) < len(groups) or 10 * len(made_of_others) > len(groups):
            example = separator.join((made_of_others or groups)[0])
            raise PackError(
                f"A label such as {example!r} in the column {column!r} may be one class or several. "
                f"For several, give --label-separator {quoted(separator)}. For one, list the names with --classes, "
                f"or in a text file give --types {quoted(column + '=str')}."
            )
    return None


def split_labels(labels: Iterable[Any], separator: str | None) -> list[Any]:
    """An empty cell is then an empty list."""
    if not separator:
        return list(labels)
    return [[name for one in each_label([label]) for name in _names_in(one, separator)] for label in labels]


def _names_in(label: Any, separator: str) -> list[Any]:
    if not isinstance(label, str):
        return [label]
    is_list = _PYTHON_LIST.fullmatch(label)
    names = (name.strip() for name in (label[1:-1] if is_list else label).split(separator))
    return [name.strip("'\"") if is_list else name for name in names if name]

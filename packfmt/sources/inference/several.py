"""Cells that hold the names of several labels."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.sources.inference.classes import Classes, each_label
from packfmt.sources.options import Options
from packfmt.sources.text.cells import NULLS

_SEPARATORS = ("|", ";", ",", " ")
_PYTHON_LIST = re.compile(r"""\[\s*(['"].*['"])?\s*\]""")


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

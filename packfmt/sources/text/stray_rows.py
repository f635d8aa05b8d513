"""Rows among the records that are none: a spreadsheet's totals, and the header of a file that was joined on."""

import re
from collections.abc import Sequence

from packfmt.base.text import quoted
from packfmt.sources.text.cells import NULLS

_WORDS = ("Total", "Totals", "Grand Total", "Grand total", "Subtotal", "Sum", "Summe", "Gesamt", "Gesamtergebnis")
ONLY_AT_THE_END = frozenset({"Average", "Mean", *(word.lower() for word in _WORDS)})
"""Above the last row, these are more likely words or ratings."""
TOTALS = ONLY_AT_THE_END | {word + end for word in (*_WORDS, *map(str.upper, _WORDS)) for end in ("", ":")}
_is_figure = re.compile(r"\W*\d[\d\W]*([eE][-+]?\d+)?").fullmatch


def is_total(cells: Sequence[str]) -> bool:
    """A word for it, and then only figures."""
    word, *figures = [cell.strip() for cell in cells if cell.strip() not in NULLS] or [""]
    return word in TOTALS and bool(figures) and all(map(_is_figure, figures))


def repeats(cells: Sequence[str], header: Sequence[str]) -> bool:
    """In a lone column, a value may well be the column's name."""
    names = _names(header)
    return len(names) > 1 and _names(cells) == names


def _names(cells: Sequence[str]) -> list[str]:
    stripped = (cell.strip('\ufeff" \t') for cell in cells)  # a byte-order mark hides the quotes from the reader
    return [name for name in stripped if name]


def total_message(column: str, word: str) -> str:
    return (
        f"the row {word!r} looks like a total, not a record. Add --skip-bad to leave such rows out, "
        f"or --types {quoted(column + '=str')} to keep them."
    )

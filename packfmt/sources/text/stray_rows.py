"""Rows among the records that are none: a spreadsheet's totals, and the header of a file that was joined on."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from packfmt.base.text import quoted
from packfmt.sources.text.cells import NULLS, parse_number

_WORDS = ("Total", "Totals", "Grand Total", "Grand total", "Subtotal", "Sum", "Summe", "Gesamt", "Gesamtergebnis")
TOTALS = frozenset(word + end for word in (*_WORDS, *map(str.upper, _WORDS)) for end in ("", ":"))
LAST_TOTALS = TOTALS | {"Average", "Mean", *map(str.lower, _WORDS)}
"""Above the last row, the further ones are more likely words or ratings."""
_is_figure = re.compile(r"\W*\d[\d\W]*([eE][-+]?\d+)?").fullmatch
_FEWEST_TERMS = 5  # fewer add up by chance
_ROWS_BETWEEN_CHECKS = 1000

Cells = Mapping[str, str]


def is_total(cells: Iterable[str], words: frozenset[str] = LAST_TOTALS) -> bool:
    """A word for it, and then only figures."""
    word, *figures = [cell.strip() for cell in cells if cell.strip() not in NULLS] or [""]
    return word in words and bool(figures) and all(map(_is_figure, figures))


def total_problem(
    row: Cells, types: Mapping[str, str], rows_above: Callable[[], Iterable[Cells]] | None = None
) -> str | None:
    """The message, if a table's row is a total. `rows_above` comes with the last row, whose sums may show it."""
    filled = [name for name, cell in row.items() if cell.strip()]
    if is_total(row.values(), LAST_TOTALS if rows_above else TOTALS):
        column, kind = filled[0], "str"
    elif rows_above and any(_adds_up(row, rows_above(), mark) for mark in ".,"):
        column = next(iter(row))
        kind = "float" if _is_figure(row[column]) else "str"
    else:
        return None
    if types.get(column) == kind:
        return None
    return (
        f"the row {row[filled[0]].strip()!r} looks like a total, not a record. Add --skip-bad to leave such rows out, "
        f"or --types {quoted(f'{column}={kind}')} to keep them."
    )


def _adds_up(last: Cells, rows_above: Iterable[Cells], mark: str) -> bool:
    totals = {name: _number(cell, mark) for name, cell in last.items() if _number(cell, mark)}
    sums, largest, terms = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0)
    for count, row in enumerate(rows_above, 1):
        for name in totals:
            if value := _number(row.get(name, ""), mark):
                sums[name] += value
                largest[name] = max(largest[name], abs(value))
                terms[name] += 1
        # An ordinary row is soon outgrown, which saves reading a large file again.
        if not totals or (count % _ROWS_BETWEEN_CHECKS == 0 and any(abs(sums[n]) > 2 * abs(totals[n]) for n in totals)):
            return False
    evidence = sum(terms[name] for name in totals if abs(totals[name]) > largest[name])
    return evidence >= _FEWEST_TERMS and all(math.isclose(sums[name], totals[name], rel_tol=1e-4) for name in totals)


def _number(cell: str, mark: str) -> float:
    try:
        number = parse_number(cell, mark)
    except ValueError:
        return 0
    return number if math.isfinite(number) else 0


def repeats(cells: Sequence[str], header: Sequence[str]) -> bool:
    """In a lone column, a value may well be the column's name."""
    names = _names(header)
    return len(names) > 1 and _names(cells) == names


def _names(cells: Sequence[str]) -> list[str]:
    stripped = (cell.strip('\ufeff" \t') for cell in cells)  # a byte-order mark hides the quotes from the reader
    return [name for name in stripped if name]

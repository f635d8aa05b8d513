"""The rows of a table or a label list that are no records: titles, headers and totals."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from packfmt.base.text import quoted
from packfmt.sources.options import Options
from packfmt.sources.text.cells import NULLS, parse_number
from packfmt.sources.text.file import Row, TextFile, filled_width, usual_width

PATH = "path"
NamesAFile = Callable[[str], bool]
NamesAndStart = tuple[list[str] | None, int]

_NO_LINE = 1 << 62
_HEADING = re.compile(
    r"((file|image|img|video|clip|frame|class|label|category)[ _]?)?"
    r"(path|file|name|id|dir|url|label|class|category|target|image|video|key)(e?s)?",
    re.I,
)
_LIKE_DATA = re.compile(r"^[-+.,\d]+$|[/\\]|\.\w{2,4}$")
_is_number = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*").fullmatch
_WORDS = ("Total", "Totals", "Grand Total", "Grand total", "Subtotal", "Sum", "Summe", "Gesamt", "Gesamtergebnis")
TOTALS = frozenset(word + end for word in (*_WORDS, *map(str.upper, _WORDS)) for end in ("", ":"))
LAST_TOTALS = TOTALS | {"Average", "Mean", *map(str.lower, _WORDS)}
"""Above the last row, the further ones are more likely words or ratings."""
_is_figure = re.compile(r"\W*\d[\d\W]*([eE][-+]?\d+)?").fullmatch
_FEWEST_TERMS = 5  # fewer add up by chance
_ROWS_BETWEEN_CHECKS = 1000

Cells = Mapping[str, str]


class Header(NamedTuple):
    names: list[str] | None
    """None for a label list that has no header, and was given no names."""
    first_line: int
    """Of the records."""
    passed_over: list[Row]
    """The rows above those that do not hold the names: titles, counts, or a header that --columns replaces."""
    cells: list[str]
    """Of the row just above the records, as it is written."""


def find_header(file: TextFile, rows: list[Row], options: Options, names_a_file: NamesAFile | None = None) -> Header:
    """From a file's first rows. A label list's records show by the files that they name, and a table's by shape."""
    if not rows:
        raise file.error(None, "it is empty, and so has no rows. Check the path.")
    if names_a_file:
        names, first = _above_files(rows, options, names_a_file)
    elif options.columns:
        names, first = _under_given_names(file, rows, options.columns, options)
    else:
        names, first = _above_values(file, rows, options)
    names = names and [name.strip() or f"column_{number}" for number, name in enumerate(names, 1)]
    for name, count in Counter(names).items():
        if count > 1 and not (name == "_" and names_a_file and options.columns):
            line = rows[max(first - 1, 0)].line
            raise file.error(line, f"its columns have the name {name!r} {count} times. Rename them, or use --columns.")
    passed_over = [row for row in rows[:first] if not set(_filled(row)) <= set(names or ())]
    written = rows[first - 1].cells if first else names or []
    return Header(names, rows[first].line if first < len(rows) else _NO_LINE, passed_over, written)


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells if cell.strip()]


def _widths(rows: list[Row]) -> tuple[int, int]:
    """The usual number of cells, and the most that any row fills."""
    return usual_width([len(row.cells) for row in rows]), max(filled_width(row.cells) for row in rows)


def _is_title(row: Row, width: int, filled: int) -> bool:
    cells = len(_filled(row))
    is_padded = len(row.cells) == width and filled_width(row.cells) == 1 < filled
    is_short = len(row.cells) < min(width, filled) and (cells == 1 or cells < width - 1)
    return is_padded or is_short or row.cells[0].startswith("# ")


def _above_values(file: TextFile, rows: list[Row], options: Options) -> NamesAndStart:
    width, filled = _widths(rows)
    at = next((at for at, row in enumerate(rows) if not _is_title(row, width, filled)), 0)
    has_gaps = "" in [*rows[at].cells, *[""] * width][:filled]
    if has_gaps and _starts_with_more_headings(rows[at + 1 :]) and all(rows[at + 1].cells[:filled]):
        at += 1  # a title of several cells, or headings that span columns
    line, cells = rows[at]
    if not _can_be_names(_filled(rows[at])):
        raise file.error(line, "this looks like data, not a header. Name the columns, as in --columns a,b,c.")
    if not options.types and _starts_with_more_headings(rows[at + 1 :]):
        message = "this looks like units or a second header. Remove the row, or keep it with --types."
        raise file.error(rows[at + 1].line, message)
    return cells + [""] * (width - len(cells)) if len(cells) >= filled else cells, at + 1


def _under_given_names(file: TextFile, rows: list[Row], names: list[str], options: Options) -> NamesAndStart:
    """A row is passed over only if it looks like a title, or is a header: it has words where numbers follow."""
    width, filled = _widths(rows)
    if not filled <= len(names) <= max(width, filled):
        raise file.error(rows[0].line, f"it has {filled} columns, and --columns names {len(names)}. Name each.")

    def is_record(row: Row) -> bool:
        cells = [cell.strip() for cell in row.cells]
        if [cell.casefold() for cell in cells[:filled]] == [name.casefold() for name in names[:filled]]:
            return False
        if len(cells) < filled and _is_title(row, width, filled):
            return False
        above_numbers = {
            cell: name
            for name, cell, other in zip(names, cells, rows[-1].cells, strict=False)
            if cell not in NULLS and _is_number(other) and options.types.get(name) != "str"
        }
        if not above_numbers or any(map(_is_number, cells)):
            return True
        if len(above_numbers) == 1 and not options.skip_bad:  # one word may as well be a record's dirty cell
            cell, name = above_numbers.popitem()
            raise file.error(
                row.line,
                f"{cell!r:.40} stands above numbers, so this row may be a header or a record. Add --skip-bad to leave "
                f"it out, or --types {quoted(name + '=str')} to keep it.",
            )
        return False

    return names + [""] * (width - len(names)), next((at for at, row in enumerate(rows) if is_record(row)), len(rows))


def _above_files(rows: list[Row], options: Options, names_a_file: NamesAFile) -> NamesAndStart:
    cells = list(map(_filled, rows))
    wanted = set(options.columns or re.findall(r"\{([^{}:!]+)", options.key or "") or filter(None, [options.label]))
    at = next((at for at, row in enumerate(cells) if wanted and wanted <= set(row)), None)
    if at is None and options.key:
        return options.columns, 0
    # The count 3 also names the file 000003.jpg.
    is_count = len(cells) > 1 and _is_lone_number(cells[0]) and not any(map(_is_lone_number, cells[1:]))
    start = 1 if is_count else 0
    records = [n for n in range(start, len(cells)) if any(map(names_a_file, cells[n]))]
    first = records[0] if records else len(cells)
    at = _heading_among(cells[:first], cells[first:]) if at is None else at
    if at is None:
        is_wide = len(options.columns or max((cells[n] for n in records), key=len, default=())) > 1
        titles = next((n for n in range(first) if filled_width(rows[n].cells) > 1), first) if is_wide else 0
        return options.columns, min(max(titles, start), len(rows) - 1)
    names = rows[at].cells[: max(filled_width(row.cells) for row in rows[at:])]
    lacks_one = records and all(len(cells[n]) == len(names) + 1 and all(map(_is_number, cells[n][1:])) for n in records)
    if lacks_one and not _HEADING.fullmatch(names[0]):  # as R and CelebA write them
        names = [PATH, *names]
    return options.columns or names, at + 1


def _is_lone_number(cells: list[str]) -> bool:
    return len(cells) == 1 and cells[0].isdigit()


def _heading_among(above: list[list[str]], below: list[list[str]]) -> int | None:
    """Above the first row that names a file there may be a title, a header, and rows whose files are missing."""
    seen_below = {cell for row in below if row not in above for cell in row}  # the header may come again
    example = below[0] if below else [""]
    wordy = [
        at
        for at, row in enumerate(above)
        if len(row) >= min(len(example), 2) and not any(cell in seen_below or _LIKE_DATA.search(cell) for cell in row)
    ]
    differs = len(example) > 2 or any(map(_LIKE_DATA.search, example))
    named = [at for at in wordy if any(map(_HEADING.fullmatch, above[at]))] or (wordy if differs else [])
    return above.index(above[named[-1]]) if named else None


def _can_be_names(cells: list[str]) -> bool:
    """Numbers can be names only as pandas counts columns, or as years beside other names."""
    numbers = list(filter(_is_number, cells))
    counts_up = len(cells) > 2 and cells == list(map(str, range(len(cells))))
    return counts_up or (len(numbers) < len(cells) and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers))


def _starts_with_more_headings(rows: list[Row]) -> bool:
    """Whether the first row has no number in any column that holds only numbers below it."""
    columns = zip(*(row.cells for row in rows), strict=False) if len(rows) > 2 else ()
    firsts = [first.strip() for first, *rest in columns if all(map(_is_number, rest))]
    return len(firsts) > 1 and not any(map(_is_number, firsts)) and any(first not in NULLS for first in firsts)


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
    names = _bare_names(header)
    return len(names) > 1 and _bare_names(cells) == names


def _bare_names(cells: Sequence[str]) -> list[str]:
    stripped = (cell.strip('\ufeff" \t') for cell in cells)  # a byte-order mark hides the quotes from the reader
    return [name for name in stripped if name]

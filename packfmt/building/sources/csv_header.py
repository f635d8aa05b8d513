"""Finding a delimited table's separator and header, from its first rows."""

import re
from collections.abc import Mapping

from packfmt.building.options import Options
from packfmt.building.sources.cells import NULLS
from packfmt.building.sources.text import Row, TextFile, filled_width, header_names, usual_width

_NO_DELIMITER = "\x1f"
_NO_LINE = 1 << 62
_is_number = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*").fullmatch


def choose_delimiter(file: TextFile) -> str:
    for delimiter in file.delimiters():
        header, *rows = file.sample(delimiter)
        # A lone column of decimal commas has a header without one.
        is_decimals = len(header.cells) == 1 and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in rows)
        if delimiter != "," or not is_decimals:
            return delimiter
    return _NO_DELIMITER


def find_header(file: TextFile, delimiter: str, options: Options) -> tuple[list[str], int]:
    """The columns' names, and the line from which on rows are data."""
    if not (sample := file.sample(delimiter)):
        raise file.error(None, "it is empty. Check the path.")
    width, filled = usual_width([len(row.cells) for row in sample]), max(filled_width(row.cells) for row in sample)
    if options.columns:
        return _given_header(file, sample, options.columns, options.types, width, filled)
    top, *body = sample[next((at for at, row in enumerate(sample) if not _is_title(row, width, filled)), 0) :]
    if "" in [*top.cells, *[""] * width][:filled] and _starts_with_more_headings(body) and all(body[0].cells[:filled]):
        top, *body = body  # a title of several cells, or headings that span columns
    cells, after = [cell.strip() for cell in top.cells], body[0].line if body else _NO_LINE
    if not _can_be_names(list(filter(None, cells))):
        raise file.error(top.line, "this looks like data, not a header. Name the columns, as in --columns a,b,c.")
    if not options.types and _starts_with_more_headings(body):
        raise file.error(after, "this looks like units or a second header. Remove the row, or keep it with --types.")
    return header_names(file, Row(top.line, cells + [""] * (width - len(cells)) * (len(cells) >= filled))), after


def rows_passed_over(file: TextFile, delimiter: str, names: list[str], first_line: int) -> list[Row]:
    """The rows above the data, apart from the one that holds the names."""
    above = [row for row in file.sample(delimiter) if row.line < first_line]
    return [row for row in above if not {cell.strip() for cell in row.cells} - {""} <= set(names)]


def _given_header(
    file: TextFile, sample: list[Row], names: list[str], types: Mapping[str, str], width: int, filled: int
) -> tuple[list[str], int]:
    """With names given, a row is passed over only if it looks like a title, or has words where numbers follow."""
    if not filled <= len(names) <= max(width, filled):
        raise file.error(sample[0].line, f"it has {filled} columns, and --columns names {len(names)}. Name each.")

    def is_data(at: int) -> bool:
        cells = [cell.strip() for cell in sample[at].cells]
        above_numbers = any(
            cell not in NULLS and _is_number(other) and types.get(name) != "str"
            for name, cell, other in zip(names, cells, sample[-1].cells, strict=False)
        )
        is_heading = cells[:filled] == names or (above_numbers and not any(map(_is_number, cells)))
        return not is_heading and (len(cells) >= filled or not _is_title(sample[at], width, filled))

    first_line = next((row.line for at, row in enumerate(sample) if is_data(at)), _NO_LINE)
    return header_names(file, Row(sample[0].line, names + [""] * (width - len(names)))), first_line


def _is_title(row: Row, width: int, filled: int) -> bool:
    cells = sum(bool(cell.strip()) for cell in row.cells)
    is_padded = len(row.cells) == width and filled_width(row.cells) == 1 < filled
    is_short = len(row.cells) < min(width, filled) and (cells == 1 or cells < width - 1)
    return is_padded or is_short or row.cells[0].startswith("# ")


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

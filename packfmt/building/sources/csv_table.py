"""CSV and TSV tables. Arrow cuts the cells; their types are settled here, from all of them."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import KIB, MIB, counted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.arrow import arrow_column, pa, pa_csv, pc
from packfmt.building.sources.cells import (
    NULLS,
    TRUE,
    TYPESET,
    Evidence,
    choose_readings,
    late_text,
    plain_text,
    separators,
)
from packfmt.building.sources.csv_header import choose_delimiter, find_header, rows_passed_over
from packfmt.building.sources.tables import TableReader
from packfmt.building.sources.text import Row, TextFile, filled_width
from packfmt.format.records import Records
from packfmt.format.schema import Array, Field

_FIELDS: dict[str, Field] = {
    "int": int,
    "bool": bool,
    "str": str,
    "ints": Array("int64", (None,)),
    "floats": Array("float64", (None,)),
}
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*", re.I)
_ROWS_AT_A_TIME = 8192


class CsvReader(TableReader):
    def __init__(self, file: TextFile, options: Options, known: Mapping[str, str]) -> None:
        """`known` has the types of columns that the pack being appended to has."""
        self._file, self._types = file, {**known, **options.types}
        self._delimiter = choose_delimiter(file)
        file.settle_quoting(self._delimiter)
        self._names, self._first_line = find_header(file, self._delimiter, options)
        # In a file written as "a, b, c" the spaces are layout. In any other they belong to the text.
        first = next((text for line, text in file.lines() if line >= self._first_line), "")
        self._is_spaced = self._delimiter in first and not re.search(f"{re.escape(self._delimiter)}[^ ]", first)
        self._is_regular = not self._is_spaced and file.quoting == csv.QUOTE_MINIMAL
        self._last_row: list[str] = []
        try:
            columns = self._look_through()
        except pa.ArrowInvalid:
            self._is_regular = False  # such as rows of different widths, which the csv module can place
            columns = self._look_through()
        readings = choose_readings(columns, self._delimiter, options, self._row_error)
        self._readings = {
            column.name: reading
            for number, (column, reading) in enumerate(zip(columns, readings, strict=True), 1)
            if column.first_value is not None or column.name != f"column_{number}"
        }
        self.schema = {name: _FIELDS.get(reading, float) for name, reading in self._readings.items()}
        self.notes = [
            f"The column {column.name!r} starts with numbers, but is stored as text: "
            f"line {self._line_of(late[0])} has {late[1]!r:.40}."
            for column, reading in zip(columns, readings, strict=True)
            if (late := late_text(column, reading))
        ]
        if above := rows_passed_over(file, self._delimiter, self._names, self._first_line):
            if options.columns:  # with no header in the file to go by, these may have been records
                rows = some_of([f"line {row.line}: {self._delimiter.join(row.cells):.60}" for row in above])
                self.notes.append(
                    f"{counted(len(above), 'row')} above the numbers, taken for headings, will be left out: {rows}. "
                    "To keep them, read those columns as text with --types NAME=str."
                )
            else:
                self.titles = len(above)
        if _TOTAL.fullmatch(next(filter(None, self._last_row), "")):
            self.notes.append(f"Line {self._line_of(self.count - 1)} looks like a total, and is stored as a record.")

    def read(self, memory: int) -> Iterator[Records]:
        for batch in self._batches():
            columns = {
                name: arrow_column(self.schema[name], _converted(batch[name], reading))
                for name, reading in self._readings.items()
            }
            yield Records(len(batch), columns)

    def _look_through(self) -> list[Evidence]:
        columns = [Evidence(name, self._types.get(name)) for name in self._names]
        self.count = 0
        for batch in self._batches():
            for column in columns:
                _see(column, _trimmed(batch[column.name]), self.count)
            self.count += len(batch)
            self._last_row = [cells[-1].as_py() for cells in batch.columns] if len(batch) else self._last_row
        return columns

    def _batches(self) -> Iterator[Any]:
        """Batches of text, without the rows that hold nothing."""
        self.empty_rows = at_the_end = 0  # spreadsheets save empty rows below a table, and those were no records
        for batch in self._parsed_by_arrow() if self._is_regular else self._parsed_by_python():
            blank = pc.equal(pc.utf8_trim(batch[0], " \t\x1a"), "")
            for column in batch.columns[1:] if pc.any(blank).as_py() else ():
                blank = pc.and_(blank, pc.equal(pc.utf8_trim(column, " \t"), ""))
            filled = pc.indices_nonzero(pc.invert(blank))
            if len(filled):
                end = filled[-1].as_py() + 1
                self.empty_rows += at_the_end + end - len(filled)
                at_the_end = len(batch) - end
            else:
                at_the_end += len(batch)
            yield batch if len(filled) == len(batch) else batch.take(filled)

    def _parsed_by_arrow(self) -> Iterator[Any]:
        with self._file.opened(newline="") as text:
            for _ in islice(text, self._first_line - 1):
                pass
            # Cut at the ends of records, here, so that Arrow starts no thread that calls back into Python.
            while block := text.read(2 * MIB) + text.readline():
                while block.count('"') % 2 and len(block) < 16 * MIB and (more := text.read(KIB) + text.readline()):
                    block += more
                if block.count('"') % 2:
                    raise pa.ArrowInvalid("a quote is not closed")
                if block.strip():
                    data = block.encode()
                    yield from pa_csv.read_csv(
                        pa.BufferReader(data),
                        pa_csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(data) + 1),
                        pa_csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
                        pa_csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.string())),
                    ).to_batches()

    def _parsed_by_python(self) -> Iterator[Any]:
        rows, width = self._rows(empty=True), len(self._names)
        least = max(n for n, name in enumerate(self._names, 1) if name != f"column_{n}" or n == 1)
        while group := list(islice(rows, _ROWS_AT_A_TIME)):
            for row in group:
                filled = filled_width([cell.strip("\x1a") for cell in row.cells])
                if filled and (len(row.cells) < least or filled > width):
                    raise self._file.error(
                        row.line,
                        f"this row has {len(row.cells)} cells, and the header has {least}. "
                        "Correct the row, or quote its text.",
                    )
            columns = zip(*((row.cells + [""] * width)[:width] for row in group), strict=True)
            yield pa.record_batch([pa.array(cells, pa.string()) for cells in columns], self._names)

    def _rows(self, *, empty: bool = False) -> Iterator[Row]:
        rows = self._file.rows(self._delimiter, spaced=self._is_spaced, empty=empty)
        return (row for row in rows if row.line >= self._first_line)

    def _line_of(self, row: int) -> int | None:
        return next((found.line for found in islice(self._rows(), row, None)), None)

    def _row_error(self, row: int, message: str) -> PackError:
        return self._file.error(self._line_of(row), message)


def _trimmed(cells: Any) -> Any:
    """Ready to be read as numbers, with nulls."""
    cells = pc.utf8_trim_whitespace(cells)
    if pc.any(is_typeset := pc.match_substring_regex(cells, f"^({TYPESET})$")).as_py():
        cells = pc.replace_with_mask(cells, is_typeset, pa.array(map(plain_text, cells.filter(is_typeset).to_pylist())))
    return pc.if_else(pc.is_in(cells, pa.array(NULLS)), None, cells)


def _see(column: Evidence, cells: Any, first_row: int) -> None:
    if column.first_value is None and cells.null_count < len(cells):
        column.first_value = first_row + pc.index(cells.is_valid(), True).as_py()
    short_ints = "int" in column.possible and (pc.max(pc.binary_length(cells)).as_py() or 0) <= 15
    for reading, pattern in list(column.possible.items()):
        if short_ints and reading not in ("int", "bool", "ints", "floats") and "int" in column.possible:
            continue  # whole numbers fit every numeric reading
        fits = pc.match_substring_regex(cells, f"^({pattern})$")
        if reading == "int" and not short_ints:
            digits = pc.utf8_lpad(pc.utf8_ltrim(cells, "+-"), 19, "0")
            limit = pc.if_else(pc.starts_with(cells, "-"), str(2**63), str(2**63 - 1))
            fits = pc.and_(fits, pc.less_equal(digits, limit))
        if (at := pc.index(fits, False).as_py()) >= 0:
            column.rule_out(reading, first_row + at, cells[at].as_py())


def _converted(cells: Any, reading: str) -> Any:
    if reading == "str":
        return cells
    cells = _trimmed(cells)
    if reading == "bool":
        return pc.if_else(cells.is_valid(), pc.is_in(cells, pa.array(TRUE)), None)
    if reading == "int":
        return pc.utf8_ltrim(cells, "+").cast(pa.int64())
    if reading in ("ints", "floats"):
        inner = pc.utf8_trim(cells, "[] ")
        lists = pc.split_pattern(pc.replace_substring(inner, " ", ""), ",")
        lists = pc.if_else(pc.equal(inner, ""), pa.scalar([], lists.type), lists)
        lists = lists.take(pa.array(range(len(lists)), pa.int64()))  # drops the texts that nulls hide
        return lists.cast(pa.list_(pa.int64() if reading == "ints" else pa.float64()))
    thousands, decimal = separators(reading)
    if reading != "point":
        cells = pc.replace_substring(pc.replace_substring(cells, thousands, ""), decimal, ".")
    return cells.cast(pa.float64())

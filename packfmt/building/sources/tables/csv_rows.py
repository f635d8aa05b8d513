"""CSV and TSV tables."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from packfmt.base.errors import PackError
from packfmt.base.text import MIB, counted, some_of
from packfmt.building.sources.given import Given, Layout
from packfmt.building.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource
from packfmt.building.sources.text.cells import Evidence, cell_values, choose_readings, text_notes
from packfmt.building.sources.text.delimited import Delimited, Row, filled_width, is_blank, ways_to_cut
from packfmt.building.sources.text.file import TextFile
from packfmt.building.sources.text.header import find_header
from packfmt.format.records import Column, Records
from packfmt.format.schema import Array, Field
from packfmt.writing.columns import column_of

_FIELDS: dict[str, Field] = {
    "int": int,
    "bool": bool,
    "str": str,
    "ints": Array("int64", (None,)),
    "floats": Array("float64", (None,)),
}
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*", re.I)
_NO_DELIMITER = "\x1f"
_BYTES_AT_A_TIME = MIB // 8  # the cells then stay in the CPU's cache


class CsvReader(TableReader):
    def __init__(self, given: Given) -> None:
        options = given.options
        self._file = file = given.text(given.only_file(), is_glance=given.is_dry_run)
        self._text = _way_to_cut(file).with_quoting_settled()
        header, delimiter = find_header(file, self._text.sample, options), self._text.delimiter
        self._names, self._first_line = header.names or [], header.first_line
        # In a file written as "a, b, c" the spaces are layout. In any other they belong to the text.
        first = next((text for line, text in file.lines() if line >= self._first_line), "")
        self._is_spaced = delimiter in first and not re.search(f"{re.escape(delimiter)}[^ ]", first)
        columns, last_row = self._look_through(_appended_types(given) | options.types)
        readings = choose_readings(columns, delimiter, options, self._row_error)
        self._readings = {
            column.name: reading
            for number, (column, reading) in enumerate(zip(columns, readings, strict=True), 1)
            if column.first_value is not None or column.name != f"column_{number}"
        }
        self.schema = {name: _FIELDS.get(reading, float) for name, reading in self._readings.items()}
        self.notes = text_notes(columns, readings, self._line_of)
        if header.passed_over and options.columns:  # with no header in the file to go by, these may have been records
            rows = some_of([f"line {row.line}: {delimiter.join(row.cells):.60}" for row in header.passed_over])
            self.notes.append(
                f"{counted(len(header.passed_over), 'row')} above the numbers, taken for headings, will be left out: "
                f"{rows}. To keep them, read those columns as text with --types NAME=str."
            )
        else:
            self.titles = len(header.passed_over)
        if _TOTAL.fullmatch(next(filter(None, last_row), "")):
            self.notes.append(f"Line {self._line_of(self.count - 1)} looks like a total, and is stored as a record.")

    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        first = 0
        for rows in self._batches():
            if first + len(rows) > start:
                cells = dict(zip(self._names, zip(*rows, strict=True), strict=True))
                yield (
                    first,
                    Records(len(rows), {name: self._column(name, cells[name]) for name in names or self.schema}),
                )
            first += len(rows)

    def _column(self, name: str, cells: Sequence[str]) -> Column:
        field, values = self.schema[name], cell_values(cells, self._readings[name])
        if isinstance(field, Array):
            values = [None if value is None else np.array(value, field.dtype) for value in values]
        return column_of(field, values)

    def _look_through(self, types: dict[str, str]) -> tuple[list[Evidence], list[str]]:
        columns, last_row = [Evidence(name, types.get(name)) for name in self._names], []
        self.count = 0
        for rows in self._batches():
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                column.see(cells, self.count)
            self.count, last_row = self.count + len(rows), rows[-1]
        self.bytes_seen = self._file.bytes_read if self.count == self._file.most_rows else None
        return columns, last_row

    def _batches(self) -> Iterator[list[list[str]]]:
        """Rows of the header's width. Empty ones count only between others, since spreadsheets add many at the end."""
        sample, most = self._text.sample, self._file.most_rows
        step = max(_BYTES_AT_A_TIME * len(sample) // sum(len(",".join(row.cells)) + 1 for row in sample), 64)
        count = self.empty_rows = waiting = 0
        with self._text.reader(spaced=self._is_spaced) as reader:
            while reader.line_num < self._first_line - 1 and next(reader, None) is not None:
                pass
            while batch := list(islice(reader, step if most is None else min(step, most - count))):
                rows: list[list[str]] = []
                for cells in batch:
                    if cells and (cells[0].strip(" \t\x1a") or not is_blank(cells)):
                        rows.append(cells if len(cells) == len(self._names) else self._fitted(cells, count + len(rows)))
                        self.empty_rows, waiting = self.empty_rows + waiting, 0
                    elif cells:
                        waiting += 1
                count += len(rows)
                if rows:
                    yield rows

    def _fitted(self, cells: list[str], row: int) -> list[str]:
        """Columns without a name may be left out, and empty ones added."""
        width = len(self._names)
        least = max(n for n, name in enumerate(self._names, 1) if name != f"column_{n}" or n == 1)
        if len(cells) < least or filled_width([cell.strip("\x1a") for cell in cells]) > width:
            message = (
                f"this row has {len(cells)} cells, and the header has {least}. Correct the row, or quote its text."
            )
            raise self._row_error(row, message)
        return (cells + [""] * width)[:width]

    def _line_of(self, row: int) -> int | None:
        rows: Iterator[Row] = (one for one in self._text.rows(spaced=self._is_spaced) if one.line >= self._first_line)
        return next((found.line for found in islice(rows, row, None)), None)

    def _row_error(self, row: int, message: str) -> PackError:
        return self._file.error(self._line_of(row), message)


def _way_to_cut(file: TextFile) -> Delimited:
    for way in ways_to_cut(file):
        header, *rows = way.sample
        # A lone column of decimal commas has a header without one.
        is_decimals = len(header.cells) == 1 and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in rows)
        if way.delimiter != "," or not is_decimals:
            return way
    return Delimited(file, _NO_DELIMITER)


def _appended_types(given: Given) -> dict[str, str]:
    known = {name: kind.__name__ for name, kind in given.base.items() if isinstance(kind, type) and kind is not bytes}
    if given.options.label or given.options.classes is not None:  # stored as numbers, whatever the file has
        known.pop("label", None)
    return known


def _evidence(given: Given) -> str | None:
    is_table = given.options.kind == "table" or (given.files and not given.is_archive)
    return "the source is a text file" if is_table else None


LAYOUT = Layout(
    "a CSV table",
    _evidence,
    (*TABLE_OPTIONS, "columns", "types", "decimal"),
    lambda given: TableSource(given, given.files, CsvReader(given)),
)

"""CSV and TSV tables."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from packfmt.base.errors import PackError
from packfmt.base.properties import cached_property
from packfmt.base.text import MIB
from packfmt.fields import Array, Column, value_field
from packfmt.format.records import Records
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource
from packfmt.sources.text.cells import Evidence, cell_values, choose_readings, field_of, refuse_stray_words
from packfmt.sources.text.delimited import Delimited, filled_width, is_blank, ways_to_cut
from packfmt.sources.text.file import TextFile
from packfmt.sources.text.header import find_header
from packfmt.sources.text.stray_rows import ONLY_AT_THE_END, TOTALS, is_total, repeats, total_message

_NO_DELIMITER = "\x1f"
_BYTES_AT_A_TIME = MIB // 8  # the cells then stay in the CPU's cache


class CsvReader(TableReader):
    def __init__(self, probe: SourceProbe) -> None:
        self._options = options = probe.options
        self._file = file = probe.text(probe.only_file(), is_glance=probe.is_dry_run)
        self._text = _way_to_cut(file).with_quoting_settled()
        header, delimiter = find_header(file, self._text.sample, options), self._text.delimiter
        self._names, self._first_line = header.names or [], header.first_line
        self._header, self.notes = header.cells, []
        # Only a row that starts with one of these needs a closer look.
        heading = "".join(header.cells[:1]).strip()
        self._odd_starts = {"", heading, f"\ufeff{heading}", f'\ufeff"{heading}"', *TOTALS}
        # In a file written as "a, b, c" the spaces are layout. In any other they belong to the text.
        first = next((text for line, text in file.lines() if line >= self._first_line), "")
        self._is_spaced = delimiter in first and not re.search(f"{re.escape(delimiter)}[^ ]", first)
        ignored = Counter({"rows above the header": len(header.passed_over)})
        columns = self._look_through(_appended_types(probe) | options.types, ignored)
        self.ignored = ignored
        readings = choose_readings(columns, delimiter, options, self._row_error)
        for column in columns:
            refuse_stray_words(column, column.name == (options.label or "label"), options, self._row_error)
        self._readings = {
            column.name: reading
            for number, (column, reading) in enumerate(zip(columns, readings, strict=True), 1)
            if column.first_value is not None or column.name != f"column_{number}"
        }
        self.schema = {name: field_of(reading) for name, reading in self._readings.items()}

    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        first = 0
        for rows in self._batches(Counter()):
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
        return value_field(field).column_of(values)

    def _look_through(self, types: dict[str, str], ignored: Counter[str]) -> list[Evidence]:
        columns = [Evidence(name, types.get(name)) for name in self._names]
        self.count = 0
        for rows in self._batches(ignored):
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                column.see(cells, self.count)
            self.count += len(rows)
        self.bytes_seen = self._file.bytes_read if self.count == self._file.most_rows else None
        return columns

    def _batches(self, ignored: Counter[str]) -> Iterator[list[list[str]]]:
        """Rows of the header's width. Empty ones count only between others, since spreadsheets add many at the end."""
        sample, most = self._text.sample, self._file.most_rows
        step = max(_BYTES_AT_A_TIME * len(sample) // sum(len(",".join(row.cells)) + 1 for row in sample), 64)
        count = waiting = 0
        with self._text.reader(spaced=self._is_spaced) as reader:
            while reader.line_num < self._first_line - 1 and next(reader, None) is not None:
                pass
            while batch := list(islice(reader, step if most is None else min(step, most - count))):
                rows: list[list[str]] = []
                for cells in batch:
                    if not cells:
                        continue
                    if cells[0].strip(" \t\x1a") in self._odd_starts:
                        if is_blank(cells):
                            waiting += 1
                            continue
                        if reason := self._why_no_record(cells):
                            ignored[reason] += 1
                            continue
                        if column := self._column_of_total(cells):
                            raise self._row_error(count + len(rows), total_message(column, _first_filled(cells)))
                    rows.append(cells if len(cells) == len(self._names) else self._fitted(cells, count + len(rows)))
                    if waiting:
                        ignored["empty rows"] += waiting
                        waiting = 0
                count += len(rows)
                if rows:
                    yield rows

    def _why_no_record(self, cells: list[str]) -> str | None:
        if repeats(cells, self._header):
            return "repeated headers"
        return "totals" if self._options.skip_bad and self._column_of_total(cells) else None

    def _column_of_total(self, cells: list[str]) -> str | None:
        """The column that calls this row a total."""
        if not is_total(cells):
            return None
        name, word = next(((n, cell) for n, cell in zip(self._names, cells, strict=False) if cell.strip()), ("", ""))
        if self._options.types.get(name) == "str" or (word.strip() in ONLY_AT_THE_END and cells != self._last_row):
            return None
        return name

    @cached_property
    def _last_row(self) -> list[str]:
        return deque(islice(self._text.rows(spaced=self._is_spaced), self._file.most_rows), 1)[0].cells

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

    def line_of(self, row: int) -> int | None:
        below = (one for one in self._text.rows(spaced=self._is_spaced) if one.line >= self._first_line)
        rows = (one for one in below if not self._why_no_record(one.cells))
        return next((found.line for found in islice(rows, row, None)), None)

    def _row_error(self, row: int, message: str) -> PackError:
        return self._file.error(self.line_of(row), message)


def _first_filled(cells: list[str]) -> str:
    return next(cell.strip() for cell in cells if cell.strip())


def _way_to_cut(file: TextFile) -> Delimited:
    for way in ways_to_cut(file):
        header, *rows = way.sample
        # A lone column of decimal commas has a header without one.
        is_decimals = len(header.cells) == 1 and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in rows)
        if way.delimiter != "," or not is_decimals:
            return way
    return Delimited(file, _NO_DELIMITER)


def _appended_types(probe: SourceProbe) -> dict[str, str]:
    known = {name: kind.__name__ for name, kind in probe.base.items() if isinstance(kind, type) and kind is not bytes}
    if probe.options.label or probe.options.classes is not None:  # stored as numbers, whatever the file has
        known.pop("label", None)
    return known


def _evidence(probe: SourceProbe) -> str | None:
    is_table = probe.options.kind == "table" or (probe.files and not probe.is_archive)
    return "the source is a text file" if is_table else None


LAYOUT = Layout(
    "a CSV table",
    _evidence,
    (*TABLE_OPTIONS, "columns", "types", "decimal"),
    lambda given: TableSource(given, given.files, CsvReader(given)),
)

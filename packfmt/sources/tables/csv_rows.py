"""CSV and TSV tables."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

from packfmt.base.errors import PackError
from packfmt.base.text import MIB
from packfmt.format.records import Records
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource
from packfmt.sources.text.cells import Evidence, cell_column, choose_readings, field_of, refuse_stray_words
from packfmt.sources.text.file import SPACES, Delimited, TextFile, filled_width, is_blank, ways_to_cut
from packfmt.sources.text.header import TOTALS, find_header, repeats, total_problem

_NO_DELIMITER, _BLANKS = "\x1f", " \t\x1a"
_BYTES_AT_A_TIME = MIB // 4  # the cells then stay in the CPU's cache


class CsvReader(TableReader):
    def __init__(self, probe: SourceProbe) -> None:
        super().__init__()
        self._options = options = probe.options
        self._file = file = probe.text(probe.only_file(), is_glance=probe.is_dry_run)
        self._text = _way_to_cut(file, options.delimiter).with_quoting_settled()
        self._header = header = find_header(file, self._text.sample, options)
        self._names = header.names or []
        self._most_rows = file.most_rows
        delimiter = self._text.delimiter
        # Only a row that starts with one of these needs a closer look.
        heading = "".join(header.cells[:1]).strip()
        self._odd_starts = {"", heading, f"\ufeff{heading}", f'\ufeff"{heading}"', *TOTALS}
        # In a file written as "a, b, c" the spaces are layout. In any other they belong to the text.
        first = next((text for line, text in file.lines() if line >= header.first_line), "")
        is_always_followed = delimiter in first and not re.search(f"{re.escape(delimiter)}[^ ]", first)
        self._is_spaced = is_always_followed or delimiter == SPACES
        columns = self._look_through(_appended_types(probe) | options.types)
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
        for batch in self._batches(Counter()):
            if first + len(batch[0]) > start:
                cells = dict(zip(self._names, batch, strict=True))
                columns = {name: cell_column(cells[name], self._readings[name]) for name in names or self.schema}
                yield first, Records(len(batch[0]), columns)
            first += len(batch[0])

    def _look_through(self, types: dict[str, str]) -> list[Evidence]:
        columns = [Evidence(name, types.get(name)) for name in self._names]
        self.ignored = Counter({"rows above the header": len(self._header.passed_over)})
        self.count, last = 0, []
        for batch in self._batches(self.ignored):
            for column, cells in zip(columns, batch, strict=True):
                column.see(cells, self.count)
            self.count += len(batch[0])
            last = [cells[-1] for cells in batch]
        if self.count == self._file.most_rows:
            self.bytes_seen = self._file.bytes_read
        elif self._most_rows == self._file.most_rows and self._ends_with_a_total(last):
            self._most_rows = self.count - 1
            columns = self._look_through(types)
            self.ignored["totals"] += 1
        return columns

    def _ends_with_a_total(self, last: list[str]) -> bool:
        def rows_above() -> Iterator[dict[str, str]]:
            rows = (self._named(row) for batch in self._batches(Counter()) for row in zip(*batch, strict=True))
            return islice(rows, max(self.count - 1, 0))

        problem = total_problem(self._named(last), self._options.types, rows_above)
        if problem and not self._options.skip_bad:
            raise self._row_error(self.count - 1, problem)
        return problem is not None

    def _batches(self, ignored: Counter[str]) -> Iterator[Sequence[Sequence[str]]]:
        """The cells of each column, for some rows at a time."""
        sample, most = self._text.sample, self._most_rows
        step = max(_BYTES_AT_A_TIME * len(sample) // sum(len(",".join(row.cells)) + 1 for row in sample), 64)
        count, line, waiting = 0, self._header.first_line - 1, Counter[str]()
        with self._file.opened(newline="") as text:
            deque(islice(text, line), maxlen=0)
            while lines := list(islice(text, step if most is None else min(step, most - count))):
                end = line + len(lines)
                columns: Sequence[Sequence[str]] | None = self._plain_columns(lines)
                if columns and not waiting:
                    line = end
                else:
                    rows: list[list[str]] = []
                    for line, cells in self._text.parsed(chain(lines, text), end - len(lines), spaced=self._is_spaced):
                        if cells and self._is_a_record(cells, count + len(rows), ignored, waiting):
                            rows.append(self._fitted(cells, count + len(rows)))
                        if line >= end:
                            break
                    columns = list(zip(*rows, strict=True))
                if columns:
                    count += len(columns[0])
                    yield columns

    def _plain_columns(self, lines: list[str]) -> list[list[str]] | None:
        """None if a row needs a closer look."""
        columns = None if self._is_spaced else self._text.plain_columns(lines, len(self._names))
        return columns if columns and self._odd_starts.isdisjoint(map(str.strip, columns[0], repeat(_BLANKS))) else None

    def _is_a_record(self, cells: list[str], row: int, ignored: Counter[str], waiting: Counter[str]) -> bool:
        """Empty rows are `waiting`, and count only between others, since spreadsheets add many at the end."""
        if cells[0].strip(_BLANKS) in self._odd_starts:
            if is_blank(cells):
                waiting["empty rows"] += 1
                return False
            if reason := self._why_no_record(cells):
                ignored[reason] += 1
                return False
            if problem := total_problem(self._named(cells), self._options.types):
                raise self._row_error(row, problem)
        if waiting:
            ignored.update(waiting)
            waiting.clear()
        return True

    def _why_no_record(self, cells: list[str]) -> str | None:
        if repeats(cells, self._header.cells):
            return "repeated headers"
        return "totals" if self._options.skip_bad and total_problem(self._named(cells), self._options.types) else None

    def _named(self, cells: Sequence[str]) -> dict[str, str]:
        return dict(zip(self._names, cells, strict=False))

    def _fitted(self, cells: list[str], row: int) -> list[str]:
        """Columns without a name may be left out, and empty ones added."""
        width = len(self._names)
        if len(cells) == width:
            return cells
        least = max(n for n, name in enumerate(self._names, 1) if name != f"column_{n}" or n == 1)
        if len(cells) < least or filled_width([cell.strip("\x1a") for cell in cells]) > width:
            remedy = "Correct the row, quote its text, or give --delimiter."
            raise self._row_error(row, f"this row has {len(cells)} cells, and the header has {least}. {remedy}")
        return (cells + [""] * width)[:width]

    def line_of(self, row: int) -> int | None:
        below = (one for one in self._text.rows(spaced=self._is_spaced) if one.line >= self._header.first_line)
        rows = (one for one in below if not self._why_no_record(one.cells))
        return next((found.line for found in islice(rows, row, None)), None)

    def _row_error(self, row: int, message: str) -> PackError:
        return self._file.error(self.line_of(row), message)


def _way_to_cut(file: TextFile, delimiter: str | None) -> Delimited:
    if delimiter:
        return Delimited(file, delimiter)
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


_OPTIONS = (*TABLE_OPTIONS, "columns", "types", "decimal", "delimiter")
LAYOUT = Layout("a CSV table", _evidence, _OPTIONS, lambda probe: TableSource(probe, probe.files, CsvReader(probe)))

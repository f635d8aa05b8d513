"""JSON Lines tables, and JSON files that hold a list of objects."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.text import MIB
from packfmt.fields import value_field
from packfmt.format.records import Records
from packfmt.sources.inference.fields import FieldFinder
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource
from packfmt.sources.text.cells import Evidence, as_cells, field_of, json_reading, json_values, needs_reading
from packfmt.sources.text.header import TOTALS, repeats, total_problem

_ROWS_AT_A_TIME = 4096


class JsonReader(TableReader):
    """Parsed by Python: Arrow's reader settles types by the block, and takes texts that look like dates for dates."""

    def __init__(self, probe: SourceProbe) -> None:
        super().__init__()
        self._file = probe.text(probe.only_file(), is_glance=probe.is_dry_run)
        self._options = probe.options
        finders, last = self._look_through(None)
        if self.count == self._file.most_rows and self._file.document is None:
            self.bytes_seen = self._file.bytes_read
        elif problem := total_problem(_cells(last), probe.options.types, self._rows_above_the_last):
            if not probe.options.skip_bad:
                raise self._row_error(self.count - 1, problem)
            finders, _ = self._look_through(self.count - 1)
            self.ignored["totals"] += 1
        if self.count and (not finders or "" in finders):
            raise self._file.error(None, "its objects need members with names. Correct it.")
        self._readings = self._find_readings(
            [name for name, one in finders.items() if name in probe.options.types or needs_reading(one.scalar_kinds)]
        )
        self.schema = {name: finder.field for name, finder in finders.items()}
        self.schema |= {name: field_of(reading) for name, reading in self._readings.items()}

    def _look_through(self, most: int | None) -> tuple[dict[str, FieldFinder], dict[str, Any]]:
        """Also gives the last row."""
        finders: dict[str, FieldFinder] = defaultdict(FieldFinder)
        self.count, self.ignored = 0, Counter()
        row: dict[str, Any] = {}
        for _, row in islice(self._records(self.ignored), most):
            self.count += 1
            for name, value in row.items():
                finders[name].see(value)
        return finders, row

    def _rows_above_the_last(self) -> Iterator[dict[str, str]]:
        return (_cells(row) for _, row in islice(self._records(Counter()), max(self.count - 1, 0)))

    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        rows = islice(self._records(Counter()), start, self.count)
        step = 16
        while group := list(islice(rows, step)):
            columns = {}
            for name, field in self.schema.items():
                found = [row.get(name) for _, row in group]
                if name in self._readings:
                    found = json_values(found, self._readings[name])
                values = []
                for (line, _), value in zip(group, found, strict=True):
                    try:
                        values.append(value_field(field).validate(value))
                    except ValueError as error:
                        raise self._file.error(line, f"{name!r} cannot be stored: {error}. Correct it.") from error
                columns[name] = value_field(field).column_of(values)
            records = Records(len(group), columns)
            step = min(max(len(group) * min(2 * MIB, memory) // records.memory(), 1), 8192)
            yield start, records
            start += len(records)

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self._records(Counter()), row, None)), None)

    def _row_error(self, row: int, message: str) -> PackError:
        line = self.line_of(row)
        return self._file.error(line, message if line else f"in row {row + 1}, {message}")

    def _find_readings(self, names: list[str]) -> dict[str, str]:
        """These columns are read as a CSV file's would be, which takes another pass."""
        if not names:
            return {}
        options, first = self._options, 0
        rows = islice(self._records(Counter()), self.count)
        columns = [Evidence(name, options.types.get(name)) for name in names]
        while group := list(islice(rows, _ROWS_AT_A_TIME)):
            for column in columns:
                column.see(as_cells([row.get(column.name) for _, row in group]), first)
            first += len(group)
        label = options.label or ("label" if options.classes is not None else None)
        readings = {one.name: json_reading(one, one.name == label, options, self._row_error) for one in columns}
        return {name: reading for name, reading in readings.items() if reading}

    def _records(self, ignored: Counter[str]) -> Iterator[tuple[int | None, dict[str, Any]]]:
        """A converted spreadsheet keeps its totals and its repeated headers."""
        for line, row in self._rows():
            name, word = next(((n, value) for n, value in row.items() if value not in (None, "")), ("", None))
            if word == name and repeats(as_cells(list(row.values())), list(row)):
                ignored["repeated headers"] += 1
                continue
            problem = isinstance(word, str) and word in TOTALS and total_problem(_cells(row), self._options.types)
            if not problem:
                yield line, row
            elif self._options.skip_bad:
                ignored["totals"] += 1
            else:
                raise self._file.error(line, problem)

    def _rows(self) -> Iterator[tuple[int | None, dict[str, Any]]]:
        for line, value in islice(self._file.json_values(), self._file.most_rows):
            for row in value if isinstance(value, list) else [value]:
                if not isinstance(row, dict):
                    raise self._file.error(line, f'{row!r:.60} is not an object. Write each row as {{"name": value}}.')
                yield line, row


def _cells(row: dict[str, Any]) -> dict[str, str]:
    return dict(zip(row, as_cells(list(row.values())), strict=True))


def _evidence(probe: SourceProbe) -> str | None:
    is_text = probe.files and (probe.options.kind == "table" or not probe.is_archive)
    is_json = is_text and probe.text(probe.files[0], is_glance=probe.is_dry_run).is_json
    return "the source starts as JSON does" if is_json else None


_OPTIONS = (*TABLE_OPTIONS, "types", "decimal")
LAYOUT = Layout("a JSON table", _evidence, _OPTIONS, lambda probe: TableSource(probe, probe.files, JsonReader(probe)))

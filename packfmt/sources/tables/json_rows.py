"""JSON Lines tables, and JSON files that hold a list of objects."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from packfmt.base.errors import PackError
from packfmt.base.properties import cached_property
from packfmt.base.text import MIB
from packfmt.fields import value_field
from packfmt.format.records import Records
from packfmt.sources.inference.values import FieldFinder
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource
from packfmt.sources.text.cells import Evidence, field_of
from packfmt.sources.text.json_cells import as_cells, json_reading, json_values, needs_reading
from packfmt.sources.text.stray_rows import ONLY_AT_THE_END, TOTALS, is_total, repeats, total_message

_ROWS_AT_A_TIME = 4096


class JsonReader(TableReader):
    """Parsed by Python: Arrow's reader settles types by the block, and takes texts that look like dates for dates."""

    def __init__(self, probe: SourceProbe) -> None:
        file = probe.text(probe.only_file(), is_glance=probe.is_dry_run)
        self._file, self._options, self.count, self.notes = file, probe.options, 0, []
        ignored: Counter[str] = Counter()
        finders: dict[str, FieldFinder] = defaultdict(FieldFinder)
        for _, row in self._records(ignored):
            self.count += 1
            for name, value in row.items():
                finders[name].see(value)
        if self.count and (not finders or "" in finders):
            raise file.error(None, "its objects need members with names. Correct it.")
        self.bytes_seen = file.bytes_read if self.count == file.most_rows and file.document is None else None
        self.schema, self.ignored = {name: finder.field for name, finder in finders.items()}, ignored
        self._readings = self._find_readings(
            [name for name, one in finders.items() if name in probe.options.types or needs_reading(one.scalar_kinds)]
        )
        self.schema |= {name: field_of(reading) for name, reading in self._readings.items()}

    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        rows, step = islice(self._records(Counter()), start, None), 16
        while group := list(islice(rows, step)):
            columns = {}
            for name, field in self.schema.items():
                found, values = [row.get(name) for _, row in group], []
                if name in self._readings:
                    found = json_values(found, self._readings[name])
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
        options, rows, first = self._options, self._records(Counter()), 0
        columns = [Evidence(name, options.types.get(name)) for name in names]
        while columns and (group := list(islice(rows, _ROWS_AT_A_TIME))):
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
            elif not (isinstance(word, str) and word in TOTALS and self._is_total(row, name)):
                yield line, row
            elif self._options.skip_bad:
                ignored["totals"] += 1
            else:
                raise self._file.error(line, total_message(name, word))

    def _is_total(self, row: dict[str, Any], name: str) -> bool:
        if self._options.types.get(name) == "str" or not is_total(as_cells(list(row.values()))):
            return False
        return row[name] not in ONLY_AT_THE_END or row == self._last_row

    @cached_property
    def _last_row(self) -> dict[str, Any]:
        return deque(self._rows(), 1)[0][1]

    def _rows(self) -> Iterator[tuple[int | None, dict[str, Any]]]:
        for line, value in islice(self._file.json_values(), self._file.most_rows):
            for row in value if isinstance(value, list) else [value]:
                if not isinstance(row, dict):
                    raise self._file.error(line, f'{row!r:.60} is not an object. Write each row as {{"name": value}}.')
                yield line, row


def _evidence(probe: SourceProbe) -> str | None:
    is_text = probe.files and (probe.options.kind == "table" or not probe.is_archive)
    return (
        "the source starts as JSON does"
        if is_text and probe.text(probe.files[0], is_glance=probe.is_dry_run).is_json
        else None
    )


LAYOUT = Layout(
    "a JSON table",
    _evidence,
    (*TABLE_OPTIONS, "types", "decimal"),
    lambda given: TableSource(given, given.files, JsonReader(given)),
)

"""JSON Lines tables, and JSON files that hold a list of objects."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from packfmt.base.text import MIB
from packfmt.building.sources.fields.inference import FieldFinder
from packfmt.building.sources.given import Given, Layout
from packfmt.building.sources.tables.source import TABLE_OPTIONS, TableReader, TableSource
from packfmt.format.records import Records
from packfmt.writing.columns import checked_value, column_of


class JsonReader(TableReader):
    """Parsed by Python: Arrow's reader settles types by the block, and takes texts that look like dates for dates."""

    def __init__(self, given: Given) -> None:
        file = given.text(given.only_file(), is_glance=given.is_dry_run)
        self._file, self.count, self.notes = file, 0, []
        finders: dict[str, FieldFinder] = defaultdict(FieldFinder)
        for _, row in self._rows():
            self.count += 1
            for name, value in row.items():
                finders[name].see(value)
        if self.count and (not finders or "" in finders):
            raise file.error(None, "its objects need members with names. Correct it.")
        self.bytes_seen = file.bytes_read if self.count == file.most_rows and file.document is None else None
        self.schema = {name: finder.field for name, finder in finders.items()}

    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        rows, step = islice(self._rows(), start, None), 16
        while group := list(islice(rows, step)):
            columns = {}
            for name, field in self.schema.items():
                values = []
                for line, row in group:
                    try:
                        values.append(checked_value(field, row.get(name)))
                    except ValueError as error:
                        raise self._file.error(line, f"{name!r} cannot be stored: {error}. Correct it.") from error
                columns[name] = column_of(field, values)
            records = Records(len(group), columns)
            step = min(max(len(group) * min(2 * MIB, memory) // records.memory(), 1), 8192)
            yield start, records
            start += len(records)

    def _rows(self) -> Iterator[tuple[int | None, dict[str, Any]]]:
        for line, value in islice(self._file.json_values(), self._file.most_rows):
            for row in value if isinstance(value, list) else [value]:
                if not isinstance(row, dict):
                    raise self._file.error(line, f'{row!r:.60} is not an object. Write each row as {{"name": value}}.')
                yield line, row


def _evidence(given: Given) -> str | None:
    is_text = given.files and (given.options.kind == "table" or not given.is_archive)
    return (
        "the source starts as JSON does"
        if is_text and given.text(given.files[0], is_glance=given.is_dry_run).is_json
        else None
    )


LAYOUT = Layout(
    "a JSON table", _evidence, TABLE_OPTIONS, lambda given: TableSource(given, given.files, JsonReader(given))
)

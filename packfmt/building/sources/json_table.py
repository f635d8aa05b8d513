"""JSON Lines tables, and JSON files that hold a list of objects."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from packfmt.base.text import MIB
from packfmt.building.sources.inference import FieldFinder
from packfmt.building.sources.tables import TableReader
from packfmt.building.sources.text import TextFile
from packfmt.format.records import Records
from packfmt.writing.columns import checked_value, column_of


class JsonReader(TableReader):
    """Parsed by Python: Arrow's reader settles types by the block, and takes texts that look like dates for dates."""

    def __init__(self, file: TextFile) -> None:
        self._file, self.count, self.notes = file, 0, []
        finders: dict[str, FieldFinder] = defaultdict(FieldFinder)
        for _, row in self._rows():
            self.count += 1
            for name, value in row.items():
                finders[name].see(value)
        if self.count and (not finders or "" in finders):
            raise file.error(None, "its objects need members with names. Correct it.")
        self.schema = {name: finder.field for name, finder in finders.items()}

    def read(self, memory: int) -> Iterator[Records]:
        rows, step = self._rows(), 16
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
            yield records

    def _rows(self) -> Iterator[tuple[int | None, dict[str, Any]]]:
        for line, value in self._file.json_values():
            for row in value if isinstance(value, list) else [value]:
                if not isinstance(row, dict):
                    raise self._file.error(line, f'{row!r:.60} is not an object. Write each row as {{"name": value}}.')
                yield line, row

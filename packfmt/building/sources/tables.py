"""Tables as a source. A reader gives typed columns; this names, stacks and labels them."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.classes import Classes, alike_classes, number_labels, read_classes
from packfmt.building.sources.source import Piece, Source, Workspace, digest_of, field_names_for, file_stamp
from packfmt.building.sources.stacking import stacked_columns
from packfmt.format.records import Column, Records
from packfmt.format.report import Tally
from packfmt.format.schema import Array, Schema, checked_schema, fixed_array
from packfmt.writing.columns import checked_array, column_of


class TableReader(ABC):
    """Making one looks through the whole file, so that a type which shows only at its end is known."""

    schema: Schema
    count: int
    notes: list[str]
    titles = 0
    """The rows above the header."""
    empty_rows = 0

    @abstractmethod
    def read(self, memory: int) -> Iterator[Records]:
        """All rows, in order."""


class TableSource(Source):
    def __init__(self, path: str, reader: TableReader, options: Options) -> None:
        self._path, self._reader = path, reader
        self.count, self.size = reader.count, os.path.getsize(path)
        if not self.count:
            raise PackError(f"{quoted(path)} has no rows. Check the file.")
        self.tally = Tally(notes=list(reader.notes))
        self.tally.ignored += Counter({"rows above the header": reader.titles, "empty rows": reader.empty_rows})
        self.fingerprint, self.stamp = digest_of([self.size, self.count]), repr(file_stamp(path))
        columns = dict(reader.schema)
        self._label = options.label or ("label" if options.classes is not None else None)
        for name in filter(None, [self._label, *options.types]):
            if name not in columns:
                raise UsageError(f"{quoted(path)} has no column {name!r}. It has {some_of(list(columns), 20)}.")
        scalars = {name: array for name, kind in columns.items() if (array := fixed_array(kind)) and not array.shape}
        self._stacks = stacked_columns(path, options.stack, list(columns), list(scalars), [self._label, "label"])
        self.compress = None if self._stacks else "zstd"
        if options.dtype is not None and not self._stacks:
            raise UsageError("For a table, --dtype is the dtype of --stack. Use --types NAME=TYPE for a column.")
        for name, members in self._stacks.items():
            whole = all(scalars[member].dtype.kind in "biu" for member in members)
            columns = {column: kind for column, kind in columns.items() if column not in members}
            columns[name] = Array(options.dtype or ("int64" if whole else "float32"), (len(members),))
        self._names = field_names_for(
            [n for n in columns if n != self._label], ["label"] * bool(self._label), self.tally
        )
        self._names |= {self._label: "label"} if self._label else {}
        self.schema = checked_schema({self._names[name]: kind for name, kind in columns.items()})
        self._classes = self._find_classes(read_classes(options.classes)) if self._label else None
        if self._classes:
            self.classes, self.schema["label"] = self._classes.names, int

    def _find_classes(self, given: Classes | None) -> Classes | None:
        if self.schema["label"] is not str:
            if given and self.schema["label"] is not int:
                raise UsageError(
                    "--classes needs labels that are names or whole numbers. Choose another column with --label."
                )
            return given
        if given:
            return given
        names = {label for records in self._reader.read(1 << 26) for label in self._labels(records)}
        classes = number_labels(list(names), None, str)[1]
        self.tally.notes += alike_classes(classes)
        return classes

    def _labels(self, records: Records) -> list[int | str | None]:
        column = records.column(self._label or "")
        nulls = np.zeros(len(records), bool) if column.nulls is None else column.nulls
        return [None if null or v == "" else v for v, null in zip(column.values.tolist(), nulls, strict=True)]

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        seen, start, stop = 0, steps[0], steps[-1] + 1
        for records in self._reader.read(workspace.memory):
            first, seen = seen, seen + len(records)
            if positions := range(max(first, start), min(seen, stop)):
                columns = self._fields(records.slice(positions.start - first, positions.stop - first), positions.start)
                piece = Records(len(positions), columns, positions=np.arange(positions.start, positions.stop))
                yield Piece(piece, len(positions), self.size * len(positions) // self.count)
            if seen >= stop:
                return
        raise PackError(f"{quoted(self._path)} changed while it was read. Run the command again.")

    def _fields(self, records: Records, first: int) -> dict[str, Column]:
        arrays = {self._names[n]: c for n, c in records.columns.items() if n in self._names and n not in self._stacks}
        for name, members in self._stacks.items():
            field = self.schema[self._names[name]]
            columns = [self._member(records, member, field) for member in members if isinstance(field, Array)]
            arrays[self._names[name]] = Column(np.column_stack(columns))
        if self._classes:
            numbers = self._classes.numbered(
                self._labels(records), lambda at: f"{quoted(self._path)}, row {first + at + 1}"
            )
            arrays["label"] = column_of(int, numbers)
        return arrays

    def _member(self, records: Records, name: str, field: Array) -> NDArray:
        values, nulls = records.column(name).values, records.column(name).nulls
        try:
            if nulls is not None and nulls.any():
                if field.dtype.kind != "f":
                    raise ValueError("it has empty cells, which only floats can hold, as NaN")
                values = np.where(nulls, np.nan, values)
            stacked = checked_array(Array(field.dtype), values, (len(values),))
            if records.column(name).values.dtype.kind in "iu" and (rounded := np.abs(stacked - values) > 0).any():
                raise ValueError(f"{field.dtype} would round {values[rounded][0]:.0f}")
            return stacked
        except ValueError as error:
            raise PackError(
                f"{quoted(self._path)}: the column {name!r} cannot be stacked: {error}. Give --dtype float64."
            ) from error

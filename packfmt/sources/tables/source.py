"""Tables as a source. A reader gives typed columns; this names, stacks and labels them."""

import bisect
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError
from packfmt.base.limits import MAX_FIELDS
from packfmt.base.text import counted, quoted, some_of
from packfmt.fields import Array, Boxes, Column, Declared, DeclaredSchema, Schema, value_field
from packfmt.fields.array import checked_array
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.sources.inference.classes import Classes, each_label, read_classes
from packfmt.sources.inference.dirty_labels import (
    class_names,
    find_separator,
    missing_labels,
    split_labels,
    without_missing,
)
from packfmt.sources.inference.fields import stacked_columns
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe
from packfmt.sources.source import Piece, Source, Workspace, digest_of, field_names_for, file_stamp

TABLE_OPTIONS = ("label", "label_separator", "stack", "dtype")
_SEVERAL = Array("int64", (None,))


class TableReader(ABC):
    """Making one looks through the whole file, so that a type which shows only at its end is known."""

    schema: DeclaredSchema
    count: int
    bytes_seen: int | None = None
    """If a dry run has stopped early: how much of the file the `count` rows take."""
    file_offsets: Sequence[int] = (0,)
    """The first row of each file."""
    media: Mapping[str, Declared] = {}
    """The columns of bytes that are image or video files."""
    class_names: Mapping[str, tuple[str, ...]] = {}
    """For the columns of numbers whose classes the file names."""
    field_names: Mapping[str, str] = {}
    """For the columns that are usually called otherwise."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.ignored: Counter[str] = Counter()
        """How many rows are no records, by the reason."""

    @abstractmethod
    def read(self, memory: int, start: int = 0, names: Sequence[str] | None = None) -> Iterator[tuple[int, Records]]:
        """Rows in order, each batch with the number of its first. It may leave out what lies before `start`, and the
        columns that `names` lacks."""

    def labels_of_other_splits(self, column: str) -> list[Any]:
        return []

    def line_of(self, row: int) -> int | None:
        """In a text file. It is for messages, and may read the file again."""
        return None


class TableSource(Source):
    def __init__(self, probe: SourceProbe, paths: Sequence[str], reader: TableReader) -> None:
        options = probe.options
        self._paths, self._reader = paths, reader
        if options.kind not in (None, "table") and not reader.media:
            raise UsageError(
                f"--kind {options.kind} needs a folder or an archive, and {quoted(paths[0])} is neither. "
                "A label list goes after --labels."
            )
        self.count, self.size = reader.count, sum(map(os.path.getsize, paths))
        if not self.count:
            raise PackError(f"{quoted(paths[0])} has no rows. Check the file.")
        self.share_listed = (reader.bytes_seen or self.size) / self.size
        self.report = Report(notes=list(reader.notes), ignored=+reader.ignored)
        self.fingerprint = digest_of([self.size, self.count])
        self.stamp = repr([file_stamp(path) for path in paths])
        self._label = self._label_column(options)
        for name in filter(None, [self._label, *(one for one in options.types if f"{one}.bytes" not in reader.schema)]):
            if name not in reader.schema:
                known = some_of(list(reader.schema), 20)
                raise UsageError(f"{quoted(paths[0])} has no column {name!r}. It has {known}.")
        columns = self._stacked(options)
        if len(columns) > MAX_FIELDS:
            raise UsageError(
                f"{quoted(paths[0])} has {len(columns):,} columns, and a pack holds at most {MAX_FIELDS:,} fields. "
                "Join the numeric ones into one array, with --stack x."
            )
        self.compress = None if self._stacks else "zstd"
        others = [name for name in columns if name != self._label and name not in reader.field_names]
        self.names = field_names_for(others, ["label"] if self._label else [], self.report)
        self.names |= reader.field_names
        self._label_name = "label" if options.label or self._label not in self._box_labels() else str(self._label)
        if self._label:
            self.names[self._label] = self._label_name
        self.schema = Schema(
            {self.names[name]: self._renamed(kind) for name, kind in columns.items()}, is_part=True
        ).declared()
        self.understood = {
            "record": "each row" + (f" of {counted(len(paths), 'file')}" if len(paths) > 1 else ""),
            "labels": f"the column {self._label!r}" if self._label else "no classes; --label chooses a column",
        }
        self._separator: str | None = None
        self._missing: set[str] = set()
        self._classes = self._find_classes(self._label, read_classes(probe), options) if self._label else None
        if self._classes:
            is_list = self._separator or isinstance(self.schema[self._label_name], Array)
            self.classes = self._classes.names
            self.schema[self._label_name] = _SEVERAL if is_list else int

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        start, stop = steps[0], steps[-1] + 1
        for first, records in self._reader.read(workspace.memory, start):
            if positions := range(max(first, start), min(first + len(records), stop)):
                columns = self._fields(records.slice(positions.start - first, positions.stop - first), positions.start)
                piece = Records(len(positions), columns, positions=np.arange(positions.start, positions.stop))
                yield Piece(piece, len(positions), self.size * len(positions) // self.count)
            if first + len(records) >= stop:
                return
        raise PackError(f"{quoted(self._paths[0])} changed while it was read. Run the command again.")

    def place_of(self, row: int) -> str:
        if line := self._reader.line_of(row):
            return f"{quoted(self._paths[0])}, line {line}"
        number = bisect.bisect_right(self._reader.file_offsets, row) - 1
        return f"{quoted(self._paths[number])}, row {row - self._reader.file_offsets[number] + 1}"

    def _label_column(self, options: Options) -> str | None:
        named, has_media = list(self._reader.class_names), bool(self._reader.media)
        if options.label or options.label_separator:
            return options.label or "label"
        if "label" in named or (has_media and "label" in self._reader.schema and "label" not in self._reader.media):
            return "label"
        if has_media and (len(named) == 1 or len(self._box_labels()) == 1):
            return (self._box_labels() or named)[0]
        if named:
            self.report.notes.append(f"The file names the classes of {some_of(named)}. To keep those, give --label.")
        return "label" if options.classes is not None else None

    def _box_labels(self) -> list[str]:
        """The columns with a class for each box, which keep their names."""
        boxes = [field for field in self._reader.schema.values() if isinstance(field, Boxes)]
        return [name for field in boxes for name in field.companions if name in self._reader.class_names]

    def _renamed(self, field: Declared) -> Declared:
        if not isinstance(field, Boxes):
            return field
        return Boxes(field.format, field.relative, [self.names[name] for name in field.companions])

    def _stacked(self, options: Options) -> DeclaredSchema:
        """The columns, with each stack in the place of its members."""
        columns = dict(self._reader.schema)
        arrays = {name: value_field(kind).fixed for name, kind in columns.items()}
        scalars = {name: array for name, array in arrays.items() if array and not array.shape}
        labels = [self._label, "label"]
        self._stacks = stacked_columns(self._paths[0], options.stack, list(columns), list(scalars), labels)
        dtype = None if self._reader.media else options.dtype
        if dtype is not None and not self._stacks:
            raise UsageError("For a table, --dtype is the dtype of --stack. Use --types NAME=TYPE for a column.")
        for name, members in self._stacks.items():
            whole = all(scalars[member].dtype.kind in "biu" for member in members)
            for member in members:
                del columns[member]
            columns[name] = Array(dtype or ("int64" if whole else "float32"), (len(members),))
        return columns

    def _find_classes(self, column: str, given: Classes | None, options: Options) -> Classes | None:
        if own := self._reader.class_names.get(column):
            self.understood["labels"] += ", with the class names that the file gives"
            return given or Classes(own, tuple(range(len(own))))
        if self.schema[self._label_name] is not str:
            if options.label_separator or (given and self.schema[self._label_name] is not int):
                raise UsageError(
                    "--classes and --label-separator need labels that are names or whole numbers. "
                    "Choose another column with --label."
                )
            return given
        cells: Counter[str] = Counter()
        for _, records in self._reader.read(1 << 26, names=[column]):
            cells.update(filter(None, self._labels(records)))
        are_names = options.types.get(column) == "str"
        self._separator = find_separator(cells, given, options, column)
        if self._separator:
            self.understood["labels"] += f", with several names in a cell, split at {self._separator!r}"
        names: Counter[str] = Counter()
        for cell in sorted(cells):
            for name in each_label(split_labels([cell], self._separator)):
                names[name] += cells[cell]
        self._missing = missing_labels(names, given, column, are_names, self._place_of_label)
        if given or not (found := names.keys() - self._missing):
            return given
        return Classes(class_names(found, split_labels(self._reader.labels_of_other_splits(column), self._separator)))

    def _place_of_label(self, name: str) -> str:
        for first, records in self._reader.read(1 << 26, names=[self._label or ""]):
            for row, label in enumerate(split_labels(self._labels(records), self._separator), first):
                if name in each_label([label]):
                    return self.place_of(row)
        return quoted(self._paths[0])

    def _labels(self, records: Records) -> list[Any]:
        column = records.column(self._label or "")
        nulls = np.zeros(len(records), bool) if column.nulls is None else column.nulls
        values = [value.tolist() if isinstance(value, np.ndarray) else value for value in column.values.tolist()]
        none = -1 if self._label in self._reader.class_names else ""  # as Hugging Face marks a test set
        return [None if null or value == none else value for value, null in zip(values, nulls, strict=True)]

    def _fields(self, records: Records, first: int) -> dict[str, Column]:
        arrays = {self.names[n]: c for n, c in records.columns.items() if n in self.names and n not in self._stacks}
        for name, members in self._stacks.items():
            field = self.schema[self.names[name]]
            columns = [self._member(records, first, member, field) for member in members if isinstance(field, Array)]
            arrays[self.names[name]] = Column(np.column_stack(columns))
        if self._classes:
            field = self.schema[self._label_name]
            labels = without_missing(split_labels(self._labels(records), self._separator), self._missing)
            own = self._reader.class_names.get(self._label or "", self._classes.names)
            if own != self._classes.names:
                labels = Classes(own).named(labels)
            numbers = self._classes.numbered(labels, lambda at: self.place_of(first + at))
            arrays[self._label_name] = value_field(field).column_of(
                [value_field(field).validate(number) for number in numbers]
            )
        return arrays

    def _member(self, records: Records, first: int, name: str, field: Array) -> NDArray:
        values, nulls = records.column(name).values, records.column(name).nulls
        if nulls is not None and nulls.any():
            if field.dtype.kind != "f":
                raise PackError(
                    f"{self.place_of(first + int(nulls.argmax()))}: the column {name!r} has no number here, and only "
                    "a stack of floats can hold that, as NaN. Give --dtype float64."
                )
            values = np.where(nulls, np.nan, values)
        try:
            stacked = checked_array(values, field.dtype, (len(values),))
            if records.column(name).values.dtype.kind in "iu":
                rounded = values[np.abs(stacked - values) > 0]
                if len(rounded):
                    raise ValueError(f"{field.dtype} would round {rounded[0]:.0f}")
            return stacked
        except ValueError as error:
            message = f"the column {name!r} cannot be stacked: {error}. Give --dtype float64."
            raise PackError(f"{quoted(self._paths[0])}: {message}") from error

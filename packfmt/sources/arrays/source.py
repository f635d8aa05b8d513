"""Arrays as a source: .npy, .npz and bare binary files, streamed."""

import math
import os
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields import Array, Column, Declared, Schema
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.reading.array_files import NPY_MAGIC
from packfmt.sources.arrays.columns import ArrayColumn, as_text, columns_in, npz_members
from packfmt.sources.arrays.labels import read_label_array, refuse_missing_labels
from packfmt.sources.inference.class_files import read_classes
from packfmt.sources.inference.classes import Classes, number_labels
from packfmt.sources.options import Options
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import Piece, Source, Workspace, digest_of, field_names_for, file_stamp

_PIECE_BYTES = 16 * MIB


class ArraySource(Source):
    def __init__(self, probe: SourceProbe) -> None:
        path, options = probe.only_file(), probe.options
        self.report = Report()
        if options.kind not in (None, "array") or (options.label and options.labels is not None):
            raise UsageError(f"{quoted(path)} is an array. Leave out --kind, and choose one of --label and --labels.")
        self.understood = {"record": "each entry of the first axis", "labels": "no classes; see --labels and --label"}
        columns = _chosen(path, columns_in(path, options), options)
        self.count = next(iter(columns.values())).array.shape[0]
        labels = None
        if options.label or (options.classes is not None and options.labels is None):
            name = options.label or "label"
            _require(path, columns, name)
            labels = columns.pop(name).read()
            refuse_missing_labels(as_text(labels), read_classes(probe), quoted(path))
            self.understood["labels"] = f"the array {name!r}"
        elif options.labels is not None:
            labels = read_label_array(probe, self.count)
            self.understood["labels"] = "--labels, with one for each record in order"
        names = field_names_for(columns, [] if labels is None else ["label"], self.report)
        self._columns = {names[name]: column for name, column in columns.items()}
        self.schema = {name: _field(path, *column.item, is_only=name == "x") for name, column in self._columns.items()}
        self._labels = None if labels is None else self._numbered(labels, path, read_classes(probe))
        self.schema = Schema(self.schema).declared()
        items = [column.item for column in columns.values()]
        self.size = self.count * sum(dtype.itemsize * math.prod(shape) for dtype, shape in items)
        self.stored_size = 0 if options.compress == "zstd" else self.size
        self.fingerprint = digest_of([os.path.getsize(path), self._labels is not None and self._labels.tobytes()])
        self.stamp = repr(file_stamp(path))

    def _numbered(self, labels: NDArray, path: str, given: Classes | None) -> NDArray:
        if labels.ndim == 1 and (given or labels.dtype.kind in "OSU"):
            numbers, classes = number_labels(as_text(labels).tolist(), given, lambda at: f"{quoted(path)}, record {at}")
            labels, given = np.array(numbers, np.int64), classes
        self.classes = given.names if given else None
        self.schema["label"] = _field(path, labels.dtype, labels.shape[1:], is_only=False)
        return labels

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        record_bytes = max(self.size // self.count, 1)
        step = max(min(_PIECE_BYTES, workspace.memory) // (record_bytes + 8), 1)
        start, stop = steps[0], steps[-1] + 1
        readers = {name: column.pieces(start, stop, step, workspace.folder) for name, column in self._columns.items()}
        for first in range(start, stop, step):
            positions = np.arange(first, min(first + step, stop))
            values = {name: next(reader) for name, reader in readers.items()}
            if self._labels is not None:
                values["label"] = self._labels[positions]
            columns = {name: Column(_stored(self.schema[name], array)) for name, array in values.items()}
            records = Records(len(positions), columns, positions=positions)
            yield Piece(records, len(positions), len(positions) * record_bytes)


def _chosen(path: str, columns: dict[str, ArrayColumn], options: Options) -> dict[str, ArrayColumn]:
    if options.columns:
        chosen = {}
        for entry in options.columns:
            name, _, original = entry.partition("=")
            _require(path, columns, original or name)
            chosen[name] = columns[original or name]
        columns = chosen
    shapes = {name: column.array.shape for name, column in columns.items()}
    if len({shape[:1] for shape in shapes.values()}) > 1:
        raise PackError(
            f"The arrays in {quoted(path)} differ in length: {shapes}. Choose, as in --columns x=x_train,label=y_train."
        )
    if next(iter(shapes.values()))[:1] in ((), (0,)):
        raise PackError(f"{quoted(path)} holds no records: its shape is {next(iter(shapes.values()))}. Check the file.")
    return columns


def _require(path: str, columns: dict[str, ArrayColumn], name: str) -> None:
    if name not in columns:
        raise UsageError(f"{quoted(path)} has no array {name!r}. It has {some_of(list(columns), 20)}.")


def _field(path: str, dtype: np.dtype[Any], shape: tuple[int, ...], is_only: bool) -> Declared:
    if dtype.kind in "SU" and not shape:
        return str
    if not shape and not is_only and (dtype.kind in "bi" or dtype.name in ("uint8", "uint16", "uint32", "float64")):
        return {"b": bool, "f": float}.get(dtype.kind, int)
    try:
        return Array(dtype, shape)
    except UsageError as error:
        raise PackError(f"{quoted(path)}: {error}") from error


def _stored(field: Declared, values: NDArray) -> NDArray:
    if field is str:
        return objects(as_text(values).tolist())
    return values.astype(field.dtype if isinstance(field, Array) else np.int64 if field is int else field, copy=False)  # type: ignore[arg-type]


def _evidence(probe: SourceProbe) -> str | None:
    options, first = probe.options, probe.files[0] if probe.files else ""
    if options.kind in ("table", "array"):
        return "--kind says so" if options.kind == "array" else None
    if probe.head.startswith(NPY_MAGIC) or (first and npz_members(first)) or first.lower().endswith(".npz"):
        return "the source is a NumPy file"
    is_bare = first and (options.shape is not None or first.lower().endswith(".bin"))
    return "the source is a bare binary file" if is_bare else None


LAYOUT = Layout("an array", _evidence, ("labels", "label", "columns", "dtype", "shape"), ArraySource)

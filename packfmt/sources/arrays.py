"""Arrays as a source: .npy, .npz and bare binary files, read piece by piece."""

import contextlib
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray, as_array, objects
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.fields import Array, Column, Declared, Schema
from packfmt.format.records import Records
from packfmt.format.report import Report
from packfmt.reading.array_files import NPY_MAGIC, BareArray, bare_array, npy_array
from packfmt.sources.files.kinds import DAMAGE
from packfmt.sources.inference.classes import Classes, number_labels, read_classes
from packfmt.sources.inference.dirty_labels import missing_labels
from packfmt.sources.options import Options
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import Piece, Source, Workspace, digest_of, field_names_for, file_stamp
from packfmt.sources.text.cells import Evidence, cell_values, choose_readings
from packfmt.sources.text.file import TextFile
from packfmt.storage.mapping import map_file

_PIECE_BYTES = 16 * MIB


@dataclass(frozen=True)
class ArrayColumn:
    """An array in a file or in a member of a zip file, or one `part` of its structured dtype."""

    path: str
    array: BareArray
    member: str | None = None
    part: str | None = None

    @property
    def item(self) -> tuple[np.dtype[Any], tuple[int, ...]]:
        dtype = self.array.dtype[self.part] if self.part else self.array.dtype
        return dtype.base, (*self.array.shape[1:], *dtype.shape)

    def read(self) -> NDArray:
        count = self.array.shape[0]
        return next(self.pieces(0, count, count, None))

    def pieces(self, start: int, stop: int, step: int, spool_folder: str | None) -> Iterator[NDArray]:
        array = self.array
        with _opened(self.path, self.member) as file, contextlib.ExitStack() as stack:
            if array.fortran_order and self.member:
                spool = stack.enter_context(tempfile.TemporaryFile(dir=spool_folder))
                shutil.copyfileobj(file, spool, MIB)
                spool.flush()
                file = spool
            file.seek(array.offset + (0 if array.fortran_order else start * array.stride))
            for first in range(start, stop, step):
                count = min(step, stop - first)
                if array.fortran_order:  # mapped anew for each piece, so that its pages are let go
                    values = np.ascontiguousarray(array.view(map_file(file.fileno()))[first : first + count])
                else:
                    data = file.read(count * array.stride)
                    values = np.frombuffer(data, array.dtype).reshape(count, *array.shape[1:])
                yield values[self.part] if self.part else values


@contextlib.contextmanager
def _opened(path: str, member: str | None) -> Iterator[IO[bytes]]:
    try:
        if member is None:
            with open(path, "rb") as file:
                yield file
        else:
            with zipfile.ZipFile(path) as archive, archive.open(member) as inner:
                yield inner
    except DAMAGE as error:
        raise PackError(f"{quoted(path)} is damaged: {error}. Copy or save it again.") from error


def _npz_members(path: str) -> dict[str, int]:
    """The arrays in a .npz file, with their sizes. Empty for any other file."""
    with contextlib.suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
        sizes = {info.filename: info.file_size for info in archive.infolist()}
        return sizes if all(name.endswith(".npy") for name in sizes) else {}
    return {}


def _columns_in(path: str, options: Options) -> dict[str, ArrayColumn]:
    columns = {}
    for member, size in _npz_members(path).items():
        with _opened(path, member) as file:
            columns[member[:-4]] = ArrayColumn(os.path.abspath(path), npy_array(file, size, f"{path}/{member}"), member)
    if columns and (options.dtype is not None or options.shape is not None):
        raise UsageError(f"{quoted(path)} gives its own dtypes and shapes. Leave out --dtype and --shape.")
    columns = columns or {"x": ArrayColumn(os.path.abspath(path), bare_array(path, options.dtype, options.shape))}
    if len(columns) > 1:
        return columns
    (only,) = columns.values()
    parts = {part: replace(only, part=part) for part in only.array.dtype.names or ()}
    return parts or {"x": only}


def _as_text(values: NDArray) -> NDArray:
    return np.char.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values


def read_label_array(probe: SourceProbe, count: int) -> NDArray:
    """--labels as an array, a .npy file, or a text file with one label on each line."""
    labels = probe.options.labels
    name = quoted(labels) if isinstance(labels, str | os.PathLike) else "labels"
    if not isinstance(labels, str | os.PathLike):
        values = as_array(labels)
    elif not probe.label_text:
        (column,) = _columns_in(os.fspath(labels), Options()).values()
        values = column.read()
    else:
        values = _label_lines(probe.label_text, count, probe.options)
    if values.shape[:1] != (count,):
        found = len(np.atleast_1d(values))
        raise PackError(f"{name} has {found:,} labels, and the source has {count:,} records. Give one for each.")
    values = _as_text(values[:, 0] if values.shape[1:] == (1,) else values)
    _refuse_missing_labels(values, read_classes(probe), name)
    return values


def _refuse_missing_labels(labels: NDArray, classes: Classes | None, source: str) -> None:
    """An array of labels holds no nulls."""
    names = labels.tolist() if labels.ndim == 1 and labels.dtype.kind in "OU" else []

    def place_of(name: str) -> str:
        return f"{source}, record {names.index(name)}"

    if missing := missing_labels(names, classes, None, False, place_of):
        raise PackError(
            f"{place_of(min(missing))}: {min(missing)!r} is no label. Correct it, or list it with --classes."
        )


def _label_lines(file: TextFile, count: int, options: Options) -> NDArray:
    lines = [(line, text.strip('"')) for line, text in file.lines()]
    if len(lines) == count + 1 and lines[0][1].lower() in ("label", "labels", "class", "target", "y"):
        del lines[0]
    column = Evidence("label", None)
    column.see([text for _, text in lines])
    (reading,) = choose_readings([column], ",", Options(), lambda row, message: file.error(lines[row][0], message))
    if column.first_word and column.has_stray_words() and options.classes is None:
        row, cell = column.first_word
        message = f"the labels are numbers, but this is {cell!r:.40}. Correct it, or list all names with --classes."
        raise file.error(lines[row][0], message)
    values = cell_values([text for _, text in lines], reading)
    if None in values or reading in ("ints", "floats"):
        row = values.index(None) if None in values else 0
        raise file.error(lines[row][0], "each line must hold one label. Use a .npy file for more.")
    return np.array(values)


class ArraySource(Source):
    def __init__(self, probe: SourceProbe) -> None:
        path, options = probe.only_file(), probe.options
        self.report = Report()
        if options.kind not in (None, "array") or (options.label and options.labels is not None):
            raise UsageError(f"{quoted(path)} is an array. Leave out --kind, and choose one of --label and --labels.")
        self.understood = {"record": "each entry of the first axis", "labels": "no classes; see --labels and --label"}
        columns = _chosen(path, _columns_in(path, options), options)
        self.count = next(iter(columns.values())).array.shape[0]
        labels = None
        if options.label or (options.classes is not None and options.labels is None):
            name = options.label or "label"
            _require(path, columns, name)
            labels = columns.pop(name).read()
            _refuse_missing_labels(_as_text(labels), read_classes(probe), quoted(path))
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
            numbers, classes = number_labels(
                _as_text(labels).tolist(), given, lambda at: f"{quoted(path)}, record {at}"
            )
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
        return objects(_as_text(values).tolist())
    return values.astype(field.dtype if isinstance(field, Array) else np.int64 if field is int else field, copy=False)  # type: ignore[arg-type]


def _evidence(probe: SourceProbe) -> str | None:
    options, first = probe.options, probe.files[0] if probe.files else ""
    if options.kind in ("table", "array"):
        return "--kind says so" if options.kind == "array" else None
    if probe.head.startswith(NPY_MAGIC) or (first and _npz_members(first)) or first.lower().endswith(".npz"):
        return "the source is a NumPy file"
    is_bare = first and (options.shape is not None or first.lower().endswith(".bin"))
    return "the source is a bare binary file" if is_bare else None


LAYOUT = Layout("an array", _evidence, ("labels", "label", "columns", "dtype", "shape"), ArraySource)

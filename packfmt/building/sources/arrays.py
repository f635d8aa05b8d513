"""Arrays as a source: .npy, .npz and bare binary files, streamed."""

import contextlib
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray, as_array, objects
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import MIB, quoted, some_of
from packfmt.building.options import Options
from packfmt.building.sources.cells import Evidence, cell_value, choose_readings
from packfmt.building.sources.classes import number_labels, read_classes
from packfmt.building.sources.containers import DAMAGE
from packfmt.building.sources.source import Piece, Source, Workspace, digest_of, field_names_for, file_stamp
from packfmt.building.sources.text import TextFile
from packfmt.format.records import Column, Records
from packfmt.format.report import Tally
from packfmt.format.schema import Array, Field, checked_schema
from packfmt.reading.array_files import NPY_MAGIC, BareArray, bare_array, npy_array
from packfmt.storage.mapping import map_file

_PIECE_BYTES = 16 * MIB


@dataclass(frozen=True)
class _Column:
    """An array in a file or in a member of a zip file, or one `part` of its structured dtype."""

    path: str
    array: BareArray
    member: str | None = None
    part: str | None = None

    @property
    def item(self) -> tuple[np.dtype[Any], tuple[int, ...]]:
        dtype = self.array.dtype[self.part] if self.part else self.array.dtype
        return dtype.base, (*self.array.shape[1:], *dtype.shape)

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
                    values = np.frombuffer(file.read(count * array.stride), array.dtype).reshape(
                        count, *array.shape[1:]
                    )
                yield values[self.part] if self.part else values


class ArraySource(Source):
    def __init__(self, path: str, options: Options) -> None:
        self.tally = Tally()
        columns = _chosen(path, _columns_in(path, options), options)
        self.count = next(iter(columns.values())).array.shape[0]
        labels = None
        if options.label or (options.classes is not None and options.labels is None):
            name = options.label or "label"
            _require(path, columns, name)
            labels = next(columns.pop(name).pieces(0, self.count, self.count, None))
        elif options.labels is not None:
            labels = read_label_array(options.labels, self.count)
        names = field_names_for(columns, ["label"] * (labels is not None), self.tally)
        self._columns = {names[name]: column for name, column in columns.items()}
        self.schema = {name: _field(path, *column.item, is_only=name == "x") for name, column in self._columns.items()}
        self._labels = None if labels is None else self._numbered(labels, path, options)
        self.schema = checked_schema(self.schema)
        self.size = self.stored_size = self.count * sum(
            d.itemsize * math.prod(s) for d, s in (c.item for c in columns.values())
        )
        self.stored_size *= options.compress != "zstd"
        self.fingerprint = digest_of([os.path.getsize(path), self._labels is not None and self._labels.tobytes()])
        self.stamp = repr(file_stamp(path))

    def _numbered(self, labels: NDArray, path: str, options: Options) -> NDArray:
        given = read_classes(options.classes)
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
            values |= {} if self._labels is None else {"label": self._labels[positions]}
            columns = {name: Column(_stored(self.schema[name], array)) for name, array in values.items()}
            records = Records(len(positions), columns, positions=positions)
            yield Piece(records, len(positions), len(positions) * record_bytes)


def is_label_array(labels: Any) -> bool:
    if not isinstance(labels, str | os.PathLike):
        return True
    with open(labels, "rb") as file:
        return file.read(len(NPY_MAGIC)) == NPY_MAGIC


def read_label_array(labels: Any, count: int) -> NDArray:
    """One label for each record, in order: an array, a .npy file, or a text file with one on each line."""
    name = quoted(labels) if isinstance(labels, str | os.PathLike) else "labels"
    if not isinstance(labels, str | os.PathLike):
        values = as_array(labels)
    elif is_label_array(labels):
        (column,) = _columns_in(os.fspath(labels), Options()).values()
        values = next(column.pieces(0, column.array.shape[0], column.array.shape[0], None))
    else:
        values = _label_lines(TextFile(labels), count)
    if values.shape[:1] != (count,):
        raise PackError(
            f"{name} has {len(np.atleast_1d(values)):,} labels, and the source has {count:,} records. "
            "Give one for each."
        )
    return _as_text(values[:, 0] if values.shape[1:] == (1,) else values)


def _label_lines(file: TextFile, count: int) -> NDArray:
    lines = [(line, text.strip('"')) for line, text in file.lines()]
    lines = (
        lines[1:]
        if len(lines) == count + 1 and lines[0][1].lower() in ("label", "labels", "class", "target", "y")
        else lines
    )
    column = Evidence("label", None)
    column.see([text for _, text in lines])
    (reading,) = choose_readings([column], ",", Options(), lambda row, message: file.error(lines[row][0], message))
    values = [cell_value(text, reading) for _, text in lines]
    if None in values or reading in ("ints", "floats"):
        raise file.error(
            lines[values.index(None) if None in values else 0][0],
            "each line must hold one label. Use a .npy file for more.",
        )
    return np.array(values)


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


def npz_members(path: str) -> dict[str, int]:
    """The arrays in a .npz file, with their sizes. Empty for any other file."""
    with contextlib.suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
        sizes = {info.filename: info.file_size for info in archive.infolist()}
        return sizes if all(name.endswith(".npy") for name in sizes) else {}
    return {}


def _columns_in(path: str, options: Options) -> dict[str, _Column]:
    columns = {}
    for member, size in npz_members(path).items():
        with _opened(path, member) as file:
            columns[member[:-4]] = _Column(os.path.abspath(path), npy_array(file, size, f"{path}/{member}"), member)
    if columns and (options.dtype is not None or options.shape is not None):
        raise UsageError(f"{quoted(path)} gives its own dtypes and shapes. Leave out --dtype and --shape.")
    columns = columns or {"x": _Column(os.path.abspath(path), bare_array(path, options.dtype, options.shape))}
    if len(columns) > 1:
        return columns
    (only,) = columns.values()
    return {part: _Column(only.path, only.array, only.member, part) for part in only.array.dtype.names or ()} or {
        "x": only
    }


def _chosen(path: str, columns: dict[str, _Column], options: Options) -> dict[str, _Column]:
    if options.columns:
        pairs = [(name, original or name) for name, _, original in (entry.partition("=") for entry in options.columns)]
        for _, original in pairs:
            _require(path, columns, original)
        columns = {name: columns[original] for name, original in pairs}
    shapes = {name: column.array.shape for name, column in columns.items()}
    if len({shape[:1] for shape in shapes.values()}) > 1:
        raise PackError(
            f"The arrays in {quoted(path)} differ in length: {shapes}. Choose, as in --columns x=x_train,label=y_train."
        )
    if next(iter(shapes.values()))[:1] in ((), (0,)):
        raise PackError(f"{quoted(path)} holds no records: its shape is {next(iter(shapes.values()))}. Check the file.")
    return columns


def _require(path: str, columns: dict[str, _Column], name: str) -> None:
    if name not in columns:
        raise UsageError(f"{quoted(path)} has no array {name!r}. It has {some_of(list(columns), 20)}.")


def _field(path: str, dtype: np.dtype[Any], shape: tuple[int, ...], is_only: bool) -> Field:
    if dtype.kind in "SU" and not shape:
        return str
    if not shape and not is_only and (dtype.kind in "bi" or dtype.name in ("uint8", "uint16", "uint32", "float64")):
        return bool if dtype.kind == "b" else float if dtype.kind == "f" else int
    try:
        return Array(dtype, shape)
    except UsageError as error:
        raise PackError(f"{quoted(path)}: {error}") from error


def _as_text(values: NDArray) -> NDArray:
    return np.char.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values


def _stored(field: Field, values: NDArray) -> NDArray:
    if field is str:
        return objects(_as_text(values).tolist())
    return values.astype(field.dtype if isinstance(field, Array) else np.int64 if field is int else field, copy=False)  # type: ignore[arg-type]

"""The arrays that a .npy, .npz or bare binary file holds, read piece by piece."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import MIB, quoted
from packfmt.reading.array_files import BareArray, bare_array, npy_array
from packfmt.sources.files.compression import DAMAGE
from packfmt.sources.options import Options
from packfmt.storage.mapping import map_file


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


def npz_members(path: str) -> dict[str, int]:
    """The arrays in a .npz file, with their sizes. Empty for any other file."""
    with contextlib.suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
        sizes = {info.filename: info.file_size for info in archive.infolist()}
        return sizes if all(name.endswith(".npy") for name in sizes) else {}
    return {}


def columns_in(path: str, options: Options) -> dict[str, ArrayColumn]:
    columns = {}
    for member, size in npz_members(path).items():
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


def as_text(values: NDArray) -> NDArray:
    return np.char.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values

"""Arrays in files that are not packs: .npy, and bare binary with a dtype and a shape given."""

import math
import os
import tokenize
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted
from packfmt.fields.array import parse_dtype

NPY_MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class BareArray:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int = 0
    fortran_order: bool = False

    @property
    def stride(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def view(self, file_bytes: NDArray) -> NDArray:
        values = file_bytes[self.offset : self.offset + self.shape[0] * self.stride].view(self.dtype)
        return values.reshape(self.shape, order="F" if self.fortran_order else "C")


def npy_array(file: IO[bytes], size: int, name: str) -> BareArray:
    try:
        major, _ = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise PackError(f"{quoted(name)} has a damaged .npy header ({error}). Copy or save it again.") from error
    if dtype.hasobject:
        raise PackError(
            f"{quoted(name)} holds pickled Python objects, which are never loaded. "
            "Save a numeric array, or use a Writer."
        )
    needed = math.prod(shape) * dtype.itemsize
    if size - file.tell() != needed or min(shape, default=0) < 0:
        raise PackError(
            f"{quoted(name)} has {size - file.tell():,} bytes of data, but {dtype} {shape} takes "
            f"{math.prod(shape):,} x {dtype.itemsize} = {needed:,}. It is cut short or was added to; "
            "copy or save it again."
        )
    return BareArray(dtype, shape, file.tell(), fortran_order)


def bare_array(path: str | os.PathLike[str], dtype: Any, shape: tuple[int, ...] | None) -> BareArray:
    """`shape` is one record's, or the whole array's with the count or -1 first. A .npy file needs neither."""
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        if file.read(len(NPY_MAGIC)) == NPY_MAGIC:
            file.seek(0)
            array = npy_array(file, size, os.fspath(path))
            shapes = (None, array.shape, array.shape[1:], (-1, *array.shape[1:]))
            if shape not in shapes or (dtype is not None and parse_dtype(dtype).name != array.dtype.name):
                raise UsageError(
                    f"{quoted(path)} says that it holds {array.dtype} {array.shape}. Leave out the dtype and the shape."
                )
            return array
    if dtype is None or shape is None:
        raise UsageError(
            f"{quoted(path)} does not say what it holds. "
            "Give its dtype and one record's shape, as in --dtype float32 --shape 16."
        )
    dtype = parse_dtype(dtype)
    is_whole = shape[:1] == (-1,) or (len(shape) > 1 and math.prod(shape) * dtype.itemsize == size)
    item = shape[1:] if is_whole else shape
    if min(item, default=1) < 1:
        raise UsageError(f"The axes of a shape must be at least 1, not {shape}. Only the first may be -1.")
    stride = math.prod(item) * dtype.itemsize
    if size % stride:
        raise PackError(
            f"{quoted(path)} has {size:,} bytes. A record of {dtype} {item} takes {math.prod(item):,} x "
            f"{dtype.itemsize} = {stride:,} bytes, which gives {size // stride:,} records and {size % stride:,} bytes "
            "over. Check the dtype and the shape."
        )
    return BareArray(dtype, (size // stride, *item))

"""Tensors over mapped files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from packfmt.base.arrays import NDArray
from packfmt.base.errors import PackError, UsageError, file_errors
from packfmt.base.properties import cached_property
from packfmt.base.text import quoted
from packfmt.fields.array import parse_dtype
from packfmt.reading.array_files import BareArray, bare_array
from packfmt.reading.indices import field_names, many_numbers
from packfmt.reading.mapped import LazyArray, MappedField, NotMappableError, item_type, map_field, mapped_or_lazy
from packfmt.reading.pack import Pack, open_pack
from packfmt.storage.files import opened
from packfmt.storage.mapping import map_file
from packfmt.torch.datasets import BatchedDataset


@dataclass(frozen=True)
class ArrayFile:
    path: str
    array: BareArray

    def mapped(self, *, editable: bool = False) -> NDArray:
        with file_errors(self.path), opened(self.path) as fd:
            data = map_file(fd, editable=editable)
        if len(data) < self.array.offset + self.array.shape[0] * self.array.stride:
            raise PackError(f"{quoted(self.path)} has shrunk since it was opened. Open it again.")
        return self.array.view(data)


class TensorDataset(BatchedDataset):
    """Tuples of tensors from a pack's fixed-shape fields, like torch's own TensorDataset but with nothing loaded.

    It takes integers, slices and arrays of indices. Items are copies, and a pack's are checked. It pickles as its path.
    """

    def __init__(self, pack: Pack | str | os.PathLike[str], fields: Sequence[str] | None = None) -> None:
        self.pack: Pack | None = Pack(open_pack(pack).selection)
        self.file: ArrayFile | None = None
        schema = self.pack.selection.schema
        fixed = [name for name in schema if schema.fixed_type(name)]
        # Where labels are all that is fixed, ask for every field, so that the error says what is wrong.
        self.fields = field_names(schema, fixed if fields is None and set(fixed) - {"label"} else fields)
        for name in self.fields:
            if item_type(self.pack.selection, name).dtype.kind not in "fc" and name in self.pack.selection.nullable:
                raise UsageError(
                    f"The field {name!r} holds nulls, and only a float tensor can. Leave it out of `fields`."
                )

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], dtype: Any = None, shape: Sequence[int] | int | None = None
    ) -> "TensorDataset":
        """Map a .npy file, or a bare binary one of `dtype`. `shape` is one record's, or has the count or -1 first."""
        if shape is not None:
            shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        with file_errors(path):
            array = bare_array(path, dtype, shape)
        parse_dtype(array.dtype)
        if not array.shape:
            raise PackError(f"{quoted(path)} holds a single number, not records. Check the file.")
        dataset = cls.__new__(cls)
        dataset.pack, dataset.file, dataset.fields = None, ArrayFile(os.path.abspath(path), array), ["x"]
        return dataset

    @cached_property
    def tensors(self) -> tuple[torch.Tensor, ...]:
        """Zero-copy views of the files, unchecked. An edit stays in them: it reaches neither the file nor an item."""
        if self.file and not self.file.array.dtype.isnative:
            raise NotMappableError(
                f"{quoted(self.file.path)} is big-endian, and a tensor cannot be. Index it, or pack it."
            )
        if self.file:
            return (torch.from_numpy(self.file.mapped(editable=True)),)
        return tuple(
            torch.from_numpy(map_field(self.pack.selection, name, editable=True).view)
            for name in self.fields
            if self.pack is not None
        )

    @cached_property
    def _arrays(self) -> list[MappedField | LazyArray]:
        if self.file:
            return [MappedField(self.file.mapped())]
        return [mapped_or_lazy(self.pack.selection, name) for name in self.fields if self.pack is not None]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("tensors", "_arrays")}

    def __len__(self) -> int:
        return self.file.array.shape[0] if self.file else len(self.pack or ())

    def __getitem__(self, index: Any) -> tuple[torch.Tensor, ...]:
        if isinstance(index, torch.Tensor):
            index = index.cpu().numpy()
        elif isinstance(index, list | range):
            index = np.array(index) if len(index) else np.zeros(0, np.int64)
        return tuple([torch.from_numpy(_copied(array, index)) for array in self._arrays])

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        tensors = TensorDataset.__getitem__(self, many_numbers(indices, TensorDataset.__len__(self)))
        return list(zip(*(tensor.unbind() for tensor in tensors), strict=True))


def _copied(array: MappedField | LazyArray, index: Any) -> NDArray:
    if isinstance(array, MappedField):
        values = array.copy(index)
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    values = array[index]
    return np.array(np.ma.filled(values, np.nan) if np.ma.isMaskedArray(values) else values, array.dtype, order="C")

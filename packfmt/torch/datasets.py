"""Map-style datasets over a pack or a mapped file, for a stock DataLoader."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
import torch.utils.data

from packfmt.base.arrays import NDArray
from packfmt.base.bfloat16 import BFLOAT16, kind_of
from packfmt.base.errors import PackError, UsageError, file_errors
from packfmt.base.properties import cached_property
from packfmt.base.text import quoted
from packfmt.fields.array import parse_dtype
from packfmt.loading.buffer.warming import FileRows
from packfmt.reading.array_files import bare_array
from packfmt.reading.clips import FrameChooser
from packfmt.reading.indices import field_names, many_numbers, one_number
from packfmt.reading.mapped import LazyArray, MappedField, NotMappableError, item_type, map_field, mapped_or_lazy
from packfmt.reading.pack import Pack, open_for_loading
from packfmt.reading.values import record_dicts
from packfmt.storage.files import opened
from packfmt.storage.mapping import map_file
from packfmt.torch.convert import from_numpy
from packfmt.transforms.clips import ClipChoice, has_several_places, per_video


class BatchedDataset(torch.utils.data.Dataset[Any]):
    """Fetches a DataLoader's batch at once, unless a subclass has its own `__getitem__`."""

    pack: Any

    def __len__(self) -> int:
        return len(self.pack)

    def __getitem__(self, index: int) -> Any:
        return self._fetch([one_number(index, len(self.pack))])[0]

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        raise NotImplementedError

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        is_ours = type(self).__getitem__.__module__.startswith("packfmt.")
        return self._fetch(indices) if is_ours else [self[index] for index in indices]


class Dataset(BatchedDataset):
    """The dicts of any pack, as `pack[i]` gives them, or as `pack.raw(i)` does with `decode=False`.

    `clip` chooses frames as in a Loader, but draws from torch's random numbers. `transform` takes and gives a sample.
    Arrays of bfloat16 come as tensors, since a DataLoader could not collate them.
    """

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        transform: Callable[[dict[str, Any]], Any] | None = None,
        *,
        fields: Sequence[str] | None = None,
        decode: bool = True,
        clip: ClipChoice | None = None,
    ) -> None:
        self.pack: Pack = Pack(open_for_loading(pack).selection)
        self.fields = field_names(self.pack.schema, fields)
        self.transform, self._decode, self._clip = transform, decode, clip
        self._chooser = FrameChooser(self.pack.selection, self.fields, clip)
        schema = self.pack.selection.schema
        self._in_bfloat16 = [name for name in self.fields if BFLOAT16.name in schema[name].required_features]
        if clip is not None and not self._chooser.names:
            raise UsageError("clip needs a video among the fields, or a field that is per frame.")
        if per_video(clip) > 1 or has_several_places(clip):
            raise UsageError(
                'A Dataset has one sample for each record. per_video, within and start="all" need a Loader.'
            )

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        selection, numbers = self.pack.selection, many_numbers(indices, len(self.pack))
        if self._clip is None:
            records, described = selection.read(numbers, self.fields), {}
        else:
            drawn = numbers, torch.randint(2**62, numbers.shape, device="cpu").numpy().astype(np.uint64), 0 * numbers
            records = selection.read(numbers, self.fields, self._chooser.frames(*drawn))
            described = self._chooser.descriptions(records, *drawn)
        samples = record_dicts(selection, numbers, records, self.fields, decode=self._decode)
        samples = [sample | {key: values[at] for key, values in described.items()} for at, sample in enumerate(samples)]
        for name in self._in_bfloat16:
            for sample in samples:
                sample[name] = _as_tensors(sample[name])
        return list(map(self.transform, samples)) if self.transform else samples


class ImageFolder(BatchedDataset):
    """(PIL image, label) from a pack: a stand-in for torchvision's ImageFolder.

    It has that one's `classes`, `class_to_idx`, `targets` and `imgs`.
    """

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.pack: Pack = Pack(open_for_loading(pack).selection)
        self.root, self.transform, self.target_transform = self.pack.path, transform, target_transform
        schema = self.pack.selection.schema
        images = [name for name, field in schema.media.items() if not (field.has_frames or field.holds_ids)]
        if not images or "label" not in schema.value_fields:
            raise UsageError(f"{quoted(self.root)} lacks an image or a label. Use packfmt.torch.Dataset for it.")
        field = schema.media[images[0]]
        if field.channels > (4 if field.dtype == "uint8" else 1) or field.dtype == "float16":
            raise UsageError(
                f"A PIL image cannot hold {field!r}. "
                f"Use packfmt.torch.Dataset for {quoted(self.root)}, or build it with --channels 3 --dtype uint8."
            )
        self.fields = [images[0], "label"]

    @cached_property
    def classes(self) -> list[str]:
        return self.pack.classes or [str(label) for label in range(int(self.pack.column("label").max(initial=-1)) + 1)]

    @cached_property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    @cached_property
    def targets(self) -> list[Any]:
        return self.pack.selection.schema.value_fields["label"].each_value(self.pack.column("label"))

    @cached_property
    def samples(self) -> list[tuple[str, Any]]:
        """(key, label) for each record."""
        return list(zip(self.pack.column("key").tolist(), self.targets, strict=True))

    @property
    def imgs(self) -> list[tuple[str, Any]]:
        return self.samples

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        selection, numbers = self.pack.selection, many_numbers(indices, len(self.pack))
        records, samples = selection.read(numbers, self.fields), []
        for at in range(len(numbers)):  # one whole image in memory at a time
            stored = records.slice(at, at + 1)
            (record,) = record_dicts(selection, numbers[at : at + 1], stored, self.fields, decode=True)
            pixels, label = record[self.fields[0]], record["label"]
            image = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            image = self.transform(image) if self.transform else image
            samples.append((image, self.target_transform(label) if self.target_transform else label))
        return samples


class TensorDataset(BatchedDataset):
    """Tuples of tensors from a pack's fixed-shape fields, like torch's own TensorDataset but with nothing loaded.

    It takes integers, slices and arrays of indices. Items are copies, and a pack's are checked. It pickles as its path.
    """

    def __init__(self, pack: Pack | str | os.PathLike[str], fields: Sequence[str] | None = None) -> None:
        self.pack: Pack | None = Pack(open_for_loading(pack).selection)
        self.file: FileRows | None = None
        schema = self.pack.selection.schema
        fixed = [name for name in schema if schema.fixed_type(name)]
        # Where labels are all that is fixed, ask for every field, so that the error says what is wrong.
        self.fields = field_names(schema, fixed if fields is None and set(fixed) - {"label"} else fields)
        for name in self.fields:
            if kind_of(item_type(self.pack.selection, name).dtype) not in "fc" and name in self.pack.selection.nullable:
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
        dataset.pack, dataset.file, dataset.fields = None, FileRows(os.path.abspath(path), array), ["x"]
        return dataset

    @cached_property
    def tensors(self) -> tuple[torch.Tensor, ...]:
        """Zero-copy views of the files, unchecked. An edit stays in them: it reaches neither the file nor an item."""
        if self.file and not self.file.array.dtype.isnative:
            raise NotMappableError(
                f"{quoted(self.file.path)} is big-endian, and a tensor cannot be. Index it, or pack it."
            )
        if self.file:
            return (from_numpy(_mapped(self.file, editable=True)),)
        assert self.pack is not None
        return tuple(from_numpy(map_field(self.pack.selection, name, editable=True).view) for name in self.fields)

    @cached_property
    def _arrays(self) -> list[MappedField | LazyArray]:
        if self.file:
            return [MappedField(_mapped(self.file))]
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
        return tuple([from_numpy(_copied(array, index)) for array in self._arrays])

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        tensors = TensorDataset.__getitem__(self, many_numbers(indices, TensorDataset.__len__(self)))
        return list(zip(*(tensor.unbind() for tensor in tensors), strict=True))


def _mapped(file: FileRows, *, editable: bool = False) -> NDArray:
    with file_errors(file.path), opened(file.path) as fd:
        data = map_file(fd, editable=editable)
    if len(data) < file.array.offset + file.array.shape[0] * file.array.stride:
        raise PackError(f"{quoted(file.path)} has shrunk since it was opened. Open it again.")
    return file.array.view(data)


def _copied(array: MappedField | LazyArray, index: Any) -> NDArray:
    if isinstance(array, MappedField):
        values = array.copy(index)
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    values = array[index]
    return np.array(np.ma.filled(values, np.nan) if np.ma.isMaskedArray(values) else values, array.dtype, order="C")


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_tensors, value))
    return None if value is None else from_numpy(np.array(value))

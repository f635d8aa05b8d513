"""Map-style datasets over a pack, for a stock DataLoader."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
import torch.utils.data

from packfmt.base.errors import UsageError
from packfmt.base.properties import cached_property
from packfmt.base.text import quoted
from packfmt.reading.indices import field_names, many_numbers, one_number
from packfmt.reading.pack import Pack, open_pack
from packfmt.reading.values import record_dicts
from packfmt.transforms.clips import ClipChoice


class BatchedDataset(torch.utils.data.Dataset[Any]):
    """Fetches a DataLoader's batch at once, unless a subclass has its own `__getitem__`."""

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        raise NotImplementedError

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        is_ours = type(self).__getitem__.__module__.startswith("packfmt.")
        return self._fetch(indices) if is_ours else [self[index] for index in indices]


class Dataset(BatchedDataset):
    """The dicts of any pack, as `pack[i]` gives them, or as `pack.raw(i)` does with `decode=False`.

    `clip` chooses frames as in a Loader, but draws from torch's random numbers. `transform` takes and gives a sample.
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
        self.pack = Pack(open_pack(pack).selection)
        self.fields = field_names(self.pack.schema, fields)
        self.transform, self._decode, self._clip = transform, decode, clip
        self._videos = self.pack.selection.videos(self.fields)
        if clip is not None and (not self._videos or getattr(clip, "per_video", 1) > 1):
            raise UsageError("clip needs a video among the fields, and per_video needs a Loader.")
        self.pack.selection.check_rates(clip, self.fields)

    def __len__(self) -> int:
        return len(self.pack)

    def __getitem__(self, index: int) -> Any:
        return self._fetch([one_number(index, len(self.pack))])[0]

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        selection, numbers = self.pack.selection, many_numbers(indices, len(self.pack))
        frames = {}
        if self._clip is not None:
            keys = torch.randint(2**62, (len(numbers),), device="cpu").numpy().astype(np.uint64)
            frames = selection.chosen_frames(self._videos, self._clip, numbers, keys, np.zeros_like(numbers))
        records = selection.read(numbers, self.fields, frames)
        samples = record_dicts(selection, numbers, records, self.fields, decode=self._decode)
        return list(map(self.transform, samples)) if self.transform else samples


class ImageFolder(BatchedDataset):
    """(PIL image, label) from a pack: a stand-in for torchvision's ImageFolder."""

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.pack = Pack(open_pack(pack).selection)
        self.root, self.transform, self.target_transform = self.pack.path, transform, target_transform
        schema = self.pack.selection.schema
        images = [name for name, field in schema.media.items() if not (field.has_frames or field.holds_ids)]
        if not images or "label" not in schema.value_fields:
            raise UsageError(f"{quoted(self.root)} lacks an image or a label. Use packfmt.torch.Dataset for it.")
        field = schema.media[images[0]]
        if field.channels == 3 and not field.is_rgb:
            raise UsageError(
                f"A PIL image cannot hold {field!r}. "
                f"Use packfmt.torch.Dataset for {quoted(self.root)}, or build it with --dtype uint8."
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

    def __len__(self) -> int:
        return len(self.pack)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        sample: tuple[Any, Any] = self._fetch([one_number(index, len(self.pack))])[0]
        return sample

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        selection, numbers = self.pack.selection, many_numbers(indices, len(self.pack))
        records, samples = selection.read(numbers, self.fields), []
        for at in range(len(numbers)):  # one whole image in memory at a time
            (record,) = record_dicts(
                selection, numbers[at : at + 1], records.slice(at, at + 1), self.fields, decode=True
            )
            pixels, label = record[self.fields[0]], record["label"]
            image = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            image = self.transform(image) if self.transform else image
            samples.append((image, self.target_transform(label) if self.target_transform else label))
        return samples

"""The loader that gives tensors."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from packfmt.base.errors import UsageError
from packfmt.loading.batches import Batch
from packfmt.loading.cursor import Cursor
from packfmt.loading.loader import Loader as NumpyLoader
from packfmt.reading.pack import Pack
from packfmt.torch.convert import Channels, Converter, Normaliser


class Loader(NumpyLoader):
    """`packfmt.Loader` with tensors: images [N, 3, H, W] and clips [N, 3, T, H, W], channels last in memory.

    Args:
        device: where the tensors go. Copies to a GPU are pinned, and overlap the training step.
        dtype, mean, std: media is uint8 unless one is given. Floats are 0 to 1 before mean and std apply.
        keywords: those of `packfmt.Loader`.
    """

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        batch_size: int,
        *,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        mean: Channels = None,
        std: Channels = None,
        **keywords: Any,
    ) -> None:
        self.device = _checked_device("cpu" if device is None else device)
        self._normaliser = Normaliser(dtype, mean, std)
        super().__init__(pack, batch_size, **keywords)

    @property
    def dataset(self) -> Pack:
        return self.pack

    @property
    def sampler(self) -> "EpochSampler":
        return EpochSampler(self._cursor)

    def __iter__(self) -> Iterator[Batch]:
        converter = Converter(self._recipe, self.device, self._normaliser)
        for batch in self._loop(self._first_step(converter)):
            yield converter.complete(batch)

    def _first_step(self, converter: Converter) -> Callable[[Batch], Batch]:
        return converter.start


class EpochSampler:
    """Stands where scripts and Lightning expect a DataLoader's sampler."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)

    def __len__(self) -> int:
        return self._cursor.samples_per_epoch()


def _checked_device(device: torch.device | str | int) -> torch.device:
    try:
        checked = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f'{device!r} is not a device. Give "cpu", "cuda" or "cuda:0".') from error
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise UsageError(f'There is no GPU {device!r}: torch sees {torch.cuda.device_count()}. Use device="cpu".')
    return checked

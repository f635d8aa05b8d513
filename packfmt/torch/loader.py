"""The loader that gives tensors."""

import os
from collections.abc import Generator, Iterator
from typing import Any

import torch

from packfmt.base.errors import UsageError
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.normalising import ByField
from packfmt.loading.batch.spec import Batch
from packfmt.loading.loader import Loader as NumpyLoader
from packfmt.loading.state import FIXED, Cursor
from packfmt.reading.pack import Pack
from packfmt.torch.convert import TorchAdapter, float_type


class Loader(NumpyLoader):
    """`packfmt.Loader` with tensors: images [N, 3, H, W] and clips [N, 3, T, H, W], channels last in memory.

    Args:
        device: where the tensors go. Copies to a GPU are pinned, and overlap the training step.
        pin_memory: False copies to a GPU in the training loop, so that no thread disturbs a CUDA graph's capture.
        keywords: those of `packfmt.Loader`.
    """

    # Frameworks read these as a DataLoader's. There are no worker processes.
    num_workers, prefetch_factor = 0, None
    pin_memory = FIXED
    _float_type = staticmethod(float_type)

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        batch_size: int,
        *,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        mean: ByField = None,
        std: ByField = None,
        pin_memory: bool = True,
        **keywords: Any,
    ) -> None:
        self._overlaps = bool(pin_memory)
        self.device = device
        super().__init__(pack, batch_size, dtype=dtype, mean=mean, std=std, **keywords)

    @property
    def device(self) -> torch.device:
        """Where the tensors of the next loop go."""
        return self._device

    @device.setter
    def device(self, device: torch.device | str | int | None) -> None:
        self._device = self._checked_device("cpu" if device is None else device)

    def _checked_device(self, device: torch.device | str | int) -> torch.device:
        try:
            checked = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f'{device!r} is not a device. Give "cpu", "cuda" or "cuda:0".') from error
        if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
            raise UsageError(f'There is no GPU {device!r}: torch sees {torch.cuda.device_count()}. Use device="cpu".')
        return checked

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._after_skipping: Iterator[Batch] = iter(())

    @property
    def dataset(self) -> Pack:
        return self.pack

    @property
    def sampler(self) -> "EpochSampler":
        return EpochSampler(self._cursor)

    @property
    def batch_sampler(self) -> "EpochBatchSampler":
        return EpochBatchSampler(self)

    def collate_fn(self, samples: list[Any]) -> Batch:
        """For the DataLoader that Accelerate's `skip_first_batches` makes of this loader; see EpochBatchSampler."""
        if samples:
            raise UsageError("This loader makes its own batches. For a DataLoader, use packfmt.torch.Dataset.")
        return next(self._after_skipping)

    def _adapter_for_a_loop(self) -> Adapter:
        device = self.device
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        if not isinstance(self._adapter, TorchAdapter) or self._adapter.device != device:
            self._adapter = self._new_adapter(device)
        return self._adapter

    def _new_adapter(self, device: torch.device) -> TorchAdapter:
        return TorchAdapter(self._spec, device, self._normaliser, overlap=self._overlaps)


class EpochSampler:
    """Stands where scripts and Lightning expect a DataLoader's sampler."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)

    def __len__(self) -> int:
        return self._cursor.samples_per_epoch()


class EpochBatchSampler:
    """Stands where frameworks expect a DataLoader's batch sampler.

    To resume, Accelerate and the Hugging Face Trainer build a DataLoader from a loader's parts, and pass over the
    first lists of its batch sampler. These lists are empty, so that DataLoader reads no record itself. It calls the
    loader's `collate_fn`, which gives the loader's own batches from the first that was not passed over.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.sampler, self.batch_size, self.drop_last = loader.sampler, loader.batch_size, loader.drop_last

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        loader = self._loader
        total, passed_over = len(self), 0

        def rest() -> Generator[Batch, None, None]:
            loader._cursor.skip_to(passed_over)
            yield from loader

        loader._after_skipping = rest()
        try:
            while passed_over < total:
                yield []
                passed_over += 1
            next(loader._after_skipping, None)  # if all were passed over, this empty loop ends the epoch
        finally:
            loader._after_skipping = iter(())

"""NumPy batches as tensors: the layout, the copy to a device, and normalising."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.format.schema import Mask
from packfmt.loading.batches import Batch, Recipe
from packfmt.torch.cuda import CopyStream

Channels = float | Sequence[float] | None


@dataclass
class Pixels:
    """uint8 pictures on their way, channels last. `axes` is 3 for an image, 4 for a clip, and so on."""

    tensor: torch.Tensor
    axes: int


class Normaliser:
    """Scales to 0..1, subtracts `mean`, divides by `std`, and puts the channels first without moving them."""

    def __init__(self, dtype: torch.dtype | None, mean: Channels, std: Channels) -> None:
        if dtype is None:
            dtype = torch.uint8 if mean is None and std is None else torch.float32
        if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype == torch.uint8):
            raise UsageError(f"dtype must be torch.uint8 or a floating type such as torch.float16, not {dtype!r}.")
        if dtype == torch.uint8 and (mean is not None or std is not None):
            raise UsageError("mean and std need a floating dtype. Leave out dtype, or give torch.float32.")
        means, deviations = _channels("mean", mean, 0), _channels("std", std, 1)
        if (means > 1).any():
            raise UsageError(f"mean is {mean!r}, but pixels are scaled to 0..1 first. Divide mean and std by 255.")
        if (deviations <= 0).any():
            raise UsageError(f"std must be above 0, not {std!r}.")
        self._dtype = dtype
        self.gives_floats = dtype != torch.uint8
        self._terms = torch.tensor(np.stack([-means / deviations, 1 / (255 * deviations)]), dtype=torch.float32)
        self._placed: dict[torch.device, torch.Tensor] = {}
        self.has_seen_pixels = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_placed": {}}  # a copy in another rank must not open this rank's GPU

    def __call__(self, pixels: Pixels) -> torch.Tensor:
        tensor, self.has_seen_pixels = pixels.tensor, True
        if self.gives_floats:
            if tensor.device not in self._placed:
                self._placed[tensor.device] = self._terms.to(tensor.device)
            # Whole rows at a time: an innermost axis of 3 is several times slower.
            shift, scale = self._placed[tensor.device].repeat(1, tensor.shape[-2])
            rows = tensor.flatten(-2).to(torch.float64 if self._dtype == torch.float64 else torch.float32)
            tensor = rows.mul_(scale).add_(shift).to(self._dtype).view(tensor.shape)
        return tensor.movedim(-1, -min(pixels.axes, 4))


class Converter:
    """`start` runs on the decode threads, and `complete` in the training loop.

    With `overlap`, `start` copies to a GPU. Without it, the threads make no call to CUDA.
    """

    def __init__(self, recipe: Recipe, device: torch.device, normalise: Normaliser, *, overlap: bool) -> None:
        self._recipe, self._normalise, self.device = recipe, normalise, device
        self._stream = CopyStream(device) if overlap and device.type == "cuda" else None

    def on_stream(self) -> AbstractContextManager[Any]:
        """For all work on the GPU that `complete` must wait for."""
        return self._stream.current() if self._stream else nullcontext()

    def start(self, batch: Batch) -> Batch:
        batch = {name: self._tensors(name, value, 1) for name, value in batch.items()}
        if self.device.type == "cpu":
            has_pixels = self._recipe.needs_threads or self._normalise.gives_floats
            return _mapped(batch, self._normalised) if has_pixels else batch
        if self._stream is None:
            return batch
        with self._stream.current():
            batch = _mapped(batch, _on_tensors(self._stream.copy))
            return {**batch, "": self._stream.mark()}  # no field is called ""

    def complete(self, batch: Batch) -> Batch:
        if self.device.type == "cpu":
            return batch
        if self._stream is None:
            return _mapped(_mapped(batch, _on_tensors(lambda t: t.to(self.device))), self._normalised)
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(batch.pop(""))
        _mapped(batch, _on_tensors(lambda t: t.record_stream(stream) or t))  # or the memory would be reused too soon
        return _mapped(batch, self._normalised)

    def _normalised(self, value: Any) -> Any:
        return self._normalise(value) if isinstance(value, Pixels) else value

    def _tensors(self, name: str, value: Any, batch_axes: int) -> Any:
        if isinstance(value, list | tuple):
            return (
                [self._tensors(name, one, 0) for one in value]
                if value and not isinstance(value[0], str | bytes)
                else value
            )
        if isinstance(value, np.ma.MaskedArray):
            return self._with_nulls(name, value)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        recipe, axes = self._recipe, value.ndim - batch_axes
        if isinstance(recipe.media.get(name), Mask) and value.dtype.kind == "u":
            return torch.from_numpy(value.astype(np.int64))
        is_asked_for = self._normalise.gives_floats and not recipe.media and name in recipe.fields
        may_be_media = recipe.transform or (recipe.decode and name in recipe.media) or is_asked_for
        tensor = as_tensor(value)
        is_media = may_be_media and value.dtype == np.uint8 and axes >= 3 and value.shape[-1] == 3
        return Pixels(tensor, axes) if is_media else tensor

    def _with_nulls(self, name: str, values: Any) -> Any:
        """Floats hold a null as NaN. Other types cannot, so they come as a list with None."""
        if values.dtype.kind in "fc":
            return torch.from_numpy(values.filled(np.nan))
        if values.ndim == 1:
            return values.tolist()
        return [None if np.ma.is_masked(value) else self._tensors(name, value.data, 0) for value in values]


def use_one_core() -> None:
    """Keep torch from starting a team of threads for the calling thread, whose siblings use the other cores.

    torch.set_num_threads would also change the default for the whole process, so this asks OpenMP itself.
    """
    torch.get_num_threads()  # a thread's first call sets its count, and must not come after ours
    with suppress(AttributeError):  # a build of torch without OpenMP
        ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)


def as_tensor(array: NDArray) -> torch.Tensor:
    """Shares the array's memory, unless torch cannot."""
    return torch.from_numpy(array if array.flags.c_contiguous and array.flags.writeable else array.copy())


def _on_tensors(change: Callable[[Any], torch.Tensor]) -> Callable[[Any], Any]:
    def apply(value: Any) -> Any:
        if isinstance(value, Pixels):
            return Pixels(change(value.tensor), value.axes)
        return change(value) if isinstance(value, torch.Tensor) else value

    return apply


def _mapped(batch: Batch, change: Callable[[Any], Any]) -> Batch:
    def apply(value: Any) -> Any:
        return list(map(apply, value)) if isinstance(value, list) else change(value)

    return {name: apply(value) for name, value in batch.items()}


def _channels(name: str, value: Channels, default: float) -> NDArray:
    try:
        values = np.broadcast_to(np.asarray(default if value is None else value, np.float64).ravel(), 3)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be one number or three, not {value!r}.") from None
    return values

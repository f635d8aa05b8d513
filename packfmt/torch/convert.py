"""NumPy batches as tensors: the layout, the copy to a device, and normalising."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, warn
from packfmt.loading.recipe import Adapter, Batch, Kind, Recipe
from packfmt.torch.cuda import CopyStream

Channels = float | Sequence[float] | None

_CARRIERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass
class Pixels:
    """Pictures on their way, channels last. `axes` is 3 for an image, 4 for a clip, and so on.

    They are uint8, unless they were rendered through the Normaliser's levels.
    """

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
            tensor = self._floats(tensor) if tensor.dtype == torch.uint8 else tensor.view(self._dtype)
        return tensor.movedim(-1, -min(pixels.axes, 4))

    def levels(self) -> NDArray | None:
        """What each value of each channel becomes, as integers with the same bits, since NumPy lacks bfloat16."""
        if not (carrier := _CARRIERS.get(self._dtype.itemsize)):
            return None
        ramp = torch.arange(256, dtype=torch.uint8, device="cpu")[:, None].repeat(1, 3)
        return self._floats(ramp).T.contiguous().view(carrier).numpy()

    def _floats(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device not in self._placed:
            self._placed[tensor.device] = self._terms.to(tensor.device)
        # Whole rows at a time: an innermost axis of 3 is several times slower.
        shift, scale = self._placed[tensor.device].repeat(1, tensor.shape[-2])
        rows = tensor.flatten(-2).to(torch.float64 if self._dtype == torch.float64 else torch.float32)
        return rows.mul_(scale).add_(shift).to(self._dtype).view(tensor.shape)


class TorchAdapter(Adapter):
    """With `overlap`, the threads copy batches to a GPU. Without it, they make no call to CUDA."""

    def __init__(self, recipe: Recipe, device: torch.device, normalise: Normaliser, *, overlap: bool) -> None:
        super().__init__(recipe)
        self._normalise, self.device = normalise, device
        self._stream = CopyStream(device) if overlap and device.type == "cuda" else None
        self._has_checked = False
        self._levels = normalise.levels() if device.type == "cpu" and core.kernels else None

    def levels(self, name: str) -> NDArray | None:
        is_plain = self.recipe.kind(name) is Kind.PIXELS and name not in self.recipe.selection.nullable
        return self._levels if is_plain else None

    def allocate(self, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        if not self._stream or self.recipe.kind(name) is not Kind.PIXELS:
            return super().allocate(name, shape, dtype)
        with self._stream.current():
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()

    def prepare_thread(self) -> None:
        use_one_core()

    def start(self, batch: Batch) -> Batch:
        batch = {name: self._tensors(name, value, 1) for name, value in batch.items()}
        if self.device.type == "cpu":
            has_pixels = self.recipe.needs_threads or self._normalise.gives_floats
            return _mapped(batch, self._normalised) if has_pixels else batch
        if self._stream is None:
            return batch
        with self._stream.current():
            copies = _mapped(batch, _on_tensors(self._stream.copy))
            self._stream.wait()
        return copies

    def complete(self, batch: Batch) -> Batch:
        if self._stream:
            stream = torch.cuda.current_stream(self.device)
            _mapped(batch, _on_tensors(lambda t: t.record_stream(stream) or t))  # or it would be reused too soon
        if self.device.type != "cpu":
            batch = _mapped(_mapped(batch, _on_tensors(lambda t: t.to(self.device))), self._normalised)
        if not self._has_checked and self._normalise.gives_floats and not self._normalise.has_seen_pixels:
            warn(
                "dtype, mean and std found nothing to act on. They apply to decoded pictures, which a transform "
                "must return as uint8 [H, W, 3]. Return those, or leave the three arguments out."
            )
        self._has_checked = True
        return batch

    def _normalised(self, value: Any) -> Any:
        return self._normalise(value) if isinstance(value, Pixels) else value

    def _tensors(self, name: str, value: Any, batch_axes: int) -> Any:
        if isinstance(value, list | tuple):
            return value if _is_text(value) else [self._tensors(name, one, 0) for one in value]
        if isinstance(value, np.ma.MaskedArray):
            return self._with_nulls(name, value)
        kind = self.recipe.kind(name)
        if kind is Kind.PIXELS and value is not None:
            return Pixels(value if isinstance(value, torch.Tensor) else as_tensor(value), value.ndim - batch_axes)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        if kind is Kind.MASK and value.dtype.kind == "u":
            return torch.from_numpy(value.astype(np.int64))
        may_be_pixels = kind is Kind.UNKNOWN or (kind is Kind.ARRAY and self._normalise.gives_floats)
        if may_be_pixels and value.dtype == np.uint8 and value.ndim - batch_axes >= 3 and value.shape[-1] == 3:
            return Pixels(as_tensor(value), value.ndim - batch_axes)
        return as_tensor(value)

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


def _is_text(values: Sequence[Any]) -> bool:
    return not values or isinstance(values[0], str | bytes)


def _mapped(batch: Batch, change: Callable[[Any], Any]) -> Batch:
    def apply(value: Any) -> Any:
        if not isinstance(value, list):
            return change(value)
        return value if _is_text(value) else list(map(apply, value))

    return {name: apply(value) for name, value in batch.items()}


def _channels(name: str, value: Channels, default: float) -> NDArray:
    try:
        values = np.broadcast_to(np.asarray(default if value is None else value, np.float64).ravel(), 3)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be one number or three, not {value!r}.") from None
    return values

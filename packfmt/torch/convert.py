"""NumPy batches as tensors: the layout, the copy to a device, and normalising."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from packfmt.base.arrays import NDArray
from packfmt.base.bfloat16 import BFLOAT16, as_buffer, kind_of
from packfmt.base.errors import UsageError
from packfmt.loading.batch.normalising import ByField, Normaliser, NormalisingAdapter
from packfmt.loading.batch.spec import Batch, BatchSpec, Kind

_CARRIERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def float_type(dtype: Any, mean: ByField, std: ByField) -> torch.dtype | None:
    """None for uint8."""
    if dtype is None:
        return None if mean is None and std is None else torch.float32
    if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype == torch.uint8):
        raise UsageError(f"dtype must be torch.uint8 or a floating type such as torch.float16, not {dtype!r}.")
    return None if dtype == torch.uint8 else dtype


def _scaled(tensor: torch.Tensor, terms: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    # Whole rows at a time: an innermost axis of 3 is several times slower.
    shift, scale = terms.repeat(1, tensor.shape[-2])
    rows = tensor.flatten(-2).to(torch.float64 if dtype == torch.float64 else torch.float32, copy=True)
    return rows.mul_(scale).add_(shift).to(dtype).view(tensor.shape)


@dataclass
class Pixels:
    """Images on their way, channels last. `name` is that of their field, or a transform's own key."""

    tensor: torch.Tensor
    name: str
    axes: int
    """The last axes, before which the channels go: 3 for an image and 4 for a clip."""


class TorchAdapter(NormalisingAdapter):
    """With `overlap`, the threads copy batches to a GPU. Without it, they make no call to CUDA."""

    def __init__(self, spec: BatchSpec, device: torch.device, normaliser: Normaliser, *, overlap: bool) -> None:
        super().__init__(spec, normaliser, in_the_core=device.type == "cpu")
        self.device = device
        self._stream = _copy_stream(device) if overlap and device.type == "cuda" else None
        self._placed_terms: dict[tuple[bytes, torch.device], torch.Tensor] = {}

    def allocate(self, key: str, shape: tuple[int, ...], dtype: Any) -> Any:
        if self.spec.kind(key) is Kind.MASK and not self.spec.transform:
            dtype = np.int64
        if not self._stream or self.spec.kind(key) is not Kind.PIXELS:
            return super().allocate(key, shape, dtype)
        with on_stream(self._stream):
            return torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    def prepare_thread(self) -> None:
        """Keep torch from starting a team for this thread. torch.set_num_threads would change the whole process."""
        torch.get_num_threads()  # a thread's first call sets its count, and must not come after ours
        with suppress(AttributeError):  # a build of torch without OpenMP
            ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)

    def start(self, batch: Batch) -> Batch:
        batch = {key: self._tensors(key, value, 1) for key, value in batch.items()}
        if self.device.type == "cpu":
            has_pixels = self.spec.needs_threads or self._normaliser.gives_floats
            return _mapped(batch, self._normalised) if has_pixels else batch
        if self._stream is None:
            return batch
        with on_stream(self._stream):
            copies = _mapped(batch, _on_tensors(lambda t: t.to(self.device, non_blocking=True)))
            self._stream.record_event().synchronize()  # the sources may then be freed, and any stream use the copies
        return copies

    def complete(self, batch: Batch) -> Batch:
        if self._stream:
            stream = torch.cuda.current_stream(self.device)
            _mapped(batch, _on_tensors(lambda t: t.record_stream(stream) or t))  # or it would be reused too soon
        if self.device.type != "cpu":
            batch = _mapped(_mapped(batch, _on_tensors(self._on_the_device)), self._normalised)
        return super().complete(batch)

    def _table_of(self, terms: NDArray) -> NDArray | None:
        dtype = self._normaliser.dtype
        if dtype.itemsize not in _CARRIERS:
            return None
        ramp = torch.arange(256, dtype=torch.uint8, device="cpu")[:, None].repeat(1, terms.shape[1])
        return _scaled(ramp, torch.from_numpy(terms), dtype).T.contiguous().view(_CARRIERS[dtype.itemsize]).numpy()

    def _on_the_device(self, tensor: torch.Tensor) -> torch.Tensor:
        """Apple's GPUs have no float64, which `to_source` is."""
        return tensor if self.device.type == "mps" and tensor.dtype == torch.float64 else tensor.to(self.device)

    def _normalised(self, value: Any) -> Any:
        """The channels go first without being moved."""
        if not isinstance(value, Pixels):
            return value
        tensor, has_lookup_table = value.tensor, self.lookup_table(value.name) is not None
        is_bytes = has_lookup_table or tensor.dtype == torch.uint8
        terms, dtype = self._terms(value.name, tensor.shape[-1], is_bytes=is_bytes), self._normaliser.dtype
        if terms is not None:
            tensor = (
                tensor.view(dtype) if has_lookup_table else _scaled(tensor, self._placed(terms, tensor.device), dtype)
            )
            self._scaled.add(value.name)
        return tensor.movedim(-1, -value.axes)

    def _placed(self, terms: NDArray, device: torch.device) -> torch.Tensor:
        """Once, since a copy to a GPU would wait for its stream."""
        key = terms.tobytes(), device
        if key not in self._placed_terms:
            self._placed_terms[key] = torch.from_numpy(terms).to(device)
        return self._placed_terms[key]

    def _tensors(self, key: str, value: Any, batch_axes: int) -> Any:
        if isinstance(value, list | tuple):
            return value if _is_text(value) else [self._tensors(key, one, 0) for one in value]
        if isinstance(value, np.ma.MaskedArray):
            return self._with_nulls(key, value)
        kind = self.spec.kind(key)
        if kind is Kind.PIXELS and value is not None:
            return self._pixels(key, value, batch_axes)
        if not isinstance(value, np.ndarray) or kind_of(value.dtype) not in "biufc":
            return value
        if kind is Kind.MASK and value.dtype.kind in "iu":
            return as_tensor(value.astype(np.int64, copy=False))
        return self._pixels(key, value, batch_axes) if self._is_image(key, value, batch_axes) else as_tensor(value)

    def _pixels(self, key: str, value: Any, batch_axes: int) -> Pixels:
        name = self.spec.field_of.get(key, key)
        is_view_of_image = self.spec.views and name in self.spec.media and not self.spec.media[name].has_frames
        axes = 3 if is_view_of_image else min(value.ndim - batch_axes, 4)
        return Pixels(value if isinstance(value, torch.Tensor) else as_tensor(value), name, axes)

    def _with_nulls(self, key: str, values: Any) -> Any:
        """Floats hold a null as NaN. Other types cannot, so they come as a list with None."""
        if kind_of(values.dtype) in "fc":
            return from_numpy(values.filled(np.nan))
        if values.ndim == 1:
            return values.tolist()
        return [None if np.ma.is_masked(value) else self._tensors(key, value.data, 0) for value in values]


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One serves all loaders and epochs, since torch reuses memory only on the stream that first had it."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


@contextmanager
def on_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    if stream is None:
        yield
        return
    # A new thread is on GPU 0. Leaving a stream goes back to the thread's device, and would open a context there.
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


def as_tensor(array: NDArray) -> torch.Tensor:
    """Shares the array's memory, unless torch cannot."""
    return from_numpy(array if array.flags.c_contiguous and array.flags.writeable else array.copy())


def from_numpy(array: NDArray) -> torch.Tensor:
    """Like torch's, which refuses bfloat16."""
    tensor = torch.from_numpy(as_buffer(array))
    return tensor.view(torch.bfloat16) if array.dtype == BFLOAT16 else tensor


def _on_tensors(change: Callable[[Any], torch.Tensor]) -> Callable[[Any], Any]:
    def apply(value: Any) -> Any:
        if isinstance(value, Pixels):
            return Pixels(change(value.tensor), value.name, value.axes)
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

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
from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.spec import Batch, BatchSpec, Kind
from packfmt.torch.cuda import CopyStream
from packfmt.torch.normalising import Normaliser, Scaling


@dataclass
class Pixels:
    """Images on their way, channels last. `name` is that of their field, or a transform's own key."""

    tensor: torch.Tensor
    name: str
    axes: int
    """The last axes, before which the channels go: 3 for an image and 4 for a clip."""


class TorchAdapter(Adapter):
    """With `overlap`, the threads copy batches to a GPU. Without it, they make no call to CUDA."""

    def __init__(self, spec: BatchSpec, device: torch.device, normaliser: Normaliser, *, overlap: bool) -> None:
        super().__init__(spec)
        self._normaliser, self.device = normaliser, device
        self._stream = CopyStream(device) if overlap and device.type == "cuda" else None
        self._scalings: dict[tuple[str, int, bool], Scaling | None] = {}
        self._first = normaliser.in_place_of_rgb(spec)
        self._scaled: set[str] = set()
        self._has_checked = False
        self._lookup_table: dict[str, NDArray | None] = {}
        for name, field in spec.media.items():
            is_plain = spec.decode and not spec.transform and name not in spec.selection.nullable
            if is_plain and device.type == "cpu" and core.kernels and field.dtype == "uint8" and not field.holds_ids:
                scaling = self._scaling(name, field.channels, is_bytes=True)
                self._lookup_table[name] = scaling.lookup_table() if scaling else None

    def lookup_table(self, name: str) -> NDArray | None:
        return self._lookup_table.get(name)

    def allocate(self, key: str, shape: tuple[int, ...], dtype: Any) -> Any:
        if not self._stream or self.spec.kind(key) is not Kind.PIXELS:
            return super().allocate(key, shape, dtype)
        with self._stream.current():
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()

    def prepare_thread(self) -> None:
        use_one_core()

    def start(self, batch: Batch) -> Batch:
        batch = {key: self._tensors(key, value, 1) for key, value in batch.items()}
        if self.device.type == "cpu":
            has_pixels = self.spec.needs_threads or self._normaliser.gives_floats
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
        if not self._has_checked and self._normaliser.gives_floats:
            self._check_used()
        self._has_checked = True
        return batch

    def _check_used(self) -> None:
        if unused := sorted(self._normaliser.names - self._scaled):
            raise UsageError(
                f"mean and std find nothing to act on under {some_of(unused)}. "
                "Return images [H, W, C] there, or leave out those names."
            )
        if not self._scaled:
            raise UsageError(
                "dtype, mean and std find nothing to act on. They apply to decoded images of uint8, and to "
                "others as dicts by field. Have the transform return uint8 [H, W, C], or leave them out."
            )

    def _scaling(self, name: str, channels: int, *, is_bytes: bool) -> Scaling | None:
        if (name, channels, is_bytes) not in self._scalings:
            scaling = self._normaliser.scaling(name, channels, is_bytes=is_bytes, is_first=name == self._first)
            self._scalings[name, channels, is_bytes] = scaling
        return self._scalings[name, channels, is_bytes]

    def _normalised(self, value: Any) -> Any:
        """The channels go first without being moved."""
        if not isinstance(value, Pixels):
            return value
        tensor, has_lookup_table = value.tensor, self.lookup_table(value.name) is not None
        is_bytes = has_lookup_table or tensor.dtype == torch.uint8
        if scaling := self._scaling(value.name, tensor.shape[-1], is_bytes=is_bytes):
            tensor = tensor.view(scaling.dtype) if has_lookup_table else scaling(tensor)
            self._scaled.add(value.name)
        return tensor.movedim(-1, -value.axes)

    def _tensors(self, key: str, value: Any, batch_axes: int) -> Any:
        if isinstance(value, list | tuple):
            return value if _is_text(value) else [self._tensors(key, one, 0) for one in value]
        if isinstance(value, np.ma.MaskedArray):
            return self._with_nulls(key, value)
        kind = self.spec.kind(key)
        if kind is Kind.PIXELS and value is not None:
            return self._pixels(key, value, batch_axes)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        if kind is Kind.MASK and value.dtype.kind in "iu":
            return torch.from_numpy(value.astype(np.int64))
        channels = value.shape[-1] if value.ndim - batch_axes >= 3 else None
        may_be_rgb = kind is Kind.UNKNOWN or (kind is Kind.ARRAY and self._normaliser.gives_floats)
        if (may_be_rgb and value.dtype == np.uint8 and channels == 3) or (
            kind is Kind.OTHER_PIXELS and channels in (1, 3)
        ):
            return self._pixels(key, value, batch_axes)
        return as_tensor(value)

    def _pixels(self, key: str, value: Any, batch_axes: int) -> Pixels:
        name = self.spec.field_of.get(key, key)
        is_view_of_image = self.spec.views and name in self.spec.media and not self.spec.media[name].has_frames
        axes = 3 if is_view_of_image else min(value.ndim - batch_axes, 4)
        return Pixels(value if isinstance(value, torch.Tensor) else as_tensor(value), name, axes)

    def _with_nulls(self, key: str, values: Any) -> Any:
        """Floats hold a null as NaN. Other types cannot, so they come as a list with None."""
        if values.dtype.kind in "fc":
            return torch.from_numpy(values.filled(np.nan))
        if values.ndim == 1:
            return values.tolist()
        return [None if np.ma.is_masked(value) else self._tensors(key, value.data, 0) for value in values]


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

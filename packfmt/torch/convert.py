"""NumPy batches as tensors: the layout, the copy to a device, and normalising."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.bfloat16 import BFLOAT16, as_buffer, kind_of
from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.fields.image import as_raw_image
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.spec import Batch, BatchSpec, Kind

Channels = float | Sequence[float] | None
ByField = Channels | Mapping[str, Channels]

_CARRIERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Scaling:
    """Divides one kind of image by its white, subtracts the means and divides by the deviations."""

    def __init__(self, dtype: torch.dtype, means: NDArray, deviations: NDArray, white: int) -> None:
        self.dtype = dtype
        self._terms = torch.tensor(np.stack([-means / deviations, 1 / (white * deviations)]), dtype=torch.float32)
        self._placed: dict[torch.device, torch.Tensor] = {}

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device not in self._placed:
            self._placed[tensor.device] = self._terms.to(tensor.device)
        # Whole rows at a time: an innermost axis of 3 is several times slower.
        shift, scale = self._placed[tensor.device].repeat(1, tensor.shape[-2])
        rows = tensor.flatten(-2).to(torch.float64 if self.dtype == torch.float64 else torch.float32, copy=True)
        return rows.mul_(scale).add_(shift).to(self.dtype).view(tensor.shape)

    def lookup_table(self) -> NDArray | None:
        """What each byte of each channel becomes, as integers with the same bits, since NumPy lacks bfloat16."""
        carrier = _CARRIERS.get(self.dtype.itemsize)
        if carrier is None:
            return None
        ramp = torch.arange(256, dtype=torch.uint8, device="cpu")[:, None].repeat(1, self._terms.shape[1])
        return self(ramp).T.contiguous().view(carrier).numpy()


class Normaliser:
    """`dtype`, `mean` and `std` act on all images of uint8 RGB, or else on the first one. Others need dicts."""

    def __init__(self, dtype: torch.dtype | None, mean: ByField, std: ByField) -> None:
        if dtype is None:
            dtype = torch.uint8 if mean is None and std is None else torch.float32
        if not isinstance(dtype, torch.dtype) or not (dtype.is_floating_point or dtype == torch.uint8):
            raise UsageError(f"dtype must be torch.uint8 or a floating type such as torch.float16, not {dtype!r}.")
        if dtype == torch.uint8 and (mean is not None or std is not None):
            raise UsageError("mean and std need a floating dtype. Leave out dtype, or give torch.float32.")
        if len({isinstance(given, Mapping) for given in (mean, std) if given is not None}) > 1:
            raise UsageError("Give both mean and std as dicts by field, or neither.")
        self._dtype, self._mean, self._std = dtype, mean, std
        self.gives_floats = dtype != torch.uint8
        self.names = {name for given in (mean, std) if isinstance(given, Mapping) for name in given}
        lengths = [
            np.size(given) for given in (mean, std) if isinstance(given, list | tuple | np.ndarray | torch.Tensor)
        ]
        self.scaling("", max(lengths, default=3), is_bytes=True, first="" if self.gives_floats else None)

    def check(self, spec: BatchSpec) -> None:
        """A transform may return any key, so with one the names are checked at the first batch."""
        images = {name: field for name, field in spec.media.items() if not field.holds_ids}
        known = [name for name in spec.fields if name in images or as_raw_image(spec.selection.schema[name])]
        unknown = sorted(self.names.difference(known), key=str)
        if unknown and not spec.transform:
            raise UsageError(f"mean and std name {some_of(unknown)}. Name the fields of images: {some_of(known)}.")
        first = self.in_place_of_rgb(spec)
        for name, field in images.items():
            scaling = self.scaling(name, field.channels, is_bytes=field.dtype == "uint8", first=first)
            if name == first and not spec.transform and (field.dtype in ("uint16", "int16") or not scaling):
                raise UsageError(
                    f"The image {name!r} is {field.dtype}, so dtype, mean and std do not know its unit. "
                    f"Give dicts by field in that unit, as in mean={{{name!r}: 2000}}, std={{{name!r}: 500}}."
                )

    def in_place_of_rgb(self, spec: BatchSpec) -> str | None:
        """The first image, if none is uint8 RGB and no dict says which to act on."""
        if not self.gives_floats or self.names or any(field.is_rgb for field in spec.media.values()):
            return None
        return spec.primary

    def scaling(self, name: str, channels: int, *, is_bytes: bool, first: str | None = None) -> Scaling | None:
        """Bytes are scaled to 0..1 first. Values of more bits keep their own unit."""
        is_only_cast = self._mean is None and self._std is None
        is_usual = self.gives_floats and is_bytes and channels == 3
        if not (name in self.names or is_usual or (name == first and (is_bytes or is_only_cast))):
            return None
        mean, std = (given.get(name) if isinstance(given, Mapping) else given for given in (self._mean, self._std))
        means, deviations = _channels("mean", mean, 0, channels), _channels("std", std, 1, channels)
        if is_bytes and (means > 1).any():
            raise UsageError(f"mean is {mean!r}, but pixels are scaled to 0..1 first. Divide mean and std by 255.")
        if (deviations <= 0).any():
            raise UsageError(f"std must be above 0, not {std!r}.")
        return Scaling(self._dtype, means, deviations, 255 if is_bytes else 1)


def _channels(name: str, value: Channels, default: float, count: int) -> NDArray:
    try:
        return np.broadcast_to(np.asarray(default if value is None else value, np.float64).ravel(), count)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be one number{f' or {count}' if count > 1 else ''}, not {value!r}.") from None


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
        self._stream = _copy_stream(device) if overlap and device.type == "cuda" else None
        self._scaling = cache(partial(normaliser.scaling, first=normaliser.in_place_of_rgb(spec)))
        self._scaled: set[str] = set()
        self._lookup_table: dict[str, NDArray | None] = {}
        for name, field in spec.media.items():
            is_plain = spec.decode and not spec.transform and name not in spec.selection.nullable
            if is_plain and device.type == "cpu" and core.kernels and field.holds_colours:
                scaling = self._scaling(name, field.channels, is_bytes=True)
                self._lookup_table[name] = scaling.lookup_table() if scaling else None

    def lookup_table(self, name: str) -> NDArray | None:
        return self._lookup_table.get(name)

    def allocate(self, key: str, shape: tuple[int, ...], dtype: Any) -> Any:
        if self.spec.kind(key) is Kind.MASK and not self.spec.transform:
            dtype = np.int64
        if not self._stream or self.spec.kind(key) is not Kind.PIXELS:
            return super().allocate(key, shape, dtype)
        with on_stream(self._stream):
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()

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
        if self._normaliser.gives_floats:
            self._check_used()
        return batch

    def _on_the_device(self, tensor: torch.Tensor) -> torch.Tensor:
        """Apple's GPUs have no float64, which `to_source` is."""
        return tensor if self.device.type == "mps" and tensor.dtype == torch.float64 else tensor.to(self.device)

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
        if not isinstance(value, np.ndarray) or kind_of(value.dtype) not in "biufc":
            return value
        if kind is Kind.MASK and value.dtype.kind in "iu":
            return as_tensor(value.astype(np.int64, copy=False))
        channels = value.shape[-1] if value.ndim - batch_axes >= 3 else None
        is_transformed = kind is Kind.UNKNOWN and self.added_keys.is_image(key)
        may_be_rgb = is_transformed or (kind is Kind.ARRAY and self._normaliser.gives_floats)
        if may_be_rgb and value.dtype == np.uint8 and channels == 3:
            return self._pixels(key, value, batch_axes)
        if kind is Kind.OTHER_PIXELS and channels in (1, 3, self.spec.media[self.spec.field_of[key]].channels):
            return self._pixels(key, value, batch_axes)
        return as_tensor(value)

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

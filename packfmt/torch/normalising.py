"""`dtype`, `mean` and `std`: which images become floats, and how."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.fields.image import as_raw_image
from packfmt.loading.batch.spec import BatchSpec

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
    """Acts on all images of uint8 RGB, or else on the first one. Others need dicts that name them."""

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
        self.scaling("", 3, is_bytes=True)

    def check(self, spec: BatchSpec) -> None:
        """A transform may return any key, so with one the names are checked at the first batch."""
        images = {name: field for name, field in spec.media.items() if not field.holds_ids}
        known = [name for name in spec.fields if name in images or as_raw_image(spec.selection.schema[name])]
        unknown = sorted(self.names.difference(known), key=str)
        if unknown and not spec.transform:
            raise UsageError(f"mean and std name {some_of(unknown)}. Name the fields of images: {some_of(known)}.")
        first = self.in_place_of_rgb(spec)
        for name, field in images.items():
            scaling = self.scaling(name, field.channels, is_bytes=field.dtype == "uint8", is_first=name == first)
            if name == first and not spec.transform and (field.dtype == "uint16" or not scaling):
                raise UsageError(
                    f"The image {name!r} is {field.dtype}, so dtype, mean and std do not know its unit. "
                    f"Give dicts by field in that unit, as in mean={{{name!r}: 2000}}, std={{{name!r}: 500}}."
                )

    def in_place_of_rgb(self, spec: BatchSpec) -> str | None:
        """The first image, if none is uint8 RGB and no dict says which to act on."""
        if not self.gives_floats or self.names or any(field.is_rgb for field in spec.media.values()):
            return None
        return spec.primary

    def scaling(self, name: str, channels: int, *, is_bytes: bool, is_first: bool = False) -> Scaling | None:
        """Bytes are scaled to 0..1 first. Values of more bits keep their own unit."""
        is_only_cast = self._mean is None and self._std is None
        is_usual = self.gives_floats and is_bytes and channels == 3
        if not (name in self.names or is_usual or (is_first and (is_bytes or is_only_cast))):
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
        raise UsageError(f"{name} must be one number{' or three' if count == 3 else ''}, not {value!r}.") from None

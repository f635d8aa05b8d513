"""`dtype`, `mean` and `std`: which images they act on, and doing that for NumPy."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray
from packfmt.base.bfloat16 import BFLOAT16, kind_of
from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.fields.image import as_raw_image
from packfmt.loading.batch.adapter import Adapter
from packfmt.loading.batch.spec import Batch, BatchSpec, Kind

Channels = float | Sequence[float] | None
ByField = Channels | Mapping[str, Channels]


class Normaliser:
    """`dtype`, `mean` and `std` act on all images of uint8 RGB, or else on the first one. Others need dicts."""

    def __init__(self, dtype: Any, mean: ByField, std: ByField) -> None:
        """`dtype` is a floating type of NumPy or of torch, or None to leave all images as they are."""
        if dtype is None and (mean is not None or std is not None):
            raise UsageError("mean and std need a floating dtype. Leave out dtype, or give float32.")
        if len({isinstance(given, Mapping) for given in (mean, std) if given is not None}) > 1:
            raise UsageError("Give both mean and std as dicts by field, or neither.")
        self.dtype, self._mean, self._std = dtype, mean, std
        self.gives_floats = dtype is not None
        self.names = {name for given in (mean, std) if isinstance(given, Mapping) for name in given}
        lengths = [np.asarray(one, object).size for one in (mean, std) if one is not None and not self.names]
        self.terms("", max(lengths, default=3), is_bytes=True, first="" if self.gives_floats else None)

    def check(self, spec: BatchSpec) -> None:
        """A transform may return any key, so with one the names are checked at the first batch."""
        images = {name: field for name, field in spec.media.items() if not field.holds_ids}
        known = [name for name in spec.fields if name in images or as_raw_image(spec.selection.schema[name])]
        unknown = sorted(self.names.difference(known), key=str)
        if unknown and not spec.transform:
            raise UsageError(f"mean and std name {some_of(unknown)}. Name the fields of images: {some_of(known)}.")
        first = self.in_place_of_rgb(spec)
        for name, field in images.items():
            terms = self.terms(name, field.channels, is_bytes=field.dtype == "uint8", first=first)
            if name == first and not spec.transform and (field.dtype in ("uint16", "int16") or terms is None):
                raise UsageError(
                    f"The image {name!r} is {field.dtype}, so dtype, mean and std do not know its unit. "
                    f"Give dicts by field in that unit, as in mean={{{name!r}: 2000}}, std={{{name!r}: 500}}."
                )

    def in_place_of_rgb(self, spec: BatchSpec) -> str | None:
        """The first image, if none is uint8 RGB and no dict says which to act on."""
        if not self.gives_floats or self.names or any(field.is_rgb for field in spec.media.values()):
            return None
        return spec.primary

    def terms(self, name: str, channels: int, *, is_bytes: bool, first: str | None = None) -> NDArray | None:
        """A shift and a scale for each channel. Bytes are scaled to 0..1 first, and other values keep their unit."""
        is_only_cast = self._mean is None and self._std is None
        is_usual = self.gives_floats and is_bytes and channels == 3
        if not (name in self.names or is_usual or (name == first and (is_bytes or is_only_cast))):
            return None
        mean, std = (given.get(name) if isinstance(given, Mapping) else given for given in (self._mean, self._std))
        means, deviations = _channels("mean", mean, 0, channels), _channels("std", std, 1, channels)
        if not np.isfinite([means, deviations]).all():
            raise UsageError(f"mean and std must be finite numbers, not {mean!r} and {std!r}.")
        if is_bytes and (means > 1).any():
            raise UsageError(f"mean is {mean!r}, but pixels are scaled to 0..1 first. Divide mean and std by 255.")
        if (deviations <= 0).any():
            raise UsageError(f"std must be above 0, not {std!r}.")
        return np.array([-means / deviations, 1 / ((255 if is_bytes else 1) * deviations)], np.float32)


def _channels(name: str, value: Channels, default: float, count: int) -> NDArray:
    try:
        return np.broadcast_to(np.asarray(default if value is None else value, np.float64).ravel(), count)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be one number{f' or {count}' if count > 1 else ''}, not {value!r}.") from None


def float_type(dtype: Any, mean: ByField, std: ByField) -> "np.dtype[Any] | None":
    """None for uint8."""
    try:
        found = BFLOAT16 if dtype == "bfloat16" else np.dtype(np.float32 if dtype is None else dtype)
    except (TypeError, ValueError):
        found = np.dtype(object)
    if found != np.uint8 and kind_of(found) != "f":
        raise UsageError(f"dtype must be uint8 or a floating type such as float16, not {dtype!r}.")
    return None if found == np.uint8 or (dtype is None and mean is None and std is None) else found


class NormalisingAdapter(Adapter):
    """With `in_the_core`, pixels are normalised as they are rendered, where nothing else needs them as bytes."""

    def __init__(self, spec: BatchSpec, normaliser: Normaliser, *, in_the_core: bool = True) -> None:
        super().__init__(spec)
        self._normaliser = normaliser
        self._terms = cache(partial(normaliser.terms, first=normaliser.in_place_of_rgb(spec)))
        self._scaled: set[str] = set()
        self._lookup_tables: dict[str, NDArray | None] = {}
        for name, field in spec.media.items():
            is_plain = spec.decode and not spec.transform and name not in spec.selection.nullable
            if is_plain and in_the_core and core.kernels and field.holds_colours:
                terms = self._terms(name, field.channels, is_bytes=True)
                self._lookup_tables[name] = None if terms is None else self._table_of(terms)

    def lookup_table(self, name: str) -> NDArray | None:
        return self._lookup_tables.get(name)

    def start(self, batch: Batch) -> Batch:
        return {key: self._arrays(key, value, 1) for key, value in batch.items()}

    def complete(self, batch: Batch) -> Batch:
        if self._normaliser.gives_floats:
            self._check_used()
        return batch

    def _table_of(self, terms: NDArray) -> NDArray | None:
        """What each byte of each channel becomes, as integers with the same bits."""
        table = _scaled(np.arange(256)[:, None], terms, self._normaliser.dtype).T.copy()
        return table.view(f"i{table.itemsize}") if table.itemsize in (2, 4, 8) else None

    def _is_image(self, key: str, value: NDArray, batch_axes: int) -> bool:
        kind = self.spec.kind(key)
        channels = value.shape[-1] if value.ndim - batch_axes >= 3 else None
        if kind is Kind.OTHER_PIXELS:
            return channels in (1, 3, self.spec.media[self.spec.field_of[key]].channels)
        is_transformed = kind is Kind.UNKNOWN and self.added_keys.is_image(key)
        may_be_rgb = is_transformed or (kind is Kind.ARRAY and self._normaliser.gives_floats)
        return kind is Kind.PIXELS or (may_be_rgb and value.dtype == np.uint8 and channels == 3)

    def _arrays(self, key: str, value: Any, batch_axes: int) -> Any:
        if isinstance(value, list):
            return [self._arrays(key, one, 0) for one in value]
        if not isinstance(value, np.ndarray) or not self._is_image(key, value, batch_axes):
            return value
        name, dtype = self.spec.field_of.get(key, key), self._normaliser.dtype
        is_done = self.lookup_table(name) is not None
        terms = self._terms(name, value.shape[-1], is_bytes=is_done or value.dtype == np.uint8)
        if terms is None:
            return value
        self._scaled.add(name)
        return value.view(dtype) if is_done else _scaled(value, terms, dtype)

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


def _scaled(pixels: NDArray, terms: NDArray, dtype: "np.dtype[Any]") -> NDArray:
    shift, scale = terms
    result: NDArray = pixels.astype(np.float64 if dtype == np.float64 else np.float32) * scale + shift
    return result.astype(dtype, copy=False)

"""The keys that a transform adds. Each keeps the form that it has in the loader's first batch, in all later ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import stacked
from packfmt.base.errors import UsageError
from packfmt.loading.batch.spec import Batch, BatchSpec


@dataclass(frozen=True)
class Added:
    """Each sample's value under such a key, until its form is known."""

    values: list[Any]


class Form(NamedTuple):
    is_stacked: bool
    is_image: bool


class AddedKeys:
    """Only the training loop learns forms, so that they do not depend on which thread is first."""

    def __init__(self, spec: BatchSpec) -> None:
        self._coordinates = [key for key, name in spec.field_of.items() if name in spec.coordinates]
        self._forms: dict[str, Form] = {}

    def is_image(self, key: str) -> bool:
        """For a value that looks like one."""
        return key not in self._forms or self._forms[key].is_image

    def are_known(self, batch: Batch) -> bool:
        return all(key in self._forms for key, value in batch.items() if isinstance(value, Added))

    def learn(self, batch: Batch) -> None:
        row_counts = [_lengths(batch[key]) for key in self._coordinates if isinstance(batch.get(key), list)]
        for key, added in batch.items():
            if isinstance(added, Added) and key not in self._forms:
                is_image = _may_be_images(added.values) and "mask" not in str(key).lower()
                has_a_row_for_each_box = _lengths(added.values) in row_counts
                may_vary = has_a_row_for_each_box or 0 in _lengths(added.values)
                is_stacked = not may_vary and not isinstance(stacked(added.values), list)
                self._forms[key] = Form(is_stacked, is_image)

    def collated(self, batch: Batch) -> Batch:
        return {
            key: self._collated(key, value.values) if isinstance(value, Added) else value
            for key, value in batch.items()
        }

    def _collated(self, key: str, values: list[Any]) -> Any:
        form = self._forms[key]
        if form.is_image and not _may_be_images(values):
            raise UsageError(
                f"The transform's {key!r} was an image of uint8 [H, W, 3] in the first batch, and is none now. "
                "If it is no image, return it with another dtype or with that axis first."
            )
        value = stacked(values) if form.is_stacked else values
        if form.is_stacked and isinstance(value, list):
            raise UsageError(
                f"The transform's {key!r} was stacked in the first batch, and now differs between samples. "
                "Give it one shape, or return it inside a list, which is never stacked."
            )
        return value


def _may_be_images(value: Any) -> bool:
    """Whether all in it that could be images, which is uint8 with three axes or more, has three channels."""
    if isinstance(value, list | tuple):
        return all(map(_may_be_images, value))
    could_be = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim > 2
    return not could_be or value.shape[-1] == 3


def _lengths(values: Sequence[Any]) -> list[int]:
    return [len(value) if getattr(value, "ndim", 0) or isinstance(value, list) else -1 for value in values]

"""What a batch is to hold."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from packfmt.base.errors import UsageError
from packfmt.fields.image import as_raw_image
from packfmt.fields.schema import primary_of
from packfmt.format.read_plan import PixelShapes
from packfmt.reading.selection import Selection
from packfmt.transforms.clips import ClipChoice
from packfmt.transforms.crops import Crop
from packfmt.transforms.ops import Augmentation
from packfmt.transforms.views import View

_SMALL_PIXELS = 64 * 64

Batch = dict[str, Any]
Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


class Kind(Enum):
    """What a value of a batch is."""

    PIXELS = auto()
    """Images of uint8 RGB."""
    OTHER_PIXELS = auto()
    """Images of any other channels or dtype."""
    MASK = auto()
    ARRAY = auto()
    """An array field of a batch that has no images. It may hold pixels."""
    PLAIN = auto()
    UNKNOWN = auto()
    """What a transform returned."""


class ViewSpec(NamedTuple):
    """A view, or the loader's own crop and augment, which have no name."""

    name: str | None
    crop: Crop | None
    augment: tuple[Augmentation, ...]
    count_of_each: int = 1
    """The length of the axis V."""


@dataclass
class BatchSpec:
    selection: Selection
    fields: list[str]
    metadata: list[str]
    """Those of `metadata_of` that are wanted."""
    seed: int
    decode: bool
    clip: ClipChoice | None
    transform: Transform | None
    has_draws: bool
    pad_last: bool
    repeats: int
    crop: Crop | None
    augment: tuple[Augmentation, ...]
    views: dict[str, View]
    keep_as_is: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()
    """The fields that are decoded, but not cropped, although `decode` is False."""

    def __post_init__(self) -> None:
        schema = self.selection.schema
        self.view_specs = [
            ViewSpec(name, view.crop, tuple(view.augment), view.count * view.crop.boxes_per_image)
            for name, view in self.views.items()
        ] or [ViewSpec(None, self.crop, self.augment)]
        self.media = {name: schema.media[name] for name in self.fields if name in schema.media}
        if not self.media and (self.crop or self.augment or self.views):
            for name in self.fields:
                if image := as_raw_image(schema[name]):
                    self.media[name] = image
            if not self.media:
                raise UsageError(
                    "crop, augment and views need an image, a video or a uint8 [H, W, 3] array among the fields."
                )
        self.primary = primary_of(self.media)
        images = {name: field for name, field in self.media.items() if not field.holds_ids}
        rgb = [name for name, field in images.items() if field.is_rgb]
        self.augmented = rgb or [name for name in images if images[name].has_pixels_of(images[self.primary or ""])]
        """All images of RGB, or else all that are like the first one. A depth map beside them is left as it is."""
        self.coordinates = [name for name in self.fields if name in schema.annotations or name in schema.owner_of]
        """The annotations and their companions, which follow the primary image."""
        self.owners = [schema.owner_of[name] for name in self.coordinates if name in schema.owner_of]
        """The annotations that say which rows of those companions stay."""
        self.rows_by_box: dict[str, str] = {}
        """For boxes that must not be dropped: a field that has a row for each, and is no companion."""
        self.stored_fields = list(dict.fromkeys([*self.fields, *self.owners]))
        self.field_of: dict[str, str] = {}
        """For each key under which a batch holds a field."""
        for name in self.fields:
            is_framed = name in self.media or name in self.coordinates
            for view_spec in self.view_specs:
                self.field_of[self.key_in(view_spec, name) if is_framed else name] = name
        self.decoded = {name: field for name, field in self.media.items() if self.decode or name in self.whole}
        self.needs_threads = bool(self.transform or self.decoded)

    def key_in(self, view_spec: ViewSpec, name: str) -> str:
        if view_spec.name is None:
            return name
        is_first_image = name == self.primary and not self.media[name].holds_ids
        return view_spec.name if is_first_image else f"{view_spec.name}_{name}"

    @property
    def small_raw_images(self) -> PixelShapes:
        """Those that are held as one array, since an object for each would cost more than their pixels do."""
        shapes: dict[str, tuple[int, int, int]] = {}
        if not self.decode or self.repeats > 1:
            return shapes
        for name, field in self.media.items():
            is_stored_raw = name in self.selection.schema.media and field.dtype == "uint8" and not field.has_frames
            if is_stored_raw and field.raw and math.prod(field.raw) <= _SMALL_PIXELS:
                shapes[name] = (*field.raw, field.channels)
        return shapes

    def kind(self, key: str) -> Kind:
        """For any key of a batch."""
        kind = self._kind_of(self.field_of[key]) if key in self.field_of else Kind.PLAIN
        return Kind.UNKNOWN if self.transform and kind not in (Kind.MASK, Kind.OTHER_PIXELS) else kind

    def _kind_of(self, name: str) -> Kind:
        if not self.media:
            return Kind.ARRAY if self.selection.schema.value_fields[name].is_array else Kind.PLAIN
        if name not in self.media or not self.decode:
            return Kind.PLAIN
        if self.media[name].holds_ids:
            return Kind.MASK
        return Kind.PIXELS if self.media[name].is_rgb else Kind.OTHER_PIXELS

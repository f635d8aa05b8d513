"""What a batch is to hold."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.fields.image import as_raw_image
from packfmt.fields.schema import primary_of
from packfmt.format.read_plan import PixelShapes
from packfmt.loading.batch.recipes import ViewSpec, recipes_for
from packfmt.reading.clips import FrameChooser
from packfmt.reading.selection import Selection
from packfmt.transforms.clips import ClipChoice
from packfmt.transforms.crop import Crop
from packfmt.transforms.shapes import Buckets
from packfmt.transforms.views import AugmentChoice, CropChoice, View

_SMALL_PIXELS = 64 * 64

GEOMETRY_KEYS = ("crop_box", "to_source", "image_size", "mosaic_index")
"""What a batch says of its crop. A stored field may have one of the last three names, and the key is then left out."""

CLIP_KEYS = ("frame_valid", "range")
"""The same of its clip."""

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


@dataclass
class BatchSpec:
    selection: Selection
    fields: list[str]
    metadata: list[str]
    """Those of `metadata_of` that are wanted."""
    seed: int
    decode: bool
    chooser: FrameChooser
    transform: Transform | None
    has_draws: bool
    pad_last: bool
    repeats: int
    crop: CropChoice | None
    augment: AugmentChoice
    views: dict[str, View]
    keep_as_is: tuple[str, ...] = ()
    min_box: float = 0
    whole: tuple[str, ...] = ()
    """The fields that are decoded, but not cropped, although `decode` is False."""

    def __post_init__(self) -> None:
        schema = self.selection.schema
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
        self.view_specs = [
            self._view_spec(name, view.crop, view.augment, view.count) for name, view in self.views.items()
        ] or [self._view_spec(None, self.crop, self.augment, 1)]
        self.crops = [(name, crop) for view_spec in self.view_specs for name, crop in view_spec.leaders.items()]
        moving = [name for name, field in schema.value_fields.items() if field.follows_the_image]
        self.coordinates = [name for name in self.fields if name in moving or name in schema.owner_of]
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
        self.has_instance_masks = not set(self.fields).isdisjoint(schema.instance_masks)
        self.needs_threads = bool(self.transform or self.decoded or self.has_instance_masks)

    def _view_spec(self, name: str | None, crop: CropChoice | None, augment: AugmentChoice, count: int) -> ViewSpec:
        recipes = recipes_for(self.media, crop, augment, self.image_sizes)
        return ViewSpec(name, recipes, count * (crop.boxes_per_image if isinstance(crop, Crop) else 1))

    def image_sizes(self, name: str, numbers: NDArray | None = None, prefix: str = "") -> NDArray:
        """Of some records, or of all. With the prefix "original_", those before a build's resizing."""
        numbers = np.arange(len(self.selection)) if numbers is None else numbers
        if name in self.selection.schema.media:
            return self.selection.image_sizes(numbers, name, prefix)
        return np.full((len(numbers), 2), self.media[name].raw)  # an array of pixels has no entry in the index

    @property
    def clip(self) -> ClipChoice | None:
        return self.chooser.clip

    @property
    def pooled_by(self) -> str | None:
        """The field by whose proportions Buckets chooses the samples of each batch."""
        names = (name for name, crop in self.crops if isinstance(crop, Buckets))
        return next((name for name in names if name in self.selection.schema.media), None)

    @property
    def depends_on_its_batch(self) -> bool:
        """Whether a sample's pixels do, so that batches cannot be made together."""
        return any(crop.size is None or len(crop.parts) > 1 for _, crop in self.crops)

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
        if not self.media and name not in self.selection.schema.series:
            return Kind.ARRAY if self.selection.schema.value_fields[name].is_array else Kind.PLAIN
        if name not in self.media or not self.decode:
            return Kind.PLAIN
        if self.media[name].holds_ids:
            return Kind.MASK
        return Kind.PIXELS if self.media[name].is_rgb else Kind.OTHER_PIXELS

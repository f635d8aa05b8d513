"""What a batch is to hold, and the adapter that gives it its final form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.codecs.protocol import Decoder
from packfmt.codecs.table import codec_for
from packfmt.format.read_plan import PixelShapes
from packfmt.format.schema import Array, Field, Image, fixed_shape, is_media, is_pixel_array, media_kind
from packfmt.loading.recycling import Recycler
from packfmt.reading.selection import Selection
from packfmt.transforms.clips import ClipChoice
from packfmt.transforms.crops import Crop

_SMALL_PIXELS = 64 * 64

Batch = dict[str, Any]
Transform = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


class Kind(Enum):
    """What a value of a batch is."""

    PIXELS = auto()
    MASK = auto()
    ARRAY = auto()
    """An array field of a batch that has no pictures. It may hold pixels."""
    PLAIN = auto()
    UNKNOWN = auto()
    """What a transform returned."""


@dataclass
class Recipe:
    selection: Selection
    fields: list[str]
    seed: int
    decode: bool
    crop: Crop | None
    clip: ClipChoice | None
    transform: Transform | None
    has_draws: bool
    pad_last: bool

    def __post_init__(self) -> None:
        schema = self.selection.schema
        self.media: dict[str, Field] = {name: schema[name] for name in self.fields if is_media(schema[name])}
        if self.crop and not self.media:
            for name in self.fields:
                if isinstance(field := schema[name], Array) and is_pixel_array(field):
                    self.media[name] = Image(raw=(fixed_shape(field)[0], fixed_shape(field)[1]))
            if not self.media:
                raise UsageError("crop needs an image, a video or a uint8 [H, W, 3] array among the fields.")
        self._kinds = {name: self._kind_of(name) for name in self.fields}

    @property
    def needs_threads(self) -> bool:
        return bool(self.transform or (self.decode and self.media))

    @property
    def small_raw_images(self) -> PixelShapes:
        """Those that are held as one array, since an object for each would cost more than their pixels do."""
        fields = {name: self.selection.schema[name] for name in self.media if self.decode}
        sides = {name: field.raw for name, field in fields.items() if isinstance(field, Image) and field.raw}
        return {name: (height, width, 3) for name, (height, width) in sides.items() if height * width <= _SMALL_PIXELS}

    def kind(self, name: str) -> Kind:
        """For any key of a batch."""
        kind = self._kinds.get(name, Kind.PLAIN)
        return Kind.UNKNOWN if self.transform and kind is not Kind.MASK else kind

    def _kind_of(self, name: str) -> Kind:
        if name in self.media and self.decode:
            return Kind.MASK if media_kind(self.media[name]).holds_ids else Kind.PIXELS
        return Kind.ARRAY if isinstance(self.selection.schema[name], Array) and not self.media else Kind.PLAIN


class Adapter:
    """For NumPy. It serves the threads, so it must not refer to its loader, or that would never be collected."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.decoders: dict[str, Decoder] = {}
        if recipe.decode:
            self.decoders = {name: codec_for(field) for name, field in recipe.media.items()}
        self.forget_spare_memory()

    def allocate(self, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        """The memory into which a field is rendered."""
        return self._recyclers[name].empty(shape, dtype)

    def forget_spare_memory(self) -> None:
        self._recyclers = {name: Recycler() for name in self.recipe.media}

    def levels(self, name: str) -> NDArray | None:
        """The table through which a field's pixels go as they are rendered; see RenderPlan."""
        return None

    def prepare_thread(self) -> None:
        """Runs first on each decode thread."""

    def start(self, batch: Batch) -> Batch:
        """Runs on the thread that finished the batch."""
        return batch

    def complete(self, batch: Batch) -> Batch:
        """Runs in the training loop."""
        return batch

"""Several crops of one image, each with its own augmentations. Both may also be given field by field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError, whole_number
from packfmt.transforms.crop import Crop
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.ops import Augmentation, checked_augment

CropChoice = Crop | Mapping[str, Crop | None]
AugmentChoice = Sequence[Augmentation] | Mapping[str, Sequence[Augmentation]]

_CROPS = "packfmt's RandomResizedCrop, RandomCrop, CenterCrop, Letterbox, Resize, Buckets or Mosaic"


@dataclass(frozen=True)
class View:
    """`count` results of `crop` and then `augment`, each with its own draw. A ThreeCrop gives three times as many."""

    crop: CropChoice
    augment: AugmentChoice = ()
    count: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.crop, Crop | Mapping):
            raise UsageError(f"A View's crop must be ThreeCrop or {_CROPS}, not {self.crop!r}.")
        object.__setattr__(self, "crop", checked_crop(self.crop) if isinstance(self.crop, Mapping) else self.crop)
        object.__setattr__(self, "augment", checked_augments(self.augment))
        object.__setattr__(self, "count", whole_number("count", self.count))


@dataclass(frozen=True)
class TransformParams:
    """How one field of some samples is to be cut. The arrays have a row for each item of `shape`, sample by sample."""

    geometry: Geometry | None = None
    ops: NDArray | None = None
    fill: Any = 0
    shape: tuple[int, ...] = ()
    """The axes that a sample gains in a View: those of its clips, if it has several, and then V."""
    pads: bool = True
    """Or else what the image does not cover stays as it is, and there are no ops."""


def checked_crop(crop: Any) -> CropChoice | None:
    for one in crop.values() if isinstance(crop, Mapping) else [crop]:
        if one is not None and not isinstance(one, Crop):
            raise UsageError(f"crop must be {_CROPS}, or a dict of those by field, not {crop!r}.")
        if one is not None and one.boxes_per_image > 1:
            raise UsageError(f'{one!r} gives several images. Use views={{"crops": packfmt.View(crop)}}.')
    checked: CropChoice | None = dict(crop) if isinstance(crop, Mapping) else crop
    return checked


def checked_augments(augment: Any) -> AugmentChoice:
    if isinstance(augment, Mapping):
        return {name: checked_augment(own) for name, own in augment.items()}
    return checked_augment(augment)


def checked_views(views: Any) -> dict[str, View]:
    if views is None:
        return {}
    is_valid = isinstance(views, Mapping) and all(isinstance(name, str) and name for name in views)
    if not is_valid or not views or not all(isinstance(view, View) for view in views.values()):
        raise UsageError(f'views must be a dict of names and Views, such as {{"a": View(crop)}}, not {views!r:.200}.')
    return dict(views)

"""Refusing crops, augmentations and views that cannot work."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.fields.schema import RESERVED_NAMES
from packfmt.loading.batch.spec import BatchSpec, ViewSpec
from packfmt.transforms.arguments import interpolations_by_field
from packfmt.transforms.crops import Crop


def check_spec(spec: BatchSpec) -> None:
    if spec.views and (spec.crop or spec.augment):
        raise UsageError("views takes the place of crop and augment. Put those in a View, and set them to None.")
    if not spec.decode and (spec.views or spec.augment):
        raise UsageError("views and augment need decoded images. Leave them out, or leave out decode=False.")
    _check_keys(spec)
    for view_spec in spec.view_specs:
        _check_augment(spec, view_spec)
        if view_spec.crop:
            _check_by_field(spec, view_spec.crop)
            _check_mask_fill(spec, view_spec.crop)


def _check_keys(spec: BatchSpec) -> None:
    if not spec.views:
        return
    framed = [*spec.media, *spec.coordinates, "crop_box"]
    keys = Counter([*spec.fields, *spec.metadata, *RESERVED_NAMES, *(["valid"] if spec.pad_last else [])])
    for view_spec in spec.view_specs:
        own = [spec.key_in(view_spec, name) for name in framed]
        keys.update(own)
        if taken := [key for key in own if keys[key] > 1]:
            raise UsageError(
                f"The view {view_spec.name!r} gives a batch the key {taken[0]!r}, which is that of a field or of "
                "something else in it. Give the view another name."
            )


def _check_augment(spec: BatchSpec, view_spec: ViewSpec) -> None:
    others = [name for name, field in spec.media.items() if not field.is_rgb]
    if view_spec.augment and len(others) == len(spec.media):
        raise UsageError(
            f"augment acts only on images of uint8 RGB, and not on {some_of(others)}. Use a `transform` for those."
        )
    for augmentation in view_spec.augment:
        if augmentation.moves_pixels and (others or spec.coordinates):
            raise UsageError(
                f"{type(augmentation).__name__} moves pixels, and {some_of(others + spec.coordinates)} would not "
                "follow. Use augmentations that change only colours, or leave that out of `fields`."
            )


def _check_by_field(spec: BatchSpec, crop: Crop) -> None:
    images = {name: field for name, field in spec.media.items() if not field.holds_ids}
    interpolations_by_field(crop.interpolations, list(images))
    if isinstance(crop.fill, Mapping):
        if unknown := [name for name in crop.fill if name not in images]:
            raise UsageError(f"fill names {some_of(unknown)}, and the images are {some_of(list(images))}.")
    elif crop.fill != type(crop).fill and all(field.dtype != "uint8" for field in images.values()):
        raise UsageError(
            "A plain fill is for images of uint8, and there are none. For any other name its field, as in "
            'fill={"image": 0}. Masks take mask_fill.'
        )
    for name, field in images.items():
        field.fill(name, crop)


def _check_mask_fill(spec: BatchSpec, crop: Crop) -> None:
    """No value is safe: 0 is a class, and 255 is the object in a binary mask."""
    masks = [name for name, field in spec.decoded.items() if field.holds_ids]
    if not masks or crop.mask_fill is not None or not spec.primary:
        return
    if crop.can_pad(spec.selection.image_sizes(np.arange(len(spec.selection)), spec.primary)):
        raise UsageError(
            f"{crop!r} can pad the mask {masks[0]!r}, and the padding needs a class id. "
            "Give the crop the one that your loss ignores, as in mask_fill=255."
        )

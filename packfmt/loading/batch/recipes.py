"""Which crop and which augmentations each image of a sample gets, in one view."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.text import some_of
from packfmt.fields import MediaField
from packfmt.fields.schema import primary_of
from packfmt.transforms.crop import Crop
from packfmt.transforms.crops import BoxCrop
from packfmt.transforms.ops import Augmentation
from packfmt.transforms.views import AugmentChoice, CropChoice

_LARGEST_RATIO = 32


class Recipe(NamedTuple):
    """For one field."""

    crop: Crop | None
    leader: str
    """The field for whose images the crop is drawn. All that share it show the same part of their scene."""
    augment: tuple[Augmentation, ...]
    augmented_with: str
    """The field whose draws of the augmentations it shares."""
    only_moves: bool
    """Whether it follows only what moves pixels, as a mask or a depth map does."""
    scale: Fraction | None = None
    """With keep_scale: its sides over its leader's."""

    @property
    def moves_pixels(self) -> bool:
        return any(augmentation.moves_pixels for augmentation in self.augment)


@dataclass(frozen=True)
class ViewSpec:
    """A view, or the loader's own crop and augment, which have no name."""

    name: str | None
    recipes: Mapping[str, Recipe]
    count_of_each: int = 1
    """The length of the axis V."""

    @property
    def leaders(self) -> dict[str, Crop]:
        return {name: one.crop for name, one in self.recipes.items() if one.crop and one.leader == name}


def recipes_for(
    media: Mapping[str, MediaField],
    crop: CropChoice | None,
    augment: AugmentChoice,
    sizes_of: Callable[[str], NDArray],
) -> dict[str, Recipe]:
    """`sizes_of` gives those of all records in a field. Raises UsageError."""
    primary = primary_of(media) or ""
    images = [name for name, field in media.items() if not field.holds_ids]
    for what, given in (("crop", crop), ("augment", augment)):
        if isinstance(given, Mapping) and (unknown := [name for name in given if name not in images]):
            raise UsageError(
                f"{what} names {some_of(unknown)}, and the images are {some_of(images)}. "
                "Masks, boxes and keypoints follow the first image."
            )
    coloured = [name for name in images if media[name].is_rgb]
    coloured = coloured or [name for name in images if media[name].has_pixels_of(media[primary])]
    recipes = {}
    for name, field in media.items():
        is_map = name != primary and field.default_interpolation(media[primary]) == "nearest"
        leader = name if isinstance(crop, Mapping) and (name in crop or not is_map) else primary
        own_crop = crop.get(leader) if isinstance(crop, Mapping) else crop
        if isinstance(augment, Mapping):
            source = name if name in augment or not is_map else leader
            recipes[name] = Recipe(own_crop, leader, tuple(augment.get(source, ())), source, source != name)
        else:
            recipes[name] = Recipe(own_crop, leader, tuple(augment), primary, name not in coloured)
    return _with_scales(recipes, media, sizes_of)


def _with_scales(
    recipes: dict[str, Recipe], media: Mapping[str, MediaField], sizes_of: Callable[[str], NDArray]
) -> dict[str, Recipe]:
    for name, (crop, leader, *_) in recipes.items():
        if name == leader or not isinstance(crop, BoxCrop):
            continue
        is_alike = media[name].has_pixels_of(media[leader]) and not media[name].holds_ids
        if crop.keep_scale is None and is_alike and (sizes_of(name) != sizes_of(leader)).any():
            raise UsageError(
                f"{leader!r} and {name!r} are images of one type and of different sizes. Give the crop keep_scale=True "
                f"to keep their ratio, as for super-resolution, or keep_scale=False to resize {name!r} to its size."
            )
        pair = recipes[name], recipes[leader]
        if (
            crop.keep_scale
            and pair[0].augmented_with != pair[1].augmented_with
            and any(one.moves_pixels for one in pair)
        ):
            raise UsageError(f"This augment would move {name!r} and {leader!r} apart. Give it as one list for both.")
        if crop.keep_scale:
            recipes[name] = recipes[name]._replace(scale=_scale_of(name, sizes_of(name), sizes_of(leader), crop))
    step = math.lcm(*(recipe.scale.denominator for recipe in recipes.values() if recipe.scale))
    return {
        name: one._replace(crop=one.crop.on_grid(step))
        if isinstance(one.crop, BoxCrop) and one.crop.keep_scale
        else one
        for name, one in recipes.items()
    }


def _scale_of(name: str, sizes: NDArray, first_sizes: NDArray, crop: BoxCrop) -> Fraction:
    """The simplest ratio that holds for all records. The smaller image may lack a last, partial pixel."""
    usual = np.median(sizes / first_sizes) if len(sizes) else 1
    scales = [Fraction(max(round(usual * limit), 1), limit) for limit in range(1, _LARGEST_RATIO + 1)]
    scale = min(scales, key=lambda one: len(_misfits(one, sizes, first_sizes)))
    for at in _misfits(scale, sizes, first_sizes)[:1]:
        raise UsageError(
            f"keep_scale=True needs one ratio in all records. {name!r} mostly has {scale} of the first image's sides, "
            f"but in record {at} it has {sizes[at].tolist()} beside {first_sizes[at].tolist()}. "
            "Leave such records out with pack.subset, or give keep_scale=False."
        )
    if any(side % scale.denominator for side in crop.size):
        raise UsageError(
            f"{name!r} has {scale} of the first image's sides, so the crop's must be multiples of {scale.denominator}."
        )
    return scale


def _misfits(scale: Fraction, sizes: NDArray, first_sizes: NDArray) -> NDArray:
    error = abs(sizes * scale.denominator - first_sizes * scale.numerator)
    return np.flatnonzero(error.max(axis=1) >= max(scale.numerator, scale.denominator))

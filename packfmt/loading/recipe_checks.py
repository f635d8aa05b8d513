"""Refusing a recipe that cannot work, and warning of one that would leave data out of line."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise, product

import numpy as np

from packfmt.base.errors import PackError, UsageError, warn
from packfmt.base.text import some_of
from packfmt.format.schema import RESERVED_NAMES, Array, Boxes, Image, Video, is_rgb, raw_size
from packfmt.loading.drawing import fill_of
from packfmt.loading.recipe import Framing, Recipe
from packfmt.transforms.crops import Crop

_SMALLEST_MAP_SIDE = 16
_RECORDS_LOOKED_AT = 16


def check_recipe(recipe: Recipe) -> None:
    if recipe.views and (recipe.crop or recipe.augment):
        raise UsageError("views takes the place of crop and augment. Put those in a View, and set them to None.")
    if not recipe.decode and (recipe.views or recipe.augment):
        raise UsageError("views and augment need decoded pictures. Leave them out, or leave out decode=False.")
    _check_keys(recipe)
    for framing in recipe.framings:
        _check_augment(recipe, framing)
        if framing.crop:
            _check_fill(recipe, framing.crop)


def _check_keys(recipe: Recipe) -> None:
    if not recipe.views:
        return
    framed = [*recipe.media, *recipe.coordinates, "crop_box"]
    keys = Counter([*recipe.fields, *recipe.facts, *RESERVED_NAMES, *(["valid"] if recipe.pad_last else [])])
    for framing in recipe.framings:
        keys.update(own := [recipe.key_in(framing, name) for name in framed])
        if taken := [key for key in own if keys[key] > 1]:
            raise UsageError(
                f"The view {framing.name!r} gives a batch the key {taken[0]!r}, which is that of a field or of "
                "something else in it. Give the view another name."
            )


def _check_augment(recipe: Recipe, framing: Framing) -> None:
    others = [name for name, field in recipe.media.items() if not is_rgb(field)]
    if framing.augment and len(others) == len(recipe.media):
        raise UsageError(
            f"augment acts only on pictures of uint8 RGB, and not on {some_of(others)}. Use a `transform` for those."
        )
    for augmentation in framing.augment:
        if augmentation.moves_pixels and (others or recipe.coordinates):
            raise UsageError(
                f"{type(augmentation).__name__} moves pixels, and {some_of(others + recipe.coordinates)} would not "
                "follow. Use augmentations that change only colours, or leave that out of `fields`."
            )


def _check_fill(recipe: Recipe, crop: Crop) -> None:
    pictures = {name: field for name, field in recipe.media.items() if isinstance(field, Image | Video)}
    if isinstance(crop.fill, Mapping):
        if unknown := [name for name in crop.fill if name not in pictures]:
            raise UsageError(f"fill names {some_of(unknown)}, and the pictures are {some_of(list(pictures))}.")
    elif crop.fill != type(crop).fill and all(field.dtype != "uint8" for field in pictures.values()):
        raise UsageError(
            "A plain fill is for pictures of uint8, and there are none. For a deeper one name its field, as in "
            'fill={"image": 0}. Masks take mask_fill.'
        )
    for name, field in pictures.items():
        fill_of(crop, name, field)


def warn_of_unaligned_arrays(recipe: Recipe) -> None:
    """An array's shape may vary, so this looks at the first records."""
    selection = recipe.selection
    if not (recipe.lead and recipe.decode and len(selection) and any(map(_moves_pixels, recipe.framings))):
        return
    fields = {name: selection.schema[name] for name in recipe.fields if name not in recipe.media}
    arrays = {name: field for name, field in fields.items() if isinstance(field, Array)}
    with suppress(PackError):  # a damaged record is reported when its batch is due
        _warn_of_maps(recipe, recipe.lead, arrays)
        _warn_of_forgotten_companions(recipe, arrays)


def _moves_pixels(framing: Framing) -> bool:
    return bool(framing.crop) or any(augmentation.moves_pixels for augmentation in framing.augment)


def _warn_of_maps(recipe: Recipe, lead: str, arrays: Mapping[str, Array]) -> None:
    selection, first = recipe.selection, np.arange(1)
    names = [name for name, field in arrays.items() if type(field) is Array and len(field.shape) >= 2]
    if not names:
        return
    sides = (int(selection.media_facts(first, lead, side)[0]) for side in ("height", "width"))
    stored, (height, width) = selection.read(first, names), raw_size(recipe.media[lead]) or sides
    for name in names:
        if any(_is_shaped_like(axes, height, width) for axes in pairwise(stored.column(name).values[0].shape)):
            warn(
                f"The array {name!r} is shaped like the picture, but it is not cut, flipped or moved with it, so the "
                'two will not line up. Store it as a Mask() or as an Image(channels=1, dtype="float32").'
            )


def _warn_of_forgotten_companions(recipe: Recipe, arrays: Mapping[str, Array]) -> None:
    boxes = [name for name, field in arrays.items() if isinstance(field, Boxes)]
    others = [name for name, field in arrays.items() if field.shape[:1] == (None,) and name not in recipe.boxes_of]
    if not (boxes and others):
        return
    stored = recipe.selection.read(np.arange(min(len(recipe.selection), _RECORDS_LOOKED_AT)), boxes + others)
    rows = {name: list(map(len, stored.column(name).values)) for name in boxes + others}
    for name, other in product(boxes, others):
        if rows[name] == rows[other] and any(rows[name]):
            warn(
                f"{other!r} has a row for each box of {name!r}, but keeps that row when a crop drops the box, so the "
                f"two will not line up. Write the pack with Boxes(companions=[{other!r}])."
            )


def _is_shaped_like(sides: tuple[int, int], height: int, width: int) -> bool:
    """Also at another scale: a build may have resized the picture."""
    rows, columns = sides
    has_its_proportions = abs(rows * width - columns * height) <= max(rows, columns, height, width)
    return sides == (height, width) or (has_its_proportions and min(sides) >= _SMALLEST_MAP_SIDE)

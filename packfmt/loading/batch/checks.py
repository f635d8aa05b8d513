"""Refusing crops, augmentations and views that cannot work, or that would leave a field out of line with its image."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects
from packfmt.base.errors import MisalignedError, PackError, UsageError
from packfmt.base.rng import hashed
from packfmt.base.text import MIB, some_of
from packfmt.fields import unaligned
from packfmt.fields.schema import RESERVED_NAMES
from packfmt.loading.batch.recipes import Recipe, ViewSpec
from packfmt.loading.batch.spec import BatchSpec
from packfmt.reading.selection import Selection
from packfmt.reading.values import stored_frames
from packfmt.transforms.arguments import interpolations_by_field
from packfmt.transforms.crop import Crop
from packfmt.transforms.crops import BoxCrop

Record = dict[str, Any]

_FEW_RECORDS, _MANY_RECORDS, _MOST_BYTES = 16, 256, 32 * MIB
_DRAWS_TRIED = 32  # for each image; enough to meet a flip


def check_spec(spec: BatchSpec) -> None:
    if spec.views and (spec.crop or spec.augment):
        raise UsageError("views takes the place of crop and augment. Put those in a View, and set them to None.")
    if not spec.decode and (spec.views or spec.augment):
        raise UsageError("views and augment need decoded images. Leave them out, or leave out decode=False.")
    if spec.views:
        _check_keys(spec)
    if spec.min_box and not unaligned.boxes_among(spec.selection.schema, spec.stored_fields):
        raise UsageError("min_box needs Boxes among the fields. Leave it out.")
    for view_spec in spec.view_specs:
        _check_augment(spec, view_spec)
        for leader in view_spec.leaders:
            _check_crop(spec, view_spec, leader)
        _check_mask_fill(spec, view_spec)
    _check_alignment(spec)


def _check_keys(spec: BatchSpec) -> None:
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
    recipes = view_spec.recipes
    for augmentation in (one for recipe in recipes.values() for one in recipe.augment):
        if not augmentation.moves_pixels and all(recipe.only_moves for recipe in recipes.values()):
            raise UsageError(f"{augmentation!r} acts on images, and not on {some_of(list(recipes))}. Leave it out.")
    for name, recipe in recipes.items():
        field = spec.media[name]
        for augmentation in () if recipe.only_moves or field.holds_colours else recipe.augment:
            if not augmentation.suits(field.channels):
                raise UsageError(
                    f"{augmentation!r} needs grey or RGB of uint8, and {name!r} is {field!r}. Such pixels take "
                    "RandomAffine, GaussianBlur, brightness and contrast, and with 3 channels also saturation and "
                    "RandomGrayscale. Use a `transform` for any other."
                )


def _check_crop(spec: BatchSpec, view_spec: ViewSpec, leader: str) -> None:
    crop = view_spec.leaders[leader]
    own = {name: one for name, one in view_spec.recipes.items() if one.leader == leader}
    images = {name: spec.media[name] for name in own if not spec.media[name].holds_ids}
    if len(crop.parts) > 1 and not spec.decode:
        raise UsageError("Mosaic needs decoded images. Leave it out, or leave out decode=False.")
    resizes = not isinstance(crop, BoxCrop) or crop.resizes or any(one.moves_pixels for one in own.values())
    if not resizes and crop.interpolation != Crop.interpolation:
        raise UsageError(
            f"{crop!r} resizes nothing without `resize` or `zoom`. Give one, or leave out `interpolation`."
        )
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


def _check_mask_fill(spec: BatchSpec, view_spec: ViewSpec) -> None:
    """No value is safe: 0 is a class, and 255 is the object in a binary mask."""
    for name, field in spec.decoded.items():
        recipe = view_spec.recipes[name]
        if not field.holds_ids or (recipe.crop and recipe.crop.mask_fill is not None):
            continue
        causes: list[object] = [one for one in recipe.augment if one.moves_pixels]
        if recipe.crop and recipe.crop.can_pad(spec.image_sizes(recipe.leader)):
            causes = [recipe.crop]
        if causes:
            raise UsageError(
                f"{causes[0]!r} can pad the mask {name!r}, and the padding needs a class id. "
                f"Give {'the' if recipe.crop else 'a'} crop the one that your loss ignores, as in mask_fill=255."
            )


def _check_alignment(spec: BatchSpec) -> None:
    """It judges by the first records, and also sets the spec's `rows_by_box`."""
    selection, schema = spec.selection, spec.selection.schema
    judged = set(spec.fields).difference(spec.media, spec.keep_as_is, selection.keep_as_is)
    suspects = unaligned.suspects(
        {name: field for name, field in unaligned.plain_fields(schema).items() if name in judged}
    )
    boxes = unaligned.boxes_among(schema, spec.fields)
    recipes = [one.recipes[spec.primary] for one in spec.view_specs if spec.decode and spec.primary]
    recipes = [recipe for recipe in recipes if recipe.crop or recipe.augment]
    if not (suspects and (recipes or boxes) and len(selection)):
        return
    try:
        numbers, records = _first_records(selection, [*suspects, *boxes])
        for name in boxes:
            for other, field in suspects.items():
                is_free = other not in spec.coordinates and field.per_frame == schema[name].per_frame
                if is_free and unaligned.has_a_row_for_each(field, other, name, records):
                    spec.rows_by_box[name] = other
        for recipe in recipes:
            _check_recipe(spec, recipe, suspects, numbers, records)
    except MisalignedError as error:
        raise UsageError(f"{error} A loader can also leave that out of `fields`.") from None
    except (PackError, ValueError):  # damage, bad JSON and a crop that does not fit are reported when the batch is due
        return


def _first_records(selection: Selection, names: list[str]) -> tuple[NDArray, list[Record]]:
    """A few, unless an array is empty in all of them, as the boxes of rare objects are. A series gives one frame."""
    mean_size = sum(pack.contents.size for pack in selection.packs) // int(selection.pack_offsets[-1])
    most = min(len(selection), _MOST_BYTES // max(mean_size, 1) + 1)
    for count in (_FEW_RECORDS, _MANY_RECORDS):
        numbers = np.arange(min(count, most))
        series = [name for name in names if name in selection.schema.series]
        stored = selection.read(numbers, names, dict.fromkeys(series, objects(np.zeros((len(numbers), 1), np.int64))))
        columns = {n: (stored_frames(selection, stored, n) if n in series else stored.column(n)).values for n in names}
        if not any(all(getattr(value, "size", 1) == 0 for value in column) for column in columns.values()):
            break
    return numbers, [{name: column[at] for name, column in columns.items()} for at in range(len(numbers))]


def _check_recipe(
    spec: BatchSpec, recipe: Recipe, suspects: unaligned.Fields, numbers: NDArray, records: list[Record]
) -> None:
    sizes, original_sizes = (spec.image_sizes(spec.primary or "", numbers, prefix) for prefix in ("", "original_"))
    moves = cuts = recipe.moves_pixels
    resizes = False
    if recipe.crop:
        tried = sizes.repeat(_DRAWS_TRIED * recipe.crop.boxes_per_image, axis=0)
        drawn = recipe.crop.draw(tried, hashed(0, np.arange(len(tried))))
        start, stop = drawn.regions[:, :2], drawn.regions[:, :2] + drawn.regions[:, 2:]
        resizes = bool((tried != drawn.size).any())
        moves = moves or bool(drawn.all_turns.any()) or not (np.allclose(start, 0) and np.allclose(stop, tried))
        cuts = cuts or len(recipe.crop.parts) > 1 or bool((start > 1e-6).any() or (stop < tried - 1e-6).any())
    if not (resizes or moves):
        return
    change = repr(recipe.crop) if recipe.crop else "the augmentations"
    maps = [name for name in suspects if _is_map(name, records, sizes) or _is_map(name, records, original_sizes)]
    if maps:
        raise unaligned.refusal(maps, unaligned.MAP, change)
    for record in records:
        if names := unaligned.with_coordinates(suspects, record, {}, also_relative=moves):
            raise unaligned.refusal(names, unaligned.COORDINATES, change)
    if cuts and spec.rows_by_box:
        boxes, name = next(iter(spec.rows_by_box.items()))
        raise unaligned.companion_refusal(spec.selection.schema, name, boxes, f"the loss of the boxes outside {change}")


def _is_map(name: str, records: list[Record], sizes: NDArray) -> bool:
    """In every record in which it is not empty."""
    pairs = [(record[name], size) for record, size in zip(records, sizes.tolist(), strict=True)]
    found = [unaligned.is_map(name, value, tuple(size)) for value, size in pairs if getattr(value, "size", 0)]
    return bool(found) and all(found)

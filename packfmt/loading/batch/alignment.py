"""Refusing a crop or an augmentation that would leave a plain field out of line with its image."""

from typing import Any, NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import MisalignedError, PackError, UsageError
from packfmt.base.rng import hashed
from packfmt.base.text import MIB
from packfmt.fields import unaligned
from packfmt.loading.batch.spec import BatchSpec, ViewSpec
from packfmt.reading.selection import Selection

Record = dict[str, Any]

_FEW_RECORDS, _MANY_RECORDS, _MOST_BYTES = 16, 256, 32 * MIB
_DRAWS_TRIED = 32  # for each image; enough to meet a flip


class _Effect(NamedTuple):
    """What a view does to some images."""

    resizes: bool
    moves: bool
    cuts: bool


def check_alignment(spec: BatchSpec) -> None:
    """It judges by the first records, and also sets the spec's `rows_by_box`."""
    selection, schema = spec.selection, spec.selection.schema
    judged = set(spec.fields).difference(spec.media, spec.keep_as_is, selection.keep_as_is)
    suspects = unaligned.suspects(
        {name: field for name, field in unaligned.plain_fields(schema).items() if name in judged}
    )
    boxes = unaligned.boxes_among(schema, spec.fields)
    view_specs = [one for one in spec.view_specs if spec.decode and spec.primary and (one.crop or one.augment)]
    if not (suspects and (view_specs or boxes) and len(selection)):
        return
    try:
        numbers, records = _first_records(selection, [*suspects, *boxes])
        spec.rows_by_box = _rows_by_box(spec, suspects, boxes, records)
        for view_spec in view_specs:
            _check_view(spec, view_spec, suspects, numbers, records)
    except MisalignedError as error:
        raise UsageError(f"{error} A loader can also leave that out of `fields`.") from None
    except (PackError, ValueError):  # damage, bad JSON and a crop that does not fit are reported when the batch is due
        return


def _first_records(selection: Selection, names: list[str]) -> tuple[NDArray, list[Record]]:
    """A few, unless an array is empty in all of them, as the boxes of rare objects are."""
    mean_size = sum(pack.contents.size for pack in selection.packs) // int(selection.pack_offsets[-1])
    most = min(len(selection), _MOST_BYTES // max(mean_size, 1) + 1)
    for count in (_FEW_RECORDS, _MANY_RECORDS):
        numbers = np.arange(min(count, most))
        stored = selection.read(numbers, names)
        columns = {name: stored.column(name).values for name in names}
        if not any(all(getattr(value, "size", 1) == 0 for value in column) for column in columns.values()):
            break
    return numbers, [{name: column[at] for name, column in columns.items()} for at in range(len(numbers))]


def _rows_by_box(
    spec: BatchSpec, suspects: unaligned.Fields, boxes: list[str], records: list[Record]
) -> dict[str, str]:
    found = {}
    for name in boxes:
        for other, field in suspects.items():
            if other not in spec.coordinates and unaligned.has_a_row_for_each(field, other, name, records):
                found[name] = other
    return found


def _check_view(
    spec: BatchSpec, view_spec: ViewSpec, suspects: unaligned.Fields, numbers: NDArray, records: list[Record]
) -> None:
    sizes, original_sizes = _sizes(spec, numbers)
    effect = _effect_of(view_spec, sizes)
    change = repr(view_spec.crop) if view_spec.crop else "the augmentations"
    if not (effect.resizes or effect.moves):
        return
    maps = [name for name in suspects if _is_map(name, records, sizes) or _is_map(name, records, original_sizes)]
    if maps:
        raise unaligned.refusal(maps, unaligned.MAP, change)
    for record in records:
        if names := unaligned.with_coordinates(suspects, record, {}, also_relative=effect.moves):
            raise unaligned.refusal(names, unaligned.COORDINATES, change)
    if effect.cuts and spec.rows_by_box:
        boxes, name = next(iter(spec.rows_by_box.items()))
        raise unaligned.companion_refusal(spec.selection.schema, name, boxes, f"the loss of the boxes outside {change}")


def _sizes(spec: BatchSpec, numbers: NDArray) -> tuple[NDArray, NDArray]:
    """Of the first image, as it is stored and as its source was. An array of pixels has no entry in the index."""
    selection, primary = spec.selection, spec.primary or ""
    if primary in selection.schema.media:
        return selection.image_sizes(numbers, primary), selection.image_sizes(numbers, primary, "original_")
    sizes = np.array([spec.media[primary].raw] * len(numbers))
    return sizes, sizes


def _effect_of(view_spec: ViewSpec, sizes: NDArray) -> _Effect:
    is_warped = any(augmentation.moves_pixels for augmentation in view_spec.augment)
    if not view_spec.crop:
        return _Effect(resizes=False, moves=is_warped, cuts=False)
    sizes = sizes.repeat(_DRAWS_TRIED * view_spec.crop.boxes_per_image, axis=0)
    boxes = view_spec.crop.draw(sizes, hashed(0, np.arange(len(sizes))))
    start, stop = boxes.regions[:, :2], boxes.regions[:, :2] + boxes.regions[:, 2:]
    is_whole = np.allclose(start, 0) and np.allclose(stop, sizes)
    return _Effect(
        resizes=bool((sizes != boxes.size).any()),
        moves=is_warped or bool(boxes.flips.any()) or not is_whole,
        cuts=bool((start > 1e-6).any() or (stop < sizes - 1e-6).any()),
    )


def _is_map(name: str, records: list[Record], sizes: NDArray) -> bool:
    """In every record in which it is not empty."""
    pairs = [(record[name], size) for record, size in zip(records, sizes.tolist(), strict=True)]
    found = [unaligned.is_map(name, value, tuple(size)) for value, size in pairs if getattr(value, "size", 0)]
    return bool(found) and all(found)

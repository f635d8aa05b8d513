"""The boxes, keypoints and companions of some samples, as they lie in the delivered images."""

import math
from collections.abc import Mapping
from itertools import compress, repeat
from operator import attrgetter, getitem, is_not
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.errors import CorruptError, MisalignedError, UsageError
from packfmt.format.rows import lengths_of
from packfmt.format.schema import Boxes, Json, Keypoints, Schema
from packfmt.loading.batch.params import Drawing
from packfmt.transforms.coordinates import cropped_boxes, cropped_keypoints
from packfmt.transforms.geometry import Geometry
from packfmt.transforms.unaligned import companion_refusal


def followed(
    schema: Schema,
    columns: Mapping[str, NDArray],
    sizes: NDArray,
    drawing: Drawing | None,
    rows_by_box: Mapping[str, str],
) -> dict[str, list[Any]]:
    """`columns` has an array or None for each sample, and `sizes` the image that they refer to.

    Each result is a list by sample. For a view, a sample's entry is a list for each of the view's axes.
    """
    geometry, results = None, dict(columns)
    if drawing:
        geometry, sizes = drawing.boxes_for(sizes), drawing.for_each_row(sizes)
        results = {name: drawing.for_each_row(column) for name, column in columns.items()}
    try:
        for name in results:
            if isinstance(field := schema[name], Keypoints):
                results[name] = _keypoints(field, results[name], sizes, geometry)
        for name in results:
            if isinstance(field := schema[name], Boxes):
                moved, stays = _boxes(field, results[name], sizes, geometry)
                if name in rows_by_box and not all(own.all() for own in stays[_is_given(stays)]):
                    raise companion_refusal(
                        rows_by_box[name], name, "the loss of a box that is empty or outside its image"
                    )
                for member in filter(results.__contains__, (name, *field.companions)):
                    rows = moved if member == name else results[member]
                    results[member] = _kept(rows, stays, is_json=isinstance(schema[member], Json))
    except MisalignedError as error:
        raise UsageError(str(error)) from None
    except (IndexError, TypeError, ValueError) as error:
        raise CorruptError(
            f"Boxes or keypoints do not fit their description ({error}). Write the pack again."
        ) from error
    return {name: _nested(column, drawing.shape if drawing else ()) for name, column in results.items()}


def _is_given(column: NDArray) -> NDArray:
    return np.fromiter(map(is_not, column, repeat(None)), bool, len(column))


def _boxes(field: Boxes, column: NDArray, sizes: NDArray, geometry: Geometry | None) -> tuple[NDArray, NDArray]:
    """For each row its moved boxes, and which of them stay."""
    given = np.flatnonzero(_is_given(column))
    counts = lengths_of(column[given])
    rows, boxes = given.repeat(counts), np.concatenate([np.zeros((0, 4), field.dtype), *column[given]])
    moved, stays = cropped_boxes(field, boxes, sizes[rows], geometry and geometry.of_rows(rows))
    return _by_row(moved, given, counts, len(column)), _by_row(stays, given, counts, len(column))


def _keypoints(field: Keypoints, column: NDArray, sizes: NDArray, geometry: Geometry | None) -> NDArray:
    """Samples with the same number of points are moved together."""
    given, results = np.flatnonzero(_is_given(column)), column.copy()
    shapes = np.array(list(map(attrgetter("shape"), column[given])), np.int64).reshape(-1, 3)
    for points in set(shapes[:, 1].tolist()):
        alike, counts = given[shapes[:, 1] == points], shapes[shapes[:, 1] == points, 0]
        rows = alike.repeat(counts)
        moved = cropped_keypoints(
            field, np.concatenate([*column[alike]]), sizes[rows], geometry and geometry.of_rows(rows)
        )
        results[alike] = _by_row(moved, alike, counts, len(column))[alike]
    return results


def _by_row(values: NDArray, rows: NDArray, counts: NDArray, length: int) -> NDArray:
    results = np.empty(length, object)
    results[rows] = objects(pieces(values, offsets_of(counts)), len(rows))
    return results


def _kept(column: NDArray, stays: NDArray, *, is_json: bool) -> NDArray:
    rows, results = np.flatnonzero(_is_given(column) & _is_given(stays)), column.copy()
    kept = map(list, map(compress, column[rows], stays[rows])) if is_json else map(getitem, column[rows], stays[rows])
    results[rows] = objects(kept, len(rows))
    return results


def _nested(column: NDArray, shape: tuple[int, ...]) -> list[Any]:
    lists: list[Any] = column.reshape(len(column) // math.prod(shape), *shape).tolist()
    return lists

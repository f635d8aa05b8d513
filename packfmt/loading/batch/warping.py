"""The annotations of some samples and their companions, as they lie in the delivered images."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, are_given
from packfmt.base.errors import CorruptError, UsageError
from packfmt.fields import Schema
from packfmt.fields.unaligned import companion_refusal
from packfmt.loading.batch.params import ViewParams
from packfmt.transforms.points import PointMap


def warp_annotations(
    schema: Schema,
    columns: Mapping[str, NDArray],
    sizes: NDArray,
    params: ViewParams | None,
    rows_by_box: Mapping[str, str],
) -> dict[str, list[Any]]:
    """`columns` has a value or None for each sample, and `sizes` the image that they refer to.

    Each result is a list by sample. For a view, a sample's entry is a list for each of the view's axes.
    """
    if params:
        point_map = PointMap.of_crop(params.for_each_row(sizes), params.geometry_for(sizes))
        results = {name: params.for_each_row(column) for name, column in columns.items()}
    else:
        point_map, results = PointMap.of_crop(sizes, None), dict(columns)
    kept = {}
    try:
        for name in results.keys() & schema.annotations.keys():
            results[name], kept[name] = schema.annotations[name].warp(results[name], point_map)
        for name in results:
            results[name] = _with_kept_rows(schema, name, results[name], kept[schema.owner_of.get(name, name)])
    except (IndexError, TypeError, ValueError) as error:
        raise CorruptError(f"Annotations do not fit their description ({error}). Write the pack again.") from error
    for name, other in rows_by_box.items():
        if not all(rows.all() for rows in kept[name] if rows is not None):
            raise UsageError(
                str(companion_refusal(schema, other, name, "the loss of a box that is empty or outside its image"))
            )
    shape = params.shape if params else ()
    return {name: column.reshape(len(column) // math.prod(shape), *shape).tolist() for name, column in results.items()}


def _with_kept_rows(schema: Schema, name: str, values: NDArray, kept: NDArray) -> NDArray:
    samples = np.flatnonzero(are_given(values) & are_given(kept))
    results = values.copy()
    results[samples] = schema.value_fields[name].keep_rows(values[samples], kept[samples])
    return results

"""Arrow's arrays as columns of records. Importing this needs the `tables` extra."""

import math
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.errors import needs_extra
from packfmt.format.records import Column
from packfmt.format.schema import Array, Field, fixed_array, fixed_shape
from packfmt.writing.columns import blank_value

with needs_extra("tables", "pyarrow"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

__all__ = ["arrow_column", "pa", "pq"]


def arrow_column(field: Field, array: Any) -> Column:
    """For numbers, texts, bytes, and lists of numbers."""
    nulls = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    fixed = fixed_array(field)
    if isinstance(field, Array) and field.shape:
        values = _lists(field, array, nulls)
    elif fixed:
        filled = array if nulls is None or fixed.dtype.kind == "f" else array.fill_null(pa.scalar(0).cast(array.type))
        values = filled.to_numpy(zero_copy_only=False).astype(fixed.dtype)
    else:
        values = objects(array.fill_null(blank_value(field)).to_pylist(), len(array))
    return Column(values, nulls)


def _lists(field: Array, array: Any, nulls: NDArray | None) -> NDArray:
    flat = array
    for _ in field.shape:
        flat = flat.flatten()
    items = flat.to_numpy(zero_copy_only=False).astype(field.dtype).reshape(-1, *fixed_shape(field)[1:])
    if field.shape[0] is None:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return objects(pieces(items, offsets_of(lengths)), len(array))
    values = np.full((len(array), *fixed_shape(field)), math.nan if field.dtype.kind == "f" else 0, field.dtype)
    values[slice(None) if nulls is None else ~nulls] = items.reshape(-1, *fixed_shape(field))
    return values

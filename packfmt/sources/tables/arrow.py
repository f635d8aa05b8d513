"""Arrow's arrays as columns of records. Importing this needs the `tables` extra."""

from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.errors import needs_extra
from packfmt.fields import Array, Column, Declared, value_field

with needs_extra("tables", "pyarrow"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

__all__ = ["arrow_column", "pa", "pq"]


def arrow_column(field: Declared, array: Any) -> Column:
    """For numbers, texts, bytes, and lists of numbers."""
    nulls = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    fixed = value_field(field).fixed
    if isinstance(field, Array) and field.shape:
        values = _lists(field, array, nulls)
    elif fixed:
        filled = array if nulls is None or fixed.dtype.kind == "f" else array.fill_null(pa.scalar(0).cast(array.type))
        values = filled.to_numpy(zero_copy_only=False).astype(fixed.dtype)
    else:
        values = objects(array.fill_null(value_field(field).blank()).to_pylist(), len(array))
    return Column(values, nulls)


def _lists(field: Array, array: Any, nulls: NDArray | None) -> NDArray:
    flat = array
    for _ in field.shape:
        flat = flat.flatten()
    items = flat.to_numpy(zero_copy_only=False).astype(field.dtype).reshape(-1, *field.shape[1:])
    if field.shape[0] is None:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return objects(pieces(items, offsets_of(lengths)), len(array))
    values = np.repeat(field.blank()[None], len(array), axis=0)
    values[slice(None) if nulls is None else ~nulls] = items.reshape(-1, *values.shape[1:])
    return values

"""Whole numbers, floats and booleans."""

from typing import Any

import numpy as np

from packfmt.fields.array import checked_array
from packfmt.fields.protocol import ArrayType
from packfmt.fields.registry import register_field
from packfmt.fields.value import BuiltinField


class Scalar(BuiltinField):
    fits_in_index = True
    fixed: ArrayType

    def to_stored(self, value: Any) -> Any:
        if type(value) is self.python_type and (not isinstance(value, int) or -(2**63) <= value < 2**63):
            return value
        return checked_array(value, self.fixed.dtype, ())


@register_field("int", feature=None)
class Int(Scalar):
    python_type = int
    fixed = ArrayType(np.dtype("int64"), ())


@register_field("float", feature=None)
class Float(Scalar):
    python_type = float
    fixed = ArrayType(np.dtype("float64"), ())


@register_field("bool", feature=None)
class Bool(Scalar):
    python_type = bool
    fixed = ArrayType(np.dtype("bool"), ())


INT = Int()

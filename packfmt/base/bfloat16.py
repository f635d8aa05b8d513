"""bfloat16, which NumPy has only from ml_dtypes. Such arrays have no kind, give no buffer, and torch refuses them."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)


def kind_of(dtype: np.dtype[Any]) -> str:
    return "f" if dtype == BFLOAT16 else dtype.kind


def as_buffer(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """The same memory, in a dtype that the core and torch take."""
    return array.view(np.int16) if array.dtype == BFLOAT16 else array


def portable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One with the same values, for what knows only NumPy's own, such as a .npy file."""
    return np.dtype(np.float32) if dtype == BFLOAT16 else dtype

"""Reading many numbers from text. The core takes the short decimals, such as "-12.5", and Python takes the rest."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray


def floats_of(texts: Sequence[str]) -> NDArray:
    """What `float` gives for each, with its ValueError."""
    values, shapes = _short_decimals(texts)
    values[shapes == 0] = list(map(float, _others(texts, shapes)))
    return values


def count_shapes(texts: Sequence[str]) -> Counter[str]:
    """One text stands for all that differ only in their digits, leading zeros apart, so that few are left."""
    _, shapes = _short_decimals(texts)
    others = _others(texts, shapes)
    ones = _digits_as_ones("\n".join(others)).split("\n")
    counted = Counter(ones if len(ones) == len(others) else others)
    for shape, first, count in zip(*np.unique(shapes, return_index=True, return_counts=True), strict=True):
        if shape:
            counted[texts[first]] += int(count)
    return counted


def _short_decimals(texts: Sequence[str]) -> tuple[NDArray, NDArray]:
    values, shapes = np.zeros(len(texts)), np.zeros(len(texts), np.uint16)
    if core.kernels:
        core.native.short_decimals(texts, values, shapes)
    return values, shapes


def _others(texts: Sequence[str], shapes: NDArray) -> Sequence[str]:
    return [texts[at] for at in np.flatnonzero(shapes == 0).tolist()] if shapes.any() else texts


def _digits_as_ones(text: str) -> str:
    letters = np.frombuffer(f"\n{text}".encode(errors="surrogatepass"), np.uint8)
    is_digit = letters - ord("0") < 10
    is_changed = is_digit[1:] & (is_digit[:-1] | (letters[1:] != ord("0")))
    return np.where(is_changed, np.uint8(ord("1")), letters[1:]).tobytes().decode(errors="surrogatepass")

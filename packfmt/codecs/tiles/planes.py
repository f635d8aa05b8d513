"""One plane of a tile, which has one word of each pixel: as differences, or as runs. The decoder raises ValueError."""

from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray, stretch_offsets
from packfmt.codecs.tiles.rice import decode_rice, encode_rice

_ACROSS, _DOWN, _FROM_PREVIOUS, _RUNS = 1, 2, 4, 8
_LONGEST_RUN = 256


def encode_plane(words: NDArray, previous: NDArray | None) -> bytes:
    """From [H, W] of uint8 or uint16, and the plane before it in its tile."""
    methods = range(_FROM_PREVIOUS if previous is None else _RUNS)
    candidates = [_folded_differences(words, previous, method) for method in methods]
    method = int(np.argmin([folded.sum() for folded in candidates]))
    differences = bytes([method]) + encode_rice(candidates[method].ravel().astype(np.uint16), 8 * words.itemsize)
    return min(differences, _as_runs(words.ravel()), key=len)


def decode_plane(stored: NDArray, shape: tuple[int, int], word: np.dtype[Any], previous: NDArray | None) -> NDArray:
    """From uint8 that are not empty."""
    method, coded = int(stored[0]), stored[1:]
    if method == _RUNS:
        lengths, values = np.split(coded, [len(coded) // (1 + word.itemsize)])
        if len(values) != len(lengths) * word.itemsize or lengths.sum() + len(lengths) != shape[0] * shape[1]:
            raise ValueError("its runs do not fit its size")
        return values.view(word).repeat(lengths.astype(np.int64) + 1).reshape(shape)
    if method > _RUNS or (method & _FROM_PREVIOUS and previous is None):
        raise ValueError(f"there is no method {method}")
    folded = decode_rice(coded, shape[0] * shape[1], 8 * word.itemsize).reshape(shape)
    words: NDArray = (folded >> 1 ^ -(folded & 1)).astype(word)
    for flag, axis in ((_ACROSS, 1), (_DOWN, 0)):
        if method & flag:
            words = words.cumsum(axis=axis, dtype=word)
    return words + previous if method & _FROM_PREVIOUS else words


def _folded_differences(words: NDArray, previous: NDArray | None, method: int) -> NDArray:
    """0, -1, 1, -2 and so on become 0, 1, 2, 3."""
    if method & _FROM_PREVIOUS:
        words = words - previous
    for flag, axis in ((_ACROSS, 1), (_DOWN, 0)):
        if method & flag:
            words = np.diff(words, axis=axis, prepend=words.dtype.type(0))
    signed = words.view(f"i{words.itemsize}")
    folded: NDArray = (signed << 1 ^ signed >> 8 * words.itemsize - 1).view(words.dtype)
    return folded


def _as_runs(words: NDArray) -> bytes:
    offsets = stretch_offsets(words)
    within = np.arange(len(words)) - offsets[:-1].repeat(np.diff(offsets))
    starts = np.flatnonzero(within % _LONGEST_RUN == 0)
    lengths = np.diff(starts, append=len(words))
    return bytes([_RUNS]) + (lengths - 1).astype(np.uint8).tobytes() + words[starts].tobytes()

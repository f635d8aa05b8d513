"""Video in groups of pictures: a frame needs all frames of its group up to itself."""

from typing import NamedTuple

import numpy as np

from packfmt.base.arrays import NDArray, expand_ranges, flattened, offsets_of


class Needed(NamedTuple):
    """The frames that must be decoded for some chosen ones. Those of all videos lie end to end, each in order."""

    numbers: NDArray
    """In their videos."""
    offsets: NDArray
    """Between the videos."""
    is_key: NDArray
    picks: NDArray
    """For each chosen frame, its place among these."""

    @classmethod
    def of(cls, frames: NDArray, gops: NDArray) -> "Needed":
        """`frames` has an array of chosen numbers for each video, and `gops` the distance between its key frames."""
        chosen, counts = flattened(frames)
        videos = np.repeat(np.arange(len(counts)), counts)
        after_key = chosen % gops[videos]
        groups, group_of = np.unique(videos << 32 | (chosen - after_key), return_inverse=True)
        lengths = np.zeros(len(groups), np.int64)
        np.maximum.at(lengths, group_of, after_key + 1)
        starts = offsets_of(lengths)
        is_key = np.zeros(starts[-1], bool)
        is_key[starts[:-1]] = True
        offsets = starts[(groups >> 32).searchsorted(np.arange(len(counts) + 1))]
        return cls(expand_ranges(groups & 0xFFFFFFFF, lengths), offsets, is_key, starts[group_of] + after_key)

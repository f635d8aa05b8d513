"""The records that weights draw often. They are read once, and stay in memory from one epoch to the next."""

from dataclasses import dataclass, field

import numpy as np

from packfmt.base.arrays import NDArray, objects, pieces
from packfmt.format.read_plan import ChosenFrames
from packfmt.format.records import Records
from packfmt.storage.arena import Arenas


@dataclass(frozen=True, eq=False)
class RecordCache:
    """It holds sound records only, and videos whole."""

    indices: NDArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Sorted."""
    records: Records = field(default_factory=lambda: Records(0))
    size: int = 0
    all_fit: bool = True

    def has(self, indices: NDArray) -> NDArray:
        return np.isin(indices, self.indices)

    def take(self, indices: NDArray, frames: ChosenFrames) -> Records:
        records = self.records.take(self.indices.searchsorted(indices))
        for name, chosen in frames.items():
            video = records.media[name]
            video.frames = chosen
            needed = video.needed()
            stored = chosen if needed is None else objects(pieces(needed.numbers, needed.offsets), len(chosen))
            video.images = _frames_of(video.images, stored)
            if video.seek_tables is not None:
                video.seek_tables = _frames_of(video.seek_tables, chosen)
        return records


@dataclass
class Keeping:
    """What a loader keeps from one epoch to the next. The thread that reads ahead fills it."""

    asked_for: NDArray | None = None
    held: RecordCache = field(default_factory=RecordCache)
    arenas: Arenas = field(default_factory=Arenas)


def _frames_of(videos: NDArray, chosen: NDArray) -> NDArray:
    pairs = zip(videos, chosen, strict=True)
    return objects(tuple(video[at] for at in numbers.ravel().tolist()) for video, numbers in pairs)

"""When the frames of some records' videos are shown, and which of them go together."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from packfmt.base.arrays import NDArray, by_owner, objects
from packfmt.base.errors import UsageError
from packfmt.base.properties import cached_property
from packfmt.base.text import quoted
from packfmt.reading.selection import Part, Selection
from packfmt.reading.stored import StoredPack
from packfmt.transforms.clips import Timelines


class Timing:
    """All is counted in frames of the first of `videos`. A record without a video has a series in its place."""

    def __init__(self, selection: Selection, videos: Sequence[str]) -> None:
        self._selection, self.videos = selection, list(videos)

    def counts(self, numbers: NDArray) -> NDArray:
        """How many frames lie within all of each record's videos."""
        counts = self._selection.media_metadata(numbers, self.videos[0], "frames").astype(np.int64)
        for places, timelines in () if self._are_in_step else self._timelines(numbers):
            counts[places] = timelines.shared_count
        return counts

    def rates(self, numbers: NDArray, video: int = 0) -> NDArray:
        return self._selection.media_metadata(numbers, self.videos[video], "fps")

    def times(self, numbers: NDArray, video: int = 0) -> NDArray:
        """An array for each record."""
        return self._selection.metadata(numbers, partial(_times, self.videos[video]))

    def source_numbers(self, numbers: NDArray) -> NDArray:
        name, selection = self.videos[0], self._selection
        if name in selection.schema.series:
            return objects(map(np.arange, self.counts(numbers)), len(numbers))
        return selection.frame_metadata(numbers, name, "number")

    def frames_of(self, name: str, numbers: NDArray, frames: NDArray) -> NDArray:
        """For each record, the frames of a field that are shown with its array in `frames`."""
        if name not in self.videos[1:] or self._are_in_step:
            return frames
        nearest = frames.copy()
        for places, timelines in self._timelines(numbers):
            for at in places.tolist():
                nearest[at] = timelines.nearest(self.videos.index(name), frames[at])
        return nearest

    def require_rates(self, user: object, remedy: str) -> None:
        for video in range(len(self.videos)):
            rates = self.rates(np.arange(len(self._selection)), video)
            unknown = np.flatnonzero(~(np.isfinite(rates) & (rates > 0)))
            if len(unknown):
                raise UsageError(
                    f"{user!r} needs each video's rate, and {self.record_name(unknown[0])} has none. "
                    f"Build the pack with --fps, or {remedy}."
                )

    def record_name(self, number: int) -> str:
        (part,), _ = self._selection.by_pack(np.array([number]))
        return f"record {part.records[0]} of {quoted(part.pack.location)}"

    @cached_property
    def _are_in_step(self) -> bool:
        """As the cameras of a robot usually are. Frames of one number then go together."""
        first, *others = self.videos
        return all(_have_the_same_times(pack, first, name) for pack in self._selection.packs for name in others)

    def _timelines(self, numbers: NDArray) -> Iterator[tuple[NDArray, Timelines]]:
        """For each distinct record, its places in `numbers`."""
        groups, videos = by_owner(numbers)[0] if len(numbers) else [], range(len(self.videos))
        records = np.array([record for record, _ in groups], np.int64)
        times = zip(*(self.times(records, video) for video in videos), strict=True)
        rates = zip(*(self.rates(records, video).tolist() for video in videos), strict=True)
        return zip((places for _, places in groups), map(Timelines, times, rates), strict=True)


def _times(name: str, part: Part) -> NDArray:
    if name not in part.pack.layout.schema.series:
        return part.pack.group_of[name].frame_times(name, part.records)
    pairs = zip(*(part.pack.media_array(name, array)[part.records] for array in ("frames", "fps")), strict=True)
    return objects((np.arange(count) / rate for count, rate in pairs), len(part.records))


def _have_the_same_times(pack: StoredPack, first: str, other: str) -> bool:
    arrays = [
        [
            pack.media_array(name, "frames"),
            pack.media_array(name, "fps"),
            pack.group_of[name].extent_array(name, "time"),
        ]
        for name in (first, other)
    ]
    return all(np.array_equal(one, two, equal_nan=True) for one, two in zip(*arrays, strict=True))

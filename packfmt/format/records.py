"""Records in memory, field by field, so that no step needs Python code per record."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from packfmt import core
from packfmt.base.arrays import Joining, NDArray, expand_ranges, flattened, offsets_of, stretch_offsets, taken
from packfmt.base.bfloat16 import as_buffer
from packfmt.base.text import MIB
from packfmt.fields import Column
from packfmt.format.damage import Damage
from packfmt.format.layout import Slots, slot_view

Change = Callable[[NDArray], NDArray]
LONG_VIDEO_BYTES = 8 * MIB


class Needed(NamedTuple):
    """Chosen frames, each with those since its key frame. Those of all videos lie end to end, each in order.

    For a series, they are the blocks that hold the chosen frames.
    """

    numbers: NDArray
    """In their videos."""
    offsets: NDArray
    """Between the videos."""
    is_key: NDArray
    picks: NDArray
    """For each chosen frame, its place among these."""

    @classmethod
    def of(cls, frames: NDArray, metadata: Mapping[str, NDArray]) -> "Needed | None":
        """`frames` has an array of chosen numbers for each video. None where each frame needs only itself."""
        if "gop" in metadata:
            return cls._since_key_frames(frames, metadata["gop"])
        return cls._in_blocks(frames, metadata["block"]) if "block" in metadata else None

    def shared(self, firsts: NDArray) -> tuple["Needed", NDArray]:
        """With each frame once for all videos that repeat the same first one. Also gives where each lay."""
        keys = np.repeat(firsts, np.diff(self.offsets)) << 32 | self.numbers
        keys, places, back = np.unique(keys, return_index=True, return_inverse=True)
        offsets = (keys >> 32).searchsorted(np.arange(len(firsts) + 1))
        return Needed(self.numbers[places], offsets, self.is_key[places], back[self.picks]), places

    @classmethod
    def _in_blocks(cls, frames: NDArray, sizes: NDArray) -> "Needed":
        chosen, counts = flattened(frames)
        keys = np.repeat(np.arange(len(counts)) << 32, counts) | chosen // np.repeat(sizes, counts)
        starts = stretch_offsets(keys)  # far fewer to sort
        blocks, back = np.unique(keys[starts[:-1]], return_inverse=True)
        offsets = (blocks >> 32).searchsorted(np.arange(len(counts) + 1))
        return cls(blocks & 0xFFFFFFFF, offsets, np.ones(len(blocks), bool), back.repeat(np.diff(starts)))

    @classmethod
    def _since_key_frames(cls, frames: NDArray, gops: NDArray) -> "Needed":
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


@dataclass(frozen=True)
class StreamedFrames:
    """Stands for the frames of a video that is too long to hold, and reads them only while it is iterated."""

    sizes: NDArray
    read: Callable[[], Iterator[bytes]]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[bytes]:
        return self.read()


Frames = Sequence[bytes] | StreamedFrames


def stored_size(frames: Frames) -> int:
    return int(frames.sizes.sum()) if isinstance(frames, StreamedFrames) else sum(map(len, frames))


@dataclass(slots=True)
class Media:
    """A media field. `images` has a sequence of stored bytes for each record: one for an image, or a video's.

    Raw images that are about to be decoded may instead be one array of pixels. Video with key frames has the metadata
    "gop", and its images are those that its `frames` need. So are the blocks of a series, which has "block".
    """

    images: NDArray
    metadata: dict[str, NDArray]
    """What the index says of each record, under the names of spec.md, such as "width"."""
    frames: NDArray | None = None
    """For a video that has been read, each record's array of the frames that it holds."""
    seek_tables: NDArray | None = None
    """Like `images`, with empty bytes for an image that has none. A long video that is streamed has none at all."""

    @property
    def sizes(self) -> NDArray:
        """[N, 2]: height and width."""
        sizes = np.empty((len(self.images), 2), np.int64)
        sizes[:, 0], sizes[:, 1] = self.metadata["height"], self.metadata["width"]
        return sizes

    def needed(self) -> Needed | None:
        return None if self.frames is None else Needed.of(self.frames, self.metadata)

    def map(self, change: Change) -> "Media":
        metadata = {name: change(values) for name, values in self.metadata.items()}
        return Media(change(self.images), metadata, changed(change, self.frames), changed(change, self.seek_tables))

    @staticmethod
    def join(parts: Sequence["Media"], how: Joining) -> "Media":
        names = dict.fromkeys(name for part in parts for name in part.metadata)  # a pack may lack those that are all 0
        return Media(
            how.join([part.images for part in parts]),
            {name: how.join([part.metadata.get(name) for part in parts]) for name in names},
            how.join_if_any([part.frames for part in parts]),
            how.join_if_any([part.seek_tables for part in parts]),
        )


@dataclass(slots=True)
class Records:
    """Arrays of one length."""

    count: int
    columns: dict[str, Column] = field(default_factory=dict)
    media: dict[str, Media] = field(default_factory=dict)
    positions: NDArray | None = None
    """Where each lay in its source. Only records that are to be written have them."""
    damage: NDArray | None = None
    """For each record its Damage, or None. Left out where all are sound."""
    rows: NDArray | None = None
    """Stored rows, in which the fields of `slots` still lie side by side: whole rows are far quicker to shuffle."""
    slots: Slots = field(default_factory=dict)

    def __len__(self) -> int:
        return self.count

    def column(self, name: str) -> Column:
        if self.rows is not None and name in self.slots:
            return Column(slot_view(self.rows, self.slots[name]))
        return self.columns[name]

    def split_rows(self) -> dict[str, NDArray]:
        """A new array for each field of `slots`."""
        if self.rows is None:
            return {}
        if not core.kernels:
            return {name: slot_view(self.rows, slot).copy() for name, slot in self.slots.items()}
        offsets, contents = zip(*self.slots.values(), strict=True)
        outs = tuple(np.empty((self.count, *content.shape), content.dtype) for content in contents)
        core.native.split(self.rows, np.array(offsets, np.int64), tuple(map(as_buffer, outs)))
        return dict(zip(self.slots, outs, strict=True))

    def placed(self) -> NDArray:
        """The positions of records that are to be written."""
        assert self.positions is not None
        return self.positions

    def map(self, change: Change, count: int) -> "Records":
        """Records of `count`, with each array changed in the same way."""
        columns = {name: column.map(change) for name, column in self.columns.items()}
        media = {name: one.map(change) for name, one in self.media.items()}
        positions, damage = changed(change, self.positions), changed(change, self.damage)
        return Records(count, columns, media, positions, damage, changed(change, self.rows), self.slots)

    def take(self, indices: NDArray) -> "Records":
        return self.map(partial(taken, indices), len(indices))

    def slice(self, start: int, stop: int) -> "Records":
        return self.map(lambda array: array[start:stop], min(stop, self.count) - start)

    def arrays(self) -> list[NDArray]:
        arrays = [self.positions, self.damage, self.rows]
        for column in self.columns.values():
            arrays += [column.values, column.nulls]
        for media in self.media.values():
            arrays += [media.images, media.frames, media.seek_tables, *media.metadata.values()]
        return [array for array in arrays if array is not None]

    def memory(self) -> int:
        """About how many bytes these records hold."""
        objects = [array for array in self.arrays() if array.dtype == object]
        return sum(array.nbytes for array in self.arrays()) + sum(sum(map(memory_of, array)) for array in objects)

    def damaged(self) -> NDArray:
        """The places of the records that could not be read."""
        return np.zeros(0, np.int64) if self.damage is None else np.flatnonzero(self.damage.astype(bool))

    def losses(self) -> list[Damage]:
        return [] if self.damage is None else list(filter(None, self.damage))

    def raise_damage(self) -> "Records":
        if losses := self.losses():
            raise losses[0].error()
        return self

    def only(self, names: Collection[str]) -> "Records":
        """With some of the fields."""
        columns = {name: self.column(name) for name in (*self.columns, *self.slots) if name in names}
        media = {name: one for name, one in self.media.items() if name in names}
        return Records(self.count, columns, media, self.positions, self.damage)

    @staticmethod
    def side_by_side(parts: Sequence["Records"]) -> "Records":
        """Each part has other fields of the same records. The positions are those of the first."""
        joined = replace(parts[0], columns=dict(parts[0].columns), media=dict(parts[0].media))
        for part in parts[1:]:
            joined.columns |= part.columns
            joined.media |= part.media
            if joined.rows is None:
                joined.rows, joined.slots = part.rows, part.slots
            else:
                joined.columns |= {name: part.column(name).map(np.ascontiguousarray) for name in part.slots}
            if part.damage is not None:
                earlier = part.damage if joined.damage is None else joined.damage
                joined.damage = np.where(earlier.astype(bool), earlier, part.damage)
        return joined

    @staticmethod
    def concat(parts: Sequence["Records"]) -> "Records":
        return parts[0] if len(parts) == 1 else Records.join(parts, Joining(map(len, parts)))

    @staticmethod
    def join(parts: Sequence["Records"], how: Joining) -> "Records":
        first = parts[0]
        # Packs that are joined may keep a field in different places.
        strides = {None if part.rows is None else part.rows.shape[1] for part in parts}
        same_rows = len(strides) == 1 and all(part.slots == first.slots for part in parts)
        names = first.columns if same_rows else [*first.columns, *first.slots]
        return Records(
            len(how),
            {name: Column.join([part.column(name) for part in parts], how) for name in names},
            {name: Media.join([part.media[name] for part in parts], how) for name in first.media},
            how.join_if_any([part.positions for part in parts]),
            how.join_if_any([part.damage for part in parts]),
            how.join_if_any([part.rows for part in parts]) if same_rows else None,
            first.slots if same_rows else {},
        )


def changed(change: Change, array: NDArray | None) -> NDArray | None:
    return None if array is None else change(array)


def memory_of(value: Any) -> int:
    if isinstance(value, tuple | list | StreamedFrames):
        return stored_size(value) + 64 * len(value)
    return value.nbytes + 128 if isinstance(value, np.ndarray) else sys.getsizeof(value)

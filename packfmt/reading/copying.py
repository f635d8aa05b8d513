"""Reading whole records in bounded memory, to check them or to write them elsewhere."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from packfmt.base.arrays import NDArray, objects, offsets_of, pieces, stretch_offsets
from packfmt.format.frames import LONG_VIDEO_BYTES, StreamedFrames
from packfmt.format.layout import FRAME_ARRAYS
from packfmt.format.records import Media, Records
from packfmt.reading.stored import StoredPack


def read_for_copy(stored: StoredPack, numbers: NDArray) -> Records:
    """All that is stored about some records, ready for a ShardWriter. Long videos are read as they are written."""
    layout = stored.layout
    sizes = {name: stored.frame_metadata(name, "size", numbers) for name in layout.videos}
    at_once = {name: objects(np.arange(0 if _is_long(one) else len(one)) for one in sizes[name]) for name in sizes}
    records = stored.read(numbers, list(layout.schema), at_once)
    records.positions = stored.positions(numbers)
    for name, media in records.media.items():
        media.metadata |= {
            part: stored.media_array(name, part)[numbers] for part in layout.schema.media[name].metadata_dtypes
        }
    for name in layout.videos:
        records.media[name].metadata |= {part: stored.frame_metadata(name, part, numbers) for part in FRAME_ARRAYS}
        for at, one in enumerate(sizes[name]):
            if _is_long(one):
                reader = partial(_stream_frames, stored, name, numbers[at : at + 1], one)
                records.media[name].images[at] = StreamedFrames(one.astype(np.int64), reader)
    return records


def _is_long(frame_sizes: NDArray) -> bool:
    return bool(frame_sizes.sum() > LONG_VIDEO_BYTES)


def _stream_frames(stored: StoredPack, field: str, record: NDArray, sizes: NDArray) -> Iterator[bytes]:
    for media in frames_in_pieces(stored, field, record, sizes):
        assert media.frames is not None
        yield from media.images[0][-len(media.frames[0]) :]  # the read may have begun at a key frame before them


def frames_in_pieces(stored: StoredPack, field: str, record: NDArray, sizes: NDArray) -> Iterator[Media]:
    """One record's video, whose frames have these sizes."""
    offsets = stretch_offsets(offsets_of(sizes)[:-1] // stored.storage.limits.request_bytes)
    for frames in pieces(np.arange(len(sizes)), offsets):
        yield stored.read(record, [field], {field: objects([frames])}).raise_damage().media[field]


def stretches(stored: StoredPack, size: int, start: int = 0, stop: int | None = None) -> Iterator[NDArray]:
    """The record numbers from `start` to `stop`, in whole groups of about `size` bytes together."""
    offsets = stored.group_offsets[stretch_offsets(offsets_of(stored.group_memory())[:-1] // size)]
    return (np.arange(first, end) for first, end in pairwise(np.unique(offsets.clip(start, stop)).tolist()))

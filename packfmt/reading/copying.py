"""Reading whole records in bounded memory, to check them or to write them elsewhere."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray, objects, offsets_of, pieces, stretch_offsets
from packfmt.base.errors import BadMediaError
from packfmt.base.machine import usable_cpus
from packfmt.base.workers import in_parallel
from packfmt.codecs.image.decode import opened
from packfmt.codecs.render.native import Form, ImageKind, render_with_core
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.fields import Image
from packfmt.format.layout import FRAME_ARRAYS, Layout
from packfmt.format.read_plan import ReadPlan
from packfmt.format.records import LONG_VIDEO_BYTES, Media, Records, StreamedFrames
from packfmt.reading.groups import StoredGroup
from packfmt.reading.stored import StoredPack

Result = TypeVar("Result")

_IMAGES_IN_A_TASK = 16
_MOST_READS_AHEAD = 64  # one record may be a video of many gigabytes


def read_for_copy(pack: StoredPack, numbers: NDArray, fields: Collection[str] | None = None) -> Records:
    """All that is stored about some records, ready for a ShardWriter. Long videos are read as they are written."""
    held = pack.by_group(pack.layout.schema if fields is None else fields)
    records = Records.side_by_side([read_group(group, numbers, names) for group, names in held.items()])
    records.positions = pack.first.positions(numbers)
    return records


def read_ahead_for_copy(pack: StoredPack, numbers: NDArray) -> None:
    """Have the disk fetch these records, without waiting for them."""
    for group in pack.groups:
        reads = ReadPlan(group, numbers, list(group.layout.schema), {}, group.storage.limits).reads
        group.storage.read_ahead(reads[:_MOST_READS_AHEAD])


def read_group(stored: StoredGroup, numbers: NDArray, fields: Sequence[str]) -> Records:
    """The same of one column group."""
    layout = stored.layout
    with_frames = [name for name in layout.with_frames if name in fields]
    sizes, at_once = {name: stored.frame_metadata(name, "size", numbers) for name in with_frames}, {}
    for name, own in sizes.items():
        pairs = zip(own, stored.frames_in_an_extent(name)[numbers], strict=True)
        at_once[name] = objects(step * np.arange(0 if _is_long(one) else len(one)) for one, step in pairs)
    records = stored.read(numbers, fields, at_once)
    records.positions = stored.positions(numbers)
    for name, media in records.media.items():
        media.metadata |= {
            part: stored.media_array(name, part)[numbers] for part in layout.schema[name].metadata_dtypes
        }
        if name in layout.videos:
            media.metadata |= {part: stored.frame_metadata(name, part, numbers) for part in FRAME_ARRAYS}
    for name in with_frames:
        for at, one in enumerate(sizes[name]):
            if _is_long(one):
                reader = partial(_stream_frames, stored, name, numbers[at : at + 1], one)
                records.media[name].images[at] = StreamedFrames(one.astype(np.int64), reader)
    return records


def _is_long(frame_sizes: NDArray) -> bool:
    return bool(frame_sizes.sum() > LONG_VIDEO_BYTES)


def _stream_frames(stored: StoredGroup, field: str, record: NDArray, sizes: NDArray) -> Iterator[bytes]:
    for media in _frames_in_pieces(stored, field, record, sizes):
        assert media.frames is not None
        yield from media.images[0][-len(media.frames[0]) :]  # the read may have begun at a key frame before them


def _frames_in_pieces(stored: StoredGroup, field: str, record: NDArray, sizes: NDArray) -> Iterator[Media]:
    """One record's video, whose frames have these sizes."""
    offsets = stretch_offsets(offsets_of(sizes)[:-1] // stored.storage.limits.request_bytes)
    for frames in pieces(np.arange(len(sizes)) * stored.frames_in_an_extent(field)[record], offsets):
        yield stored.read(record, [field], {field: objects([frames])}).raise_damage().media[field]


def stretches(groups: Sequence[StoredGroup], size: int, start: int = 0, stop: int | None = None) -> Iterator[NDArray]:
    """The record numbers from `start` to `stop`, in pieces of about `size` bytes that end where rows do."""
    offsets = np.unique(np.concatenate([group.group_offsets for group in groups]))
    before = sum(np.interp(offsets[:-1], one.group_offsets, offsets_of(one.group_memory())) for one in groups)
    offsets = offsets[stretch_offsets(np.asarray(before) // size)]
    return (np.arange(first, end) for first, end in pairwise(np.unique(offsets.clip(start, stop)).tolist()))


def make_new_tables(records: Records, layout: Layout) -> Records:
    """In place of the stored ones, which would cost as much to check. A long video gets them as it is written."""
    for name in records.media.keys() & layout.seekable:
        in_memory = [() if isinstance(own, StreamedFrames) else own for own in records.media[name].images]
        tables = _each(lambda file: core.seek_table(file) or b"", [file for own in in_memory for file in own])
        offsets = offsets_of(np.fromiter(map(len, in_memory), np.int64))
        records.media[name].seek_tables = objects(pieces(tuple(tables), offsets), len(records))
    return records


def has_a_wrong_table(stored: StoredGroup, numbers: NDArray, records: Records) -> bool:
    """A faulty writer's tables pass their checksums. Only the core can tell, and only it uses them."""
    if not core.kernels:
        return False
    for name in filter(stored.has_seek_tables, records.media):
        for media in _in_memory(stored, name, numbers, records.media[name]):
            assert media.seek_tables is not None
            by_record = zip(media.images, media.seek_tables, strict=True)
            # A long video has no tables here, since its frames come in the later pieces.
            pairs = [pair for images, tables in by_record if tables for pair in zip(images, tables, strict=True)]
            if any(_each(lambda pair: _is_wrong(*pair), pairs)):
                return True
    return False


def _in_memory(stored: StoredGroup, name: str, numbers: NDArray, media: Media) -> Iterator[Media]:
    yield media
    for at, images in enumerate(media.images):
        if isinstance(images, StreamedFrames):
            yield from _frames_in_pieces(stored, name, numbers[at : at + 1], images.sizes)


def _each(function: Callable[[Any], Result], items: list[Any]) -> list[Result]:
    tasks = [items[at : at + _IMAGES_IN_A_TASK] for at in range(0, len(items), _IMAGES_IN_A_TASK)]
    done = in_parallel(lambda task: list(map(function, task)), tasks, usable_cpus())
    return [result for results in done for result in results]


def _is_wrong(file: bytes, table: bytes) -> bool:
    if not table or table == core.seek_table(file):
        return False
    # It may have another interval. Decoding a whole image checks each point against the one before it.
    expected = _decoded(file, b"")
    if expected is None:
        return False
    found = _decoded(file, table)
    return found is None or not np.array_equal(found, expected)


def _decoded(file: bytes, table: bytes) -> NDArray | None:
    """None unless the core decodes the file with this table."""
    try:
        with opened(file) as image:
            width, height = image.size
    except BadMediaError:
        return None
    pixels = np.empty((1, height, width, 3), np.uint8)
    first = np.arange(1)
    plan = RenderPlan([file], np.array([(height, width)]), first, [Output(pixels, first)], seek_tables=[table])
    return None if render_with_core(plan, slice(0, 1), ImageKind.of(Image(), Form.FILE)) else pixels

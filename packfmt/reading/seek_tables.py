"""Seek tables that pass their checksums and still do not describe their images, as a faulty writer leaves them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from packfmt import core
from packfmt.base.arrays import NDArray, objects, offsets_of, pieces
from packfmt.base.errors import BadMediaError
from packfmt.base.machine import usable_cpus
from packfmt.codecs.image.decode import opened
from packfmt.codecs.render.native import Form, render_with_core
from packfmt.codecs.render.plan import Output, RenderPlan
from packfmt.format.frames import StreamedFrames
from packfmt.format.layout import Layout
from packfmt.format.read_plan import ChosenFrames
from packfmt.format.records import Media, Records
from packfmt.reading.copying import frames_in_pieces
from packfmt.reading.stored import StoredPack
from packfmt.storage.watching import in_parallel

Result = TypeVar("Result")

_IMAGES_IN_A_TASK = 16


class WithNewTables(StoredPack):
    """A pack that is read to be written elsewhere."""

    def read(self, records: NDArray, fields: Sequence[str], frames: ChosenFrames | None = None) -> Records:
        result = super().read(records, fields, frames)
        return result if result.losses() else make_new_tables(result, self.layout)


def make_new_tables(records: Records, layout: Layout) -> Records:
    """In place of the stored ones, which would cost as much to check. A long video gets them as it is written."""
    for name in records.media.keys() & layout.seekable:
        in_memory = [() if isinstance(own, StreamedFrames) else own for own in records.media[name].images]
        tables = _each(lambda file: core.seek_table(file) or b"", [file for own in in_memory for file in own])
        offsets = offsets_of(np.fromiter(map(len, in_memory), np.int64))
        records.media[name].seek_tables = objects(pieces(tuple(tables), offsets), len(records))
    return records


def has_a_wrong_table(stored: StoredPack, numbers: NDArray, records: Records) -> bool:
    """Of sound records from `read_for_copy`. Only the core can tell, and only it uses tables."""
    if not core.kernels:
        return False
    for name in filter(stored.has_seek_tables, stored.layout.media):
        for media in _in_memory(stored, name, numbers, records.media[name]):
            assert media.seek_tables is not None
            by_record = zip(media.images, media.seek_tables, strict=True)
            # A long video has no tables here, since its frames come in the later pieces.
            pairs = [pair for images, tables in by_record if tables for pair in zip(images, tables, strict=True)]
            if any(_each(lambda pair: _is_wrong(*pair), pairs)):
                return True
    return False


def _in_memory(stored: StoredPack, name: str, numbers: NDArray, media: Media) -> Iterator[Media]:
    yield media
    for at, images in enumerate(media.images):
        if isinstance(images, StreamedFrames):
            yield from frames_in_pieces(stored, name, numbers[at : at + 1], images.sizes)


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
    return None if render_with_core(plan, slice(0, 1), Form.FILE) else pixels

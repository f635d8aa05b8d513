"""Reading whole records in bounded memory, to check them or to write them elsewhere."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise, starmap

import numpy as np

from packfmt.base.arrays import NDArray, edges_of, expand_ranges, pieces, stretch_edges
from packfmt.format.fetch import REQUEST_BYTES, Fetch
from packfmt.format.frames import LONG_VIDEO_BYTES, StreamedFrames
from packfmt.format.index import Store
from packfmt.format.layout import FRAME_ARRAYS, media_parts
from packfmt.format.records import POSITION, Records
from packfmt.format.schema import Video


def read_for_copy(store: Store, records: NDArray) -> Records:
    """All that is stored about some records, ready for a ShardWriter. Long videos are read as they are written."""
    layout = store.layout
    videos = [name for name in layout.media if isinstance(layout.schema[name], Video)]
    choices, long_ones = {}, {}
    for name in videos:
        counts = store.media_array(name, "frames")[records].astype(np.int64)
        sizes = store.frame_facts(name, "size", records)
        long_ones[name] = [(at, frames) for at, frames in enumerate(sizes) if frames.sum() > LONG_VIDEO_BYTES]
        counts[[at for at, _ in long_ones[name]]] = 0
        choices[name] = (counts, expand_ranges(np.zeros_like(counts), counts))
    result = Fetch(store, records, list(layout.schema), choices).run()
    result.arrays[POSITION] = store.positions(records)
    for name in layout.media:
        result.arrays |= {(name, p): store.media_array(name, p)[records] for p in media_parts(layout.schema[name])}
    for name in videos:
        result.arrays |= {(name, part): store.frame_facts(name, part, records) for part in FRAME_ARRAYS}
        for at, sizes in long_ones[name]:
            reader = partial(stream_frames, store, name, int(records[at]))
            result.arrays[name, "value"][at] = StreamedFrames(sizes.astype(np.int64), reader)
    return result


def stream_frames(store: Store, field: str, record: int) -> Iterator[bytes]:
    """A video's frames, a few megabytes at a time."""
    records = np.array([record])
    sizes = store.frame_facts(field, "size", records)[0]
    for numbers in pieces(np.arange(len(sizes)), stretch_edges(edges_of(sizes)[:-1] // REQUEST_BYTES)):
        fetched = Fetch(store, records, [field], {field: (np.array([len(numbers)]), numbers)}).run()
        yield from fetched.raise_damage()[field, "value"][0]


def stretches(store: Store, size: int, start: int = 0, stop: int | None = None) -> Iterator[NDArray]:
    """The record numbers from `start` to `stop`, in whole groups of about `size` bytes together."""
    edges = store.group_edges[stretch_edges(edges_of(store.group_memory())[:-1] // size)]
    return starmap(np.arange, pairwise(np.unique(edges.clip(start, stop)).tolist()))

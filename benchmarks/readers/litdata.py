from pathlib import Path

import litdata
from litdata.streaming import Cache

from benchmarks.readers.common import mixed_files, prepared, sizes_from


def write(source, destination):
    cache = Cache(destination, chunk_bytes="64MB")
    for number, (name, label) in enumerate(mixed_files(source)):
        cache[number] = (Path(name).read_bytes(), label)
    cache.done()
    cache.merge()


def read(path, decode, workers):
    class Photos(litdata.StreamingDataset):
        def __getitem__(self, index):
            data, label = super().__getitem__(index)
            return prepared(data, decode), label

    return sizes_from(Photos(path, shuffle=True), workers, litdata.StreamingDataLoader)

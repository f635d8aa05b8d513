import shutil
from pathlib import Path

import litdata
from litdata.streaming import Cache, downloader

from benchmarks.readers.common import mixed_files, prepared, sizes_from


def write(source, destination):
    cache = Cache(destination, chunk_bytes="64MB")
    for number, (name, label) in enumerate(mixed_files(source)):
        cache[number] = (Path(name).read_bytes(), label)
    cache.done()
    cache.merge()


def read(path, decode, workers, **options):
    class Photos(litdata.StreamingDataset):
        def __getitem__(self, index):
            data, label = super().__getitem__(index)
            return prepared(data, decode), label

    return sizes_from(Photos(path, shuffle=True, **options), workers, litdata.StreamingDataLoader)


def from_store(path, workers, scratch):
    """It downloads whole chunks, here into a folder that starts empty."""
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # its fast client has no setting for a store without TLS
    shutil.rmtree(cache := f"{scratch}/litdata", ignore_errors=True)
    return read(path, False, workers, cache_dir=cache, max_pre_download=max(16 // workers, 4))

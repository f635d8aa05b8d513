from pathlib import Path

import webdataset

from benchmarks.readers.common import prepared, sizes_from
from benchmarks.readers.tars import SHARDS, write_tars

write = write_tars


def read(path, decode, workers):
    dataset = webdataset.WebDataset(sorted(map(str, Path(path).glob("*.tar"))), shardshuffle=100).shuffle(1000)
    return sizes_from(dataset.map(lambda sample: (prepared(sample["jpg"], decode), int(sample["cls"]))), workers)


def from_store(path, workers, scratch):
    """It streams each shard through curl."""
    urls = [f"{path}/{number:03d}.tar" for number in range(SHARDS)]
    dataset = webdataset.WebDataset(urls, shardshuffle=100).shuffle(1000)
    return sizes_from(dataset.map(lambda sample: (len(sample["jpg"]), int(sample["cls"]))), workers)

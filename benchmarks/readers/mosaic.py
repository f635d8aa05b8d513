from pathlib import Path

import streaming

from benchmarks.readers.common import BATCH, mixed_files, prepared, sizes_from


def write(source, destination):
    with streaming.MDSWriter(out=destination, columns={"image": "bytes", "label": "int"}) as writer:
        for name, label in mixed_files(source):
            writer.write({"image": Path(name).read_bytes(), "label": label})


def read(path, decode, workers):
    class Photos(streaming.StreamingDataset):
        def get_item(self, *arguments, **options):
            sample = super().get_item(*arguments, **options)
            return prepared(sample["image"], decode), sample["label"]

    # Shuffling within shards is its most local order.
    return sizes_from(Photos(local=path, batch_size=BATCH, shuffle=True, shuffle_algo="py1s"), workers)

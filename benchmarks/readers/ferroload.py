"""ferroload has no random crop, so it resizes the whole image. It streams in blocks, which suits a slow disk."""

from pathlib import Path

import ferroload

from benchmarks.readers.common import BATCH, mixed_files


def write(source, destination):
    writer = ferroload.Writer(destination, "photos")
    writer.declare("image", "jpg", "tensor", "image")
    for number, (name, label) in enumerate(mixed_files(source)):
        writer.add(str(number), {"image": Path(name).read_bytes()}, {"label": label})
    writer.close()


def read(path, decode, workers, streaming=True):
    images = {"images": ["image"], "resize": (224, 224)} if decode else {"raw": ["image"]}
    loader = ferroload.make_loader(path, BATCH, meta=["label"], streaming=streaming, **images)
    return lambda: (len(batch["label"]) for batch in loader)

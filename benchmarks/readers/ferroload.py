"""ferroload has no random crop, so it resizes the whole image. From a cold disk it streams in blocks."""

import atexit
import os
from pathlib import Path

import ferroload

from benchmarks.readers.common import BATCH, mixed_files


def write(source, destination):
    writer = ferroload.Writer(destination, "photos")
    writer.declare("image", "jpg", "tensor", "image")
    for number, (name, label) in enumerate(mixed_files(source)):
        writer.add(str(number), {"image": Path(name).read_bytes()}, {"label": label})
    writer.close()


def read(path, decode, workers, cached=False):
    atexit.register(os._exit, 0)  # its thread aborts a Python that ends in the middle of an epoch
    images = {"images": ["image"], "resize": (224, 224)} if decode else {"raw": ["image"]}
    loader = ferroload.make_loader(path, BATCH, meta=["label"], streaming=not cached, **images)
    return lambda: (len(batch["label"]) for batch in loader)

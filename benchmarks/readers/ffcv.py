import os
from pathlib import Path

import numpy as np
import PIL.Image
from ffcv import fields, transforms
from ffcv.fields import decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

from benchmarks.readers.common import BATCH, mixed_files


class Photos:
    def __init__(self, source, max_side):
        self.files, self.max_side = mixed_files(source), max_side

    def __len__(self):
        return len(self.files)

    def __getitem__(self, number):
        name, label = self.files[number]
        return PIL.Image.open(name).convert("RGB") if self.max_side else np.frombuffer(
            Path(name).read_bytes(), np.uint8
        ), label


def write(source, destination, max_side=None):
    """FFCV decodes only images that it has encoded itself. The original files go in as bytes."""
    image = fields.RGBImageField("jpg", max_side, jpeg_quality=90) if max_side else fields.BytesField()
    writer = DatasetWriter(f"{destination}/data.beton", {"image": image, "label": fields.IntField()})
    writer.from_indexed_dataset(Photos(source, max_side))


def read(path, decode, workers, cached=False):
    augment = [decoders.RandomResizedCropRGBImageDecoder((224, 224)), transforms.RandomHorizontalFlip()]
    loader = Loader(
        f"{path}/data.beton",
        BATCH,
        min(workers, len(os.sched_getaffinity(0))),
        os_cache=cached,
        order=OrderOption.RANDOM if cached else OrderOption.QUASI_RANDOM,
        pipelines={"image": augment if decode else [decoders.BytesDecoder()], "label": [decoders.IntDecoder()]},
    )
    return lambda: (len(labels) for _, labels in loader)

from itertools import chain, repeat

import packfmt.torch
from benchmarks.pixels import BATCH

CROPS = {
    "progressive": packfmt.RandomResizedCrop(224, flip=True),
    "masked": packfmt.RandomResizedCrop(512, flip=True),
    "png": packfmt.RandomResizedCrop(224, flip=True),
    "large": packfmt.RandomCrop(192, flip=True),
    "bands": packfmt.RandomCrop(128, flip=True),
}


def read(path, work, workers):
    loader = packfmt.torch.Loader(path, BATCH, crop=CROPS[work])
    return lambda: (len(batch["index"]) for batch in chain.from_iterable(repeat(loader)))

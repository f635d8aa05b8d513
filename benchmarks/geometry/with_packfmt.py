from itertools import chain, repeat

import packfmt.torch
from benchmarks.geometry import BATCH, JITTER, MOSAIC_ZOOM, ZOOM


def segmentation(path):
    return _sizes(path, packfmt.RandomCrop(512, flip=True, resize=512, zoom=ZOOM, pad_if_needed=True, mask_fill=255))


def instances(path):
    crop = packfmt.RandomCrop(1024, flip=True, resize=768, zoom=JITTER, pad_if_needed=True)
    return _sizes(path, crop, fields=["image", "boxes", "box_label", "box_mask"])


def mosaic(path):
    return _sizes(path, packfmt.Mosaic(640, MOSAIC_ZOOM, flip=True), fields=["image", "boxes", "box_label"])


def pairs(path):
    return _sizes(path, packfmt.RandomCrop(192, flip=True, turn=True, keep_scale=True))


whole_pairs = pairs


def buckets(path):
    return _sizes(path, packfmt.Buckets(512 * 512, flip=True))


def _sizes(path, crop, **options):
    loader = packfmt.torch.Loader(path, BATCH, crop=crop, **options)
    return lambda: (len(batch["index"]) for batch in chain.from_iterable(repeat(loader)))

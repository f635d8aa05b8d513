"""OpenCV decodes, and resizes without antialiasing."""

import random

import albumentations as A
import cv2
import numpy as np
import torch

from benchmarks.geometry import JITTER, MOSAIC_ZOOM, ZOOM, folders
from benchmarks.pixels.folders import mask_of

cv2.setNumThreads(0)
BOXES = A.BboxParams("pascal_voc", ["labels"], clip=True, filter_invalid_bboxes=True)


def segmentation(path):
    transform = A.Compose(_jitter(512, ZOOM, 512))

    def prepare(name):
        result = transform(image=_load(name), mask=cv2.imread(mask_of(name), cv2.IMREAD_UNCHANGED))
        return _tensors(result["image"], result["mask"].astype(np.int64))

    return folders.sizes(folders.images_in(path), prepare)


def instances(path):
    transform = A.Compose(_jitter(768, JITTER, 1024), BOXES)

    def prepare(sample):
        given = _with_boxes(sample)
        masks = folders.masks_of(sample[1], *given["image"].shape[:2])
        result = transform(**given, **({"masks": masks} if len(masks) else {}))
        return _tensors(result["image"], result["bboxes"], result.get("masks", masks)[np.int64(result["labels"])])

    return folders.sizes(folders.annotated_in(path), prepare)


def mosaic(path):
    samples = folders.annotated_in(path)
    steps = [A.Mosaic(target_size=(640, 640), cell_shape=(640, 640), fit_mode="contain", fill=114, p=1)]
    transform = A.Compose([*steps, A.Affine(scale=MOSAIC_ZOOM, keep_ratio=True, p=1), A.HorizontalFlip()], BOXES)

    def prepare(sample):
        partners = [_with_boxes(partner) for partner in random.choices(samples, k=3)]
        result = transform(**_with_boxes(sample), mosaic_metadata=partners)
        return _tensors(result["image"], result["bboxes"])

    return folders.sizes(samples, prepare)


def _jitter(short_side, zoom, side):
    resize = A.SmallestMaxSize(list(range(*(int(short_side * factor) for factor in zoom))))
    return [resize, A.RandomCrop(side, side, pad_if_needed=True, fill_mask=255), A.HorizontalFlip()]


def _with_boxes(sample):
    name, annotations = sample
    return {"image": _load(name), "bboxes": folders.boxes_of(annotations), "labels": list(range(len(annotations)))}


def _load(name):
    return cv2.imread(name, cv2.IMREAD_COLOR_RGB)


def _tensors(*arrays):
    return tuple(torch.from_numpy(np.ascontiguousarray(array)) for array in arrays)

"""OpenCV decodes, and resizes without antialiasing, which is less work than the others do."""

import albumentations as A
import cv2
import numpy as np
import torch
from albumentations.pytorch import ToTensorV2

from benchmarks.recipes import DINO, MEAN, SIMCLR, STD, folders

cv2.setNumThreads(0)
TO_FLOATS = [A.Normalize(MEAN, STD), ToTensorV2()]


def rand_augment(path, workers):
    """It has no RandAugment, so this chooses two of the same operations at the same strength."""
    factors, nearest = (0.73, 1.27), {"interpolation": cv2.INTER_NEAREST}
    operations = [
        A.NoOp(),
        *(A.Affine(shear={axis: (-5, 5), other: (0, 0)}, **nearest) for axis, other in ("xy", "yx")),
        *(A.Affine(translate_px={axis: (-30, 30), other: (0, 0)}, **nearest) for axis, other in ("xy", "yx")),
        A.Affine(rotate=(-9, 9), **nearest),
        *(A.ColorJitter(*(factors if at == kind else 0 for at in range(4))) for kind in range(3)),
        A.Sharpen(),
        A.Posterize(7),
        A.Solarize((0.7, 0.7)),
        A.AutoContrast(),
        A.Equalize(),
    ]
    for operation in operations:
        operation.p = 1
    crop = A.RandomResizedCrop((224, 224), interpolation=cv2.INTER_CUBIC)
    return folders.classes(path, workers, _load, [_on_image([crop, A.HorizontalFlip(), A.SomeOf(operations, 2, True)])])


def simclr(path, workers):
    return _views(path, workers, SIMCLR)


def dino(path, workers):
    return _views(path, workers, DINO)


def coco(path, workers):
    steps = [A.LongestMaxSize(640), A.PadIfNeeded(640, 640, fill=114), A.HorizontalFlip(), *TO_FLOATS]
    transform = A.Compose(steps, A.BboxParams("coco", ["labels"], clip=True, filter_invalid_bboxes=True))

    def prepare(name, boxes, labels):
        sample = transform(image=_load(name), bboxes=np.reshape(boxes, (-1, 4)), labels=labels)
        return sample["image"], torch.from_numpy(sample["bboxes"]), torch.tensor(sample["labels"])

    return folders.detection(path, workers, prepare)


def _views(path, workers, views):
    colour = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.ToGray(p=0.2), A.GaussianBlur(0, (0.1, 2), p=0.5)]
    transforms = [
        _on_image([A.RandomResizedCrop((side, side), scale), A.HorizontalFlip(), *colour])
        for side, scale, count in views
        for _ in range(count)
    ]
    return folders.classes(path, workers, _load, transforms)


def _on_image(steps):
    transform = A.Compose([*steps, *TO_FLOATS])
    return lambda image: transform(image=image)["image"]


def _load(name):
    return cv2.imread(name, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)

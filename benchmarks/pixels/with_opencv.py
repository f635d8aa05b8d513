"""It resizes without antialiasing, which is less work than the others do."""

import random

import cv2
import numpy as np
import torch
from torchvision.transforms import RandomResizedCrop

from benchmarks.pixels import folders

WORKS = ("progressive", "masked", "png", "large")
cv2.setNumThreads(0)


def read(path, work, workers):
    side = 512 if work == "masked" else 224

    def prepare(name):
        image = cv2.imread(name, cv2.IMREAD_COLOR_RGB)
        if work == "large":
            return random_crop(image, 192)
        like = torch.empty(0, *image.shape[:2])
        top, left, height, width = RandomResizedCrop.get_params(like, [0.08, 1], [3 / 4, 4 / 3])
        step = random.choice([1, -1])

        def cut(pixels, how):
            resized = cv2.resize(pixels[top : top + height, left : left + width], (side, side), interpolation=how)
            return resized if step == 1 else cv2.flip(resized, 1)

        if work != "masked":
            return cut(image, cv2.INTER_LINEAR)
        mask = cv2.imread(folders.mask_of(name), cv2.IMREAD_UNCHANGED)
        return cut(image, cv2.INTER_LINEAR), cut(mask, cv2.INTER_NEAREST).astype(np.int64)

    return folders.sizes(path, workers, prepare)


def random_crop(pixels, side):
    top, left = (random.randint(0, length - side) for length in pixels.shape[:2])
    return np.ascontiguousarray(pixels[top : top + side, left : left + side][:, :: random.choice([1, -1])])

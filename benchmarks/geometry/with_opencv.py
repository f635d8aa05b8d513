"""As mmsegmentation, YOLO and BasicSR do it. It resizes without antialiasing, which is less work."""

import random

import cv2
import numpy as np
import torch

from benchmarks.geometry import JITTER, MOSAIC_ZOOM, ZOOM, folders
from benchmarks.pixels.folders import mask_of

cv2.setNumThreads(0)


def segmentation(path):
    def prepare(name):
        image, mask = _load(name), cv2.imread(mask_of(name), cv2.IMREAD_UNCHANGED)
        place = Placement(image.shape[:2], 512 * random.uniform(*ZOOM), 512)
        return _tensors(place(image, cv2.INTER_LINEAR, 0), place(mask, cv2.INTER_NEAREST, 255).astype(np.int64))

    return folders.sizes(folders.images_in(path), prepare)


def instances(path):
    def prepare(sample):
        name, annotations = sample
        image = _load(name)
        place = Placement(image.shape[:2], 768 * random.uniform(*JITTER), 1024)
        boxes = place.boxes(folders.boxes_of(annotations))
        kept = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        masks = np.zeros((len(kept), 1024, 1024), np.uint8)
        for out, mask in zip(masks, folders.masks_of([annotations[at] for at in kept], *image.shape[:2]), strict=True):
            place(mask, cv2.INTER_NEAREST, 0, out)
        return _tensors(place(image, cv2.INTER_LINEAR, 0), boxes[kept], masks)

    return folders.sizes(folders.annotated_in(path), prepare)


def mosaic(path):
    """Each image is resized once, straight to its zoom. YOLO resizes it, and then warps the whole mosaic."""
    samples = folders.annotated_in(path)

    def prepare(sample):
        canvas, all_boxes = np.full((640, 640, 3), 114, np.uint8), []
        zoom, point = random.uniform(*MOSAIC_ZOOM), np.random.randint(160, 480, 2)
        for quarter, (name, annotations) in zip(np.ndindex(2, 2), [sample, *random.choices(samples, k=3)], strict=True):
            image = _load(name)
            factor = 640 * zoom / max(image.shape[:2])
            image = cv2.resize(image, None, fx=factor, fy=factor)
            corner = point - (1 - np.array(quarter)) * image.shape[:2]
            (top, left), (bottom, right) = corner.clip(0), (corner + image.shape[:2]).clip(max=640)
            canvas[top:bottom, left:right] = image[
                top - corner[0] : bottom - corner[0], left - corner[1] : right - corner[1]
            ]
            all_boxes.append((folders.boxes_of(annotations) * factor + np.tile(corner[::-1], 2)).clip(0, 640))
        boxes = np.concatenate(all_boxes)
        if random.random() < 0.5:
            canvas, boxes[:, [0, 2]] = cv2.flip(canvas, 1), 640 - boxes[:, [2, 0]]
        return _tensors(canvas, boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)])

    return folders.sizes(samples, prepare)


def pairs(path):
    def prepare(name):
        high, low = _load(name), _load(name.replace("/images/", "/small/"))
        top, left = (random.randint(0, side - 48) for side in low.shape[:2])
        crops = high[4 * top : 4 * top + 192, 4 * left : 4 * left + 192], low[top : top + 48, left : left + 48]
        turns, step = random.randrange(4), random.choice([1, -1])
        return _tensors(*(np.ascontiguousarray(np.rot90(crop[:, ::step], turns)) for crop in crops))

    return folders.sizes(folders.images_in(path), prepare)


whole_pairs = pairs


def buckets(path):
    def prepare(name):
        image = _load(name)
        (height, width), covering = folders.bucket_for(*image.shape[:2])
        top, left = random.randint(0, covering[0] - height), random.randint(0, covering[1] - width)
        image = cv2.resize(image, covering[::-1])[top : top + height, left : left + width]
        return _tensors(cv2.flip(image, 1) if random.random() < 0.5 else image)

    return folders.sizes(folders.photos_in(path), prepare)


class Placement:
    """A resize to a short side, a square crop that pads at the right and the bottom, and a flip."""

    def __init__(self, size, short_side, side):
        self.factor, self.side, self.flips = short_side / min(size), side, random.random() < 0.5
        self.size = [round(length * self.factor) for length in size]
        self.top, self.left = (random.randint(0, max(length - side, 0)) for length in self.size)

    def __call__(self, pixels, interpolation, fill, out=None):
        pixels = cv2.resize(pixels, self.size[::-1], interpolation=interpolation)
        pixels = pixels[self.top : self.top + self.side, self.left : self.left + self.side]
        pixels = cv2.flip(pixels, 1) if self.flips else pixels
        below, beside = (self.side - length for length in pixels.shape[:2])
        return cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_CONSTANT, out, value=[fill] * 3)

    def boxes(self, boxes):
        boxes = (boxes * self.factor - (self.left, self.top) * 2).clip(0, self.side)
        if self.flips:
            boxes[:, [0, 2]] = min(self.size[1], self.side) - boxes[:, [2, 0]]
        return boxes


def _load(name):
    return cv2.imread(name, cv2.IMREAD_COLOR_RGB)


def _tensors(*arrays):
    return tuple(map(torch.from_numpy, arrays))

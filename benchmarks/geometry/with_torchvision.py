import random

import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from benchmarks.geometry import JITTER, ZOOM, folders
from benchmarks.pixels.folders import mask_of


def segmentation(path):
    resize = v2.RandomResize(*(int(512 * zoom) for zoom in ZOOM))
    crop = v2.RandomCrop(512, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    transform = v2.Compose([resize, crop, v2.RandomHorizontalFlip()])

    def prepare(name):
        image, mask = transform(_load(name), tv_tensors.Mask(PIL.Image.open(mask_of(name))))
        return image, mask.long()

    return folders.sizes(folders.images_in(path), prepare)


def instances(path):
    resize = v2.RandomResize(*(int(768 * zoom) for zoom in JITTER))
    steps = [resize, v2.RandomCrop(1024, pad_if_needed=True), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    transform = v2.Compose(steps)

    def prepare(sample):
        name, annotations = sample
        image = _load(name)
        boxes = tv_tensors.BoundingBoxes(folders.boxes_of(annotations), format="XYXY", canvas_size=image.shape[1:])
        masks = tv_tensors.Mask(folders.masks_of(annotations, *image.shape[1:]))
        labels = torch.tensor([one["category_id"] for one in annotations])
        image, target = transform(image, {"boxes": boxes, "masks": masks, "labels": labels})
        return image, *target.values()

    return folders.sizes(folders.annotated_in(path), prepare)


def buckets(path):
    def prepare(name):
        image = _load(name)
        bucket, covering = folders.bucket_for(*image.shape[1:])
        corner = (random.randint(0, side - kept) for side, kept in zip(covering, bucket, strict=True))
        image = functional.crop(functional.resize(image, covering), *corner, *bucket)
        return (functional.horizontal_flip(image) if random.random() < 0.5 else image,)

    return folders.sizes(folders.photos_in(path), prepare)


def _load(name):
    return tv_tensors.Image(decode_image(name, "RGB"))

"""The datasets over plain folders that torchvision's and albumentations' transforms share."""

import json
from collections import defaultdict
from pathlib import Path

import torch
from torchvision import datasets

from benchmarks.readers.common import sizes_from
from benchmarks.recipes import BATCH


def classes(path, workers, load, transforms):
    """Each transform gives one view."""
    dataset = datasets.ImageFolder(path, lambda image: [transform(image) for transform in transforms], loader=load)
    return sizes_from(dataset, workers, batch_size=BATCH, shuffle=True)


def objects_of(folder):
    """(path, xywh boxes, labels) for each photo."""
    coco, objects = json.loads(Path(folder, "instances.json").read_bytes()), defaultdict(list)
    for annotation in coco["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    return [
        (
            f"{folder}/{photo['file_name']}",
            *([one[key] for one in objects[photo["id"]]] for key in ("bbox", "category_id")),
        )
        for photo in coco["images"]
    ]


class Detection(torch.utils.data.Dataset):
    def __init__(self, path, prepare):
        self.photos, self.prepare = objects_of(path), prepare

    def __len__(self):
        return len(self.photos)

    def __getitem__(self, number):
        return self.prepare(*self.photos[number])


def detection(path, workers, prepare):
    def collate(samples):
        images, *targets = zip(*samples, strict=True)
        return torch.utils.data.default_collate(images), *targets

    return sizes_from(Detection(path, prepare), workers, batch_size=BATCH, shuffle=True, collate_fn=collate)

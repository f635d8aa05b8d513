"""What the peers share: the samples in plain folders, and the few lines that no library has."""

import json
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pycocotools.mask
import torch

from benchmarks.geometry import BATCH

BUCKETS = np.array([(512, 512), (448, 576), (576, 448), (384, 640), (640, 384), (320, 768), (768, 320)])


def sizes(samples, prepare):
    """In this process, which spares the peers the cost of sending batches. Tensors of one shape are stacked."""
    torch.set_num_threads(1)

    def batches():
        while True:
            columns = zip(*(prepare(sample) for sample in random.choices(samples, k=BATCH)), strict=True)
            batch = [torch.stack(column) if len({one.shape for one in column}) == 1 else column for column in columns]
            yield len(batch[0])

    return batches


def images_in(path):
    return sorted(map(str, Path(path).glob("images/*/*")))


def photos_in(path):
    return sorted(map(str, Path(path).glob("*/**/*.*")))


def annotated_in(path):
    """(file, COCO's annotations) for each photo."""
    coco, objects = json.loads(Path(path, "instances.json").read_bytes()), defaultdict(list)
    for annotation in coco["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    return [(f"{path}/{photo['file_name']}", objects[photo["id"]]) for photo in coco["images"]]


def boxes_of(annotations):
    boxes = np.float32([one["bbox"] for one in annotations]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def masks_of(annotations, height, width):
    """uint8 [K, H, W]."""
    runs = [pycocotools.mask.frPyObjects(one["segmentation"], height, width) for one in annotations]
    merged = [pycocotools.mask.merge(one) if isinstance(one, list) else one for one in runs]
    return pycocotools.mask.decode(merged).transpose(2, 0, 1) if merged else np.zeros((0, height, width), np.uint8)


def bucket_for(height, width):
    """The bucket, and the size at which an image covers it. The peers need not gather a bucket's images in a batch."""
    bucket = BUCKETS[abs(np.log(BUCKETS[:, 1] / BUCKETS[:, 0] * height / width)).argmin()]
    covering = np.maximum(np.rint(np.array([height, width]) * (bucket / (height, width)).max()), bucket)
    return bucket.tolist(), covering.astype(int).tolist()

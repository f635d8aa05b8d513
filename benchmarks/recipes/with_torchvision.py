import torch
from torchvision import tv_tensors
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import InterpolationMode, v2

from benchmarks.recipes import DINO, MEAN, SIMCLR, STD, folders

FLIP = v2.RandomHorizontalFlip()
TO_FLOATS = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]


def rand_augment(path, workers):
    crop = v2.RandomResizedCrop(224, interpolation=InterpolationMode.BICUBIC)
    return folders.classes(path, workers, pil_loader, [v2.Compose([crop, FLIP, v2.RandAugment(2, 9), *TO_FLOATS])])


def simclr(path, workers):
    return _views(path, workers, SIMCLR)


def dino(path, workers):
    return _views(path, workers, DINO)


def coco(path, workers):
    fit, finish = v2.Resize(None, max_size=640), v2.Compose([FLIP, *TO_FLOATS])

    def prepare(name, boxes, labels):
        image, boxes = pil_loader(name), torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)
        image, boxes = fit(image, tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=image.size[::-1]))
        across, down = 640 - image.width, 640 - image.height
        pad = v2.Pad([across // 2, down // 2, across - across // 2, down - down // 2], 114)
        return *finish(pad(image, boxes)), torch.tensor(labels)

    return folders.detection(path, workers, prepare)


def _views(path, workers, views):
    jitter, blur = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), v2.RandomApply([v2.GaussianBlur(23)], 0.5)
    transforms = [
        v2.Compose([v2.RandomResizedCrop(side, scale), FLIP, jitter, v2.RandomGrayscale(0.2), blur, *TO_FLOATS])
        for side, scale, count in views
        for _ in range(count)
    ]
    return folders.classes(path, workers, pil_loader, transforms)

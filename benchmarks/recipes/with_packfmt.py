import packfmt.torch
from benchmarks.recipes import BATCH, DINO, MEAN, SIMCLR, STD
from packfmt import augment as A


def rand_augment(path, workers):
    crop = packfmt.RandomResizedCrop(224, flip=True, interpolation="bicubic")
    return _sizes(path, crop=crop, augment=[A.RandAugment(2, 9)])


def simclr(path, workers):
    return _views(path, SIMCLR)


def dino(path, workers):
    return _views(path, DINO)


def coco(path, workers):
    return _sizes(path, crop=packfmt.Letterbox(640, flip=True))


def _views(path, views):
    colour = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.RandomGrayscale(0.2), A.GaussianBlur(23, p=0.5)]
    crops = {str(side): (packfmt.RandomResizedCrop(side, scale, flip=True), count) for side, scale, count in views}
    return _sizes(path, views={name: packfmt.View(crop, colour, count) for name, (crop, count) in crops.items()})


def _sizes(path, **options):
    loader = packfmt.torch.Loader(path, BATCH, mean=MEAN, std=STD, **options)
    return lambda: (len(batch["index"]) for batch in loader)

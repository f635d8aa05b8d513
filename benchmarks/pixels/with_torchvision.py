import PIL.Image
from torchvision import tv_tensors
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import v2

from benchmarks.pixels import folders

WORKS = ("progressive", "masked", "png", "large")


def read(path, work, workers):
    crop = v2.RandomCrop(192) if work == "large" else v2.RandomResizedCrop(512 if work == "masked" else 224)
    transform = v2.Compose([crop, v2.RandomHorizontalFlip(), v2.PILToTensor()])

    def with_its_mask(name):
        image, mask = transform(pil_loader(name), tv_tensors.Mask(PIL.Image.open(folders.mask_of(name))))
        return image, mask.long()

    return folders.sizes(path, workers, with_its_mask if work == "masked" else lambda name: transform(pil_loader(name)))

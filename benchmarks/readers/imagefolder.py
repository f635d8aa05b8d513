from pathlib import Path

import torch
from torchvision import datasets, transforms

from benchmarks.readers.common import BATCH, prepared, sizes_from


def read(path, decode, workers, batch_size=BATCH):
    return sizes_from(
        datasets.ImageFolder(path, loader=lambda name: prepared(Path(name).read_bytes(), decode)),
        workers,
        batch_size=batch_size,
        shuffle=True,
    )


def small_images(path, workers):
    augment = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    return sizes_from(datasets.ImageFolder(path, transforms.Compose(augment)), workers, batch_size=256, shuffle=True)


class FrameFolders(torch.utils.data.Dataset):
    def __init__(self, path, decode):
        self.videos, self.decode = sorted(Path(path).glob("*/*")), decode

    def __len__(self):
        return len(self.videos)

    def __getitem__(self, number):
        names = sorted(self.videos[number].iterdir())
        start = torch.randint(len(names) - 31, ()).item()
        frames = [prepared(name.read_bytes(), self.decode) for name in names[start : start + 32]]
        return torch.stack(frames, 1) if self.decode else sum(frames), 0


def clips(path, decode, workers, batch_size):
    return sizes_from(FrameFolders(path, decode), workers, batch_size=batch_size, shuffle=True)

"""A small CNN on CIFAR-10, with a window of 2% or a full shuffle, and with our augmentation or torchvision's."""

from statistics import mean

import torch
from torch import nn
from torchvision.transforms import v2

import packfmt.torch

EPOCHS, BATCH, SEEDS = 3, 128, (0, 1, 2)


def run(bench):
    train, test = bench.cifar("train", raw="32x32"), bench.cifar("test", raw="32x32")
    images, labels = packfmt.torch.TensorDataset(train)[:]

    def windowed(seed):
        loader = packfmt.torch.Loader(train, BATCH, window=images.numel() // 50, seed=seed)
        return lambda: ((batch["image"], batch["label"]) for batch in loader)

    def shuffled(seed):
        return lambda: (
            (images[batch].permute(0, 3, 1, 2), labels[batch]) for batch in torch.randperm(len(labels)).split(BATCH)
        )

    def augmented(seed):
        crop, augment = packfmt.RandomCrop(32, 4, flip=True), [packfmt.augment.TrivialAugmentWide()]
        loader = packfmt.torch.Loader(train, BATCH, crop=crop, augment=augment, seed=seed)
        return lambda: ((batch["image"], batch["label"]) for batch in loader)

    def by_torchvision(seed):
        steps = [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), v2.TrivialAugmentWide(), v2.PILToTensor()]
        dataset = packfmt.torch.ImageFolder(train, v2.Compose(steps))
        loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, num_workers=1)
        return lambda: ((batch.contiguous(memory_format=torch.channels_last), labels) for batch, labels in loader)

    for name, order in (
        ("A window of 2%", windowed),
        ("A full shuffle", shuffled),
        ("packfmt's padded crop, flip and TrivialAugmentWide", augmented),
        ("torchvision's", by_torchvision),
    ):
        scores = [_accuracy(order(seed), seed, len(labels), test) for seed in SEEDS]
        yield {
            "Trained with": name,
            "Accuracy, %": f"{mean(scores):.1f}",
            "By seed": ", ".join(f"{score:.1f}" for score in scores),
        }


def _accuracy(epoch, seed, count, test):
    torch.manual_seed(seed)
    sizes = ((3, 16), (16, 32), (32, 64))
    blocks = [
        layer
        for a, b in sizes
        for layer in (nn.Conv2d(a, b, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(b), nn.ReLU())
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1024, 10)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, EPOCHS * -(-count // BATCH))
    for _ in range(EPOCHS):
        for images, labels in epoch():
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images / 128 - 1), labels).backward()
            optimiser.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        hits = [
            model(batch["image"] / 128 - 1).argmax(1) == batch["label"] for batch in packfmt.torch.Loader(test, 500)
        ]
    return 100 * torch.cat(hits).float().mean().item()

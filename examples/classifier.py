"""The model and the settings that the three classifier examples share."""

from torch import nn

import packfmt

BATCH_SIZE, EPOCHS = 32, 2
PREPARATION = {
    "crop": packfmt.RandomResizedCrop(64, flip=True),
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def small_cnn(classes: int) -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2), nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(block(3, 16), block(16, 32), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes))

"""The model that the video examples share. It takes clips [N, 3, T, H, W]."""

from torch import nn


def small_3d_cnn(outputs: int) -> nn.Module:
    layers = [nn.Conv3d(3, 16, 3, stride=(1, 2, 2)), nn.ReLU(), nn.Conv3d(16, 32, 3, stride=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(32, outputs))

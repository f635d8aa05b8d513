"""PyTorch adapters: a loader of tensors, datasets and samplers for a stock DataLoader."""

from packfmt.base.errors import needs_extra

with needs_extra("torch", "torch"):
    import torch  # noqa: F401

from packfmt.torch.datasets import Dataset, ImageFolder, TensorDataset
from packfmt.torch.loader import Loader
from packfmt.torch.samplers import SkipSampler, WindowSampler

__all__ = ["Dataset", "ImageFolder", "Loader", "SkipSampler", "TensorDataset", "WindowSampler"]

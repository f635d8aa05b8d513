"""Augmentations for a loader's `augment` or a View's. They have torchvision's arguments and meanings, and a chance `p`.

They act on images of uint8 RGB, after the crop. One draw serves all frames of a clip.
"""

from packfmt.transforms.colour import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from packfmt.transforms.policies import RandAugment, TrivialAugmentWide

__all__ = ["ColorJitter", "GaussianBlur", "RandAugment", "RandomGrayscale", "RandomSolarize", "TrivialAugmentWide"]

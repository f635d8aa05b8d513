"""Augmentations for a loader's `augment` or a View's. They have torchvision's arguments and meanings, and a chance `p`.

They follow the crop. One draw serves all frames of a clip.
"""

from packfmt.transforms.affine import RandomAffine
from packfmt.transforms.colour import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from packfmt.transforms.policies import RandAugment, TrivialAugmentWide

__all__ = [
    "ColorJitter",
    "GaussianBlur",
    "RandAugment",
    "RandomAffine",
    "RandomGrayscale",
    "RandomSolarize",
    "TrivialAugmentWide",
]

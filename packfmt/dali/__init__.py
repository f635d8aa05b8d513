"""NVIDIA DALI adapters: a ready loader, and a source for one's own pipeline."""

from packfmt.base.errors import needs_extra

with needs_extra("dali", "nvidia-dali-cuda120 torch"):
    import nvidia.dali  # noqa: F401
    import torch  # noqa: F401

from packfmt.dali.loader import Loader
from packfmt.dali.source import Source

__all__ = ["Loader", "Source"]
